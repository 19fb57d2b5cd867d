import logging
import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..checkpoint.model_file import find_model_file
from ..data.folder import Folder
from ..engine.loading import load_model
from ..engine.method import Method, Prediction
from ..engine.predictor import Predictor
from ..utils.digests import content_digest
from ..utils.errors import UserError
from ..utils.files import flat_stems, json_list, replacing
from ..utils.job import Job, resumable
from ..utils.outputs import NOT_DATA, OutputFolder, is_unused, mark_as_not_data

logger = logging.getLogger(__name__)
CONFIG_KEY = re.compile(r"[A-Z][A-Z_0-9]*(\.[A-Z_0-9]+)+")
PREDICTIONS, PICTURES = "predictions.json", "pictures"


def _gather_files(paths: list[Path], pictures: Path) -> list[Path]:
    """With those that cannot be read, so that none is passed over in silence."""
    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path}: no such file or folder.")
        if path.resolve().is_relative_to(pictures.resolve()):
            raise UserError(f"{path} is where the pictures would go. Choose another output folder.")
        folder = Folder(path)
        files += sorted(folder.images + folder.other_media + folder.unreadable) if path.is_dir() else [path]
    if not files:
        raise UserError(f"No images in {', '.join(map(str, paths))}.")
    return list(dict.fromkeys(files))


def _predict(predictor: Predictor, job: Job, file: Path, draws: bool) -> Prediction:
    if not draws:
        return predictor(file)
    prediction, picture = predictor.draw(file)
    with replacing(job.place(file, ".jpg"), durable=False) as temporary:
        picture.save(temporary, "JPEG", quality=90)
    return prediction


def run_predict(
    method: Method,
    args: Namespace,
    overrides: Sequence[str] = (),
    also: Callable[[OutputFolder, list[str], Iterable[Prediction]], None] | None = None,
) -> int:
    """`also` writes more files, from the classes and the predictions."""
    words = args.images
    first_key = next(
        (i for i, w in enumerate(words) if i and CONFIG_KEY.fullmatch(w) and not Path(w).exists()), len(words)
    )
    output, draws = OutputFolder(args.output, "predict"), not args.no_pictures
    pictures = output.path / PICTURES
    if draws and not (pictures / NOT_DATA).exists() and not is_unused(pictures):
        raise UserError(f"{pictures} holds files that no prediction wrote. Choose another output folder.")
    files = _gather_files([Path(word) for word in words[:first_key]], pictures)
    names = {file: f"{PICTURES}/{stem}.jpg" for file, stem in zip(files, flat_stems(files), strict=True) if draws}
    output.require_writable([PREDICTIONS, *names.values()])
    predictor = Predictor(*load_model(method, args.model, [*overrides, *words[first_key:]]))

    with resumable(output, [content_digest(find_model_file(args.model)), predictor.cfg.dump(), draws]) as job:

        def result(file: Path) -> Prediction:
            return job.result(file, lambda: _predict(predictor, job, file, draws))

        def attempt(file: Path) -> Path | None:
            try:
                result(file)
            except UserError as error:
                print(f"error: {error}", file=sys.stderr)
                return None
            return file

        done = list(filter(None, predictor.inference.runtime.for_count(len(files)).map(attempt, files, "Predicting")))
        if done:  # Otherwise an earlier result is worth more than an empty one.
            drawn = {names[file]: job.place(file, ".jpg") for file in done if draws}
            output.remove_own_files(PICTURES, but=drawn)
            if draws:
                mark_as_not_data(pictures)
            for name, picture in drawn.items():
                with output.replacing(name, durable=False) as temporary:
                    shutil.copyfile(picture, temporary)
            output.write_text(PREDICTIONS, json_list(map(result, done)))
            if also:
                also(output, predictor.classes, map(result, done))
    logger.info("%d of %d files done: see %s.", len(done), len(files), args.output)
    return 0 if len(done) == len(files) else 2
