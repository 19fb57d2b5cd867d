"""Getting a network from timm, with its weights and its pixel statistics."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
from torch.overrides import TorchFunctionMode

from ..utils.errors import UserError, reading, some_of


class SkipInitialisation(TorchFunctionMode):
    """Leaves weights unset instead of drawing them, for a model whose every weight is about to be loaded."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_", "erfinv_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def _require_known(name: str) -> None:
    if ":" in name or not timm.is_model(name):
        raise UserError(f"MODEL.TIMM.NAME: timm has no model {name!r}. `timm.list_models()` lists them.")


def _require_fit(name: str, file: Path) -> None:
    """timm passes over missing and strange keys wherever it drops the classifier."""
    network: Any = timm.create_model(name)
    family = vars(sys.modules[type(network).__module__])
    weights = timm.models.load_state_dict(str(file))
    if rename := family.get("checkpoint_filter_fn") or family.get("_filter_fn"):
        weights = rename(weights, network) if rename.__code__.co_argcount > 1 else rename(weights)
    classifier = network.pretrained_cfg.get("classifier") or ()
    theirs, ours = (
        {key for key in keys if not key.startswith(classifier) and not key.endswith("num_batches_tracked")}
        for keys in (weights, network.state_dict())
    )
    faults = {"missing": ours - theirs, "unexpected": theirs - ours}
    if details := "; ".join(f"{fault}: {some_of(sorted(keys), 3)}" for fault, keys in faults.items() if keys):
        raise UserError(f"MODEL.TIMM.WEIGHTS: the keys of {file} do not fit {name} ({details}).")


def create_timm_model(name: str, weights: str = "pretrained", **options: Any) -> Any:
    """`weights` is "pretrained", "random" or a file."""
    _require_known(name)
    if weights == "random":
        return timm.create_model(name, **options)
    with SkipInitialisation():
        if weights != "pretrained":
            with reading(Path(weights), f"weights for {name}"):
                _require_fit(name, Path(weights))
                return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": weights}, **options)
        try:
            return timm.create_model(name, pretrained=True, **options)
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise UserError(
                f"Cannot get pretrained weights for {name} ({reason}). MODEL.TIMM.WEIGHTS can name a local file."
            ) from error


def pixel_statistics(name: str) -> tuple[list[float], list[float]] | None:
    """The RGB mean and deviation, from 0 to 255, that the network was pretrained with, if timm knows them."""
    _require_known(name)
    try:
        settings = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UserError(f"MODEL.TIMM.NAME: {error}") from error
    if settings is None:
        return None
    return [round(255 * each, 3) for each in settings.mean], [round(255 * each, 3) for each in settings.std]
