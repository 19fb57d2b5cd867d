"""The plugin among Detectron2's own parts."""

import gc
import json
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, instantiate
from detectron2.data import DatasetCatalog, DatasetMapper, MetadataCatalog, build_detection_train_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import CallbackHook, DefaultPredictor, DefaultTrainer, SimpleTrainer
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY, build_model
from detectron2.solver import build_lr_scheduler
from detectron2.utils.analysis import FlopCountAnalysis
from detectron2.utils.events import EventStorage
from helpers import (
    ROOT,
    TINY,
    TINY_LAPTOP,
    contents,
    losses_of,
    make_cfg,
    make_inputs,
    make_model,
    run_cli,
    wrapped,
)
from PIL import Image

from boicr_d2 import DetectionEvaluator, Detector
from boicr_d2.modeling import FeatureClusters
from fdl_d2 import Classifier
from weak_d2 import CONFIG_FOLDER, Trainer, UserError
from weak_d2.data.dataset import open_data

STOCK_MODEL = {"MODEL.META_ARCHITECTURE": "GeneralizedRCNN", "TEST.AUG.ENABLED": False}


def test_importing_a_package_registers_its_parts(method):
    name = {"boicr": "BoostedOICR", "fdl": "FDL"}[method]
    program = f"import {method}_d2; from detectron2 import modeling as m; "
    program += f"m.META_ARCH_REGISTRY.get({name!r}); m.BACKBONE_REGISTRY.get('FrozenViT')"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


@pytest.mark.parametrize("file", ["tags.csv", "boxes.json"])
def test_the_stock_mapper_hands_a_stock_model_the_tags_and_no_true_box(toys, file):
    cfg = make_cfg("boicr", toys / file, STOCK_MODEL)
    records = DatasetCatalog.get(str(toys / file))
    for record, instances in ((record, DatasetMapper(cfg, True)(record)["instances"]) for record in records):
        assert instances.gt_classes.tolist() == record["tags"]
        assert (instances.gt_boxes.area() == np.prod(instances.image_size)).all()
    assert any(record["tags"] for record in records)


@pytest.mark.parametrize("trainer_class", [DefaultTrainer, Trainer])
def test_our_heads_in_a_stock_model_learn_from_the_tags(toys, tmp_path, trainer_class):
    cfg = make_cfg("boicr", toys / "tags.csv", STOCK_MODEL | {"OUTPUT_DIR": tmp_path})
    cfg.DATASETS.TEST = ()
    trainer, tags = trainer_class(cfg), []
    trainer.model.roi_heads.register_forward_pre_hook(lambda _, given: tags.extend(len(each) for each in given[3]))
    trainer.train()
    assert sum(tags) >= len(tags) - 2 == 6


def test_the_trainer_does_not_replace_an_earlier_run(toys, tmp_path):
    cfg = make_cfg("boicr", toys / "tags.csv", {"OUTPUT_DIR": tmp_path, "SOLVER.MAX_ITER": 1})
    cfg.DATASETS.TEST = ()
    Trainer(cfg).train()
    model = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(UserError, match="holds an earlier run"):
        Trainer(cfg).train()
    assert (tmp_path / "model.safetensors").read_bytes() == model


def test_whole_image_boxes_for_the_tags_are_not_scored_as_true(toys):
    figures = []
    for settings in ({"TEST.AUG.ENABLED": False}, STOCK_MODEL):
        make_cfg("boicr", toys / "boxes.json", settings)
        cfg = make_cfg("boicr")
        cfg.DATASETS.TEST, cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.OUTPUT_DIR = (str(toys / "boxes.json"),), 3, ""
        figures.append(Trainer.test(cfg, make_model(cfg), DetectionEvaluator(cfg.DATASETS.TEST[0])))
    assert figures[0] == figures[1]


def test_data_from_register_coco_instances(toys, tmp_path):
    content = json.loads((toys / "boxes.json").read_text())
    content["images"] = [image | {"width": 96, "height": 72} for image in content["images"]]
    content["annotations"] = [box | {"id": id} for id, box in enumerate(content["annotations"])]
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    register_coco_instances("coco_toys", {}, str(tmp_path / "boxes.json"), str(toys))
    cfg = make_cfg("boicr", "coco_toys", {"OUTPUT_DIR": tmp_path / "run"})
    assert cfg.WEAK.CLASSES == ["ball", "crate", "star"]
    assert [r["tags"] for r in DatasetCatalog.get("coco_toys")] == [
        r["tags"] for r in open_data(str(toys / "tags.csv")).records
    ]
    assert MetadataCatalog.get("coco_toys").thing_dataset_id_to_contiguous_id == {1: 0, 2: 1, 3: 2}
    assert 0 <= Trainer(cfg).train()["bbox"]["mAP"] <= 100


def test_the_coco_evaluator_writes_nothing_beside_the_data(toys, tmp_path):
    before, name = contents(toys.parent), str(toys / "boxes.json")
    cfg = make_cfg("boicr", name)
    evaluator = COCOEvaluator(name, output_dir=str(tmp_path))
    assert 0 <= Trainer.test(cfg, make_model(cfg), evaluator)["bbox"]["AP50"] <= 100
    assert contents(toys.parent) == before


@pytest.mark.parametrize("file", ["model.safetensors", "checkpoint_000000004.pth"])
def test_the_stock_checkpointer_and_predictor_load_our_weights(runs, method, toys, file):
    ours = {"boicr": Detector, "fdl": Classifier}[method].load(runs[method], "TEST.AUG.ENABLED", "False")
    cfg = make_cfg(method)
    cfg.merge_from_file(str(runs[method] / "config.yaml"))
    cfg.MODEL.WEIGHTS = str(runs[method] / file)
    DetectionCheckpointer(model := build_model(cfg)).load(cfg.MODEL.WEIGHTS)
    torch.testing.assert_close(model.state_dict(), ours.model.state_dict(), check_stride=False)
    output, expected = (
        DefaultPredictor(cfg)(np.asarray(Image.open(toys / "001.png"))[..., ::-1]),
        ours(toys / "001.png"),
    )
    if method == "fdl":
        assert output["probabilities"].max().item() == pytest.approx(expected["score"], rel=1e-4)
    else:
        assert output["instances"].scores[0].item() == pytest.approx(expected["detections"][0]["score"], rel=1e-3)


def test_the_trainer_takes_hooks_and_overrides(data, method, tmp_path):
    calls = []

    class Mine(Trainer):
        @classmethod
        def build_model(cls, cfg):
            calls.append("model")
            return build_model(cfg)

        @classmethod
        def build_optimizer(cls, cfg, model):
            return torch.optim.Adam(model.parameters())

        @classmethod
        def build_train_loader(cls, cfg):
            calls.append("loader")
            return build_detection_train_loader(cfg)

        @classmethod
        def build_test_loader(cls, cfg, name):
            calls.append("test loader")
            return DefaultTrainer.build_test_loader(cfg, name)

        def build_hooks(self):
            return [*super().build_hooks(), CallbackHook(after_step=lambda trainer: calls.append(trainer.iter))]

    cfg = make_cfg(method, data[method], {"OUTPUT_DIR": tmp_path, "TEST.EVAL_PERIOD": 3})
    trainer = Mine(cfg)
    trainer.resume_or_load(resume=True)
    assert trainer.train().keys() & {"bbox", "classification"}
    assert calls == ["model", "loader", 0, 1, "test loader", 2, 3, "test loader"]
    assert isinstance(trainer.optimizer, torch.optim.Adam)
    trainer.checkpointer.save("best", note=1)
    assert torch.load(tmp_path / "best.pth")["note"] == 1
    again = Mine(cfg)
    again.resume_or_load(resume=True)
    assert again.start_iter == 4


@pytest.mark.parametrize("configs", [TINY, TINY_LAPTOP], ids=["paper", "laptop"])
@pytest.mark.parametrize("build", [build_model, make_model], ids=["plain", "accelerated"])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_flops_can_be_counted(method, data, configs, build):
    cfg = make_cfg(method, data[method], {"TEST.AUG.ENABLED": False}, configs[method])
    inputs = next(iter(DefaultTrainer.build_test_loader(cfg, cfg.DATASETS.TEST[0])))
    counts = FlopCountAnalysis(build(cfg).eval(), inputs).by_module()
    assert counts["model"] > counts["model.backbone"] > 1e6


def test_amp_means_bfloat16_and_cudnn_benchmark_holds_while_training(birds, tmp_path):
    cfg = make_cfg("fdl", birds, {"OUTPUT_DIR": tmp_path, "SOLVER.AMP.ENABLED": True, "CUDNN_BENCHMARK": True})
    trainer, seen = Trainer(cfg), []
    trainer.model.object_head.register_forward_hook(
        lambda _, __, out: seen.append((out.dtype, torch.backends.cudnn.benchmark))
    )
    trainer.train()
    assert seen[0] == (torch.bfloat16, True)
    assert not torch.backends.cudnn.benchmark


@pytest.mark.parametrize(
    ("method", "key", "value"),
    [
        ("boicr", "MODEL.MASK_ON", True),
        ("boicr", "INPUT.CROP.ENABLED", True),
        ("boicr", "DATALOADER.SAMPLER_TRAIN", "RepeatFactorTrainingSampler"),
        ("boicr", "MODEL.ROI_HEADS.IOU_THRESHOLDS", [0.6]),
        ("boicr", "MODEL.ROI_HEADS.PROPOSAL_APPEND_GT", True),
        ("boicr", "MODEL.ROI_BOX_HEAD.POOLER_TYPE", "ROIAlignV2"),
        ("fdl", "TEST.AUG.ENABLED", True),
        ("fdl", "TEST.PRECISE_BN.ENABLED", True),
    ],
)
def test_a_stock_key_that_would_have_no_effect_is_refused(data, tmp_path, method, key, value):
    with pytest.raises(UserError, match=f"{key} is .* cannot honour"):
        Trainer(make_cfg(method, data[method], {key: value, "OUTPUT_DIR": tmp_path}))


@PROPOSAL_GENERATOR_REGISTRY.register()
class ClustersWithALoss(FeatureClusters):
    def forward(self, images, features, targets=None):
        return super().forward(images, features)[0], {"loss_proposals": torch.tensor(float(len(targets[0])))}


def test_a_proposal_generators_losses_are_kept(data):
    cfg = make_cfg("boicr", data["boicr"], {"MODEL.PROPOSAL_GENERATOR.NAME": "ClustersWithALoss"})
    model = make_model(cfg)
    assert losses_of(model, [make_inputs(cfg, model, 1, True)[0] | {"tags": [0, 2]}])["loss_proposals"] == 2


@pytest.mark.parametrize("configs", [TINY, TINY_LAPTOP], ids=["paper", "laptop"])
def test_seeds_and_regions_are_drawn_every_vis_period(method, data, configs):
    cfg = make_cfg(method, data[method], {"VIS_PERIOD": 2}, configs[method])
    model = make_model(cfg)
    inputs = [each for each in make_inputs(cfg, model, 4, is_train=True) if each["tags"]][:1]
    with EventStorage() as storage:
        for storage.iter in range(3):
            wrapped(cfg, model)(inputs)
    assert [step for _, _, step in storage._vis_data] == [0, 2]
    _, height, width = storage._vis_data[0][1].shape
    assert width > 4 * height if method == "boicr" else width == height  # A panel for each agent.


LAZY = {
    "boicr": (
        "boicr_vgg16",
        {"MODEL.TIMM.NAME": "vgg16_thin", "MODEL.ROI_BOX_HEAD.FC_DIM": 16, "TEST.AUG.ENABLED": False},
        [
            "recipe.network=vgg16_thin",
            "recipe.weights=random",
            "recipe.width=16",
            "recipe.num_classes=3",
            "model.roi_heads.box_features.head.input_shape.channels=16",
        ],
    ),
    "fdl": (
        "fdl_resnet50",
        {
            "MODEL.TIMM.NAME": "resnet_thin",
            "SOLVER.IMS_PER_BATCH": 2,
            "SOLVER.MAX_ITER": 74_925,
            "SOLVER.STEPS": [29_970, 59_940],
        },
        [
            "model.backbone.name=resnet_thin",
            "model.backbone.weights=random",
            "model.num_classes=3",
            "model.proposal_generator.in_channels=32",
            "dataloader.train.batch_size=2",
        ],
    ),
}


def test_the_lazy_config_is_its_yaml(method, data):
    name, settings, overrides = LAZY[method]
    lazy, full = LazyConfig.load(str(CONFIG_FOLDER / f"{name}.py")), make_cfg(method, config=name)
    assert (lazy.dataloader.train.records.data, lazy.dataloader.test.records.data) == (
        *full.DATASETS.TRAIN,
        *full.DATASETS.TEST,
    )
    assert lazy.dataloader.train.batch_size == full.SOLVER.IMS_PER_BATCH
    assert lazy.model.backbone.name == full.MODEL.TIMM.NAME
    lazy = LazyConfig.apply_overrides(lazy, overrides)
    lazy.dataloader.train.records.data = lazy.dataloader.test.records.data = str(data[method])
    cfg = make_cfg(method, data[method], settings | {"MODEL.TIMM.WEIGHTS": "random"}, name)
    assert lazy.train.max_iter == cfg.SOLVER.MAX_ITER

    ours, theirs = build_model(cfg), instantiate(lazy.model)
    theirs.load_state_dict(ours.state_dict())
    lazy.optimizer.params.model = theirs
    optimizer = Trainer.build_optimizer(cfg, ours)
    for model, loader, solver in (
        (ours, Trainer.build_train_loader(cfg), optimizer),
        (theirs, instantiate(lazy.dataloader.train), instantiate(lazy.optimizer)),
    ):
        torch.manual_seed(0)
        SimpleTrainer(model, loader, solver).train(5000, 5002)
    torch.testing.assert_close(theirs.state_dict(), ours.state_dict())
    multiplier, expected = instantiate(lazy.lr_multiplier), build_lr_scheduler(cfg, optimizer)._multiplier
    assert all(multiplier(where) == pytest.approx(expected(where)) for where in np.arange(0.001, 1, 0.01))

    loader = instantiate(lazy.dataloader.test)
    inputs = next(iter(Trainer.build_test_loader(cfg, str(data[method]))))
    assert torch.equal(next(iter(loader))[0]["image"], inputs[0]["image"])
    results = [inference_on_dataset(model, loader, instantiate(lazy.dataloader.evaluator)) for model in (ours, theirs)]
    assert results[0] == results[1]


def test_a_command_leaves_the_process_as_it_found_it(data, method, tmp_path):
    def state():
        numpy = np.random.get_state()
        return (
            numpy[1].tolist(),
            numpy[2],
            random.getstate(),
            torch.get_num_threads(),
            list(warnings.filters),
            gc.isenabled(),
            gc.get_freeze_count(),
        )

    before = state()
    assert run_cli(method, "train", data[method], "-o", tmp_path, "--config", TINY_LAPTOP[method]) == 0
    assert state() == before
