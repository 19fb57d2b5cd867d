"""COCO JSON. An annotation without a box still gives its tag."""

import json
from pathlib import Path

from ...errors import reading
from ...images import is_stray
from ..listing import MAX_ANNOTATION_BYTES, Box, ImageFinder, Listing, split_named_by


def find_annotation_files(root: Path) -> list[Path]:
    files = [
        *root.glob("*.[jJ][sS][oO][nN]"),
        *(file for file in root.glob("*/*.[jJ][sS][oO][nN]") if not is_stray(file.parent)),
    ]
    return [file for file in sorted(files) if not is_stray(file) and b'"categories"' in file.read_bytes()]


def read(path: Path) -> Listing:
    root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    finder = ImageFinder(root, split_named_by(path.name))
    with reading(path, "COCO JSON", MAX_ANNOTATION_BYTES):
        content = json.loads(path.read_bytes())
        # Ids are compared as text, since some tools quote them in one list only.
        names = {
            str(category["id"]): "" if category["name"] is None else str(category["name"])
            for category in content["categories"]
        }
        samples = {}
        for image in content["images"]:
            if str(image["id"]) in samples:
                raise ValueError(f"two images have the id {image['id']}")
            sample = samples[str(image["id"])] = finder.sample(image["file_name"], image["id"], str(path))
            if image.get("width") and image.get("height"):
                sample.size = int(image["width"]), int(image["height"])
        for annotation in content.get("annotations", []):
            for key, known in (("image_id", samples), ("category_id", names)):
                if str(annotation[key]) not in known:
                    raise ValueError(f"an annotation has the unknown {key} {annotation[key]}")
            sample, name = samples[str(annotation["image_id"])], names[str(annotation["category_id"])]
            sample.tags.append(name)
            x, y, width, height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
            if width > 0 and height > 0:
                sample.boxes.append(Box(name, (x, y, x + width, y + height), bool(int(annotation.get("iscrowd") or 0))))
    return Listing("COCO JSON", list(samples.values()), list(names.values()), {"category_names": names})
