import logging
from argparse import Namespace

from ..engine.export import export_onnx
from ..engine.loading import load_model_config, load_weights
from ..engine.method import Method
from ..utils.errors import UserError, require_extra
from ..utils.outputs import OutputFolder

logger = logging.getLogger(__name__)


def run_export(method: Method, args: Namespace) -> None:
    require_extra("onnxscript", "export", "Exporting")
    if args.output.suffix.lower() != ".onnx":
        raise UserError(f"{args.output}: the name of the file must end in .onnx.")
    output = OutputFolder(args.output.parent, "export")
    output.require_writable([args.output.name])
    cfg = load_model_config(method, args.model, [*args.overrides, "MODEL.DEVICE", "cpu"])
    model = load_weights(cfg, args.model, accelerated=False)
    logger.info("Exporting, which takes a minute or two.")
    with output.replacing(args.output.name) as temporary:
        export_onnx(cfg, model, temporary)
    logger.info("The model is %s.", args.output)
