"""The models as the authors' programs compute them: torch's stock operators, and no work saved.

The tests hold the fast paths to these, and the speed benchmark divides by them.
"""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import build_model

from fdl_d2 import FDL


class _AllRegions(FDL):
    def region_count(self) -> int:
        return self.proposal_generator.regions


def build_plain_model(cfg: CfgNode) -> Any:
    model = build_model(cfg)
    model.backbone.register_forward_pre_hook(lambda _, given: given[0].contiguous())  # Channels first, as they have it.
    if type(model) is FDL:
        model.__class__ = _AllRegions
    return model
