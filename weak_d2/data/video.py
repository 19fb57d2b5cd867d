"""Reading and writing videos, a frame at a time."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
lazy import av

from ..utils.errors import UserError, reading, require_extra

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".mts", ".3gp")
_CONTAINERS = "mov,matroska,avi,mpeg,mpegvideo,mpegts,asf,flv,h264,hevc"  # No playlists, which open other files.
_MILLISECOND = Fraction(1, 1000)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


class Frame(NamedTuple):
    number: int
    time: float  # Seconds from the first frame.
    decoded: Any
    pixel_shape: Fraction

    def image(self) -> Image.Image:
        """As a player shows it: upright, and with square pixels."""
        image = self.decoded.to_image(width=round(self.decoded.width * self.pixel_shape), height=self.decoded.height)
        return image.rotate(self.decoded.rotation, expand=True) if self.decoded.rotation else image


class Video:
    """Its frames that can be read, at most `fps` to a second. Once they are all taken, `damage` tells of the others."""

    def __init__(self, path: Path, fps: float | None = None) -> None:
        require_extra("av", "video", f"{path}: video")
        if fps is not None and not 0 < fps < math.inf:
            raise UserError(f"The frame rate is {fps}, but must be above 0.")
        self.path, self.fps, self.damage = path, fps, ""
        with self._opened() as (container, stream):
            self.seconds = (container.duration or 0) / av.time_base
            self.rate = float(stream.guessed_rate or stream.average_rate or 25)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        with (
            reading(self.path, "a video", sys.maxsize),
            self.path.open("rb") as file,
            av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container,
        ):
            if (stream := container.streams.best("video")) is None:
                raise ValueError("it has no pictures")
            yield container, stream

    def __length_hint__(self) -> int:
        return math.ceil(self.seconds * min(self.rate, self.fps or math.inf))

    def _note_damage(self, fault: str, seconds: float) -> None:
        self.damage = self.damage or f"{self.path}: the video {fault} at {seconds:.1f} s."

    def _decode(self, container: Any, stream: Any) -> Iterator[Any]:
        start, reached = (container.start_time or 0) / av.time_base, 0.0
        try:
            for packet in container.demux():  # The sound's too, which may last longer.
                if packet.pts is not None:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base) - start)
                try:
                    frames = packet.decode() if packet.stream.index == stream.index else []
                except av.InvalidDataError:
                    frames = None
                if frames is None or packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                    self._note_damage("is damaged", reached)
                yield from frames or ()
        except av.FFmpegError:
            self._note_damage("breaks off", reached)
        if 0 < reached < self.seconds - 1 - 1 / self.rate:
            self._note_damage("breaks off", reached)

    def __iter__(self) -> Iterator[Frame]:
        with self._opened() as (container, stream):
            first, taken, shape = None, -1, stream.sample_aspect_ratio or Fraction(1)
            for number, decoded in enumerate(self._decode(container, stream)):
                time = number / self.rate if decoded.time is None else decoded.time
                first = time if first is None else first
                # Some containers round times to milliseconds.
                if (slot := int((time - first + _MILLISECOND) * self.fps) if self.fps else number) > taken:
                    taken = slot
                    yield Frame(number, round(time - first, 3), decoded, shape)
            if first is None:
                raise ValueError("no frame can be decoded")


@contextmanager
def writing_video(path: Path, rate: float) -> Iterator[Callable[[Image.Image, float], None]]:
    """Gives a function that adds a picture at a time in seconds, to an H.264 file that any player shows."""
    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        stream: Any = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), {"preset": "veryfast"})
        stream.time_base = stream.cctx.time_base = _MILLISECOND
        last = -1

        def add(picture: Image.Image, time: float) -> None:
            nonlocal last
            if last < 0:
                stream.cctx.width, stream.cctx.height = (side + side % 2 for side in picture.size)
            frame = av.VideoFrame.from_image(picture)
            frame.pts = last = max(round(time / _MILLISECOND), last + 1)
            frame.time_base = _MILLISECOND
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode() if last >= 0 else [])
