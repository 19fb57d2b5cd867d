"""One reader per format. `read_listing` picks it by what is at the path."""

from pathlib import Path

from ...errors import UserError, some_of
from ...images import is_stray
from ..listing import Listing, split_named_by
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
    tables = [file for file in sorted(path.iterdir()) if file.suffix.lower() in (".csv", ".tsv") and not is_stray(file)]
    annotated = tables + coco.find_annotation_files(path)
    if len(annotated) == 1:
        return read_listing(annotated[0])
    if annotated:
        return _read_splits(path, annotated)
    listing = voc.read(path)
    return listing if listing.samples else folders.read(path)


def _read_splits(path: Path, files: list[Path]) -> Listing:
    """Several annotation files are one data set if each is named after its own split."""
    splits = [split_named_by(str(file.relative_to(path))) for file in files]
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
