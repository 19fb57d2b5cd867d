"""Opening a `DATA` string as Detectron2 records.

A record has `file_name`, `image_id`, `width`, `height`, `tags` (class indices) and `annotations`. The last
holds the true boxes, where there are any, and is for evaluators only.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from detectron2.structures import BoxMode

from ..utils.errors import UserError, counted, some_of
from .formats import read_listing
from .hold_out import HoldOut
from .images import image_size
from .listing import Listing, Sample
from .names import HELD_OUT, name_split, parse_name
from .words import SPLIT_NAMES, clean, means_nothing

type Record = dict[str, Any]
MAX_CLASSES = 10_000
TRAINING_SPLITS, SCORING_SPLITS = ("train", "trainval"), ("val", "test")


@dataclass
class Dataset:
    name: str
    format: str
    classes: list[str]
    records: list[Record]
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    record_splits: list[set[str]] = field(default_factory=list)

    def splits(self) -> dict[str, list[Record]]:
        members = list(zip(self.records, self.record_splits, strict=True))
        names = sorted({*splits for splits in self.record_splits})
        return {name: [record for record, splits in members if name in splits] for name in names}

    def tagged_classes(self) -> list[str]:
        return [self.classes[tag] for tag in sorted({*record["tags"] for record in self.records})]

    def with_classes(self, classes: list[str], but: Collection[str] = ()) -> Dataset:
        """The same images with indices into `classes`, matched by name. Other classes are dropped, as are `but`."""
        wanted = {name.casefold(): index for index, name in enumerate(classes) if name not in but}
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


def true_boxes(record: Record) -> list[dict[str, Any]]:
    """Its annotations, less those that only carry a tag to a stock model."""
    return [box for box in record["annotations"] if not box.get("tag_only")]


def true_corners(annotation: dict[str, Any]) -> list[float]:
    return list(BoxMode.convert(annotation["bbox"], annotation["bbox_mode"], BoxMode.XYXY_ABS))


def comparable_id(image_id: object) -> str:
    """Other programs write VOC's "000005" as 5, and its "2007_000027" as 2007000027."""
    text = str(image_id)
    return str(int(text)) if re.fullmatch(r"([0-9]{4}_(?=[0-9]{6}$))?[0-9]+", text) else text


def with_split(data: str, preferred: tuple[str, ...]) -> str | None:
    """`data` with the first preferred split in which it has tags; None if it has none, or already names a part."""
    name = parse_name(data)
    if name.split or name.side:
        return None
    splits = {*sample.splits for sample in read_listing(name.path, name.options).samples if sample.tags}
    return next((name_split(data, split) for split in preferred if split in splits), None)


def _select(listing: Listing, split: str, path: Path) -> list[Sample]:
    if not split:
        return listing.samples
    split = split if split in listing.splits else SPLIT_NAMES.get(split.lower(), split)
    if split not in listing.splits:
        known = some_of(sorted(listing.splits), 10) or "none"
        raise UserError(" ".join([f"{path} has no split {split!r}. Its splits: {known}.", *listing.notes]))
    if loose := sum(not sample.splits for sample in listing.samples):
        listing.notes.append(f"Left out, for being in no split: {counted(loose, 'image')}.")
    return [sample for sample in listing.samples if split in sample.splits]


def _drop_words_for_nothing(listing: Listing, classes: Collection[str]) -> None:
    """Such a word is a class after all if it has a box, stands beside another tag, or is among `classes`."""
    words = {tag for tag in {*sample.tags for sample in listing.samples} if means_nothing(tag)}
    words -= {box.label for sample in listing.samples for box in sample.boxes}
    words -= {*sample.tags for sample in listing.samples if len(set(sample.tags)) > 1}
    words = {word for word in words if clean(word).casefold() not in map(str.casefold, classes)}
    if words:
        for sample in listing.samples:
            sample.tags = [tag for tag in sample.tags if tag not in words]
        listing.classes = [name for name in listing.classes if name not in words]
        listing.notes.append(f"{some_of(map(repr, sorted(words)))} is taken to mean that an image has no tag.")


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


def open_data(
    data: str, hold_out: HoldOut | None = None, *, has_negatives: bool = True, classes: Collection[str] = ()
) -> Dataset:
    """An image with a problem gives that problem instead of a record.

    With `has_negatives`, as for a detector, a tag such as "empty" means no tag, unless it is one of `classes`.
    """
    name = parse_name(data)
    listing = read_listing(name.path, name.options)
    if not listing.samples:
        raise UserError(" ".join([f"{name.path} holds no images, as {listing.format}.", *listing.notes]))
    samples = _select(listing, name.split, name.path)
    if name.side:
        held = (hold_out or HoldOut()).held(samples)
        samples = [sample for index, sample in enumerate(samples) if (index in held) == (name.side == HELD_OUT)]
    if has_negatives:
        _drop_words_for_nothing(listing, classes)
    found, problems = _collect_classes(listing)
    if len(found) > MAX_CLASSES:
        raise UserError(f"{name.path} has {len(found):,} classes; the limit is {MAX_CLASSES:,}.")
    metadata = listing.metadata | {"split": name.split}
    dataset = Dataset(data, listing.format, found, [], metadata, listing.notes, listing.problems + problems)
    index = {label: position for position, label in enumerate(found)}
    for sample in samples:
        try:
            dataset.records.append(_to_record(sample, index))
            dataset.record_splits.append(sample.splits)
        except UserError as error:
            dataset.problems.append(str(error))
    return dataset
