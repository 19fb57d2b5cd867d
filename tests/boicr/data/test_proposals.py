import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from detectron2.data import load_proposals_into_dataset
from helpers import TINY, make_cfg, make_inputs, make_model, random_boxes, reference, run_cli
from scipy.io import savemat

from boicr_d2.data.proposal_files import attach_proposals
from boicr_d2.modeling.proposals.selective_search import Search
from weak_d2 import UserError
from weak_d2.data.dataset import open_data

RECORDS = [{"image_id": "000005"}, {"image_id": "2007_000027"}]
BOXES = [np.array([[1, 2, 30, 40], [5, 6, 70, 80]], np.uint16), np.array([[0, 3, 9, 12]], np.uint16)]


def cells(items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "detectron2.pkl",
            {"ids": ["2007_000027", "000005"], "boxes": BOXES[::-1], "objectness_logits": [[0], [0, 0]]},
        ),
        ("ranked.pkl", {"ids": [5, "2007_000027"], "boxes": [BOXES[0][::-1], BOXES[1]], "scores": [[1, 2], [0]]}),
        ("authors.pkl", {"indexes": [np.int64(5), 2007000027], "boxes": BOXES}),
        (
            "named.mat",
            {"images": cells(["000005", "2007_000027"]), "boxes": cells([b[:, [1, 0, 3, 2]] + 1 for b in BOXES])},
        ),
        ("unnamed.mat", {"boxes": cells([b[:, [1, 0, 3, 2]] + 1 for b in BOXES])}),
    ],
)
def test_every_proposal_format_gives_the_same_boxes(tmp_path, name, content):
    path = tmp_path / name
    savemat(path, content) if name.endswith(".mat") else path.write_bytes(pickle.dumps(content, protocol=2))
    for record, expected in zip(attach_proposals(RECORDS, path, 100), BOXES, strict=True):
        assert record["proposal_boxes"].dtype == np.float32
        np.testing.assert_array_equal(record["proposal_boxes"], expected)


def test_fast_rcnns_demo_boxes():
    boxes = attach_proposals(RECORDS[:1], reference("data/formats/fast_rcnn_demo_boxes.mat"), 5000)[0]["proposal_boxes"]
    assert (len(boxes), boxes.min(), *boxes.max(0)[2:]) == (2888, 0, 499, 405)


def test_an_image_missing_from_the_file_is_named(tmp_path):
    (tmp_path / "p.pkl").write_bytes(pickle.dumps({"ids": [5], "boxes": BOXES[:1]}))
    with pytest.raises(UserError, match="no proposals for 2007_000027"):
        attach_proposals(RECORDS, tmp_path / "p.pkl", 100)


def test_a_proposal_file_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "p.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match="would run"):
        attach_proposals(RECORDS, tmp_path / "p.pkl", 100)
    assert not (tmp_path / "sprung").exists()


def test_search_repeats_and_is_cached_by_content_and_settings(toys, tmp_path):
    search = Search(make_cfg("boicr"))
    np.testing.assert_array_equal(search.cached(str(toys / "001.png")), search(toys / "001.png"))
    copy = str(shutil.copy(toys / "001.png", tmp_path / "copy.png"))
    assert search.cache.has(copy)
    assert not Search(make_cfg("boicr", settings={"BOICR.SEARCH_SIDE": 77})).cache.has(copy)


def test_propose_reports_recall_and_writes_a_file_that_detectron2_reads(data, tmp_path, capsys):
    assert run_cli("boicr", "propose", data["boicr"], "-o", tmp_path / "p.pkl") == 0
    assert "100.0% at IoU 0.5" in capsys.readouterr().out
    record = load_proposals_into_dataset(open_data(str(data["boicr"])).records, str(tmp_path / "p.pkl"))[0]
    np.testing.assert_array_equal(record["proposal_boxes"], Search(make_cfg("boicr"))(record["file_name"]))


def test_proposals_of_a_file_follow_the_image_through_resizing_and_flipping(data, tmp_path):
    records = open_data(str(data["boicr"])).records
    boxes = [np.array([box["bbox"] for box in record["annotations"]], np.uint16) for record in records]
    (tmp_path / "p.pkl").write_bytes(pickle.dumps({"ids": [record["image_id"] for record in records], "boxes": boxes}))
    cfg = make_cfg("boicr", data["boicr"], {"DATASETS.PROPOSAL_FILES_TRAIN": tmp_path / "p.pkl"})
    inputs = make_inputs(cfg, make_model(cfg), 12, is_train=True)
    centres = [
        (each["image"], centre) for each in inputs for centre in each["proposals"].proposal_boxes.get_centers().long()
    ]
    assert len(centres) == sum(map(len, boxes)) > 8
    assert all(np.ptp(image[:, y, x].numpy()) > 150 for image, (x, y) in centres)  # Only toys have strong colours.


def test_boxes_that_pool_alike_are_scored_once_and_all_kept(data):
    model = make_model(make_cfg("boicr", data["boicr"])).eval()
    boxes = torch.from_numpy(random_boxes(np.random.default_rng(0), 300, side=30))
    pooling, features = model.roi_heads.box_features, {"features": torch.randn(1, 64, 5, 5)}
    distinct, places = pooling.find_distinct(boxes)
    assert len(distinct) < 200
    torch.testing.assert_close(pooling(features, boxes[distinct])[places], pooling(features, boxes))
    assert model.roi_heads.score(features, boxes)[1].shape == (300, 3)


def test_a_resume_with_other_proposals_is_refused(data, tmp_path, capsys):
    run_cli("boicr", "propose", data["boicr"], "-o", tmp_path / "p.pkl", "BOICR.SEARCH_SIDE", "40")
    train = ["train", data["boicr"], "-o", tmp_path / "run", "--config", TINY["boicr"]]
    assert run_cli("boicr", *train, "DATASETS.PROPOSAL_FILES_TRAIN", tmp_path / "p.pkl") == 0
    assert run_cli("boicr", *train, "--resume") == 2
    assert "tags, boxes or proposals" in capsys.readouterr().err
