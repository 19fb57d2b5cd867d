"""Synthetic data for the demo and the tests: toys on a cluttered floor, and birds that differ in one small mark."""

import json
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

Box = tuple[int, int, int, int]
TOYS = {"ball": (215, 45, 40), "crate": (40, 90, 210), "star": (245, 200, 30)}
BIRDS = {"red-spot": (235, 30, 30), "blue-spot": (30, 70, 245), "yellow-spot": (250, 225, 20)}


def _floor(random: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    patches = random.integers(90, 170, (4, 4, 1)) + random.integers(-18, 18, (4, 4, 3))
    image = Image.fromarray(patches.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    for _ in range(6):
        ends = (random.random(4) * (size * 2)).tolist()
        ImageDraw.Draw(image).line(ends, (int(random.integers(60, 200)),) * 3, max(1, size[0] // 100))
    return image


def _draw_toy(pen: ImageDraw.ImageDraw, name: str, box: Box) -> None:
    x0, y0, x1, y1 = box
    if name == "ball":
        pen.ellipse(box, TOYS[name])
    elif name == "crate":
        dark, line = (10, 30, 170), max(1, (x1 - x0) // 14)
        pen.rectangle(box, TOYS[name], dark, line)
        for y in np.linspace(y0, y1, 6)[1:-1]:
            pen.line((x0, y, x1, y), dark, max(1, line // 3))
        for ends in (box, (x0, y1, x1, y0)):
            pen.line(ends, dark, line)
    else:
        rays = [(math.pi * i / 6, 0.5 if i % 2 == 0 else 0.3) for i in range(12)]
        points = [(0.5 + r * math.sin(a) / math.sin(math.pi / 3), 0.5 - r * math.cos(a)) for a, r in rays]
        pen.polygon([(x0 + u * (x1 - x0), y0 + v * (y1 - y0)) for u, v in points], TOYS[name])


def draw_toys(random: np.random.Generator, width: int) -> tuple[Image.Image, list[tuple[str, Box]]]:
    """Up to two toys, one in each half of the picture."""
    height = width * 3 // 4
    image, toys = _floor(random, (width, height)), []
    for half in random.permutation(2)[: random.choice([0, 1, 2], p=[0.1, 0.5, 0.4])]:
        side = int(width * random.uniform(0.22, 0.42))
        x, y = int(half * width // 2 + random.integers(width // 2 - side)), int(random.integers(height - side))
        toys.append((str(random.choice(list(TOYS))), (x, y, x + side, y + side)))
        _draw_toy(ImageDraw.Draw(image), *toys[-1])
    return image, toys


def write_toys(folder: Path, count: int, seed: int, width: int = 320) -> None:
    """Pictures, with their tags in tags.csv and their true boxes in boxes.json."""
    random, rows, images, boxes = np.random.default_rng(seed), ["file,tags"], [], []
    folder.mkdir(parents=True)
    for index in range(count):
        image, toys = draw_toys(random, width)
        image.save(folder / f"{index:03}.png")
        rows.append(f"{index:03}.png,{';'.join(name for name, _ in toys)}")
        images.append({"id": index, "file_name": f"{index:03}.png"})
        for name, (x0, y0, x1, y1) in toys:
            boxes.append(
                {"image_id": index, "category_id": list(TOYS).index(name) + 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            )
    (folder / "tags.csv").write_text("\n".join(rows) + "\n")
    categories = [{"id": id, "name": name} for id, name in enumerate(TOYS, 1)]
    (folder / "boxes.json").write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))


def draw_bird(random: np.random.Generator, name: str, side: int) -> tuple[Image.Image, tuple[float, float]]:
    """A bird, and the centre of the spot that alone gives its class."""
    image = _floor(random, (side, side))
    pen, grey = ImageDraw.Draw(image), (int(random.integers(35, 75)),) * 3
    x, y = (random.uniform(0.36, 0.64, 2) * side).tolist()
    unit, facing = side * 0.1, int(random.choice([-1, 1]))

    def blob(shape: tuple[float, float, float, float], colour: tuple[int, ...]) -> None:
        right, down, half_width, half_height = shape
        cx, cy = x + facing * right * unit, y + down * unit
        pen.ellipse(
            (cx - half_width * unit, cy - half_height * unit, cx + half_width * unit, cy + half_height * unit), colour
        )

    for shape in ((0, 0, 2, 1.3), (1.7, -1.2, 0.8, 0.8), (-2.2, -0.3, 1, 0.3), (2.6, -1.2, 0.5, 0.15)):
        blob(shape, grey)
    blob((1.9, -1.4, 0.13, 0.13), (255, 255, 255))
    right, down = random.uniform(-1, 1), random.uniform(-0.5, 0.5)
    blob((right, down, 0.4, 0.4), BIRDS[name])
    return image, (x + facing * right * unit, y + down * unit)


def write_birds(folder: Path, per_class: int, seed: int, side: int = 224) -> dict[Path, tuple[float, float]]:
    """One folder per class. Returns where each picture's spot is."""
    random, spots = np.random.default_rng(seed), {}
    for name in BIRDS:
        (folder / name).mkdir(parents=True)
        for index in range(per_class):
            path = folder / name / f"{index:03}.png"
            image, spots[path] = draw_bird(random, name, side)
            image.save(path)
    return spots
