"""`predict`'s tables, crops and videos, and its several processes."""

import csv
import json
import shutil
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import TINY, run_cli, visible, write, write_image
from PIL import Image

from boicr_d2 import Detector
from weak_d2 import UserError
from weak_d2.data.dataset import open_data
from weak_d2.data.video import Video

ALL = "--min-score", 0


def rows(file):
    with file.open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))


def entries(folder):
    return json.loads((folder / "predictions.json").read_text())


def write_video(path, frames=30, rate=10, turn=0, pixel_shape=1, options=None):
    """64 x 48, of a grey that rises with the frame's number, and red in the top left corner."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264", rate, {"g": "5", "bf": "0"}, width=64, height=48)
        stream.cctx.sample_aspect_ratio = Fraction(pixel_shape)
        if turn:
            stream.set_display_rotation(turn)
        for number in range(frames):
            pixels = np.full((48, 64, 3), 4 * number, np.uint8)
            pixels[:16, :16] = 255, 0, 0
            pixels[32:] = np.random.default_rng(number).integers(256, size=(16, 64, 3))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def test_the_tables_and_crops_say_what_the_json_says(runs, toys, tmp_path):
    assert run_cli("boicr", "predict", runs["boicr"], toys, "-o", tmp_path, "--crops", *ALL) == 0
    found = [(each["file"], box) for each in entries(tmp_path) for box in each["detections"]]
    assert found
    for row, (file, box) in zip(rows(tmp_path / "predictions.csv"), found, strict=True):
        assert (row["file"], row["label"]) == (file, box["label"])
        numbers = [float(row[key]) for key in ("score", "x0", "y0", "x1", "y1")]
        assert numbers == pytest.approx([box["score"], *box["box"]], abs=1e-4)
    for row, each in zip(rows(tmp_path / "counts.csv"), entries(tmp_path), strict=True):
        labels = [box["label"] for box in each["detections"]]
        assert row == {"file": each["file"]} | {name: str(labels.count(name)) for name in ("ball", "crate", "star")}
    assert len([*tmp_path.glob("crops/*/*.jpg")]) == len(found)
    file, box = found[0]
    wanted = np.asarray(Image.open(file).crop(box["box"]), float)
    assert np.abs(np.asarray(Image.open(tmp_path / f"crops/{box['label']}/000-1.jpg")) - wanted).mean() < 8
    assert run_cli("boicr", "predict", runs["boicr"], toys, "-o", tmp_path, "--min-score", 1) == 0
    assert (rows(tmp_path / "predictions.csv"), len(rows(tmp_path / "counts.csv"))) == ([], 12)
    assert not [*tmp_path.glob("crops/*/*.jpg")]


def test_a_classifier_below_the_least_score_gives_no_answer(runs, birds, tmp_path):
    assert run_cli("fdl", "predict", runs["fdl"], birds, "-o", tmp_path) == 0
    least = np.median([each["score"] for each in entries(tmp_path)])
    labels = [each["label"] if each["score"] > least else "" for each in entries(tmp_path)]
    assert run_cli("fdl", "predict", runs["fdl"], birds, "-o", tmp_path, "--min-score", least, "--crops") == 0
    assert [row["label"] for row in rows(tmp_path / "predictions.csv")] == labels
    assert labels.count("") == len([*tmp_path.glob("crops/*/*.jpg")]) == 6


def test_names_stay_text_in_tables_and_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tags = {"=1+1.png": "=SUM(A1)", "é,ü.png": "../up", "@a.png": "file"}
    for name in tags:
        write_image(tmp_path / name)
    write(tmp_path / "t.csv", "file,tags\n" + "".join(f'"{name}",{tag}\n' for name, tag in tags.items()))
    assert run_cli("boicr", "train", "t.csv", "-o", "run", "--config", TINY["boicr"]) == 0
    assert run_cli("boicr", "predict", "run", *tags, "-o", "out", "--crops", *ALL) == 0
    assert (tmp_path / "out/counts.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    counts = rows(tmp_path / "out/counts.csv")
    assert {*counts[0]} == {"file", "'=SUM(A1)", "../up", "file (class)"}
    assert [row["file"] for row in counts] == ["'=1+1.png", "é,ü.png", "'@a.png"]
    assert {row["label"] for row in rows(tmp_path / "out/predictions.csv")} == {"'=SUM(A1)", "../up", "file"}
    assert {path.parent.name for path in tmp_path.glob("out/crops/*/*.jpg")} == {"=SUM(A1)", "_._up", "file"}


def test_predictions_beside_the_photos_do_not_become_their_tags(runs, birds, tmp_path):
    folder = shutil.copytree(birds, tmp_path / "birds")
    before = open_data(str(folder)).records
    assert run_cli("fdl", "predict", runs["fdl"], folder, "-o", folder, "--crops") == 0
    assert open_data(str(folder)).records == before


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".mts"])
def test_frames_are_taken_at_the_chosen_rate(tmp_path, suffix):
    file = write_video(tmp_path / f"a{suffix}", 45, rate=30)
    for fps, step in {None: 1, 30: 1, 100: 1, 10: 3, 1: 30}.items():
        frames = list(video := Video(file, fps))
        assert [(each.number, each.time) for each in frames] == [(n, round(n / 30, 3)) for n in range(0, 45, step)]
        assert all(abs(each.image().getpixel((40, 10))[1] - 4 * each.number) < 6 for each in frames)
        assert not video.damage


@pytest.mark.parametrize(
    ("turn", "pixel_shape", "size", "red"),
    [(-90, 1, (48, 64), (44, 4)), (180, 1, (64, 48), (60, 44)), (0, 2, (128, 48), (24, 4))],
)
def test_frames_are_as_a_player_shows_them(tmp_path, turn, pixel_shape, size, red):
    image = next(iter(Video(write_video(tmp_path / "a.mp4", 2, turn=turn, pixel_shape=pixel_shape)))).image()
    assert image.size == size
    assert image.getpixel(red) == pytest.approx((255, 0, 0), abs=25)


def test_a_video_gives_entries_rows_and_a_drawn_video(runs, method, tmp_path):
    file, photo = write_video(tmp_path / "in/clip.mp4"), write_image(tmp_path / "in/a.png")
    assert run_cli(method, "predict", runs[method], file.parent, "-o", tmp_path / "out", "--fps", 2, *ALL) == 0
    places = [(each["file"], each.get("frame"), each.get("time")) for each in entries(tmp_path / "out")]
    assert places == [(str(photo), None, None), *((str(file), 5 * n, n / 2) for n in range(6))]
    assert [rows(tmp_path / "out/predictions.csv")[-1][key] for key in ("frame", "time")] == ["25", "2.5"]
    assert [each.time for each in Video(tmp_path / "out/pictures/clip.mp4")] == [n / 2 for n in range(6)]


def test_python_gives_a_videos_entries_and_frames_can_be_prelabelled(runs, tmp_path):
    file, out = write_video(tmp_path / "clip.mp4"), tmp_path / "out"
    assert run_cli("boicr", "predict", runs["boicr"], file, "-o", out, "--fps", 1, "--format", "labelme", *ALL) == 0
    detector = Detector.load(runs["boicr"], "BOICR.KEEP_SCORE", "0")
    assert list(detector.video(file, fps=1)) == entries(out)
    records = open_data(str(out)).records
    assert [each["file_name"] for each in records] == [str(out / f"clip_0000{n}0.jpg") for n in range(3)]
    assert [len(each["annotations"]) for each in records] == [len(each["detections"]) for each in entries(out)]


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi", "holed.mp4"])
def test_a_damaged_video_is_named_and_what_is_left_is_done(runs, tmp_path, capsys, name):
    file = write_video(tmp_path / "in" / name, 60, options={"movflags": "faststart"} if "mp4" in name else None)
    content = file.read_bytes()
    middle = len(content) // 2
    file.write_bytes(content[:middle] + (bytes(3000) + content[middle + 3000 :] if "holed" in name else b""))
    write_video(tmp_path / "in/whole.mp4", 5)
    assert run_cli("fdl", "predict", runs["fdl"], file.parent, "-o", tmp_path / "out", "--fps", 1) == 2
    assert f"error: {file}: the video" in capsys.readouterr().err
    assert {each["file"] for each in entries(tmp_path / "out")} == {str(file), str(tmp_path / "in/whole.mp4")}


def test_a_playlist_under_a_videos_name_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.mp4", 2)
    with pytest.raises(UserError, match="cannot be read as a video"):
        Video(write(tmp_path / "list.mp4", "ffconcat version 1.0\nfile other.mp4\n"))


def test_an_interrupted_video_goes_on(runs, tmp_path, images_run):
    command = ["predict", runs["boicr"], write_video(tmp_path / "clip.mp4", 8), "--crops", *ALL, "-o"]
    assert [run_cli("boicr", *command, tmp_path / "out") for _ in range(2)] == [130, 0]
    assert len(images_run) == 8 + 1
    assert run_cli("boicr", *command, tmp_path / "calm") == 0
    assert visible(tmp_path / "out") == visible(tmp_path / "calm")


def test_several_processes_write_what_one_does(runs, birds, tmp_path):
    command = [
        "predict",
        runs["fdl"],
        birds,
        write_video(tmp_path / "clip.mp4", 3),
        write(tmp_path / "bad.png", ""),
        "-o",
    ]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, "-m", "fdl_d2"]
    done = subprocess.run([*map(str, [*torchrun, *command, tmp_path / "two"])], capture_output=True, check=False)
    assert done.returncode
    assert done.stderr.count(b"bad.png: cannot be read") == 1
    assert run_cli("fdl", *command, tmp_path / "one") == 2
    assert visible(tmp_path / "two").keys() == visible(tmp_path / "one").keys()
    one, two = (rows(tmp_path / name / "predictions.csv") for name in ("one", "two"))
    assert [(row["file"], row["label"]) for row in two] == [(row["file"], row["label"]) for row in one]
