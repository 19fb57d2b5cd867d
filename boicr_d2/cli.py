from collections.abc import Sequence
from pathlib import Path

from weak_d2.cli.parser import CommandLine

VERBS = "boicr_d2.verbs"


def main(argv: Sequence[str] | None = None) -> int:
    cli = CommandLine("boicr", "Learn an object detector from images with tags and no boxes.", "boicr_dinov2_s")

    label = cli.verb("label", "write boxes for tagged images", "model", "data", "overrides", module=VERBS)
    label.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help="a new folder")
    label.add_argument("--format", choices=("coco", "voc", "yolo"), default="coco", help="default: %(default)s")

    propose = cli.verb(
        "propose",
        "run Selective Search, and report its recall where there are boxes",
        "data",
        "overrides",
        module=VERBS,
    )
    propose.add_argument("-o", "--output", metavar="FILE", type=Path, help="also write a Detectron2 proposal file")
    propose.add_argument(
        "--config",
        metavar="NAME_OR_FILE",
        default="boicr_vgg16",
        help="for its BOICR.SEARCH_ keys; default: %(default)s",
    )

    score = cli.verb("score", "score detections that any program wrote", module=VERBS)
    score.add_argument(
        "detections",
        metavar="DETECTIONS",
        type=Path,
        help="predictions.json, COCO results, or a folder of VOC result files",
    )
    cli.add_arguments(score, "data", "--json")
    return cli.main(argv)
