import json

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import COCOEvaluator, PascalVOCDetectionEvaluator
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from detectron2.structures import Boxes, Instances
from helpers import make_cfg, make_inputs, make_model, random_boxes, run_cli, write_image

from boicr_d2 import DetectionEvaluator
from boicr_d2.evaluation.labelling import Keep
from boicr_d2.evaluation.metrics import Detections, Matches, Truths, average_precision, image_ap

CLASSES = ["cat", "dog", "sofa"]


def write_voc(root, random, images=30):
    (root / "ImageSets/Main").mkdir(parents=True)
    (root / "Annotations").mkdir()
    ids = [f"{index:06}" for index in range(images)]
    (root / "ImageSets/Main/val.txt").write_text("\n".join(ids) + "\n")
    for id in ids:
        write_image(root / f"JPEGImages/{id}.jpg", (110, 110))
        objects = "".join(
            f"<object><name>{random.choice(CLASSES)}</name><pose>Left</pose><truncated>0</truncated>"
            f"<difficult>{int(random.random() < 0.2)}</difficult><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
            f"<xmax>{x1 + 4}</xmax><ymax>{y1 + 4}</ymax></bndbox></object>"
            for x0, y0, x1, y1 in random_boxes(random, random.integers(5)).astype(int)
        )
        (root / f"Annotations/{id}.xml").write_text(f"<annotation>{objects}</annotation>")
    return f"{root}:val"


def output(boxes, scores, classes):
    boxes = Boxes(torch.tensor(np.array(boxes), dtype=torch.float32).reshape(-1, 4))
    return {
        "instances": Instances(
            (110, 110),
            pred_boxes=boxes,
            scores=torch.tensor(scores),
            pred_classes=torch.tensor(classes, dtype=torch.long),
        )
    }


def noisy_detections(records, random, scale=1.0):
    """Jittered copies of the true boxes among random ones. No scores tie, even at three decimals."""
    scores = iter(random.permutation(999) + 1)
    for record in records:
        copies = [box for box in record["annotations"] for _ in range(random.integers(3))]
        boxes = [np.add(box["bbox"], random.normal(0, 3, 4)) for box in copies] + list(random_boxes(random, 3))
        classes = [box["category_id"] for box in copies] + random.integers(3, size=3).tolist()
        yield output(np.round(boxes, 1), [float(next(scores) / 1000 * scale) for _ in classes], classes)


def score(evaluator, name, outputs):
    evaluator.reset()
    evaluator.process(DatasetCatalog.get(name), outputs)
    return evaluator.evaluate()["bbox"]


@pytest.mark.parametrize("year", [2007, 2012])
@pytest.mark.parametrize("seed", range(4))
def test_ap_is_the_stock_evaluators_at_any_scale_of_scores(tmp_path, year, seed):
    name = write_voc(tmp_path / f"VOC{year}", np.random.default_rng(seed))
    make_cfg("boicr", name, {"WEAK.CLASSES": CLASSES})
    outputs, tiny = (
        list(noisy_detections(DatasetCatalog.get(name), np.random.default_rng(seed), s)) for s in (1, 1e-4)
    )
    ours = score(DetectionEvaluator(name, tmp_path / "results"), name, outputs)
    assert 5 < ours["mAP"] < 95
    stock = score(PascalVOCDetectionEvaluator(name), name, outputs)
    assert [ours["mAP"], ours["AP75"], ours["AP"]] == pytest.approx(
        [stock["AP50"], stock["AP75"], stock["AP"]], abs=0.01
    )
    assert score(DetectionEvaluator(name), name, tiny) == ours
    files = [
        f"{tmp_path}/results/comp3_det_val_{{}}.txt",
        f"{tmp_path}/VOC{year}/Annotations/{{}}.xml",
        f"{tmp_path}/VOC{year}/ImageSets/Main/val.txt",
    ]
    for label in CLASSES:
        assert ours[f"AP-{label}"] == pytest.approx(100 * voc_eval(*files, label, 0.5, year == 2007)[2], abs=0.01)


def test_the_score_command_reads_voc_and_coco_results(tmp_path, capsys):
    name = write_voc(tmp_path / "pets", np.random.default_rng(0))
    make_cfg("boicr", name)
    records = DatasetCatalog.get(name)
    outputs = list(noisy_detections(records, np.random.default_rng(0), 1e-6))
    expected = score(DetectionEvaluator(name, tmp_path / "results"), name, outputs)
    results = [
        {
            "image_id": int(record["image_id"]),
            "category_id": int(label) + 1,
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "score": float(s),
        }
        for record, found in zip(records, (each["instances"] for each in outputs), strict=True)
        for (x0, y0, x1, y1), s, label in zip(
            found.pred_boxes.tensor.tolist(), found.scores, found.pred_classes, strict=True
        )
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    for path in ("results", "results.json"):
        assert run_cli("boicr", "score", tmp_path / path, name, "--json") == 0
        printed = json.loads(capsys.readouterr().out)
        assert [printed["mAP"], printed["CorLoc"]] == pytest.approx([expected["mAP"], expected["CorLoc"]])


@pytest.fixture
def two_cats():
    def cat(difficult):
        return {"bbox": [0, 0, 10, 10], "bbox_mode": 0, "category_id": 0, "difficult": difficult}

    DatasetCatalog.pop("two cats", None)
    DatasetCatalog.register(
        "two cats", lambda: [{"file_name": "", "image_id": i, "annotations": [cat(i)]} for i in (0, 1)]
    )
    MetadataCatalog.get("two cats").thing_classes = ["cat", "dog"]
    make_cfg("boicr", "two cats")
    return "two cats"


def test_corloc_counts_difficult_objects_and_only_the_best_box(two_cats):
    miss_first = output([[20, 20, 30, 30], [0, 0, 10, 10]], [0.9, 0.8], [0, 0])
    figures = score(DetectionEvaluator(two_cats), two_cats, [miss_first, output([[0, 0, 10, 10]], [0.1], [0])])
    assert figures["CorLoc"] == 50
    assert figures["mAP"] == 50  # The dog has no true box, so it does not count as 0.


def test_precision_recall_and_counts_are_those_of_the_boxes_shown(two_cats):
    cat, elsewhere = [0, 0, 10, 10], [20, 20, 30, 30]
    outputs = [output([elsewhere, cat, cat], [0.9, 0.8, 0.1], [1, 0, 0]), output([cat], [0.7], [0])]
    for threshold, expected in {0.85: (0, 0, 200), 0.5: (50, 100, 100), 0: (100 / 3, 100, 200)}.items():
        figures = score(DetectionEvaluator(two_cats, shown=Keep(threshold, tidy=False)), two_cats, outputs)
        assert [figures[name] for name in ("precision", "recall", "count_error")] == pytest.approx(expected)


def test_the_best_threshold_lies_between_the_hits_and_the_misses():
    zeros, boxes = np.zeros(4, int), np.array([[0, 0, 10, 10]] * 4) + 20 * np.arange(4)[:, None]
    truths = Truths(zeros[:2], zeros[:2], boxes[:2], np.zeros(2, bool))
    found = Detections(zeros, zeros, boxes, np.array([0.9, 0.6, 0.2, 0.1]))
    assert Matches.of(found, truths).best_threshold() == pytest.approx(0.4)
    assert Matches.of(found.select(np.array([2, 3])), truths).best_threshold() is None


def test_corloc_takes_the_best_box_from_before_the_threshold(two_cats):
    nothing_kept = output([], [], []) | {"best": output([[0, 0, 10, 10]], [1e-9], [0])["instances"]}
    figures = score(DetectionEvaluator(two_cats), two_cats, [nothing_kept] * 2)
    assert (figures["CorLoc"], figures["mAP"]) == (100, 0)


@torch.no_grad()
def test_the_stock_evaluators_accept_the_models_outputs(tmp_path):
    name = write_voc(tmp_path / "VOC2007", np.random.default_rng(0), images=8)
    cfg = make_cfg("boicr", name, {"WEAK.CLASSES": CLASSES})
    model = make_model(cfg).eval()
    outputs = model(make_inputs(cfg, model, 8, is_train=False))
    for evaluator in (PascalVOCDetectionEvaluator(name), COCOEvaluator(name, output_dir=str(tmp_path / "coco"))):
        assert 0 <= score(evaluator, name, outputs)["AP50"] <= 100


def test_data_without_boxes_gets_no_map(runs, toys, capsys):
    assert run_cli("boicr", "eval", runs["boicr"], toys / "tags.csv", "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["mAP"], printed["CorLoc"]) == (None, None)
    assert 0 < printed["image_mAP"] <= 100


def test_scoring_keeps_a_bounded_number_of_an_images_classes(two_cats):
    classes = 1000
    best = output([[0, 0, 10, 10]] * classes, torch.linspace(0.1, 1, classes).tolist(), range(classes))["instances"]
    evaluator = DetectionEvaluator(two_cats)
    _, kept = evaluator.keep(evaluator.records[0], {"instances": best[:1], "best": best})
    assert kept.classes.tolist() == [0, *range(900, 1000)]  # Its own, and the best.


@pytest.mark.parametrize("seed", range(10))
def test_image_ap_is_that_of_the_full_table(seed):
    random = np.random.default_rng(seed)
    scores, tagged = random.integers(4, size=(9, 3)) / 4, random.random((9, 3)) < 0.5
    tagged[:2] = [[True], [False]]
    images, classes = scores.nonzero()
    best = Detections(images, classes, np.zeros((len(images), 4)), scores[images, classes])
    rankings = (truth[np.lexsort((truth, -column))] for truth, column in zip(tagged.T, scores.T, strict=True))
    expected = [average_precision(hits, hits.sum(), eleven_points=False) for hits in rankings]
    assert image_ap(best, [np.flatnonzero(row).tolist() for row in tagged], 3) == pytest.approx(expected)
