from collections.abc import Sequence
from pathlib import Path

from weak_d2.cli.parser import CommandLine

VERBS = "boicr_d2.verbs"
FORMATS = "coco", "voc", "yolo", "labelme"


def main(argv: Sequence[str] | None = None) -> int:
    summary = "Learn an object detector from images with tags, and few boxes or none."
    cli = CommandLine("boicr", summary, "boicr_dinov2_s", own_train="boicr_d2.training.command")
    cli.train.add_argument(
        "--boxes", action="append", default=[], help="data whose boxes are a person's, to learn from; it may repeat"
    )
    cli.train.add_argument("--from", dest="start", metavar="MODEL", help="build on this model, and on its run's data")

    cli.predict.set_defaults(function=f"{VERBS}:run_predict")
    cli.predict.add_argument("--tiles", action="store_true", help="also find objects smaller than those of training")
    cli.predict.add_argument("--format", choices=FORMATS, help="also write the images and boxes as `label` does")

    label = cli.verb("label", "write boxes for tagged images", "model", "data", "overrides", module=VERBS)
    label.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help="a new folder")
    label.add_argument("--format", choices=FORMATS, help="default: coco, or labelme with --pick")
    label.add_argument("--pick", metavar="N", type=int, help="only the N images that are most worth correcting")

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
