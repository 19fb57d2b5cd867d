"""labelme: a JSON file for each image, with shapes and flags."""

import math
from pathlib import Path
from typing import Any

from ...utils.errors import UserError, reading
from ...utils.files import read_json
from ..finder import ImageFinder
from ..folder import Folder
from ..listing import Box, Listing, Sample, split_by_folders

CHECKED = "boxes checked"  # A flag of the files that `label` writes, and no tag.


def _shape(shape: dict[str, Any]) -> Box:
    points = shape["points"]
    if shape.get("shape_type") == "circle":  # Its centre, and a point on it.
        (x, y), radius = points[0], math.dist(*points)
        points = [(x - radius, y - radius), (x + radius, y + radius)]
    return Box.around("" if shape["label"] is None else str(shape["label"]), points)


def _read_sample(path: Path, folder: Folder) -> Sample | None:
    """None if the file is not labelme's."""
    id = "/".join(folder.parts_of(path.with_suffix("")))
    try:
        content = read_json(path)
        if not isinstance(content, dict) or "shapes" not in content:
            return None
        with reading(path, "labelme's JSON"):
            sample = ImageFinder(folder, path).own_sample(path, content.get("imagePath") or "")
            if content.get("imageWidth") and content.get("imageHeight"):
                sample.size = int(content["imageWidth"]), int(content["imageHeight"])
            flags = [name for name, is_set in (content.get("flags") or {}).items() if is_set]
            sample.id, sample.tags = id, [name for name in flags if name != CHECKED]
            sample.extra |= {"checked": True} if CHECKED in flags else {}
            for shape in content["shapes"]:
                sample.add(_shape(shape))
            return sample
    except UserError as error:
        return Sample(path, id, problem=str(error)) if folder.has_twin(path) else None


def read(folder: Folder) -> Listing:
    files = [file for file in folder.files(".json") if folder.has_twin(file) or file.stat().st_size < 2**25]
    samples = [sample for file in files if (sample := _read_sample(file, folder))]
    split_by_folders(samples, folder)
    return Listing("labelme", samples)
