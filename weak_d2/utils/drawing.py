"""Boxes, captions and heat maps on pictures."""

import os
from collections.abc import Sequence
from functools import cache
from string import digits

import numpy as np
from PIL import Image, ImageDraw, ImageFont
lazy from matplotlib import colormaps, font_manager
lazy from matplotlib.ft2font import FT2Font

COLOURS = ("#e6194b", "#3cb44b", "#4363d8", "#f58231", "#911eb4", "#008080", "#f032e6", "#9a6324", "#808000", "#000075")
MIN_SIDE = 320


@cache
def font_file(letters: frozenset[str]) -> str:
    """DejaVu Sans, unless another installed font has more of the letters, as for Chinese or Thai."""

    def missing(file: str) -> int:
        font = FT2Font(file)
        return sum(not font.get_char_index(ord(letter)) for letter in letters)

    usual = font_manager.findfont("DejaVu Sans")
    if not missing(usual):
        return usual
    plain = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    others = sorted(font.fname for font in plain if "Last Resort" not in font.name and os.path.exists(font.fname))
    return min([usual, *others], key=missing)


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


class Canvas:
    """A copy of a picture, large enough to write on, that takes boxes in the original image's pixels."""

    def __init__(self, image: Image.Image, original_width: int) -> None:
        zoom = max(1, MIN_SIDE / max(image.size))
        self.image = image.resize((round(image.width * zoom), round(image.height * zoom)))
        self._scale = self.image.width / original_width
        self._line = max(2, round(max(self.image.size) / 300))

    def box(self, box: Sequence[float], colour: str, caption: str = "") -> None:
        x0, y0, x1, y1 = (coordinate * self._scale for coordinate in box)
        corners = x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)
        ImageDraw.Draw(self.image).rectangle(corners, outline=colour, width=self._line)
        if caption:
            self.caption(caption, colour, x0, y0)

    def caption(self, text: str, colour: str = "black", x: float = 0, y: float = 0) -> None:
        text = " ".join(text.split())
        font = _font(font_file(frozenset(text + digits)), 6 * self._line)
        width = font.getlength(text) + 6
        x = max(0, min(x, self.image.width - width))
        pen = ImageDraw.Draw(self.image)
        pen.rectangle((x, y, x + width, y + font.size + 4), fill=colour)
        pen.text((x + 3, y + 1), text, "white", font)

    def heat(self, values: np.ndarray) -> None:
        """Blend in a map of values from 0 to 1 that covers the whole image."""
        smooth = Image.fromarray(values.astype(np.float32)).resize(self.image.size, Image.Resampling.BILINEAR)
        colours = colormaps["jet"](np.asarray(smooth), bytes=True)[..., :3]
        self.image = Image.blend(self.image, Image.fromarray(colours), 0.45)


def side_by_side(images: Sequence[Image.Image], gap: int = 4) -> Image.Image:
    sheet = Image.new("RGB", (sum(image.width + gap for image in images) - gap, max(i.height for i in images)), "white")
    left = 0
    for image in images:
        sheet.paste(image, (left, 0))
        left += image.width + gap
    return sheet
