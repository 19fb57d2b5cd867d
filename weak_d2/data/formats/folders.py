"""One folder per class. Above them may stand folders for the splits, and others such as `images`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from ...utils.errors import some_of
from ..folder import Folder
from ..listing import Listing, Sample
from ..words import SPLIT_NAMES, holds_masks, is_structural, split_named_by

FEWEST_TO_JUDGE = 10


class _Reader:
    def __init__(self, folder: Folder, is_chosen: bool) -> None:
        self.folder, self.is_chosen = folder, is_chosen
        self.listing = Listing("one folder per class", [])

    def doubt(self, reason: str) -> None:
        if not self.is_chosen:
            advice = f"If the folders really are the classes, give {self.folder.root}#format=folders."
            self.listing.refusal = self.listing.refusal or f"{reason} {advice}"

    def sample(self, image: Path, tags: list[str], split: str | None) -> Sample:
        return Sample(image, "/".join(self.folder.parts_of(image)), tags, splits={split} if split else set())

    def descend(self, here: Path, images: list[Path], split: str | None) -> Iterator[Sample]:
        below = defaultdict(list)
        for image in images:
            first, *rest = image.relative_to(here).parts
            below[first if rest else ""].append(image)
        loose = below.pop("", [])
        yield from (self.sample(image, [], split) for image in loose)
        deep = {name for name, inside in below.items() if any(image.parent != here / name for image in inside)}
        split_like = {name for name in deep if split_named_by(name)}

        def is_passage(name: str) -> bool:
            if split and name not in deep and SPLIT_NAMES.get(name.lower(), split) != split:
                return False  # val/train/ holds trains.
            return is_structural(name) or (name in split_like and len(set(map(split_named_by, split_like))) > 1)

        only_wraps = len(below) == 1 and not loose and all(image.parent.parent != here for image in images)
        if only_wraps or all(map(is_passage, below)):
            for name, inside in below.items():
                yield from self.descend(
                    here / name, inside, split or split_named_by(name) if is_passage(name) else split
                )
            return
        # Beside other classes, a folder called "train" is a class too, unless it has subfolders.
        if odd := [name for name in below if is_passage(name) and (name in deep or name.lower() not in SPLIT_NAMES)]:
            others = some_of(name for name in below if name not in odd)
            part = here / next((name for name in odd if split_named_by(name) == "train"), odd[0])
            self.doubt(
                f"{here}: is {part.name} a class? It is named like a split or a store, but stands beside {others}. "
                f"To read it alone, give {part}."
            )
        self.note_folders_without_images(here, set(below))
        yield from (self.sample(image, [name], split) for name, inside in below.items() for image in inside)

    def note_folders_without_images(self, here: Path, classes: set[str]) -> None:
        for each in self.folder.subfolders:
            if each.parent == here and each.name not in classes and each not in self.folder.unreadable:
                if media := [file for file in self.folder.other_media if file.is_relative_to(each)]:
                    self.listing.problems.append(
                        f"{each} holds no image that can be read, only files like {media[0].name}."
                    )
                elif not any(each.iterdir()):
                    self.listing.notes.append(f"{each} holds no images, so it is not a class.")


def _without_masks(folder: Folder) -> list[Path]:
    """Those of CLASS/masks, beside CLASS/images. Elsewhere, "mask" may be a class."""
    stores = {each.parent for each in folder.subfolders if is_structural(each.name) and not split_named_by(each.name)}
    stores = {each for each in stores - {folder.root} if not is_structural(each.name)}
    masks = {each for each in folder.subfolders if each.parent in stores and holds_masks(each.name)}
    return [image for image in folder.images if not masks or masks.isdisjoint(image.parents)]


def _without_unsorted_splits(samples: list[Sample]) -> list[Sample]:
    """A split with no class folder, beside one that has them, is waiting for its labels."""
    tagged = {*sample.splits for sample in samples if sample.tags}
    return [sample for sample in samples if not tagged or sample.splits <= tagged]


def read(folder: Folder, is_chosen: bool) -> Listing:
    """`is_chosen`: the user has said that the folders are the classes, however little they look it."""
    reader = _Reader(folder, is_chosen)
    listing = reader.listing
    samples = sorted(reader.descend(folder.root, _without_masks(folder), None), key=lambda sample: sample.path)
    listing.samples = _without_unsorted_splits(samples)
    sizes = Counter(tag for sample in listing.samples for tag in sample.tags)
    if len(sizes) >= FEWEST_TO_JUDGE and sum(size == 1 for size in sizes.values()) > 0.9 * len(sizes):
        reader.doubt(f"{folder.root}: nearly every folder holds one image ({some_of(sizes, 3)}), as no class would.")
    twins = [file for file in folder.files(".txt", ".xml", ".json", ".mat") if folder.has_twin(file)]
    if 2 * len(twins) > len(folder.images):
        listing.notes.append(f"Most images have a file such as {twins[0]}, which is in no format that is read here.")
    return listing
