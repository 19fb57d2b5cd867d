import logging
import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint.model_file import find_model_file
from ..data.folder import Folder
from ..data.video import VIDEO_SUFFIXES, is_video
from ..engine.launch import launch
from ..engine.loading import load_model_config, load_weights
from ..engine.method import Method, Prediction
from ..engine.prediction_job import CROPS, PICTURES, PredictionJob, picture_name
from ..engine.predictor import Predictor
from ..report.tables import count_rows, finding_rows, write_table
from ..utils.digests import content_digest
from ..utils.errors import UserError, some_of
from ..utils.files import flat_stems, json_list
from ..utils.job import resumable
from ..utils.outputs import NOT_DATA, OutputFolder, is_unused, mark_as_not_data

logger = logging.getLogger(__name__)
CONFIG_KEY = re.compile(r"[A-Z][A-Z_0-9]*(\.[A-Z_0-9]+)+")
PREDICTIONS, FINDINGS, COUNTS = "predictions.json", "predictions.csv", "counts.csv"

type WriteMore = Callable[[OutputFolder, PredictionJob, Iterator[Prediction]], None]


def _gather_files(paths: list[Path], output: Path) -> list[Path]:
    """With those that cannot be read, so that none is passed over in silence."""
    files, passed_over = [], []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path}: no such file or folder.")
        for name in (PICTURES, CROPS):
            if path.resolve().is_relative_to((output / name).resolve()):
                raise UserError(f"{path} is where the {name} would go. Choose another output folder.")
        folder = Folder(path)
        files += sorted(folder.images + folder.other_media + folder.unreadable) if path.is_dir() else [path]
        passed_over += folder.files(*VIDEO_SUFFIXES) if path.is_dir() else []
    if not files:
        raise UserError(f"No images or videos in {', '.join(map(str, paths))}.")
    if passed_over := sorted(set(passed_over).difference(files)):
        logger.info("Left out unless named, as moving copies of photos of the same name: %s.", some_of(passed_over, 3))
    return list(dict.fromkeys(files))


def _write(output: OutputFolder, work: PredictionJob, stems: dict[Path, str], more: WriteMore | None) -> None:
    """`stems` has the files with a result."""
    method, places = work.predictor.method, ["file", *["frame", "time"] * any(map(is_video, stems))]

    def predictions() -> Iterator[Prediction]:
        return (*work.predictions(file) for file in stems)

    def products() -> Iterator[tuple[str, Path]]:
        return (*work.products(file, stem) for file, stem in stems.items())

    output.require_writable(names := {name for name, _ in products()})
    for folder, is_wanted in ((PICTURES, work.draws), (CROPS, work.crops)):
        output.remove_own_files(folder, but=names)
        if is_wanted:
            mark_as_not_data(output.path / folder)
    for name, waiting in products():
        with output.replacing(name, durable=False) as temporary:
            shutil.copyfile(waiting, temporary)
    output.write_text(PREDICTIONS, json_list(predictions()))
    with output.replacing(FINDINGS) as temporary:
        write_table(temporary, finding_rows(method, places, predictions()))
    if method.one_tag_per_image:
        output.remove_own_files(COUNTS)
    else:
        with output.replacing(COUNTS) as temporary:
            write_table(temporary, count_rows(method, places, predictions(), work.predictor.classes))
    if more:
        output.remove_own_files("", but=[PREDICTIONS, FINDINGS, COUNTS, *names])
        more(output, work, predictions())


def _predict(
    cfg: CfgNode, args: Namespace, stems: dict[Path, str], output: OutputFolder, more: WriteMore | None
) -> int:
    """In every process, for its share of the files."""
    predictor = Predictor(cfg, load_weights(cfg, args.model))
    options = args.pictures, args.crops, more is not None, args.fps
    with resumable(output, [content_digest(find_model_file(args.model)), cfg.dump(), options]) as job:
        work, failed, damaged = PredictionJob(predictor, job, *options), list[Path](), list[Path]()
        for file, has_result, fault in work.run([*stems][comm.get_rank() :: comm.get_world_size()]):
            if fault:
                print(f"error: {fault}{' What could be read is in the results.' * has_result}", file=sys.stderr)
                (damaged if has_result else failed).append(file)
        lacking, faults = {*each for each in comm.all_gather(failed)}, sum(comm.all_gather(len(failed + damaged)))
        done = {file: stem for file, stem in stems.items() if file not in lacking}
        if done and comm.is_main_process():  # An earlier result is worth more than an empty one.
            _write(output, work, done, more)
    logger.info("%d of %d files done: see %s.", len(stems) - faults, len(stems), args.output)
    return 2 if faults else 0


def run_predict(method: Method, args: Namespace, overrides: Sequence[str] = (), more: WriteMore | None = None) -> int:
    """`more` writes further files. For it, the frames of videos are kept."""
    words, output = args.images, OutputFolder(args.output, "predict")
    first_key = next(
        (i for i, w in enumerate(words) if i and CONFIG_KEY.fullmatch(w) and not Path(w).exists()), len(words)
    )
    for folder in (output.path / name for name in [PICTURES] * args.pictures + [CROPS] * args.crops):
        if not (folder / NOT_DATA).exists() and not is_unused(folder):
            raise UserError(f"{folder} holds files that no prediction wrote. Choose another output folder.")
    files = _gather_files([Path(word) for word in words[:first_key]], output.path)
    stems = dict(zip(files, flat_stems(files), strict=True))
    output.require_writable([PREDICTIONS, FINDINGS, *[COUNTS] * (not method.one_tag_per_image)])
    output.require_writable(picture_name(*each) for each in stems.items() if args.pictures)
    least = [] if args.min_score is None else [method.min_score_key, str(args.min_score)]
    cfg = load_model_config(method, args.model, [*overrides, *words[first_key:], *least])
    return launch(lambda: _predict(cfg, args, stems, output, more), on_gpu=cfg.MODEL.DEVICE.startswith("cuda"))
