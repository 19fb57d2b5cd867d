"""Opening a `DATA` string as Detectron2 records.

A record has `file_name`, `image_id`, `width`, `height`, `tags` (class indices) and `annotations`. The last
holds the true boxes, where there are any, and is for evaluators only.
"""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from detectron2.structures import BoxMode

from ..cache import digest
from ..errors import UserError, some_of
from ..images import image_size
from .formats import read_listing
from .listing import SPLIT_NAMES, Listing, Sample, clean

Record = dict[str, Any]
MAX_CLASSES = 10_000
KEPT, HELD_OUT = "#kept", "#held-out"
HOLD_OUT = 0.15


@dataclass
class Dataset:
    name: str
    format: str
    classes: list[str]
    records: list[Record]
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def with_classes(self, classes: list[str]) -> "Dataset":
        """The same images with indices into `classes`, matched by name. Other classes are dropped."""
        wanted = {name.casefold(): index for index, name in enumerate(classes)}
        new = {old: wanted[name.casefold()] for old, name in enumerate(self.classes) if name.casefold() in wanted}
        records = [
            record
            | {
                "tags": sorted(new[tag] for tag in record["tags"] if tag in new),
                "annotations": [
                    box | {"category_id": new[box["category_id"]]}
                    for box in record["annotations"]
                    if box["category_id"] in new
                ],
            }
            for record in self.records
        ]
        return replace(self, classes=list(classes), records=records)


def true_corners(annotation: dict[str, Any]) -> list[float]:
    return list(BoxMode.convert(annotation["bbox"], annotation["bbox_mode"], BoxMode.XYXY_ABS))


def comparable_id(image_id: object) -> str:
    """Other programs write VOC's "000005" as 5, and its "2007_000027" as 2007000027."""
    text = str(image_id)
    return str(int(text)) if re.fullmatch(r"([0-9]{4}_(?=[0-9]{6}$))?[0-9]+", text) else text


def locate(data: str) -> tuple[Path, str]:
    """The path and the split of `PATH[:SPLIT]`. A relative path is also sought under $DETECTRON2_DATASETS."""
    head, colon, split = data.rpartition(":")
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
    for base in (Path(), root):
        for name, part in [(data, ""), (head, split)] if colon else [(data, "")]:
            if name and os.path.exists(path := base / Path(name).expanduser()):
                return path, part
    raise UserError(f"{head or data}: no such file or folder, here or in {root} ($DETECTRON2_DATASETS).")


def with_split(data: str, preferred: tuple[str, ...]) -> str | None:
    """`data` with the first preferred split in which it has tags; None if it has none, or already names a part."""
    if data.endswith((KEPT, HELD_OUT)) or (location := locate(data))[1]:
        return None
    splits = {split for sample in read_listing(location[0]).samples if sample.tags for split in sample.splits}
    return next((f"{data}:{split}" for split in preferred if split in splits), None)


def _select(listing: Listing, split: str, path: Path) -> list[Sample]:
    if not split:
        return listing.samples
    split = split if split in listing.splits else SPLIT_NAMES.get(split.lower(), split)
    if split not in listing.splits:
        known = some_of(sorted(listing.splits), 10) or "none"
        raise UserError(" ".join([f"{path} has no split {split!r}. Its splits: {known}.", *listing.notes]))
    return [sample for sample in listing.samples if split in sample.splits]


def _hold_out(samples: list[Sample], share: float, held: bool) -> list[Sample]:
    """Either side of a repeatable division that takes about `share` of each class, and never its last image."""
    counts: dict[str, int] = defaultdict(int)
    for sample in samples:
        for tag in set(sample.tags):
            counts[tag] += 1
    by_rarest_tag = defaultdict(list)
    for index, sample in enumerate(samples):
        by_rarest_tag[min(sample.tags, key=lambda tag: (counts[tag], tag), default="")].append(index)
    out = set()
    for group in by_rarest_tag.values():
        group.sort(key=lambda index: digest(samples[index].id))
        out.update(group[: min(max(round(share * len(group)), len(group) >= 4), len(group) - 1)])
    return [sample for index, sample in enumerate(samples) if (index in out) == held]


def _collect_classes(listing: Listing) -> tuple[list[str], list[str]]:
    """The classes of all splits, and a problem for each name that is empty, garbled or another's but for case."""
    first_use: dict[str, str] = dict.fromkeys(map(clean, listing.classes), "the list of classes")
    declared = list(first_use)
    for sample in listing.samples:
        for name in (*sample.tags, *(box.label for box in sample.boxes)):
            first_use.setdefault(clean(name), sample.origin or str(sample.path))
    spellings = defaultdict(list)
    for name, origin in first_use.items():
        spellings[name.casefold()].append(f"{name!r} ({origin})")
    problems = [
        f"{' and '.join(names)} differ only in case. Spell them alike."
        for names in spellings.values()
        if len(names) > 1
    ]
    unreadable = (name for name in first_use if not name or re.search(r"[\x00-\x1f]", name))
    problems += [f"{name!r} ({first_use[name]}) cannot be the name of a class." for name in unreadable]
    return declared + sorted(first_use.keys() - declared), problems


def _to_record(sample: Sample, index: dict[str, int]) -> Record:
    if sample.problem:
        raise UserError(sample.problem)
    width, height = image_size(sample.path)
    if sample.boxes and sample.size and sample.size != (width, height):
        raise UserError(
            f"{sample.origin}: its boxes are for {sample.size[0]} x {sample.size[1]} pixels, but {sample.path} is "
            f"{width} x {height} when upright. Was it turned or resized after labelling?"
        )
    annotations = []
    for box in sample.boxes:
        sides = (width, height) * 2 if box.relative else (1,) * 4
        annotations.append(
            {
                "bbox": [float(corner * side) for corner, side in zip(box.corners, sides, strict=True)],
                "bbox_mode": BoxMode.XYXY_ABS,
                "category_id": index[clean(box.label)],
                "difficult": box.difficult,
            }
        )
    tags = sorted({index[clean(tag)] for tag in sample.tags})
    record = {"file_name": str(sample.path), "image_id": sample.id, "width": width, "height": height}
    return record | {"tags": tags, "annotations": annotations} | sample.extra


def open_data(data: str, hold_out: float = HOLD_OUT) -> Dataset:
    """Read `PATH[:SPLIT][#kept|#held-out]`. An image with a problem gives that problem instead of a record."""
    whole = data.removesuffix(KEPT).removesuffix(HELD_OUT)
    path, split = locate(whole)
    listing = read_listing(path)
    if not listing.samples:
        raise UserError(f"{path} holds no images, as {listing.format}.")
    samples = _select(listing, split, path)
    if split and (loose := sum(not sample.splits for sample in listing.samples)):
        listing.notes.append(f"{loose} images are in no split, and are left out.")
    if whole != data:
        samples = _hold_out(samples, hold_out, data.endswith(HELD_OUT))
    classes, problems = _collect_classes(listing)
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{path} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    index = {name: position for position, name in enumerate(classes)}
    records = []
    for sample in samples:
        try:
            records.append(_to_record(sample, index))
        except UserError as error:
            problems.append(str(error))
    return Dataset(data, listing.format, classes, records, listing.metadata | {"split": split}, listing.notes, problems)
