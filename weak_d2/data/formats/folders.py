"""One folder per class, with or without train, val and test folders above."""

from pathlib import Path

from ...images import find_images
from ..listing import SPLIT_NAMES, Listing, Sample


def read(root: Path) -> Listing:
    images = [(image, image.relative_to(root).parts) for image in find_images(root)]
    # A class may be called "train": then other classes stand beside it.
    has_splits = all(parts[0].lower() in SPLIT_NAMES for _, parts in images if len(parts) > 1)
    samples = []
    for image, parts in images:
        folders, splits = parts[:-1], set()
        if has_splits and folders:
            folders, splits = folders[1:], {SPLIT_NAMES[folders[0].lower()]}
        samples.append(Sample(image, "/".join(parts), list(folders[:1]), splits=splits))
    return Listing("one folder per class", samples)
