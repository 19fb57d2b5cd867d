"""Each fast path against torch's own operator, gradients included."""

import os
import subprocess
import sys

import detectron2.modeling
import numba
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from helpers import ROOT, assert_near, losses_of, make_cfg, make_inputs, make_model, random_boxes
from torch import nn

from benchmarks.plain import build_plain_model
from boicr_d2.modeling.proposals.boxes import as_proposals
from weak_d2 import accelerate
from weak_d2.modeling.folding import with_norms_folded
from weak_d2.ops import products
from weak_d2.ops.compiling import compiled
from weak_d2.ops.roi_pool import VectorisedRoIPool
from weak_d2.ops.simd import empty
from weak_d2.ops.sparse_linear import SparseInputLinear
from weak_d2.ops.winograd import WinogradConv2d


def plain_twin(cfg):
    torch.manual_seed(0)
    return build_plain_model(cfg)


def assert_same_function(fast, plain, inputs):
    assert "Backward" in fast.grad_fn.name()
    assert fast.grad_fn.name().startswith("_"), "the fast path was not taken"
    assert_near(fast, plain)
    upstream = torch.randn(plain.shape).sub(0.5).relu()
    for ours, theirs in zip(*(torch.autograd.grad(y, inputs, upstream) for y in (fast, plain)), strict=True):
        assert_near(ours, theirs)


@pytest.mark.parametrize(
    ("shape", "filters", "dilation", "bias"),
    [
        ((1, 64, 41, 43), 128, 1, True),
        ((1, 128, 37, 50), 64, 2, True),
        ((3, 64, 61, 58), 64, 1, False),
        ((1, 64, 1, 1601), 64, 3, True),
    ],
)
def test_winograd(shape, filters, dilation, bias):
    conv = WinogradConv2d(shape[1], filters, 3, 1, dilation, dilation, bias=bias)
    images = torch.randn(shape, requires_grad=True)
    plain = F.conv2d(images, conv.weight, conv.bias, 1, dilation, dilation)
    assert_same_function(conv(images), plain, [images, *conv.parameters()])


@pytest.mark.parametrize("own_kernel", [True, False])
@pytest.mark.parametrize(("rows", "depth", "add"), [(1, 1, False), (6, 128, True), (13, 300, False), (64, 131, True)])
def test_batched_product(monkeypatch, own_kernel, rows, depth, add):
    monkeypatch.setattr(products, "BEATS_TORCH", own_kernel)
    left, right, out = torch.randn(3, rows, depth), torch.randn(3, depth, 128), torch.randn(3, rows, 128)
    for layout in (left, left.mT.contiguous().mT):
        start = out.clone() if add else torch.full_like(out, torch.nan)
        assert_near(products.batched_product(layout, right, start, add), left @ right + add * out)


def test_only_plain_3x3_convolutions_are_swapped():
    others = [
        {"stride": 2, "padding": 1},
        {"padding": 0},
        {"padding": 1, "groups": 2},
        {"padding": 1, "padding_mode": "reflect"},
    ]
    network = nn.Sequential(
        nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 32, 3, padding=1), *(nn.Conv2d(64, 64, 3, **o) for o in others)
    )
    parameters = dict(network.named_parameters())
    accelerate(network)
    assert [isinstance(layer, WinogradConv2d) for layer in network] == [True] + [False] * 5
    assert all(parameter is parameters[name] for name, parameter in network.named_parameters())


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "density"),
    [
        (201, 448, 256, 0.2),
        (1100, 320, 192, 0.1),
        (200, 1217, 192, 0.3),
        (200, 256, 200, 0.2),
        (200, 256, 256, 1),
        (200, 256, 256, 0),
        (0, 256, 256, 0.2),
    ],
)
def test_sparse_linear(rows, inputs, outputs, density):
    layer = SparseInputLinear(inputs, outputs)
    values = (torch.randn(rows, inputs) * (torch.rand(rows, inputs) < density)).requires_grad_()
    assert_same_function(layer(values), F.linear(values, layer.weight, layer.bias), [values, *layer.parameters()])


@pytest.mark.parametrize(
    ("height", "width", "bins", "stride"), [(23, 31, 7, 8), (1, 1, 7, 8), (9, 40, 2, 14), (31, 1200, 2, 8)]
)
def test_roi_pool(height, width, bins, stride):
    features = torch.randn(1, 128, height, width).round(decimals=1).requires_grad_()  # Rounded, to have ties.
    edge_cases = [
        [0, 0, 0, 0],
        [4, 12, 20, 28],
        [-30, -20, 9, 9],
        [900, 900, 950, 950],
        [0, 0, 999, 999],
        [30, 30, 10, 10],
    ]
    boxes = torch.tensor(np.vstack([random_boxes(np.random.default_rng(0), 200, 260), edge_cases]), dtype=torch.float32)
    plain = torchvision.ops.roi_pool(features, [boxes], bins, 1 / stride)
    pool = VectorisedRoIPool(bins, 1 / stride)
    assert_same_function(pool(features, [boxes]), plain, [features])
    assert torch.equal(pool(features.detach(), F.pad(boxes, (1, 0))), plain)
    assert pool(features, [boxes[:0]]).shape == (0, 128, bins, bins)


def test_the_whole_detector_equals_its_plain_twin(data):
    settings = {
        "MODEL.TIMM.NAME": "vgg11",
        "MODEL.TIMM.WEIGHTS": "random",
        "MODEL.ROI_BOX_HEAD.FC_DIM": 192,
        "MODEL.DEVICE": "cpu",
    }
    cfg = make_cfg("boicr", data["boicr"], settings, "boicr_vgg16")
    fast, plain = make_model(cfg), plain_twin(cfg)
    proposals = as_proposals(random_boxes(np.random.default_rng(0), 220, 340), (323, 341))
    inputs = [{"image": torch.randint(256, (3, 323, 341)), "tags": [0, 2], "proposals": proposals}]
    losses = [torch.stack(list(losses_of(model, inputs, step=9000).values())) for model in (fast, plain)]
    assert_near(*losses)
    (losses[0].sum() + losses[1].sum()).backward()
    ours, theirs = (
        torch.cat([w.grad.flatten() for w in model.parameters() if w.requires_grad]) for model in (fast, plain)
    )
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()  # Rounding flips a few ReLUs and maxima.


@torch.no_grad()
def test_the_classifier_predicts_as_its_plain_twin(birds):
    settings = {"MODEL.TIMM.NAME": "resnet18", "MODEL.TIMM.OUTPUT_STRIDE": 0, "FDL.RESIZE": 170, "FDL.CROP": 163}
    cfg = make_cfg("fdl", birds, settings)
    fast, plain = make_model(cfg).eval(), plain_twin(cfg).eval()
    inputs = make_inputs(cfg, fast, 2, is_train=False)
    for norm in (each for each in plain.modules() if isinstance(each, nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            values.uniform_(0.5, 1)
    fast.load_state_dict(plain.state_dict())
    folded = with_norms_folded(fast)
    assert not any(isinstance(each, nn.BatchNorm2d) for each in folded.modules())
    assert all(values.equal(plain.state_dict()[name]) for name, values in fast.state_dict().items())
    for ours, theirs in zip(folded(inputs), plain(inputs), strict=True):
        for name in ("probabilities", "part_boxes", "attention"):
            assert_near(ours[name], theirs[name])


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_buffers_are_whole_and_aligned(dtype):
    buffers = [empty(rows, 3, dtype=dtype) for rows in range(1, 40)]
    assert {buffer.data_ptr() % 64 for buffer in buffers} == {0}


def test_threads_may_share_the_kernels_without_openmp():
    program = """
import torch
from weak_d2.ops.roi_pool import VectorisedRoIPool
from weak_d2.utils.parallel import in_parallel

torch.set_num_threads(3)
features, boxes = torch.rand(1, 128, 30, 30), torch.tensor([[0.0, 0, 200, 200]] * 50)
first, *others = in_parallel(lambda _: VectorisedRoIPool(7, 1 / 8)(features, [boxes]), range(60))
assert all(torch.equal(first, each) for each in others)
"""
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=ROOT, check=True)


def test_a_model_is_plain_until_it_is_accelerated(data):
    cfg = make_cfg(
        "boicr",
        data["boicr"],
        {"MODEL.TIMM.NAME": "vgg11", "MODEL.TIMM.WEIGHTS": "random", "MODEL.ROI_BOX_HEAD.FC_DIM": 8},
        "boicr_vgg16",
    )
    model = detectron2.modeling.build_model(cfg)

    def fast_forms():
        return {
            type(module).__name__ for module in model.modules() if type(module).__module__.startswith("weak_d2.ops")
        }

    names = list(model.state_dict())
    assert not fast_forms()
    accelerate(model)
    assert fast_forms() == {"WinogradConv2d", "SparseInputLinear", "VectorisedRoIPool"}
    assert list(model.state_dict()) == names


def test_kernels_compile_where_nothing_can_be_written():
    # Numba finds no place for the cache of a function that has no file, just as in a read-only installation.
    exec("def double(x): return 2 * x", scope := {})
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(scope["double"])
    assert compiled()(scope["double"])(4) == 8
