"""COCO JSON. An annotation without a box still gives its tag."""

from pathlib import Path
from typing import Any

from ...utils.errors import reading
from ..finder import ImageFinder
from ..folder import Folder
from ..listing import Box, Listing, NotAnnotations


def _class_names(content: dict[str, Any]) -> dict[str, str]:
    """By id, as text, since some tools quote the ids in one list only. Roboflow adds a parent that is never used."""
    used = {str(annotation["category_id"]) for annotation in content.get("annotations") or []}
    parents = {category.get("supercategory") for category in content["categories"] if str(category["id"]) in used}
    return {
        str(category["id"]): "" if category["name"] is None else str(category["name"])
        for category in content["categories"]
        if str(category["id"]) in used or category["name"] not in parents - {None}
    }


def read(path: Path, content: Any, folder: Folder) -> Listing:
    if not isinstance(content, dict) or not {"images", "categories"} <= content.keys():
        raise NotAnnotations(f"{path} is not COCO JSON: it needs `images` and `categories`.")
    with reading(path, "COCO JSON"):
        names, images, samples = _class_names(content), content["images"], {}
        found = ImageFinder(folder, path).samples((image["file_name"] for image in images), [str(path)] * len(images))
        for image, sample in zip(images, found, strict=True):
            if str(image["id"]) in samples:
                raise ValueError(f"two images have the id {image['id']}")
            sample.id, samples[str(image["id"])] = image["id"], sample
            if image.get("width") and image.get("height"):
                sample.size = int(image["width"]), int(image["height"])
        for annotation in content.get("annotations") or []:
            for key, known in (("image_id", samples), ("category_id", names)):
                if str(annotation[key]) not in known:
                    raise ValueError(f"an annotation has the unknown {key} {annotation[key]}")
            x, y, width, height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
            is_crowd = bool(int(annotation.get("iscrowd") or 0))
            box = Box(names[str(annotation["category_id"])], (x, y, x + width, y + height), is_crowd)
            samples[str(annotation["image_id"])].add(box)
    return Listing("COCO JSON", list(samples.values()), list(names.values()), {"category_names": names}, source=path)
