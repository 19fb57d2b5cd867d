"""One folder per class, with or without train, val and test folders above."""

from pathlib import Path

from ...errors import UserError, some_of
from ...images import find_images
from ..listing import SPLIT_NAMES, Listing, Sample


def read(root: Path) -> Listing:
    images = [(image, image.relative_to(root).parts) for image in find_images(root)]
    tops = {parts[0] for _, parts in images if len(parts) > 1}
    others = sorted(top for top in tops if top.lower() not in SPLIT_NAMES)
    has_splits = not others  # A class may be called "train": then other classes stand beside it.
    if others and (split := next((p[0] for _, p in images if len(p) > 2 and p[0].lower() in SPLIT_NAMES), None)):
        raise UserError(
            f"{root}: is {split} a split or a class? It has subfolders, but stands beside {some_of(others)}. "
            "Name splits train, val or test, or give the path of one."
        )
    samples = []
    for image, parts in images:
        folders, splits = parts[:-1], set()
        if has_splits and folders:
            folders, splits = folders[1:], {SPLIT_NAMES[folders[0].lower()]}
        samples.append(Sample(image, "/".join(parts), list(folders[:1]), splits=splits))
    return Listing("one folder per class", samples)
