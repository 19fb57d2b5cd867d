"""Predicting for many files. What is made from each waits in a `Job`, so that a stopped one goes on."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ..data.images import MAX_PIXELS, read_image
from ..data.video import Frame, Video, is_video, writing_video
from ..utils.errors import UserError
from ..utils.files import replacing, safe_names
from ..utils.job import Job
from .method import Prediction
from .predictor import Predictor

PICTURES, CROPS = "pictures", "crops"


def picture_name(file: Path, stem: str) -> str:
    return f"{PICTURES}/{stem}.{'mp4' if is_video(file) else 'jpg'}"


def frame_suffix(prediction: Prediction) -> str:
    return f"_{prediction['frame']:06}" if "frame" in prediction else ""


def _save(image: Image.Image, file: Path, quality: int) -> None:
    with replacing(file, durable=False) as temporary:
        image.save(temporary, "JPEG", quality=quality)


def _crop(image: Image.Image, box: list[float]) -> Image.Image:
    """At least a pixel."""
    x0, y0 = min(round(box[0]), image.width - 1), min(round(box[1]), image.height - 1)
    return image.crop((x0, y0, max(round(box[2]), x0 + 1), max(round(box[3]), y0 + 1)))


@dataclass
class PredictionJob:
    predictor: Predictor
    job: Job
    draws: bool = True
    crops: bool = False
    keeps_frames: bool = False
    fps: float | None = None

    def run(self, files: list[Path]) -> Iterator[tuple[Path, bool, str]]:
        """Each file, whether it has a result, and what is wrong with it."""

        def attempt(file: Path) -> tuple[Path, bool, str]:
            try:
                if is_video(file):
                    return file, True, self.job.result(file, lambda: self._do_video(file))["damage"]
                self.job.result(file, lambda: self._do_image(file))
            except UserError as error:
                return file, False, str(error)
            return file, True, ""

        images = [file for file in files if not is_video(file)]
        yield from self.predictor.inference.runtime.for_count(len(images)).map(attempt, images, "Predicting")
        yield from map(attempt, filter(is_video, files))

    def _save_crops(self, file: Path, image: Image.Image, prediction: Prediction) -> None:
        for index, each in enumerate(self.predictor.method.findings(prediction), 1):
            _save(_crop(image, each["box"]), self.job.place(file, f"{frame_suffix(prediction)}-{index}.jpg"), 95)

    def _do_image(self, file: Path) -> Prediction:
        prediction = self.predictor(file)
        if self.draws:
            _save(self.predictor.picture(file, prediction), self.job.place(file, ".picture"), 90)
        if self.crops and self.predictor.method.findings(prediction):
            self._save_crops(file, read_image(file, MAX_PIXELS)[0], prediction)
        return prediction

    def _do_frame(self, file: Path, frame: Frame) -> tuple[Frame, Image.Image | None]:
        image = frame.image()

        def predict() -> Prediction:
            prediction = self.predictor.on_frame(file, frame, image)
            if self.crops:
                self._save_crops(file, image, prediction)
            if self.keeps_frames:
                _save(image, self.image_file(prediction), 95)
            return prediction

        prediction = self.job.result(file, predict, f"-{frame.number}")
        return frame, self.predictor.picture(image, prediction) if self.draws else None

    def _do_video(self, file: Path) -> dict[str, object]:
        video, numbers = Video(file, self.fps), []
        with ExitStack() as stack:
            if self.draws:
                temporary = stack.enter_context(replacing(self.job.place(file, ".picture"), durable=False))
                add = stack.enter_context(writing_video(temporary, min(video.rate, self.fps or video.rate)))
            runtime = self.predictor.inference.runtime
            for frame, picture in runtime.map(lambda frame: self._do_frame(file, frame), video, file.name):
                numbers.append(frame.number)
                if picture:
                    add(picture, frame.time)
        return {"frames": numbers, "damage": video.damage}

    def predictions(self, file: Path) -> Iterator[Prediction]:
        """Those of a file that has a result."""
        stored = self.job.stored(file)
        yield from (self.job.stored(file, f"-{each}") for each in stored["frames"]) if is_video(file) else [stored]

    def image_file(self, prediction: Prediction) -> Path:
        file = Path(prediction["file"])
        return self.job.place(file, f"{frame_suffix(prediction)}.jpg") if "frame" in prediction else file

    def products(self, file: Path, stem: str) -> Iterator[tuple[str, Path]]:
        """The file's picture and crops: each one's name in the output, and where it waits."""
        if self.draws:
            yield picture_name(file, stem), self.job.place(file, ".picture")
        for prediction in self.predictions(file) if self.crops else ():
            for index, each in enumerate(self.predictor.method.findings(prediction), 1):
                end = f"{frame_suffix(prediction)}-{index}.jpg"
                yield f"{CROPS}/{self._folders[each['label']]}/{stem}{end}", self.job.place(file, end)

    def __post_init__(self) -> None:
        self._folders = dict(zip(self.predictor.classes, safe_names(self.predictor.classes), strict=True))
