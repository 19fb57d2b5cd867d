"""What the student is shown: crops of cached features, with other objects pasted in."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import filterfalse, product, starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from weak_d2.data.cache import Arrays
from weak_d2.data.dataset import Record
from weak_d2.data.images import read_image
from weak_d2.data.mapper import Inputs
from weak_d2.utils.digests import content_digest
from weak_d2.utils.errors import UserError
from weak_d2.utils.seeds import derive_seed

from .augmentation import Objects, Scene, place_window
from .feature_mapper import FeatureMapper
from .given_boxes import is_boxed

VIEW_SIDE = 22  # Patches, unless the view's object needs more. Many small views teach more than a few large ones.
MOST_VIEWS = 32  # Of one image.
SURE = 0.7  # Less confident boxes are neither sought out nor pasted.
PASTES = 3  # Tries, in every other sample.


class View(NamedTuple):
    """A part of an image at another scale, which the backbone sees anew. Features cannot be truly resized."""

    window: tuple[float, ...]  # x0, y0, x1, y1, as shares of the image.
    size: list[int]  # Width and height, before it is turned.
    flipped_axes: list[int]
    is_transposed: bool


class Source(NamedTuple):
    file: str
    view: View | None  # None: the whole image, as at test.
    objects: Objects  # As shares of the view.


class Pool:
    """Sources to draw from, evenly or so that every class is as likely."""

    def __init__(self, sources: list[Source]) -> None:
        self.sources, by_class = sources, defaultdict(list)
        for source in sources:
            for index in np.flatnonzero(source.objects.confidences > SURE):
                by_class[source.objects.classes[index]].append((source, int(index)))
        self.by_class = list(by_class.values())

    def draw_object(self, random: np.random.RandomState) -> tuple[Source, int]:
        objects = self.by_class[random.randint(len(self.by_class))]
        return objects[random.randint(len(objects))]

    def draw(self, random: np.random.RandomState) -> tuple[Source, int | None]:
        if self.by_class and random.rand() < 0.5:
            return self.draw_object(random)
        return self.sources[random.randint(len(self.sources))], None


class StudentMapper(FeatureMapper):
    """In training it draws from all the records that it was prepared with: of a record, it takes only the seed.

    A person's boxes make `person_share` of the samples, however few they are. Without a cache, every sample is a new
    view of pixels.
    """

    @configurable
    def __init__(
        self, *, crop: int, view_patches: int, turned_share: float, person_share: float, **shared: Any
    ) -> None:
        super().__init__(**shared)
        self.crop, self.view_patches, self.person_share = crop, view_patches, person_share
        self.turned_share = turned_share
        self.views: list[tuple[str, View, Objects]] = []
        self.pools: list[Pool] = []  # The person's first.

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        student = cfg.BOICR.STUDENT
        return super().from_config(cfg, is_train) | {
            "search": None,
            "crop": student.CROP_PATCHES,
            "view_patches": student.VIEW_PATCHES,
            "turned_share": student.TURNED_SHARE,
            "person_share": student.PERSON_SHARE,
        }

    def _whole(self, record: Record) -> Source:
        """A tag that has no box may be anywhere."""
        sides = np.array([record["width"], record["height"]] * 2)
        boxes: list[Any] = [((corners / sides).clip(0, 1), *rest) for corners, *rest in self.given_boxes(record)]
        boxes = [box for box in boxes if (box[0][2:] > box[0][:2]).all()]
        boxes += [(np.array([0.0, 0, 1, 1]), tag, 0, False) for tag in set(record["tags"]) - {box[1] for box in boxes}]
        corners, classes, confidences, extents = zip(*boxes, strict=True) if boxes else [()] * 4
        weights = np.array(confidences, np.float32)
        objects = Objects(np.reshape(corners, (-1, 4)), np.array(classes, int), weights, np.array(extents, bool))
        return Source(record["file_name"], None, objects)

    def _vary(self, record: Record, random: np.random.RandomState) -> tuple[View, Objects]:
        objects, image = self._whole(record).objects, np.array([record["width"], record["height"]])
        stretch = 2 ** (random.uniform(-0.6, 0.4) + np.array([1, -1]) * random.uniform(-0.12, 0.12))
        patches = (image * self.long_side / image.max() * stretch / self.patch).clip(3)
        sure = objects.corners[objects.confidences > SURE]
        focus = sure[random.randint(len(sure))] if len(sure) else None
        needed = 0 if focus is None else 1.3 * (focus[2:] - focus[:2]) * patches
        grid = np.minimum(patches, np.maximum(needed, VIEW_SIDE)).astype(int)
        sides = grid / patches
        corner = place_window(sides, np.ones(2), focus, random)
        window, axes, is_transposed = np.r_[corner, corner + sides].clip(0, 1), self._axes_to_flip(random), False
        if self.flip_axis is not None and random.rand() < self.turned_share:
            axes, is_transposed = [axis for axis in (0, 1) if random.rand() < 0.5], random.rand() < 0.5
        objects = reduce(
            lambda each, axis: each.mirrored(axis, 1), axes, objects.seen_in(window).moved(scale=1 / sides)
        )
        view = View(tuple(window.tolist()), (grid * self.patch).tolist(), axes, is_transposed)
        return view, objects._replace(corners=objects.corners[:, [1, 0, 3, 2]]) if is_transposed else objects

    def _axes_to_flip(self, random: np.random.RandomState) -> list[int]:
        return [self.flip_axis] if self.flip_axis is not None and random.rand() < 0.5 else []

    def _pixels(self, file: str, view: View) -> Tensor:
        image = read_image(file, 2 * self.read_side)[0]
        image = image.resize(view.size, Image.Resampling.BILINEAR, tuple(np.tile(image.size, 2) * view.window))
        pixels = pil_to_tensor(image).flip([0] * (self.channel_step < 0) + [axis + 1 for axis in view.flipped_axes])
        return pixels.mT if view.is_transposed else pixels

    def _key_of(self, view: View) -> list[Any]:
        return [view, self.model.in_features, self.model.tile_patches]

    def _load_view(self, file: str, view: View) -> Arrays:
        def compute() -> Arrays:
            maps = self.compute_features(self._pixels(file, view))
            return {name: maps[name] for name in self.model.in_features}

        return self.cache.get(file, compute, self._key_of(view))

    def _views(self, boxed: list[Record]) -> list[tuple[str, View, Objects]]:
        """As many as `view_patches` pays for. An image's first ones stay the same when others join it."""
        views, pixels = list[tuple[str, View, Objects]](), 0
        for index, record in product(range(MOST_VIEWS), boxed):
            file = record["file_name"]
            view, objects = self._vary(record, np.random.RandomState(derive_seed(content_digest(file), index)))
            if (pixels := pixels + math.prod(view.size)) > self.view_patches * self.patch**2:
                break
            views.append((file, view, objects))
        return views

    def missing(self, records: list[Record]) -> list[Callable[[], Arrays]]:
        share = self.views[comm.get_rank() :: comm.get_world_size()]
        absent = [(file, view) for file, view, _ in share if not self.cache.has(file, self._key_of(view))]
        return super().missing(records) + [partial(self._load_view, *each) for each in absent]

    def prepare(self, model: Any, records: list[Record]) -> None:
        self.model = model
        if self.cache_key and self.long_side > self.patch * model.tile_patches:  # Untiled, the teacher's entries serve.
            self.cache_key = self.cache_key | {"tiles": model.tile_patches, "maps": model.in_features}
        if self.is_train and self.cache_key:
            boxed, others = [*filter(is_boxed, records)], [*filterfalse(is_boxed, records)]
            self.views = self._views(boxed)
            sources = [*map(self._whole, boxed), *starmap(Source, self.views)], [*map(self._whole, others)]
            self.pools = [Pool(each) for each in sources if each]
        super().prepare(model, records)

    def _scene(self, source: Source) -> Scene:
        arrays = self._load_view(source.file, source.view) if source.view else self.load(source.file)
        maps = torch.cat([torch.from_numpy(arrays[name]) for name in self.model.in_features], 2)
        return Scene(maps, source.objects.moved(scale=np.array(maps.shape[1::-1])))

    def _draw_scene(self, random: np.random.RandomState) -> Scene:
        def choose(pools: list[Pool]) -> Pool:
            return pools[-1 if random.rand() < 1 - self.person_share else 0]

        source, focus = choose(self.pools).draw(random)
        scene = self._scene(source).cropped(self.crop, focus, random)
        donors = [each for each in self.pools if each.by_class]
        for _ in range(PASTES if donors and random.rand() < 0.5 else 0):
            donor, index = choose(donors).draw_object(random)
            scene = scene.with_pasted(self._scene(donor).cut_round(index), random)
        return reduce(Scene.mirrored, self._axes_to_flip(random), scene)

    def __call__(self, record: Record) -> Inputs:
        if not self.is_train:
            return super().__call__(record)
        if not self.model:
            raise UserError("StudentMapper needs `prepare` before it trains, as weak_d2's loaders call it.")
        random = self.random_for(record)
        if not self.cache_key:
            view, objects = self._vary(record, random)
            image = self._pixels(record["file_name"], view)
            return {"image": image, "instances": _instances(objects, image.shape[1:], image.shape[:0:-1])}
        maps, objects = self._draw_scene(random)
        parts = maps.permute(2, 0, 1)[None].chunk(len(self.model.in_features), 1)
        instances = _instances(objects, [side * self.patch for side in maps.shape[:2]], self.patch)
        return {"features": dict(zip(self.model.in_features, parts, strict=True)), "instances": instances}


def _instances(objects: Objects, size: Sequence[int], scale: Any) -> Instances:
    corners, classes, weights, extents = map(torch.from_numpy, objects.moved(scale=np.array(scale)))
    return Instances(tuple(size), gt_boxes=Boxes(corners), gt_classes=classes, gt_weights=weights, gt_extents=extents)
