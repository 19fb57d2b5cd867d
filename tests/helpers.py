import re
import zlib
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import thin_networks  # noqa: F401  (registers them)
import torch
from detectron2.utils.events import EventStorage
from PIL import Image

from weak_d2 import register_data
from weak_d2.config.loading import read_config_file
from weak_d2.engine.loading import load_config
from weak_d2.modeling.build import build_model

ROOT = Path(__file__).parent.parent
TINY = {method: ROOT / f"tests/configs/{method}_tiny.yaml" for method in ("boicr", "fdl")}
TINY_LAPTOP = {method: ROOT / f"tests/configs/{method}_tiny_laptop.yaml" for method in TINY}
RECIPES = [
    "boicr_vgg16",
    "boicr_dinov2_s",
    "boicr_dinov2_b",
    "boicr/student",
    "boicr/pcl",
    "boicr/mist",
    "boicr/vgg16_patches",
    "boicr/fast_rcnn",
    "fdl_resnet18",
    "fdl_dinov2_s",
]


def reference(name):
    """A file of the authors' outputs or of real benchmark samples. These cannot be redistributed."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"the reference material {name} is not beside the checkout")
    return path


def run_cli(method, *words):
    return import_module(f"{method}_d2.cli").main([str(word) for word in words])


def method_object(method):
    return import_module(f"{method}_d2.method").METHOD


def words(settings):
    return [str(word) for pair in settings.items() for word in pair]


def shrunk(config):
    """The settings with which a shipped config runs in a moment."""
    shipped = read_config_file(config)
    sizes = {
        "boicr": {
            "INPUT.MIN_SIZE_TRAIN": 42,
            "INPUT.MIN_SIZE_TEST": 42,
            "INPUT.MAX_SIZE_TEST": 56,
            "TEST.AUG.MIN_SIZES": 42,
            "MODEL.ROI_BOX_HEAD.FC_DIM": 8,
            "BOICR.STUDENT.VIEW_PATCHES": 50,
        },
        "fdl": {"FDL.RESIZE": 64, "FDL.CROP": 56, "FDL.REGION_SIZE": 42},
    }
    settings = sizes[shipped["WEAK.METHOD"]] | {"MODEL.TIMM.WEIGHTS": "random", "MODEL.DEVICE": "cpu"}
    is_vgg = shipped.get("MODEL.TIMM.NAME", "").startswith("vgg16")
    return settings | ({"MODEL.TIMM.NAME": "vgg16_thin"} if is_vgg else {})  # The golden tests build the real one.


def small_recipe(config):
    """Its method, and small settings."""
    small_vit = {"MODEL.TIMM.NAME": "test_vit"} if "dinov2" in config or "student" in config else {}
    return read_config_file(config)["WEAK.METHOD"], shrunk(config) | small_vit


def make_cfg(method, data=None, settings=None, config=None):
    cfg = load_config(method_object(method), str(config or TINY[method]), words(settings or {}))
    if data:
        cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = (str(data),)
        if cfg.MODEL.META_ARCHITECTURE == "Student":
            cfg.DATASETS.TRAIN_BOXES = cfg.DATASETS.TRAIN
        register_data(cfg)
    return cfg


def make_model(cfg):
    torch.manual_seed(0)
    return build_model(cfg)


def make_records(cfg):
    return method_object(cfg.WEAK.METHOD).load_records(cfg, cfg.DATASETS.TRAIN[0], is_train=True)


def make_mapper(cfg, model, is_train):
    mapper = method_object(cfg.WEAK.METHOD).build_mapper(cfg, is_train)
    mapper.prepare(model, [])
    return mapper


def make_inputs(cfg, model, count, is_train):
    mapper, records = make_mapper(cfg, model, is_train), make_records(cfg)[:count]
    mapper.prepare(model, records)
    return [mapper(record | {"seed": index}) for index, record in enumerate(records)]


def wrapped(cfg, model):
    """The model as the trainer and the commands call it."""
    return method_object(cfg.WEAK.METHOD).wrap_model(cfg, model)


def losses_of(model, inputs, step=1):
    with EventStorage(step):
        return model.train()(inputs)


def assert_near(actual, expected, relative=1e-4):
    """Equal to within a share of the largest expected value."""
    actual, expected = (torch.as_tensor(each).detach().double() for each in (actual, expected))
    scale = expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=relative * scale)


def random_boxes(random, count, side=100):
    corners = np.sort(random.uniform(0, side, (count, 2, 2)), axis=1)
    return (corners + np.array([[0], [1]])).reshape(count, 4).astype(np.float32)


def write_image(path, size=(40, 30), colour=None):
    """Without a colour, a picture of its own for each path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode())).integers(
        256, size=(4, 4, 3), dtype=np.uint8
    )
    (Image.new("RGB", size, colour) if colour else Image.fromarray(noise).resize(size, Image.Resampling.NEAREST)).save(
        path
    )
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def contents(folder):
    """Every file below the folder, with its bytes."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def visible(folder):
    return {path.relative_to(folder): content for path, content in contents(folder).items() if "/." not in str(path)}


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
