"""`--boxes`, `--from` and the loop of corrections, on a tiny random ViT."""

import json
import shutil

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.utils.events import EventStorage
from helpers import (
    TINY,
    TINY_LAPTOP,
    make_cfg,
    make_inputs,
    make_mapper,
    make_model,
    make_records,
    run_cli,
    wrapped,
    write,
    write_image,
)
from PIL import ExifTags, Image
from safetensors.torch import load_file

from boicr_d2 import Detector
from boicr_d2.data.given_boxes import GivenBox, is_boxed
from boicr_d2.data.resolution import choose_long_side
from boicr_d2.evaluation.estimate import Estimate, describe_unteachable
from boicr_d2.evaluation.metrics import Detections, Matches, Truths
from boicr_d2.evaluation.picking import pick
from boicr_d2.training import stages
from weak_d2 import UserError, register_data
from weak_d2.engine.train_loop import AccumulatingTrainer
from weak_d2.utils.digests import content_digest

QUICK = "--config", TINY_LAPTOP["boicr"], "BOICR.STUDENT.VIEW_PATCHES", 300, "INPUT.MAX_SIZE_TEST", 128
FROM_TAGS = "BOICR.STUDENT.FROM_TAGS", True


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """It remembers the boxes that `label` wrote."""
    monkeypatch.setenv("WEAK_D2_CACHE", str(tmp_path / "cache"))


def train(*words):
    return run_cli("boicr", "train", *words, *QUICK)


def some_boxes(toys, file, images, change=lambda box: box):
    content = json.loads((toys / "boxes.json").read_text())
    content["images"] = [
        each | {"file_name": str(toys / each["file_name"])} for each in content["images"] if each["id"] in images
    ]
    content["annotations"] = [change(box) for box in content["annotations"] if box["image_id"] in images]
    return write(file, json.dumps(content))


def moved(box):
    return box | {"bbox": [1, 2, *box["bbox"][2:]]}


def weights(run):
    return torch.cat([each.flatten() for each in load_file(run / "model.safetensors").values()])


def registered(data, *boxes):
    cfg = make_cfg("boicr", config=TINY_LAPTOP["boicr"])
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST, cfg.DATASETS.TRAIN_BOXES = (str(data),), (), tuple(map(str, boxes))
    register_data(cfg)
    return cfg, DatasetCatalog.get(str(data))


def test_training_sees_a_true_box_only_through_the_option(toys, tmp_path, capsys):
    true, wrong = (some_boxes(toys, tmp_path / f"{f.__name__}.json", range(12), f) for f in (dict, moved))
    few, other_few = (some_boxes(toys, tmp_path / f"few_{f.__name__}.json", range(5), f) for f in (dict, moved))
    for name, (data, boxes) in {"a": (true, few), "b": (wrong, few), "c": (true, other_few)}.items():
        assert train(data, "--boxes", boxes, "-o", tmp_path / name) == 0
    assert weights(tmp_path / "a").equal(weights(tmp_path / "b"))
    assert not weights(tmp_path / "a").equal(weights(tmp_path / "c"))
    assert "by cross-validation on the 5 images" in capsys.readouterr().err.splitlines()[-1]
    threshold = json.loads((tmp_path / "a/pseudo_boxes.json").read_text())["threshold"]
    assert round(threshold, 2) == Detector.load(tmp_path / "a").cfg.BOICR.KEEP_SCORE


def test_a_run_without_boxes_says_that_they_are_unmeasured_or_unused(toys, tmp_path, capsys):
    assert train(toys / "tags.csv", "-o", tmp_path / "tags") == 0
    assert Detector.load(tmp_path / "tags").cfg.MODEL.META_ARCHITECTURE == "BoostedOICR"
    assert "boxes are unmeasured" in capsys.readouterr().err.splitlines()[-1]
    assert "boxes are unmeasured" in (tmp_path / "tags/report.html").read_text().partition("<h2>")[0]
    assert train(toys / "boxes.json", "-o", tmp_path / "boxes") == 0
    assert f"add --boxes {toys / 'boxes.json'}" in capsys.readouterr().err


def test_the_student_that_is_scored_has_a_teacher_without_the_held_out_images(toys, tmp_path):
    assert train(toys / "tags.csv", "-o", tmp_path / "tags", *FROM_TAGS) == 0
    found = json.loads((tmp_path / "tags/pseudo_boxes.json").read_text())
    assert (len(found["images"]), len(found["#kept"])) == (11, 8)  # One has no tags.
    kept = {content_digest(each["file_name"]): each for each in DatasetCatalog.get(f"{toys / 'tags.csv'}#kept")}
    assert {key: [*map(list, each["given_boxes"])] for key, each in kept.items() if each["tags"]} == found["#kept"]


def test_boxes_alone_train_a_detector_of_one_class_that_is_on_every_image(toys, tmp_path):
    boxes = some_boxes(toys, tmp_path / "boxes.json", range(2), lambda box: box | {"category_id": 1})
    assert train("--boxes", boxes, "-o", tmp_path / "run") == 0
    assert Detector.load(tmp_path / "run").classes == ["ball"]


@pytest.mark.parametrize("steps", [1, 4, 7, 10])
def test_a_run_that_stops_in_any_stage_ends_as_it_would_have(toys, tmp_path, monkeypatch, steps):
    command = toys / "tags.csv", "--boxes", some_boxes(toys, tmp_path / "few.json", range(5)), "-o"
    assert train(*command, tmp_path / "whole") == 0
    step, left = AccumulatingTrainer.run_step, iter(range(steps))

    def step_or_stop(trainer):
        if next(left, None) is None:
            raise KeyboardInterrupt
        step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(AccumulatingTrainer, "run_step", step_or_stop)
        assert train(*command, tmp_path / "run") == 130
    assert train(*command, tmp_path / "run") == 2
    assert train(*command, tmp_path / "run", "--resume") == 0
    assert weights(tmp_path / "run").equal(weights(tmp_path / "whole"))


def test_boxed_images_are_matched_by_content_and_the_others_added(toys, tmp_path):
    shutil.copy(toys / "000.png", tmp_path / "renamed.png")
    write_image(tmp_path / "new.png")
    boxes = write(
        tmp_path / "b.csv", "file,label,xmin,ymin,xmax,ymax\nrenamed.png,BALL,1,2,9,9\nnew.png,kite,1,1,8,8\n"
    )
    cfg, records = registered(toys / "tags.csv", boxes)
    assert cfg.WEAK.CLASSES == ["ball", "crate", "star", "kite"]
    assert len(records) == 13
    assert [[box.label for box in each["given_boxes"]] for each in filter(is_boxed, records)] == [["ball"], ["kite"]]


def test_data_without_boxes_is_refused_as_boxes(toys):
    with pytest.raises(UserError, match="has none"):
        registered(toys / "tags.csv", toys / "tags.csv")


@pytest.mark.parametrize("config", [TINY["boicr"], TINY_LAPTOP["boicr"]])
def test_a_persons_boxes_are_the_teachers_seeds(toys, config):
    cfg = make_cfg(
        "boicr",
        toys / "tags.csv",
        {"DATASETS.TRAIN_BOXES": [str(toys / "boxes.json")], "INPUT.RANDOM_FLIP": "none"},
        config,
    )
    model, seeds = make_model(cfg), []
    model.roi_heads.register_forward_hook(lambda module, inputs, outputs: seeds.extend(outputs[0][0]))
    (inputs,) = make_inputs(cfg, model, 1, is_train=True)
    with EventStorage(1):
        wrapped(cfg, model).train()([inputs])
    scale = np.tile(np.divide(inputs["proposals"].image_size, (72, 96))[::-1], 2)
    assert len(seeds) == 4
    for each in seeds:
        np.testing.assert_allclose(each.gt_boxes.tensor, [box.corners * scale for box in inputs["given_boxes"]], 1e-5)


@pytest.mark.parametrize("format", ["labelme", "coco", "voc", "yolo"])
def test_a_models_boxes_do_not_pass_as_a_persons(toys, runs, tmp_path, format):
    picked = tmp_path / "picked"
    assert (
        run_cli(
            "boicr",
            "label",
            runs["boicr"],
            toys / "tags.csv",
            "-o",
            picked,
            "--pick",
            4,
            "--format",
            format,
            "BOICR.TIDY_LABELS",
            True,
        )
        == 0
    )
    exported = shutil.copytree(picked, tmp_path / "exported", ignore=shutil.ignore_patterns(".*"))
    for place in (exported, picked):
        with pytest.raises(UserError, match="still as a model wrote them"):
            registered(toys / "tags.csv", place)
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)  # The folder itself remembers too.


def correct(file, tick=False):
    content = json.loads(file.read_text())
    if tick:
        content["flags"]["boxes checked"] = True
    else:
        content["shapes"][0]["points"] = [[3, 3], [21, 22]]
    file.write_text(json.dumps(content))


def test_the_loop_of_corrections(toys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert train(toys / "tags.csv", "-o", "run0") == 0
    monkeypatch.setattr(stages, "run_stage", pytest.fail)  # The teacher's work is done.
    done = set()
    for turn in (1, 2):
        assert run_cli("boicr", "label", f"run{turn - 1}", toys / "tags.csv", "-o", f"picked{turn}", "--pick", 4) == 0
        *files, _ = sorted(tmp_path.glob(f"picked{turn}/[!.]*.json"))
        assert done.isdisjoint(file.stem for file in files)
        for index, file in enumerate(files):
            correct(file, tick=not index)
            done.add(file.stem)
        assert train("--boxes", f"picked{turn}", "--from", f"run{turn - 1}", "-o", f"run{turn}") == 0
        records = DatasetCatalog.get(str(toys / "tags.csv"))
        assert (len(records), {each["file_name"][-7:-4] for each in filter(is_boxed, records)}) == (12, done)
    assert Detector.load("run2").classes == ["ball", "crate", "star"]


def test_an_earlier_model_takes_new_images_and_a_new_class(toys, tmp_path):
    assert train(toys / "tags.csv", "-o", tmp_path / "first", *FROM_TAGS) == 0
    more = shutil.copytree(toys, tmp_path / "more")
    write_image(more / "kite.png")
    write(more / "tags.csv", (toys / "tags.csv").read_text() + "kite.png,kite\n")
    assert train(more / "tags.csv", "--from", tmp_path / "first", "-o", tmp_path / "second") == 0
    assert Detector.load(tmp_path / "second").classes == ["ball", "crate", "kite", "star"]
    assert '"kite"' in (tmp_path / "second/pseudo_boxes.json").read_text()


def test_predict_prelabels_and_then_leaves_a_persons_changes_alone(toys, runs, tmp_path):
    command = (
        "boicr",
        "predict",
        runs["boicr"],
        toys / "000.png",
        "BOICR.KEEP_SCORE",
        0,
        "-o",
        tmp_path / "out",
        "--format",
        "labelme",
    )
    assert run_cli(*command) == run_cli(*command) == 0
    (predicted,) = json.loads((tmp_path / "out/predictions.json").read_text())
    shapes = json.loads((tmp_path / "out/000.json").read_text())["shapes"]
    assert [[*each["points"][0], *each["points"][1]] for each in shapes] == [
        each["box"] for each in predicted["detections"]
    ]
    correct(tmp_path / "out/000.json")
    assert run_cli(*command) == 2
    assert "[3, 3]" in (tmp_path / "out/000.json").read_text()


def test_picking_covers_every_class_before_it_repeats_one():
    tags = [[0]] * 20 + [[1], [], [2]]
    descriptions = np.random.default_rng(0).random((23, 4))
    assert [tags[image] for image in pick(tags, descriptions, 4)] == [[0], [0], [1], [2]]
    assert len(pick(tags, descriptions, 100)) == 22


@pytest.mark.parametrize(
    ("image", "object", "side"), [(500, 150, 560), (200, 50, 336), (1000, 45, 784), (4000, 20, 2240)]
)
def test_the_resolution_follows_the_smallest_class(image, object, side):
    boxes = [GivenBox([0, 0, object, object], "small", True), *[GivenBox([0, 0, image, image], "large", True)] * 5]
    assert choose_long_side([{"width": image, "height": image, "given_boxes": boxes, "boxed_by_person": True}]) == side


def test_the_interval_holds_the_estimate_and_narrows_with_more_images():
    def estimate(count):
        images, boxes = np.arange(count), np.tile([0, 0, 9, 9], (count, 1))
        found = Detections(images, 0 * images, boxes + 20 * (images[:, None] % 2), np.linspace(0.9, 0.1, count))
        return Estimate.of(Matches.of(found, Truths(images, 0 * images, boxes, np.zeros(count, bool))), count)

    few, many = estimate(10), estimate(400)
    assert few.low < many.low < many.mean < many.high < few.high
    assert many.mean == pytest.approx(25, abs=1)


def test_more_images_raise_the_estimate_but_neither_its_floor_nor_a_hopeless_one():
    assert Estimate(9, 50, 40, 70).for_more(images=1.5, steps=4) == (9, 60, 40, 87.5)
    assert Estimate(9, 0, 0, 0).for_more(images=1.5, steps=4) == (9, 0, 0, 0)


def test_classes_that_tags_cannot_teach_are_named():
    records = [{"tags": [0, *([1, 2] if index % 2 else [3] * (index % 4 == 0))]} for index in range(20)]
    everywhere, together = describe_unteachable(records, ["cell", "horse", "rider", "dog"], set())
    assert "image: cell." in everywhere
    assert "together: horse and rider." in together
    assert describe_unteachable(records, ["cell", "horse", "rider", "dog"], {"cell", "rider"}) == []


def test_a_views_box_holds_its_object_whichever_way_it_is_turned(tmp_path):
    image = Image.new("RGB", (300, 200))
    image.paste("white", (40, 90, 160, 130))
    image.save(tmp_path / "bar.png")
    boxes = str(write(tmp_path / "b.csv", "file,label,xmin,ymin,xmax,ymax\nbar.png,bar,40,90,160,130\n"))
    settings = {"DATASETS.TRAIN_BOXES": [boxes], "BOICR.CACHE_FEATURES": False, "MODEL.META_ARCHITECTURE": "Student"}
    cfg = make_cfg("boicr", boxes, settings | {"INPUT.MAX_SIZE_TEST": 560}, TINY_LAPTOP["boicr"])
    mapper, (record,), shapes = make_mapper(cfg, make_model(cfg), True), make_records(cfg), set()
    for seed in range(30):
        inputs = mapper(record | {"seed": seed})
        places = (inputs["image"][0] > 127).nonzero().flip(1)
        (box,) = inputs["instances"].gt_boxes.tensor
        np.testing.assert_allclose(box, [*places.amin(0), *places.amax(0) + 1], atol=1)
        shapes.add(bool(box[2] - box[0] > box[3] - box[1]))
    assert shapes == {True, False}


def test_the_case_of_a_class_changes_nothing(toys, tmp_path):
    command = toys / "tags.csv", "--boxes", some_boxes(toys, tmp_path / "few.json", range(5)), "-o"
    assert train(*command, tmp_path / "plain") == 0
    assert train(*command, tmp_path / "capitals", "WEAK.CLASSES", ["Ball", "CRATE", "star"]) == 0
    assert weights(tmp_path / "plain").equal(weights(tmp_path / "capitals"))


def test_a_turned_photo_and_its_corrected_copy_are_one_image(toys, runs, tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    for name in ("a", "b"):
        Image.open(write_image(tmp_path / f"{name}.png")).save(tmp_path / f"{name}.jpg", exif=exif)
    tags = write(tmp_path / "tags.csv", "file,tags\na.jpg,ball\nb.jpg,star\n")
    assert run_cli("boicr", "label", runs["boicr"], tags, "-o", tmp_path / "picked", "--pick", 1) == 0
    correct(tmp_path / "picked/a.json", tick=True)
    assert [*map(is_boxed, registered(tags, tmp_path / "picked")[1])] == [True, False]


def test_all_of_a_corrected_yolo_folder_is_learnt_and_the_settings_last(toys, tmp_path):
    assert train(toys / "tags.csv", "-o", tmp_path / "first", "INPUT.RANDOM_FLIP", "none") == 0
    picked = tmp_path / "picked"
    assert run_cli("boicr", "label", tmp_path / "first", toys / "tags.csv", "-o", picked, "--format", "yolo") == 0
    assert any(picked.glob("labels/val/0*.txt"))
    for file in picked.glob("labels/*/0*.txt"):
        file.write_text("0 0.4 0.4 0.3 0.3\n")
    assert run_cli("boicr", "train", "--boxes", picked, "--from", tmp_path / "first", "-o", tmp_path / "second") == 0
    assert len(json.loads((tmp_path / "second/sources.json").read_text())["boxed_images"]) == 12
    cfg = Detector.load(tmp_path / "second").cfg
    assert (cfg.INPUT.RANDOM_FLIP, cfg.MODEL.TIMM.NAME) == ("none", "test_vit")


def test_a_persons_empty_image_counts_though_a_model_found_nothing_in_it(toys, runs, tmp_path):
    assert run_cli("boicr", "label", runs["boicr"], toys / "tags.csv", "-o", tmp_path / "labels") == 0
    records = registered(toys / "tags.csv", toys / "boxes.json")[1]
    assert not all(record["tags"] for record in records)
    assert all(map(is_boxed, records))


def test_a_setting_that_the_student_refuses_stops_the_run_before_it_begins(toys, tmp_path):
    assert train(toys / "tags.csv", "-o", tmp_path / "run", "TEST.AUG.ENABLED", True, *FROM_TAGS) == 2
    assert not (tmp_path / "run").exists()


def test_a_class_that_only_the_boxes_have_is_named(toys, tmp_path, caplog):
    file = some_boxes(toys, tmp_path / "few.json", range(12))
    registered(toys / "tags.csv", file)
    assert "bring classes" not in caplog.text
    registered(toys / "tags.csv", write(file, file.read_text().replace('"star"', '"stra"')))
    assert "tags.csv lacks: stra." in caplog.text


def test_only_a_teachers_pseudo_boxes_teach_extents(toys, tmp_path):
    more = shutil.copytree(toys, tmp_path / "more")
    write_image(more / "kite.png")
    write(more / "tags.csv", (toys / "tags.csv").read_text() + "kite.png,kite\n")
    assert (
        train(more / "tags.csv", "--boxes", some_boxes(toys, tmp_path / "few.json", range(8)), "-o", tmp_path / "run")
        == 0
    )
    images = json.loads((tmp_path / "run/pseudo_boxes.json").read_text())["images"]
    boxes = [GivenBox(*box) for each in images.values() for box in each]
    assert {(box.label == "kite", box.teaches_extent) for box in boxes} == {(True, True), (False, False)}
