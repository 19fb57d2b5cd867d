"""One reader per format. `read_listing` picks it by what is at the path."""

import re
from pathlib import Path

from ...errors import UserError, some_of
from ...images import find_files, is_stray
from ..listing import SPLIT_NAMES, Listing
from . import coco, fine_grained, folders, table, voc, yolo

_FILE_READERS = {
    ".csv": table.read,
    ".tsv": table.read,
    ".txt": table.read,
    ".json": coco.read,
    ".yaml": yolo.read,
    ".yml": yolo.read,
}


def read_listing(path: Path) -> Listing:
    if path.is_file():
        if path.suffix.lower() not in _FILE_READERS:
            raise UserError(f"{path}: data is a folder, a CSV or TSV table, COCO JSON, or a YOLO data.yaml.")
        return _FILE_READERS[path.suffix.lower()](path)
    for marker, read in fine_grained.READERS.items():
        if any(path.glob(marker)):
            return read(path)
    if names_file := yolo.find_names_file(path):
        return yolo.read(names_file)
    tables = [
        file for file in sorted(path.iterdir()) if file.suffix.lower() in (".csv", ".tsv") and not is_stray(file.name)
    ]
    annotated = tables + coco.find_annotation_files(path)
    if len(annotated) == 1:
        return read_listing(annotated[0])
    if annotated:
        return _read_splits(path, annotated)
    if find_files(path, (".xml",)):
        return voc.read(path)
    return folders.read(path)


def _read_splits(path: Path, files: list[Path]) -> Listing:
    """Several annotation files are one data set if each is named after its own split."""
    splits = [_split_named_by(file.relative_to(path)) for file in files]
    if None in splits or len(set(splits)) < len(splits):
        names = some_of(file.relative_to(path) for file in files)
        raise UserError(f"{path} holds several annotation files ({names}). Name the one to use.")
    listings = [read_listing(file) for file in files]
    ids = [sample.id for listing in listings for sample in listing.samples]
    ids_repeat = len(set(ids)) < len(ids)
    for split, listing in zip(splits, listings, strict=True):
        for sample in listing.samples:
            sample.splits = {str(split)}
            sample.id = f"{split}/{sample.id}" if ids_repeat else sample.id
    samples = [sample for listing in listings for sample in listing.samples]
    classes = list(dict.fromkeys(name for listing in listings for name in listing.classes))
    return Listing(
        listings[0].format, samples, classes, listings[0].metadata, [n for each in listings for n in each.notes]
    )


def _split_named_by(file: Path) -> str | None:
    words = re.findall("[a-z]+", str(file).lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
