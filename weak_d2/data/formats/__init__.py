"""One reader per format. For a folder, every reader has its try, and `choice` takes the one that explains it best."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...utils.choices import choose
from ...utils.errors import UserError, counted, some_of
from ...utils.files import read_json
from ...utils.outputs import OutputFolder
from ..folder import Folder
from ..listing import Listing, NotAnnotations
from ..names import Options
from ..words import split_named_by
from . import coco, cvat, fine_grained, folders, labelme, sheets, table, voc, yolo
from .choice import choose_listing, join_splits, leave_out_unlabelled, note_unlisted

_FOLDER_READERS = {"voc": voc.read, "yolo": yolo.read, "labelme": labelme.read}
_FILE_SUFFIXES = {"table": (*sheets.SUFFIXES, ".json"), "coco": (".json",), "cvat": (".xml",)}
MAX_NOTES = 5
MAX_DEPTH = 3  # Of a file that describes many images.


def _read_file(path: Path, folder: Folder, options: Options) -> Listing:
    match path.suffix.lower():
        case ".yaml" | ".yml":
            return yolo.read(folder, path)
        case ".xml":
            return cvat.read(path, folder)
        case ".json":
            content = read_json(path)
            if isinstance(content, list):
                return table.read(sheets.from_records(path, content), folder, options)
            return coco.read(path, content, folder)
        case suffix if suffix in (*sheets.SUFFIXES, ".txt"):
            return table.read(sheets.read(path, folder, options), folder, options)
    raise UserError(f"{path}: data is a folder, a table or workbook, COCO JSON, CVAT's XML, or a YOLO data.yaml.")


def _read_files(folder: Folder, options: Options, formats: list[str], notes: list[str]) -> Iterator[Listing]:
    for path in folder.files(*{*_FILE_SUFFIXES.get(name, ()) for name in formats}):
        if len(folder.parts_of(path)) > MAX_DEPTH or folder.has_twin(path) or "submission" in path.name.lower():
            continue
        if OutputFolder(path.parent, "predict").owns(path.name):  # A model's answers are no one's tags.
            continue
        try:
            listing = _read_file(path, folder, options)
        except NotAnnotations as error:
            notes += [f"Not used: {error}"] * (path.suffix.lower() in sheets.SUFFIXES)
            continue
        except UserError as error:
            listing = Listing("unreadable", [], refusal=str(error), source=path)
        yield listing


def _read_folder(folder: Folder, options: Options) -> Listing:
    formats = [*_FILE_SUFFIXES, *_FOLDER_READERS, "folders"]
    if name := options.get("format", "table" * bool(options)):
        formats = [choose(zip(formats, formats, strict=True), "#format", name)]
    else:
        for marker, read in fine_grained.READERS.items():
            if any(folder.root.glob(marker)):
                listing = read(folder.root)
                listing.metadata["is_benchmark"] = True
                return listing
    notes: list[str] = []
    readings = join_splits(list(_read_files(folder, options, formats, notes)), folder)
    readings += [read(folder) for name, read in _FOLDER_READERS.items() if name in formats]
    by_folders = folders.read(folder, is_chosen=len(formats) == 1) if "folders" in formats else None
    listing = choose_listing(readings, by_folders, folder)
    listing.notes += notes[:MAX_NOTES]
    listing.problems += [f"{path} cannot be read. Mend its permissions or its link." for path in folder.unreadable]
    if folder.other_media:
        names = some_of(("/".join(folder.parts_of(file)) for file in folder.other_media), 3)
        listing.notes.append(
            f"Left out, as videos or formats that are not read: {counted(len(folder.other_media), 'file')} ({names})."
        )
    return listing


def _in_other_splits(path: Path, folder: Folder, options: Options) -> Iterator[Path]:
    """The images of a file's fellows, as val.json is of train.json."""
    for other in path.parent.glob(f"*{path.suffix}") if path.is_file() else ():
        if split_named_by(other.name) not in (None, split_named_by(path.name)) and not folder.has_twin(other):
            with suppress(UserError):
                yield from (sample.path for sample in _read_file(other, folder, options).samples)


def read_listing(path: Path, options: Options | None = None) -> Listing:
    folder = Folder(path if path.is_dir() else path.parent)
    listing = _read_folder(folder, options or {}) if path.is_dir() else _read_file(path, folder, options or {})
    if listing.refusal:
        raise UserError(listing.refusal)
    note_unlisted(listing, folder, _in_other_splits(path, folder, options or {}))
    leave_out_unlabelled(listing)
    return listing
