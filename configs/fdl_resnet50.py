"""fdl_resnet50.yaml on CUB-200-2011 as a LazyConfig, for Detectron2's tools/lazyconfig_train_net.py."""

import torch
from detectron2.config import LazyCall as L
from detectron2.solver import get_default_optimizer_params
from fvcore.common.param_scheduler import MultiStepParamScheduler
from omegaconf import OmegaConf

from fdl_d2 import ClassificationEvaluator, modeling
from weak_d2 import Mapper, TestLoader, TrainLoader, load_dataset
from weak_d2.config.defaults import PIXEL_MEAN, PIXEL_STD
from weak_d2.modeling.timm_backbones import timm_backbone

train = OmegaConf.create(
    {
        "output_dir": "output/fdl_resnet50",
        "init_checkpoint": "",
        "max_iter": 74_925,  # 200 epochs of 5,994 images.
        "amp": {"enabled": False},
        "ddp": {"broadcast_buffers": False},
        "checkpointer": {"period": 5000, "max_to_keep": 2},
        "eval_period": 0,
        "log_period": 20,
        "device": "cuda" if torch.cuda.is_available() else "cpu",
        "seed": 0,
    }
)

model = L(modeling.FDL)(
    num_classes=200,
    backbone=L(timm_backbone)(name="resnet50.tv_in1k", weights="pretrained"),
    crop=L(modeling.SquareCrop)(resize=600, side=448),
    proposal_generator=L(modeling.DiscriminativeRPN)(
        in_feature="features",
        in_channels=2048,
        channels=128,
        anchor_sizes=[[48], [96], [192]],
        aspect_ratios=[[1.5, 1.0, 2 / 3]],
        regions=6,
    ),
    criterion=L(modeling.Criterion)(
        weights={"object": 1.0, "regions": 1.0, "concatenation": 1.0, "pair": 1.0, "point": 0.1, "distillation": 1.0},
        temperature=10.0,
    ),
    region_size=224,
    top_regions=4,
    pixel_mean=PIXEL_MEAN,
    pixel_std=PIXEL_STD,
)

dataloader = OmegaConf.create()
dataloader.train = L(TrainLoader)(
    records=L(load_dataset)(data="CUB_200_2011:train", has_negatives=False),
    mapper=L(Mapper)(is_train=True, flip="horizontal", read_side=1600),
    batch_size=16,
    seed="${train.seed}",
)
dataloader.test = L(TestLoader)(
    records=L(load_dataset)(data="CUB_200_2011:test", has_negatives=False),
    mapper=L(Mapper)(is_train=False, read_side=1600),
)
dataloader.evaluator = L(ClassificationEvaluator)(dataset_name="${..test.records.data}")

optimizer = L(torch.optim.SGD)(params=L(get_default_optimizer_params)(), lr=0.001, momentum=0.9, weight_decay=0.0001)
lr_multiplier = L(MultiStepParamScheduler)(values=[1.0, 0.1, 0.01], milestones=[80, 160, 200])
