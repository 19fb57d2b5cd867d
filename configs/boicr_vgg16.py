"""boicr_vgg16.yaml as a LazyConfig, for Detectron2's tools/lazyconfig_train_net.py. It tests on one view."""

import torch
from detectron2.config import LazyCall as L
from detectron2.layers import ShapeSpec
from detectron2.solver import get_default_optimizer_params
from fvcore.common.param_scheduler import MultiStepParamScheduler
from omegaconf import OmegaConf

from boicr_d2 import DetectionEvaluator, DetectionMapper, modeling
from weak_d2 import TestLoader, TrainLoader, load_dataset
from weak_d2.config.defaults import PIXEL_MEAN, PIXEL_STD
from weak_d2.modeling.timm_backbones import dilated_vgg

recipe = OmegaConf.create({"network": "vgg16.tv_in1k", "weights": "pretrained", "width": 4096, "num_classes": 20})
train = OmegaConf.create(
    {
        "output_dir": "output/boicr_vgg16",
        "init_checkpoint": "",
        "max_iter": 50_000,
        "amp": {"enabled": False},
        "ddp": {"broadcast_buffers": False},
        "checkpointer": {"period": 5000, "max_to_keep": 2},
        "eval_period": 0,
        "log_period": 20,
        "device": "cuda" if torch.cuda.is_available() else "cpu",
        "seed": 0,
    }
)
_search = L(modeling.Search)(side=500, min_side=0)

model = L(modeling.BoostedOICR)(
    backbone=L(dilated_vgg)(name="${recipe.network}", weights="${recipe.weights}", freeze_at=2),
    proposal_generator=L(modeling.SelectiveSearch)(search=_search, pixel_mean=PIXEL_MEAN, pixel_std=PIXEL_STD),
    roi_heads=L(modeling.BoostedOICRHeads)(
        in_features=["features"],
        box_features=L(modeling.PooledBoxFeatures)(
            in_feature="features",
            bins=7,
            stride=8,
            head=L(modeling.VGGHead)(
                input_shape=L(ShapeSpec)(channels=512, height=7, width=7),
                name="${recipe.network}",
                weights="${recipe.weights}",
                width="${recipe.width}",
            ),
        ),
        teacher=L(modeling.TwoStreamTeacher)(box_width="${recipe.width}", num_classes="${recipe.num_classes}"),
        agents=L(modeling.RefinementAgents)(box_width="${recipe.width}", num_classes="${recipe.num_classes}", count=3),
        supervisor=L(modeling.Supervisor)(
            miner=modeling.best_box,
            assigner=modeling.nearest_seed,
            loss=modeling.weighted_cross_entropy,
            thresholds=L(modeling.ThresholdSchedule)(
                last_step="${train.max_iter}", l_b=100, l_b_steps=50_000, lambda_max=0.51
            ),
        ),
        selection=L(modeling.Selection)(score_threshold=1e-5, nms_threshold=0.3),
    ),
    pixel_mean=PIXEL_MEAN,
    pixel_std=PIXEL_STD,
)

dataloader = OmegaConf.create()
dataloader.train = L(TrainLoader)(
    records=L(load_dataset)(data="VOC2007:trainval"),
    mapper=L(DetectionMapper)(
        is_train=True, search=_search, min_sizes=[480, 576, 688, 864, 1200], max_size=2000, flip="horizontal"
    ),
    batch_size=2,
    seed="${train.seed}",
)
dataloader.test = L(TestLoader)(
    records=L(load_dataset)(data="VOC2007:test"),
    mapper=L(DetectionMapper)(is_train=False, search=_search, min_sizes=[688], max_size=4000),
)
dataloader.evaluator = L(DetectionEvaluator)(dataset_name="${..test.records.data}")

optimizer = L(torch.optim.SGD)(
    params=L(get_default_optimizer_params)(base_lr="${..lr}", bias_lr_factor=2.0, weight_decay_bias=0.0),
    lr=0.001,
    momentum=0.9,
    weight_decay=0.0005,
)
lr_multiplier = L(MultiStepParamScheduler)(values=[1.0, 0.1], milestones=[30_000, 50_000])
