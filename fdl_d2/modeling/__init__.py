"""The classifier's parts. Importing this registers them."""

from .crop import SquareCrop
from .losses import Criterion
from .meta_arch import FDL
from .rpn import DiscriminativeRPN
from .whitening import Whitening

__all__ = ["FDL", "Criterion", "DiscriminativeRPN", "SquareCrop", "Whitening"]
