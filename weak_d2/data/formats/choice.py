"""Of several readings of a folder, take the one that clearly explains it best, or else name the candidates."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ...utils.errors import UserError, counted, some_of
from ..folder import Folder
from ..listing import Listing
from ..words import clean, means_unknown, split_named_by

_FORMAT_OPTIONS = {"VOC XML": "voc", "YOLO": "yolo", "labelme": "labelme"}


def _join(listings: list[Listing], splits: list[str]) -> Listing:
    ids = [sample.id for listing in listings for sample in listing.samples]
    ids_repeat = len(set(ids)) < len(ids)
    for split, listing in zip(splits, listings, strict=True):
        for sample in listing.samples:
            sample.splits = sample.splits if len(listings) == 1 and sample.splits else {split}
            sample.id = f"{split}/{sample.id}" if ids_repeat else sample.id
    return replace(
        listings[0],
        samples=[*listing.samples for listing in listings],
        classes=list(dict.fromkeys([*listing.classes for listing in listings])),
        notes=list(dict.fromkeys([*listing.notes for listing in listings])),
        refusal=next(filter(None, (listing.refusal for listing in listings)), ""),
    )


def join_splits(listings: list[Listing], folder: Folder) -> list[Listing]:
    """Files of one format are one data set if each is named after a split of its own."""
    groups, others = defaultdict[str, list[tuple[Listing, str]]](list), []
    for listing in listings:
        split = listing.source and split_named_by("/".join(folder.parts_of(listing.source)))
        if split and listing.samples and (listing.refusal or _has_tags(listing)):
            groups[listing.format].append((listing, split))
        else:
            others.append(listing)
    for group in groups.values():
        if not all(listing.is_guess for listing, _ in group):  # A competition's test.csv has no tags, only details.
            others += [listing for listing, _ in group if listing.is_guess and not listing.refusal]
            group[:] = [(listing, split) for listing, split in group if not listing.is_guess or listing.refusal]
        members, splits = (list(each) for each in zip(*group, strict=True))
        others += [_join(members, splits)] if len(set(splits)) == len(splits) else members
    return others


def _has_tags(listing: Listing) -> bool:
    return any(sample.tags or sample.boxes for sample in listing.samples)


def _tags_by_image(listing: Listing) -> dict[Path, set[str]]:
    return {each.path: {clean(tag).casefold() for tag in each.tags} for each in listing.samples if not each.problem}


def _explained(listing: Listing) -> int:
    return len(_tags_by_image(listing))


def _agree(first: Listing, second: Listing) -> bool:
    ours, theirs = _tags_by_image(first), _tags_by_image(second)
    return bool(shared := ours.keys() & theirs.keys()) and all(ours[image] == theirs[image] for image in shared)


def _describe(listing: Listing, folder: Folder) -> str:
    """With the `DATA` that chooses it."""
    data = listing.source or f"{folder.root}#format={_FORMAT_OPTIONS.get(listing.format, 'folders')}"
    classes = some_of(sorted({*sample.tags for sample in listing.samples}), 4) or "no tags"
    return f"{data}, {listing.format}: {_explained(listing)} of {counted(len(folder.images), 'image')} ({classes})"


def _has_several_tags(listing: Listing) -> bool:
    """Whether it gives an image several tags, as a column of photographers or places would not."""
    return any(len(set(sample.tags)) > 1 for sample in listing.samples)


def _weigh_class_folders(best: Listing, by_folders: Listing) -> list[Listing]:
    """The winner of the two, or both. Annotations are deliberate, whereas folders may have any purpose."""
    classes = {*tags for tags in _tags_by_image(by_folders).values()}
    if len(classes) < 2 or by_folders.refusal:
        return [best]
    if 2 * len(best.samples) >= sum(bool(sample.tags) for sample in by_folders.samples):
        if _agree(best, by_folders):
            return [max(best, by_folders, key=_explained)] if not any(each.boxes for each in best.samples) else [best]
        return [best, by_folders] if best.is_guess and not _has_several_tags(best) else [best]
    if best.refusal and not best.is_guess:
        return [best]
    has_other_classes = classes.isdisjoint({*tags for tags in _tags_by_image(best).values()})
    return [best, by_folders] if has_other_classes and _has_tags(best) and not best.is_guess else [by_folders]


def choose_listing(readings: list[Listing], by_folders: Listing | None, folder: Folder) -> Listing:
    def rank(listing: Listing) -> tuple[int, bool]:
        return _explained(listing) * (1 if listing.is_guess else 2), any(sample.boxes for sample in listing.samples)

    unreadable = [each for each in readings if each.refusal and not each.samples]
    usable = [each for each in readings if each.samples and (_has_tags(each) or each.refusal or not each.source)]
    usable.sort(key=rank, reverse=True)
    # What a broken file says is unknown, so it can be passed over only if the others leave no image unexplained.
    if unreadable and (not usable or _explained(usable[0]) < len(folder.images)):
        advice = f" To read the class folders instead, give {folder.root}#format=folders."
        raise UserError(unreadable[0].refusal + advice * bool(by_folders and _has_tags(by_folders)))
    candidates = [
        each
        for each in usable
        if each is usable[0] or (2 * rank(each)[0] > rank(usable[0])[0] and not _agree(each, usable[0]))
    ]
    if by_folders is not None:
        candidates = [*_weigh_class_folders(candidates[0], by_folders), *candidates[1:]] if usable else [by_folders]
        candidates = candidates[:1] if candidates[0] is by_folders else candidates
    if not candidates:
        raise UserError(f"{folder.root} holds no annotations of that format.")
    if len(candidates) > 1:
        lines = [f"{folder.root} can be read in several ways. Give one of these as the data:"]
        raise UserError("\n  ".join(lines + [_describe(each, folder) for each in candidates[:8]]))
    (chosen,) = candidates
    for other in readings:
        if other is not chosen and (other.samples or other.refusal):
            chosen.notes.append(f"Not used: {other.refusal if not other.samples else _describe(other, folder) + '.'}")
    return chosen


def leave_out_unlabelled(listing: Listing) -> None:
    """Images that nobody has looked at are neither a class nor negatives."""
    known = [each for each in listing.samples if not (each.tags and all(map(means_unknown, each.tags)))]
    if count := len(listing.samples) - len(known):
        listing.notes.append(f"Left out, as they are marked as not labelled: {counted(count, 'image')}.")
    listing.samples, listing.classes = known, [name for name in listing.classes if not means_unknown(name)]
    for sample in known:
        sample.tags = [tag for tag in sample.tags if not means_unknown(tag)]


def note_unlisted(listing: Listing, folder: Folder, in_other_splits: Iterable[Path] = ()) -> None:
    """Count the images that lie with the listed ones, or in folders next to theirs, and are listed nowhere."""
    listed = {sample.path for sample in listing.samples if not sample.problem}
    if not listed or listing.metadata.get("is_benchmark"):
        return
    top = Path(os.path.commonpath({os.path.abspath(path.parent) for path in listed}))
    if top.is_relative_to(os.path.abspath(folder.root)):
        around = folder.images
    else:
        around = Folder(top).images if top.is_relative_to(Path(os.path.abspath(folder.root)).parent) else []
    unlisted = set(map(os.path.abspath, around)) - set(map(os.path.abspath, listed))
    if unlisted and (unlisted := unlisted.difference(map(os.path.abspath, in_other_splits))):
        names = some_of((os.path.relpath(image, folder.root) for image in sorted(unlisted)), 3)
        listing.notes.append(
            f"{len(unlisted)} of the {len(around)} images here are not listed, and are left out ({names}). "
            "An image with none of the classes needs a row, or a file, without tags."
        )
