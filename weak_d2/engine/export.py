"""A model as one ONNX file, which needs nothing of ours."""

from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import nn

from .. import __version__
from ..modeling.exported import Exported
from ..ops.resampling import PlainResizing
from ..utils.errors import UserError
from ..utils.files import to_json
from ..utils.logs import quiet
from .method import method_of

OPSET = 20  # The first with Gelu. OpenCV 5.1 crashes on its parts.
EXAMPLE_SIZE = 301, 403  # Any that has nothing special about it.


def _convert(exported: Exported) -> Any:
    free, example = torch.export.Dim.DYNAMIC, (torch.zeros(*EXAMPLE_SIZE, 3, dtype=torch.uint8),)
    with PlainResizing():
        traced = torch.export.export(exported, example, dynamic_shapes=[{0: free, 1: free}])
    with quiet("torch.onnx", "onnxscript", "onnx_ir"):
        return torch.onnx.export(
            traced,
            input_names=["image"],
            output_names=exported.output_names,
            dynamic_shapes=[{0: "height", 1: "width"}],
            opset_version=OPSET,
            verbose=False,
        )


def export_onnx(cfg: CfgNode, model: nn.Module, path: Path) -> None:
    """`model` is a plain one, on the CPU."""
    exported = method_of(cfg).for_export(cfg, model).eval().requires_grad_(False)
    try:
        program = _convert(exported)
    except RuntimeError as error:
        reason = str(error).partition("\n")[0][:200]
        raise UserError(
            f"torch cannot export this model, on {cfg.MODEL.TIMM.NAME} ({reason}). Train it with a shipped config."
        ) from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
        for value in (each for each in node.outputs if not each.is_graph_output()):
            value.shape = None  # ONNX Runtime would trust the bound that stands for the size of NMS's output.
    program.model.graph.metadata_props.clear()
    program.model.metadata_props.update(classes=to_json(cfg.WEAK.CLASSES), weak_d2=__version__)
    program.save(path, external_data=False)
