import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import TINY, make_cfg, run_cli, write_image
from PIL import ExifTags, Image
from pycocotools.coco import COCO

import train_net
from boicr_d2.data.label_files import write_labels
from boicr_d2.evaluation.labelling import Keep
from boicr_d2.evaluation.metrics import Detections
from weak_d2.data.dataset import open_data
from weak_d2.data.images import is_plain_image
from weak_d2.utils.outputs import OutputFolder


def detections(*rows):
    """From rows of class, score, box."""
    table = np.array(rows, float).reshape(-1, 6)
    return Detections(np.zeros(len(table), int), table[:, 0].astype(int), table[:, 2:], table[:, 1])


@pytest.mark.parametrize(("tidy", "scores"), [(False, [0.9, 0.8, 0.5]), (True, [0.9, 0.5, 0.01])])
def test_the_papers_rule_and_the_tidy_one(tidy, scores):
    found = detections(
        (2, 0.95, 0, 0, 50, 50),  # Not tagged.
        (0, 0.9, 0, 0, 50, 50),
        (0, 0.8, 10, 10, 20, 20),  # Inside the last.
        (0, 0.5, 60, 60, 90, 90),
        (0, 0.2, 0, 60, 30, 90),
    )
    best = detections((0, 0.9, 0, 0, 50, 50), (1, 0.01, 5, 5, 15, 15), (2, 0.95, 0, 0, 50, 50))
    cfg = make_cfg("boicr", settings={"BOICR.TIDY_LABELS": tidy, "BOICR.KEEP_SCORE": 0.3})
    assert Keep.from_config(cfg).labels(found, best, [0, 1]).scores.tolist() == scores


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_labels_read_back(tmp_path, format):
    classes = ["007", "a <b> & 'c'", "no", "žluťoučký/kůň"]
    files = [
        write_image(tmp_path / "in" / name, (60, 40)) for name in ("a/x.jpg", "b/x.JPG", "b/x.png", "b/v1.2 é.png")
    ]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 60)).save(files[0], exif=exif)
    records = [{"file_name": str(file), "width": 60, "height": 40, "tags": []} for file in files]
    labels = [
        detections((0, 0.9, 0, 0, 60, 40), (1, 0.5, 3, 4, 21, 17)),
        detections(),
        detections((2, 0.4, 5, 6, 7, 8)),
        detections((3, 1, 1, 1, 9, 9)),
    ]
    rows = [list(zip(each.classes.tolist(), each.boxes.tolist(), each.scores.tolist(), strict=True)) for each in labels]
    write_labels(OutputFolder(tmp_path / "out"), format, records, rows, classes)

    dataset = open_data(str(tmp_path / "out"))
    assert not dataset.problems
    assert all(is_plain_image(Path(record["file_name"])) for record in dataset.records)
    read = [
        [(dataset.classes[b["category_id"]], np.round(b["bbox"], 2).tolist()) for b in r["annotations"]]
        for r in dataset.records
    ]
    assert sorted(read) == sorted(
        [(classes[c], box.tolist()) for c, box in zip(e.classes, e.boxes, strict=True)] for e in labels
    )
    if format == "coco":
        coco = COCO(tmp_path / "out/annotations/instances_default.json")
        assert [box["bbox"] for box in coco.loadAnns(coco.getAnnIds(imgIds=1))] == [[0, 0, 60, 40], [3, 4, 18, 13]]


def test_pseudo_boxes_retrain_a_stock_fast_rcnn(runs, toys, tmp_path, capsys):
    label = ["label", runs["boicr"], toys / "tags.csv", "-o", tmp_path / "labels"]
    assert run_cli("boicr", *label) == 0
    assert run_cli("boicr", *label) == 2  # It would overwrite corrections.
    tagged, labelled = (open_data(str(path)).records for path in (toys / "tags.csv", tmp_path / "labels"))
    assert [record["tags"] for record in labelled] == [record["tags"] for record in tagged]

    config = tmp_path / "retrain.yaml"
    heads = {"NAME": "StandardROIHeads", "PROPOSAL_APPEND_GT": True}
    model = {
        "META_ARCHITECTURE": "GeneralizedRCNN",
        "PROPOSAL_GENERATOR": {"NAME": "PrecomputedProposals"},
        "ROI_HEADS": heads,
    }
    config.write_text(
        json.dumps(
            {
                "_BASE_": str(TINY["boicr"]),
                "MODEL": model,
                "BOICR": {"TRAIN_ON_BOXES": True},
                "TEST": {"AUG": {"ENABLED": False}},
            }
        )
    )
    command = [
        "--config-file",
        str(config),
        "DATASETS.TEST",
        str(toys / "boxes.json"),
        "OUTPUT_DIR",
        str(tmp_path / "run"),
    ]
    assert train_net.main([*command, "DATASETS.TRAIN", str(toys / "tags.csv")]) == 2
    assert "trains on boxes" in capsys.readouterr().err
    assert train_net.main([*command, "DATASETS.TRAIN", str(tmp_path / "labels")]) == 0
    assert "CorLoc" in capsys.readouterr().out
    assert run_cli("boicr", "predict", tmp_path / "run", toys / "001.png", "-o", tmp_path / "out") == 0


def test_each_folder_has_what_its_importers_need(tmp_path):
    files = [write_image(tmp_path / "in" / name) for name in ("a b.jpg", "classes.png", "c.webp", "d.jpg", "e.jpg")]
    records = [{"file_name": str(file), "width": 40, "height": 30, "tags": []} for file in files]
    for format in ("coco", "voc", "yolo"):
        write_labels(OutputFolder(tmp_path / format), format, records, [[(0, [1, 2, 9, 9], 0.5)]] * 5, ["a:b"])

    coco = json.loads((tmp_path / "coco/annotations/instances_default.json").read_text())
    assert all(box["segmentation"] == [] and box["iscrowd"] == 0 for box in coco["annotations"])
    assert all((tmp_path / "coco/images/default" / image["file_name"]).is_file() for image in coco["images"])

    stems = (tmp_path / "voc/ImageSets/Main/default.txt").read_text().split()
    assert sorted(stems) == sorted(file.stem for file in (tmp_path / "voc/JPEGImages").iterdir())
    assert json.loads((tmp_path / "voc/dataset_meta.json").read_text())["labels"] == ["a:b"]

    settings = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())
    train, val = ((tmp_path / "yolo" / settings[split]).read_text().split() for split in ("train", "val"))
    assert val
    assert sorted(tmp_path / "yolo" / line for line in train + val) == sorted(tmp_path.glob("yolo/images/*/*"))
    assert {file.suffix for file in tmp_path.glob("yolo/images/*/*")} == {".jpg", ".png"}
    assert [file.read_text() for file in tmp_path.glob("yolo/labels/*/classes.txt")] == ["a:b\n"] * 2
