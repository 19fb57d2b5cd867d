"""Images of more than 8 bits, as microscopes, X-rays and thermal cameras write them. Files seldom say how many."""

import numpy as np
from PIL import ExifTags, Image

FULL_SCALES = (255, 1023, 4095, 16383, 65535)
MIN_SPAN = 1 / 4  # Of the full scale. An image that spans less is stretched.
OUTLIERS = 0.1  # Percent at either end, so that a few hot pixels do not set the scale.


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def has_deep_colour(image: Image.Image) -> bool:
    """For a file that was just opened."""
    if is_deep(image):
        return False
    if image.format == "TIFF":
        return np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """On the smallest usual scale that holds the values, or else over their own range. Gaps take the median."""
    scales = (1, *FULL_SCALES) if values.dtype.kind in "fb" else FULL_SCALES
    values = values.astype(np.float32)
    known = np.isfinite(values) & (np.abs(values) < 1e30)  # Maps mark "no data" with the extremes of float32.
    sample = values[known][:: max(values.size // 10**6, 1) | 1]
    if not sample.size:
        return np.zeros(values.shape, np.uint8)
    low, middle, high = np.percentile(sample, [OUTLIERS, 50, 100 - OUTLIERS])
    if low == high:
        low, high = values[known].min(), values[known].max()
    full = next((scale for scale in scales if high <= scale), None)
    if full and low >= 0 and (high - low >= MIN_SPAN * full or low == high):
        low, high = 0, full
    scaled = (np.where(known, values, middle) - low) * (255 / (high - low or 1))
    return scaled.round().clip(0, 255).astype(np.uint8)
