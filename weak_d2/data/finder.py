"""Finding the image that an annotation means. A namesake in another folder is another image."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from ..utils.errors import some_of
from .folder import Ending, Folder, backwards, twin_key
from .listing import Sample
from .words import holds_annotations, is_structural, split_named_by

_FROM_ELSEWHERE = re.compile(r"/|\.\./|[a-zA-Z][\w+.-]*:/")  # Another machine's path, or an address.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to a file's name.


class _Match(NamedTuple):
    images: list[Path]
    dropped: Ending = ()  # The written folders that are not here.
    unexplained: Ending = ()  # The image's folders that were not written.


class ImageFinder:
    """For the names in one annotation file. They may leave out folders or the extension, or come from elsewhere."""

    def __init__(self, folder: Folder, annotation: Path) -> None:
        self.folder, self.base = folder, annotation.parent
        self.split = split_named_by("/".join(folder.parts_of(annotation)))

    def samples(self, names: Iterable[str], origins: Iterable[str]) -> list[Sample]:
        """One for each name, with the name as its id. It carries the problem if there is no such image."""
        names = list(names)
        found = self.find_all(names)
        return [
            Sample(image, name, origin=origin)
            if isinstance(image := found[name], Path)
            else Sample(self.base / name, name, origin=origin, problem=f"{origin}: {image}")
            for name, origin in zip(names, origins, strict=True)
        ]

    def find_all(self, names: Iterable[str]) -> dict[str, Path | str]:
        """Each name's image, or why it has none. They are sought below the annotation, and only then round it."""
        names = list(dict.fromkeys(names))
        found = _Search(self.folder, self.base, self.split).run(names)
        if not any(isinstance(image, Path) for image in found.values()) and (wider := self._surroundings):
            further = _Search(wider, wider.root, self.split).run(names)
            return further if any(isinstance(image, Path) for image in further.values()) else found
        return found

    @cached_property
    def _surroundings(self) -> Folder | None:
        if self.base != self.folder.root:
            return self.folder
        here = Path(os.path.abspath(self.base))
        parent = Path(os.path.normpath(self.base / ".."))
        if here.parent == Path.home() or not (holds_annotations(here.name) or is_structural(here.name)):
            return None
        siblings = [each for each in parent.iterdir() if is_structural(each.name) and each.is_dir()]
        return Folder(parent, None if holds_annotations(here.name) else siblings)

    def own_sample(self, annotation: Path, written: str) -> Sample:
        """For a file about one image. Renaming the two leaves the name `written` inside stale, so that comes last."""
        twins = self.folder.images_by_twin_key.get(twin_key(annotation), [])
        if len(twins) > 1:
            named = [each for each in twins if each.name == PurePosixPath(written.replace("\\", "/")).name]
            twins = named or [each for each in twins if each.parent == annotation.parent] or twins
        if len(twins) == 1:
            return Sample(twins[0], annotation.stem, origin=str(annotation))
        attempts = self.samples([annotation.stem, written or annotation.stem], [str(annotation)] * 2)
        return next((each for each in attempts if not each.problem), attempts[0])


class _Search:
    def __init__(self, folder: Folder, scope: Path, split: str | None) -> None:
        self.folder, self.scope, self.split = folder, scope, split

    def run(self, names: list[str]) -> dict[str, Path | str]:
        matches = {name: self._match(name.replace("\\", "/")) for name in names}
        self._keep_to_split(matches)
        some_are_certain = any(match.images and not self._is_moved(match) for match in matches.values())
        found: dict[str, Path | str] = {}
        for name, match in matches.items():
            if not match.images or (self._is_moved(match) and not self._may_have_moved(name, match, some_are_certain)):
                found[name] = f"the image {name} is not in {self.scope}." if name else "no file name."
            elif len(match.images) > 1:
                found[name] = f"{name} could be any of {some_of(match.images, 3)}. Give its folder too."
            else:
                found[name] = match.images[0]
        claims = defaultdict(set)
        for name, image in found.items():
            claims[image].add(matches[name].dropped)
        for name, image in found.items():
            if isinstance(image, Path) and matches[name].dropped and len(claims[image]) > 1:
                found[name] = f"the image {name} is not in {self.scope}; {image} is listed under another name."
        return found

    def _match(self, name: str) -> _Match:
        """The images whose paths share the longest ending with the name."""
        if name and os.path.isfile(self.scope / name):
            return _Match([Path(os.path.normpath(self.scope / name))])
        decoded = PurePosixPath(unquote(re.sub(r"^.*\?d=|\?.*$", "", name) if _FROM_ELSEWHERE.match(name) else name))
        unprefixed = (*decoded.parts[:-1], _UPLOAD_PREFIX.sub("", decoded.name))
        for written in map(backwards, (PurePosixPath(name).parts, decoded.parts, unprefixed)):
            for length in range(len(written), 0, -1):
                images = self.folder.images_by_ending.get(written[:length], [])
                if images := [each for each in images if each.is_relative_to(self.scope)]:
                    above = backwards(images[0].relative_to(self.scope).parts)[length:]
                    shares_folder = length > 1 and not above
                    return _Match(images, written[length:], () if shares_folder else (*above, ""))
        return _Match([])

    def _keep_to_split(self, matches: dict[str, _Match]) -> None:
        """If any of val.json's images lie in a folder of that split, none lie in one of another."""

        def split_of(image: Path) -> str | None:
            return split_named_by(os.path.relpath(image.parent, self.scope))

        if self.split and any(split_of(image) == self.split for match in matches.values() for image in match.images):
            for name, match in matches.items():
                if match.unexplained:
                    own = [image for image in match.images if split_of(image) == self.split]
                    matches[name] = match._replace(images=own or [i for i in match.images if not split_of(i)])

    @staticmethod
    def _is_moved(match: _Match) -> bool:
        """Whether only a guess leads from the written folders to the image's."""
        return bool(match.dropped and match.unexplained)

    @cached_property
    def _folder_names(self) -> set[str]:
        return set(backwards(tuple(each.name for each in self.folder.subfolders if not is_structural(each.name))))

    def _may_have_moved(self, name: str, match: _Match, some_are_certain: bool) -> bool:
        if match.dropped[0] in self._folder_names:  # That folder is here, without the file.
            return False
        clues = [
            bool(_FROM_ELSEWHERE.match(name.replace("\\", "/"))),
            all(is_structural(folder) for folder in match.unexplained if folder),
            not some_are_certain,
        ]
        return sum(clues) >= 2
