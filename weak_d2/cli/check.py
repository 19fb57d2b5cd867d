import json
from argparse import Namespace
from typing import Any

from tabulate import tabulate

from ..data.check import count_images, inspect_images, review_tags
from ..data.copies import describe_copies, find_copies
from ..data.dataset import SCORING_SPLITS, TRAINING_SPLITS, Dataset, open_data
from ..engine.method import Method
from ..utils.errors import UserError, counted


def _examine(dataset: Dataset, one_tag_per_image: bool) -> dict[str, Any]:
    splits = dataset.splits()
    training = next((splits[name] for name in TRAINING_SPLITS if name in splits), dataset.records)
    problems, notes = review_tags(dataset.classes, training, one_tag_per_image)
    thumbnails, broken = inspect_images(dataset.records)
    for name in SCORING_SPLITS if training is not dataset.records and not broken else ():
        if copies := find_copies(training, splits.get(name, []), thumbnails):
            notes.append(f"In the split {name}, {describe_copies(copies)} `train` leaves them out of its score.")
    return {
        "data": dataset.name,
        "format": dataset.format,
        "classes": dataset.classes,
        **count_images(dataset.records, dataset.classes),
        "splits": {name: count_images(records, dataset.classes) for name, records in splits.items()},
        "notes": dataset.notes + notes,
        "problems": dataset.problems + broken + problems,
    }


def _as_text(found: dict[str, Any]) -> str:
    columns = {"class": found["classes"], "images": found["images_per_class"].values()}
    if found["boxes"]:
        columns["boxes"] = found["boxes_per_class"].values()
    if len(found["splits"]) > 1:
        columns |= {f"in {name}": counts["images_per_class"].values() for name, counts in found["splits"].items()}
    lines = [
        f"{found['data']}: read as {found['format']}.",
        f"{found['images']} images, {found['untagged']} of them without a tag; {len(found['classes'])} classes.",
        f"\n{tabulate(columns, 'keys', disable_numparse=[0])}\n" if found["classes"] else "",
        *(f"{kind}: {line}" for kind in ("note", "problem") for line in found[f"{kind}s"]),
        f"{counted(len(found['problems']), 'problem')}." if found["problems"] else "No problems.",
    ]
    return "\n".join(lines)


def run_check(method: Method, args: Namespace) -> int:
    try:
        found = _examine(open_data(args.data, has_negatives=not method.one_tag_per_image), method.one_tag_per_image)
    except UserError as error:
        if not args.json:
            raise
        unread = {"data": args.data, "format": None, "classes": [], **count_images([], [])}
        found = unread | {"splits": {}, "notes": [], "problems": [str(error)]}
    print(json.dumps(found) if args.json else _as_text(found))
    return 2 if found["problems"] else 0
