import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from helpers import make_cfg, reference, write, write_image
from scipy.io import savemat

from weak_d2 import UserError
from weak_d2.data.dataset import open_data, with_split
from weak_d2.data.formats import read_listing


def summary(data):
    dataset = open_data(str(data))
    assert not dataset.problems
    return [
        (
            [dataset.classes[tag] for tag in record["tags"]],
            [np.round(box["bbox"], 3).tolist() for box in record["annotations"]],
        )
        for record in dataset.records
    ]


def xml(*objects, size=(40, 30)):
    head = f"<filename>old.jpg</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{head}{''.join(objects)}</annotation>"


def thing(name, more=""):
    box = "<bndbox><xmin>11.0</xmin><ymin>4</ymin><xmax>30</xmax><ymax>15</ymax></bndbox>"
    return f"<object><name>{name}</name>{more}{box}</object>"


BOX = [10, 3, 30, 15]


def test_class_folders(tmp_path):
    for name in ("gull/x.jpg", "gull/deep/é y.WEBP", "train/x.jpg", "loose.png", ".cache/x.jpg", "__MACOSX/gull/x.jpg"):
        write_image(tmp_path / name)
    write(tmp_path / "gull/._x.jpg", "junk")
    write(tmp_path / ".DS_Store", "junk")
    write(tmp_path / "gull/x.jpg.aux.xml", "<PAMDataset/>")
    assert [tags for tags, _ in summary(tmp_path)] == [["gull"], ["gull"], [], ["train"]]
    assert with_split(str(tmp_path), ("train",)) is None


def test_class_folders_below_splits(tmp_path):
    for name in ("Train/gull/a.jpg", "Train/tern/a.jpg", "valid/tern/a.jpg"):
        write_image(tmp_path / name)
    assert summary(f"{tmp_path}:val") == summary(f"{tmp_path}:valid") == [(["tern"], [])]
    assert open_data(f"{tmp_path}:val").classes == ["gull", "tern"]
    with pytest.raises(UserError, match=r"no split 'test'. Its splits: train, val"):
        open_data(f"{tmp_path}:test")


@pytest.mark.parametrize(
    ("images", "annotations"), [(".", "."), ("JPEGImages", "Annotations"), ("images/day 1", "annotations/day 1")]
)
def test_voc_xml_as_tools_write_it(tmp_path, images, annotations):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    contents = {"a 1": xml(thing("a/b", part), thing("dog", "<difficult>1</difficult>")), "b": xml(size=(0, 0))}
    for name, content in contents.items():
        write_image(tmp_path / images / f"{name}.PNG")
        write(tmp_path / annotations / f"{name}.xml", content)
    assert summary(tmp_path) == [(["a/b"], [BOX, BOX]), ([], [])]


def test_every_bad_xml_file_is_listed(tmp_path):
    secret = tmp_path / "secret.txt"
    contents = {
        "cut": xml(thing("dog"))[:50],
        "entity": f'<!DOCTYPE a [<!ENTITY e SYSTEM "file://{secret}">]>' + xml(thing("&e;")),
        "nan": xml(thing("dog")).replace("11.0", "nan"),
        "turned": xml(thing("dog"), size=(30, 40)),
    }
    for name, content in contents.items():
        write_image(tmp_path / f"{name}.jpg")
        write(tmp_path / f"{name}.xml", content)
    problems = open_data(str(tmp_path)).problems
    assert all(f"{name}.xml" in problem for name, problem in zip(contents, problems, strict=True))


def test_a_test_set_without_labels_is_not_taken_for_negatives(tmp_path):
    for name in "ab":
        write_image(tmp_path / f"JPEGImages/{name}.jpg")
    write(tmp_path / "Annotations/a.xml", xml(thing("dog")))
    for split, ids in {"train": "a\n", "val": "a\nb\n", "dog_train": "a  1\n"}.items():
        write(tmp_path / f"ImageSets/Main/{split}.txt", ids)
    assert read_listing(tmp_path).splits == {"train", "val"}
    assert "b has no XML file" in open_data(f"{tmp_path}:val").problems[0]
    (tmp_path / "ImageSets/Main/val.txt").rename(tmp_path / "ImageSets/Main/test.txt")
    assert [record["unlabelled"] for record in open_data(f"{tmp_path}:test").records] == [True, True]


def coco(*annotations):
    images = [{"id": id, "file_name": f"{id}.jpg"} for id in (7, 9)]
    return json.dumps(
        {
            "images": images,
            "categories": [{"id": 3, "name": "cat"}, {"id": 90, "name": "dog"}],
            "annotations": annotations,
        }
    )


@pytest.mark.parametrize("no_box", [{}, {"bbox": []}, {"bbox": None}, {"bbox": [0, 0, 0, 0]}])
def test_coco_with_missing_boxes(tmp_path, no_box):
    for id in (7, 9):
        write_image(tmp_path / f"val2017/{id}.jpg")
    content = coco(
        {"image_id": 7, "category_id": 90, "bbox": [10, 3, 20, 12], "iscrowd": "0"},
        {"image_id": "7", "category_id": 3} | no_box,
    )
    write(tmp_path / "annotations/instances.json", content)
    assert not open_data(str(tmp_path)).records[0]["annotations"][0]["difficult"]
    assert summary(tmp_path) == summary(tmp_path / "annotations/instances.json") == [(["cat", "dog"], [BOX]), ([], [])]


def test_coco_files_named_after_splits_are_one_data_set(tmp_path):
    for split, category in (("train", 3), ("valid", 90)):
        write(tmp_path / split / "_annotations.coco.json", coco({"image_id": 7, "category_id": category}))
        for id in (7, 9):
            write_image(tmp_path / split / f"{id}.jpg")
    assert summary(f"{tmp_path}:val")[0] == (["dog"], [])
    assert len({record["image_id"] for record in open_data(str(tmp_path)).records}) == 4


def test_coco_with_an_unknown_category_is_refused(tmp_path):
    write(tmp_path / "a.json", coco({"image_id": 7, "category_id": 4}))
    with pytest.raises(UserError, match="unknown category_id 4"):
        open_data(str(tmp_path))


@pytest.mark.parametrize(
    ("names_file", "names", "images", "labels"),
    [
        ("data.yaml", "names: [cat, no]", "images/train", "labels/train"),
        ("data.yaml", "names:\n  0: cat\n  1: no\n", "train/images", "train/labels"),
        ("classes.txt", "cat\r\nno\r\n", ".", "."),
    ],
)
def test_yolo(tmp_path, names_file, names, images, labels):
    write(tmp_path / names_file, names)
    for name in "abc":
        write_image(tmp_path / images / f"{name}.jpg")
    write(tmp_path / labels / "a.TXT", "1 0.5 0.3 0.5 0.4\n\n")
    write(tmp_path / labels / "b.txt", "0 0.25 0.1 0.75 0.2 0.5 0.5\n")  # An outline.
    assert summary(tmp_path) == [(["no"], [BOX]), (["cat"], [BOX]), ([], [])]


def test_yolo_takes_its_splits_from_data_yaml(tmp_path):
    write(tmp_path / "data.yaml", "path: /elsewhere\ntrain: train.txt\nval: ../more/images\nnames: [cat]")
    write(tmp_path / "train.txt", "./images/a.jpg\n")
    write(tmp_path / "labels/a.txt", "0 0.5 0.3 0.5 0.4")
    for name in ("images/a.jpg", "more/images/b.jpg", "runs/detect/train/batch0.jpg"):
        write_image(tmp_path / name)
    assert (summary(f"{tmp_path}:train"), summary(f"{tmp_path}:val")) == ([(["cat"], [BOX])], [([], [])])
    assert len(summary(tmp_path)) == 2


def test_equal_names_in_different_splits(tmp_path):
    for split, category, name in (("train", 3, "cat"), ("val", 90, "dog")):
        write(tmp_path / f"coco/annotations/instances_{split}.json", coco({"image_id": 7, "category_id": category}))
        write(tmp_path / f"voc/{split}/labels/7.xml", xml(thing(name)))
        for file in (f"coco/images/{split}/7.jpg", f"coco/images/{split}/9.jpg", f"voc/{split}/images/7.jpg"):
            write_image(tmp_path / file)
    for format in ("coco", "voc"):
        assert "val" in Path(open_data(f"{tmp_path}/{format}:val").records[0]["file_name"]).parts


def test_a_folder_named_train_is_not_always_a_split(tmp_path):
    for name in ("bus", "train"):
        write_image(tmp_path / f"xml/{name}/a.jpg")
        write(tmp_path / f"xml/{name}/a.xml", xml(thing(name)))
        write_image(tmp_path / f"folders/{name}/red/a.jpg")
    assert not read_listing(tmp_path / "xml").splits
    with pytest.raises(UserError, match="is train a class"):
        open_data(str(tmp_path / "folders"))


def test_a_programs_own_data_set_gets_tags_from_its_boxes():
    boxes = [{"category_id": 2}, {"category_id": 0}, {"category_id": 2}, {"category_id": 1, "difficult": True}]
    DatasetCatalog.register("own", lambda: [{"file_name": "x.jpg", "annotations": boxes}])
    MetadataCatalog.get("own").set(thing_classes=["a", "b", "c"], evaluator_type="coco")
    assert make_cfg("boicr", "own").MODEL.ROI_HEADS.NUM_CLASSES == 3
    assert (DatasetCatalog.get("own")[0]["tags"], MetadataCatalog.get("own").evaluator_type) == ([0, 2], "coco")
    make_cfg("boicr", "own", {"WEAK.CLASSES": ["C"]})
    assert DatasetCatalog.get("own")[0]["tags"] == [0]


def test_fine_grained_layouts(tmp_path):
    tables = {
        "images": "4 g/a.jpg",
        "image_class_labels": "4 9",
        "classes": "9 009.Gull",
        "train_test_split": "4 1",
        "bounding_boxes": "4 10.0 3.0 20.0 12.0",
    }
    for name, line in tables.items():
        write(tmp_path / f"cub/{name}.txt", line)
    write_image(tmp_path / "cub/images/g/a.jpg")
    assert summary(f"{tmp_path}/cub:train") == [(["009.Gull"], [BOX])]

    for name, line in {
        "variants": "F/A 18",
        "images_variant_test": "0012 F/A 18",
        "images_box": "0012 11 4 30 15",
    }.items():
        write(tmp_path / f"air/data/{name}.txt", line)
    write_image(tmp_path / "air/data/images/0012.jpg")
    assert summary(f"{tmp_path}/air:test") == [(["F/A 18"], [BOX])]
    assert open_data(f"{tmp_path}/air").records[0]["banner"] == 20

    write_image(tmp_path / "cars/car_ims/1.jpg")
    fields = ["relative_im_path", "bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "test"]
    rows = np.array([("car_ims/1.jpg", *np.uint8([11, 4, 30, 15, 2, 1]))], [(name, "O") for name in fields])
    savemat(tmp_path / "cars/cars_annos.mat", {"annotations": rows, "class_names": np.array(["Coupe", "Van"], object)})
    assert summary(f"{tmp_path}/cars:test") == [(["Van"], [BOX])]

    for split in ("train", "test"):
        write_image(tmp_path / f"dogs/Images/n01-Shih-Tzu/{split}.jpg")
        write(tmp_path / f"dogs/Annotation/n01-Shih-Tzu/{split}", xml(thing("x"), thing("x")).replace("old.jpg", "%s"))
        savemat(
            tmp_path / f"dogs/{split}_list.mat",
            {"file_list": np.array([f"n01-Shih-Tzu/{split}.jpg"], object), "labels": [1]},
        )
    assert summary(f"{tmp_path}/dogs:test") == [(["Shih-Tzu"], [BOX, BOX])]


@pytest.mark.parametrize(
    ("name", "classes", "sizes", "present"),
    [
        ("VOC2007", 20, {"train": 100, "val": 60, "trainval": 160}, 160),
        ("formats/VOC2012", 20, {"val": 4}, 4),
        ("CUB_200_2011", 6, {"train": 60, "test": 36}, 96),
        ("formats/fgvc-aircraft-2013b", 100, {"trainval": 6667, "test": 3333}, 0),
        ("formats/stanford_cars", 196, {"train": 8144, "test": 8041}, 3),
        ("formats/stanford_dogs", 4, {}, 8),
    ],
)
def test_real_benchmarks(name, classes, sizes, present):
    path = reference(f"data/{name}")
    listing, dataset = read_listing(path), open_data(str(path))
    assert {split: sum(split in sample.splits for sample in listing.samples) for split in listing.splits} == sizes
    assert (len(dataset.classes), len(dataset.records)) == (classes, present)
    assert all(record["annotations"] for record in dataset.records)


def test_the_real_cars_devkit(tmp_path):
    shutil.copytree(
        reference("data/formats/stanford_cars"), tmp_path / "cars", ignore=shutil.ignore_patterns("car_ims")
    )
    for split, listed in (("train", 8144), ("test", 8041)):
        dataset = open_data(f"{tmp_path}/cars:{split}")
        assert (len(dataset.records), len(dataset.problems)) == (3, listed - 3)
        assert all(
            0 <= r["annotations"][0]["bbox"][0] < r["annotations"][0]["bbox"][2] <= r["width"] for r in dataset.records
        )


def test_real_voc_and_its_coco_conversion_agree(tmp_path):
    shutil.copy(reference("data/formats/voc2007_val_coco.json"), tmp_path / "val.json")
    (tmp_path / "images").symlink_to(reference("data/VOC2007/JPEGImages"))
    ours, theirs = summary(f"{reference('data/VOC2007')}:val"), summary(tmp_path / "val.json")
    for (tags, boxes), (coco_tags, coco_boxes) in zip(ours, theirs, strict=True):
        assert set(tags) <= set(coco_tags)
        np.testing.assert_allclose(boxes, coco_boxes, atol=1)
