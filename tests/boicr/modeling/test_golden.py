"""Against the outputs of the authors' program."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_roi_heads
from helpers import assert_near, make_cfg, make_model, reference

from boicr_d2 import authors
from boicr_d2.modeling.extra_heads import HeadOutputs
from boicr_d2.modeling.losses import two_stream_scores
from boicr_d2.modeling.teachers import TeacherOutput
from weak_d2.checkpoint.weights import load_all
from weak_d2.modeling.build import build_blank_model


@pytest.mark.parametrize("case", range(6))
def test_heads(case):
    stored = np.load(reference("golden/boicr_heads.npz"))
    golden = {key[2:]: torch.from_numpy(stored[key]) for key in stored if key.startswith(f"{case}/")}
    cfg = make_cfg("boicr", settings={"SOLVER.MAX_ITER": 50_000, "MODEL.ROI_HEADS.NUM_CLASSES": 20})
    heads = build_roi_heads(cfg, {"features": ShapeSpec(channels=4, stride=8)})
    logits = [golden[f"{name}_logits"].requires_grad_() for name in ("class", "detection", "agent")]
    scores = two_stream_scores(*logits[:2])
    step = int(golden["step"])
    outputs = HeadOutputs({}, golden["boxes"], None, TeacherOutput(scores, scores.sum(0)), logits[2])

    assert heads.supervisor.thresholds(step) == pytest.approx(golden["thresholds"].tolist(), rel=1e-6)
    supervision = heads.supervise(outputs, golden["tags"].nonzero()[:, 0], (0, 0), step)
    labels, weights, _ = map(torch.stack, zip(*supervision.targets, strict=True))
    assert torch.equal(labels, golden["labels"])
    torch.testing.assert_close(weights, golden["weights"], rtol=1e-4, atol=0)
    losses = torch.stack(list(heads.losses(outputs, supervision).values()))
    torch.testing.assert_close(losses, golden["losses"], rtol=1e-4, atol=0)
    for name, gradient in zip(("class", "detection", "agent"), torch.autograd.grad(losses.sum(), logits), strict=True):
        assert_near(gradient, golden[f"{name}_grad"])


@torch.no_grad()
def test_pretrained_trunk():
    golden = np.load(reference("golden/boicr_vgg16.npz"))
    model = make_model(make_cfg("boicr", config="boicr_vgg16")).eval()
    features = model.backbone(model.normalise(torch.from_numpy(golden["image"]).permute(2, 0, 1))[None])
    assert_near(features["features"][0].mean(0), golden["conv5_mean"])
    assert_near(model.roi_heads.box_features(features, torch.from_numpy(golden["boxes"])), golden["fc7"])
    trained = [name for name, weight in model.backbone.named_parameters() if weight.requires_grad and "weight" in name]
    assert len(trained) == 9  # conv3 to conv5


def authors_shapes(width):
    shapes, channels = {}, 3
    for block, (layers, filters) in enumerate([(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)], 1):
        for layer in range(layers):
            shapes[f"backbone.conv{block}.{2 * layer}"], channels = [filters, channels, 3, 3], filters
    shapes |= {"box_features.fc1": [width, 25088], "box_features.fc2": [width, width]}
    shapes |= {f"mil.mil_score{stream}": [20, width] for stream in (0, 1)}
    shapes |= {f"refinement_agents.refine_score.{agent}": [21, width] for agent in range(3)}
    shapes["distillation.distillation"] = [21, width]
    return {
        f"{name}.{kind}": shape[:end] for name, shape in shapes.items() for kind, end in (("weight", 4), ("bias", 1))
    }


def test_the_layout_assumed_for_the_authors_checkpoint_is_theirs():
    assert authors_shapes(4096) == json.loads(reference("golden/boicr_authors_checkpoint_keys.json").read_text())


@torch.no_grad()
def test_the_authors_checkpoint_gives_their_scores(tmp_path):
    theirs = {
        name: torch.randn(shape) * (2 / np.prod(shape[1:] or 200)) ** 0.5 for name, shape in authors_shapes(16).items()
    }
    theirs["backbone.conv1.0.weight"] /= 50
    settings = {
        "MODEL.ROI_HEADS.NUM_CLASSES": 20,
        "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
        "MODEL.PIXEL_MEAN": list(authors.PIXEL_MEAN),
    }
    cfg = make_cfg("boicr", settings=settings, config="boicr_vgg16")
    model = load_all(build_blank_model(cfg), authors.convert(theirs, cfg), tmp_path).eval()
    image, boxes = torch.randint(256, (3, 48, 64)), torch.tensor([[0.0, 0, 40, 40], [10, 8, 60, 30]])

    def layer(function, name, values, **options):
        return function(values, theirs[f"{name}.weight"], theirs[f"{name}.bias"], **options)

    x = (image.flip(0) - torch.tensor([102.9801, 115.9465, 122.7717]).view(3, 1, 1))[None]
    for name in (name[:-7] for name in theirs if name.startswith("backbone") and name.endswith("weight")):
        x = F.max_pool2d(x, 2) if name[-7:] in ("conv2.0", "conv3.0", "conv4.0") else x
        spacing = 2 if "conv5" in name else 1
        x = layer(F.conv2d, name, x, padding=spacing, dilation=spacing).relu()
    x = torch.ops.torchvision.roi_pool(x, F.pad(boxes, (1, 0)), 1 / 8, 7, 7)[0].flatten(1)
    x = layer(F.linear, "box_features.fc2", layer(F.linear, "box_features.fc1", x).relu()).relu()
    agents = [f"refinement_agents.refine_score.{agent}" for agent in range(3)] + ["distillation.distillation"]

    features = model.backbone(model.normalise(image)[None])
    assert_near(
        model.roi_heads.score(features, boxes)[1],
        sum(layer(F.linear, name, x).softmax(1)[:, 1:] for name in agents) / 4,
    )
    first_teacher = layer(F.linear, "mil.mil_score0", x).softmax(0) * layer(F.linear, "mil.mil_score1", x).softmax(1)
    assert_near(model.roi_heads.teacher(features, boxes, x).box_scores, first_teacher)
