"""The checkpoints of the authors' program."""

import torch
from detectron2.config import CfgNode

from weak_d2.checkpoint.model_file import Weights

# Their network takes BGR from 0 to 255, less these means (given here as R, G, B).
PIXEL_MEAN = (122.7717, 115.9465, 102.9801)
# Where each of their blocks starts in our trunk.
BLOCK_STARTS = {"conv1": 0, "conv2": 5, "conv3": 10, "conv4": 17, "conv5": 23}


def is_authors(weights: Weights) -> bool:
    return "mil.mil_score0.weight" in weights


def convert(weights: Weights, cfg: CfgNode) -> Weights:
    converted = {}
    for name, tensor in weights.items():
        if name.startswith("backbone."):
            _, block, layer, kind = name.split(".")
            converted[f"backbone.network.{BLOCK_STARTS[block] + int(layer)}.{kind}"] = tensor
    for kind in ("weight", "bias"):
        agents = [
            weights[name] for name in sorted(weights) if name.startswith("refinement_agents.") and name.endswith(kind)
        ]
        agents += [tensor for name, tensor in weights.items() if name == f"distillation.distillation.{kind}"]
        heads = {
            "box_features.head.fc6": weights[f"box_features.fc1.{kind}"],
            "box_features.head.fc7": weights[f"box_features.fc2.{kind}"],
            # Their stream 0 is the one normalised over proposals, and their background comes first.
            "teacher.streams": torch.cat([weights[f"mil.mil_score{stream}.{kind}"] for stream in (1, 0)]),
            "agents": torch.cat([agent.roll(-1, dims=0) for agent in agents]),
        }
        converted |= {f"roi_heads.{name}.{kind}": tensor for name, tensor in heads.items()}

    # Fold the difference in pixel normalisation into the first convolution.
    first, their_mean = converted["backbone.network.0.weight"], torch.tensor(PIXEL_MEAN)
    first, their_mean = (first.flip(1), their_mean) if cfg.INPUT.FORMAT == "RGB" else (first, their_mean.flip(0))
    shift = first.sum((2, 3)) @ (torch.tensor(cfg.MODEL.PIXEL_MEAN) - their_mean)
    converted["backbone.network.0.bias"] = converted["backbone.network.0.bias"] + shift
    converted["backbone.network.0.weight"] = first * torch.tensor(cfg.MODEL.PIXEL_STD).view(3, 1, 1)
    return converted
