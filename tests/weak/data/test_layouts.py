"""Data as labelling tools and public sets lay it out, and the choice among readings."""

import csv
import io
import json
import os
import zipfile

import pytest
from helpers import run_cli, write, write_image

from weak_d2 import UserError
from weak_d2.data.dataset import open_data

BOX = [10, 3, 30, 15]  # In an image of 40 x 30.
PERCENT = {"x": 25, "y": 10, "width": 50, "height": 40}


def table(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def lay_out(root, files):
    """Images have no content. JSON is given as Python's values."""
    for name, content in files.items():
        if content is None:
            write_image(root / name)
        else:
            write(root / name, content if isinstance(content, str) else json.dumps(content))
    return root


def read(data, **options):
    """Each image's name, with its tags and then its boxes."""
    dataset = open_data(str(data), **options)
    if dataset.problems:
        raise UserError("\n".join(dataset.problems))
    return {
        os.path.basename(each["file_name"]): sorted(dataset.classes[tag] for tag in each["tags"])
        + [[round(corner) for corner in box["bbox"]] for box in each["annotations"]]
        for each in dataset.records
    }


def coco(*names, categories=({"id": 1, "name": "cat"},)):
    images = [{"id": id, "file_name": name} for id, name in enumerate(names)]
    return {
        "images": images,
        "categories": categories,
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [10, 3, 20, 12]}],
    }


A_AND_B = {"a.jpg": None, "b.jpg": None}
IN_IMAGES = {"images/a.jpg": None, "images/b.jpg": None}
YOLO_BOX = "0 0.5 0.3 0.5 0.4"
STUDIO_BOX = PERCENT | {"rectanglelabels": ["cat"]}
BOXED = {
    "labelme": A_AND_B
    | {
        "a.json": {
            "imagePath": "old.jpg",
            "flags": {"dog": False},
            "shapes": [{"label": "cat", "points": [[30, 3], [10, 15]]}],
        },
        "b.json": {"imagePath": "b.jpg", "shapes": []},
    },
    "CVAT": IN_IMAGES
    | {
        "annotations.xml": '<annotations><image name="a.jpg" width="40" height="30">'
        '<box label="cat" xtl="14" ytl="-1" xbr="26" ybr="19" rotation="90"/></image>'
        '<image name="b.jpg"/></annotations>'
    },
    "Label Studio's CSV": {"upload/2/0123abcd-a.jpg": None, "upload/2/b.jpg": None}
    | {
        "export.csv": table(
            ["annotation_id", "id", "image", "label"],
            [1, 7, "/data/upload/2/0123abcd-a.jpg", json.dumps([STUDIO_BOX])],
            [2, 8, "/data/upload/2/b.jpg", ""],
        )
    },
    "Label Studio's JSON, beside the originals": A_AND_B
    | {
        "export.json": [
            {
                "id": 1,
                "data": {"image": "/data/upload/2/0123abcd-a.jpg"},
                "annotations": [{"result": [{"value": STUDIO_BOX}]}],
            },
            {"id": 2, "data": {"image": "/data/upload/2/4567abcd-b.jpg"}, "annotations": []},
        ]
    },
    "Hugging Face": A_AND_B
    | {
        "metadata.jsonl": '{"file_name": "a.jpg", "objects": {"bbox": [[10, 3, 20, 12]], "categories": ["cat"]}}\n'
        '{"file_name": "b.jpg", "objects": {"bbox": [], "categories": []}}'
    },
    "Create ML": A_AND_B
    | {
        "_annotations.createml.json": [
            {
                "image": "a.jpg",
                "annotations": [{"label": "cat", "coordinates": {"x": 20, "y": 9, "width": 20, "height": 12}}],
            },
            {"image": "b.jpg", "annotations": []},
        ]
    },
    "a row per box": IN_IMAGES
    | {
        "data/labels.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
        "a.jpg,40,30,cat,10,3,30,15\nb.jpg,40,30,,,,,"
    },
    "RetinaNet's table": A_AND_B | {"_annotations.csv": "a.jpg,10,3,30,15,cat\nb.jpg,,,,,"},
    "COCO with a dummy parent": A_AND_B
    | {
        "_annotations.coco.json": coco(
            "a.jpg", "b.jpg", categories=[{"id": 0, "name": "pets"}, {"id": 1, "name": "cat", "supercategory": "pets"}]
        )
    },
    "COCO with another machine's paths": IN_IMAGES | {"result.json": coco("D:\\work\\3\\a.jpg", "D:\\work\\3\\b.jpg")},
    "Darknet": {"train/a.jpg": None, "train/b.jpg": None, "train/a.txt": YOLO_BOX, "train/_darknet.labels": "cat"},
    "YOLO with keypoints": IN_IMAGES
    | {"Labels/a.txt": f"{YOLO_BOX} 0.5 0.3 2 0 0 0", "pets.yaml": "kpt_shape: [2, 3]\nnames: [cat]"},
    "YOLO from another machine": IN_IMAGES
    | {
        "labels/a.txt": YOLO_BOX,
        "list.txt": "data/images/a.jpg\ndata/images/b.jpg",
        "data.yaml": "train: list.txt\nval: list.txt\nnames: [cat]",
    },
    "VOC with an empty file": A_AND_B
    | {
        "a.xml": "<annotation><object><name>cat</name>"
        "<bndbox><xmin>11</xmin><ymin>4</ymin><xmax>30</xmax><ymax>15</ymax></bndbox></object></annotation>",
        "b.xml": "",
    },
}


@pytest.mark.parametrize("layout", BOXED)
def test_exports_with_boxes(tmp_path, layout):
    found = read(lay_out(tmp_path, BOXED[layout]))
    assert list(found.values()) == [["cat", BOX], []]
    assert open_data(str(tmp_path)).classes == ["cat"]


TAGGED = {
    "wrapped class folders": {"pets/images/cat/a.jpg": None, "pets/images/dog/b.jpg": None},
    "doubled splits": {"train/train/cat/a.jpg": None, "train/train/dog/b.jpg": None},
    "class folders and a stray table": {"cat/a.jpg": None, "dog/b.jpg": None, "notes.csv": "file,note\na.jpg,blurred"},
    "class folders and a table of sizes": {
        "cat/a.jpg": None,
        "dog/b.jpg": None,
        "x.csv": "file,width\na.jpg,40\nb.jpg,40",
    },
    "columns known by their content": A_AND_B
    | {"t.csv": "Nr,Aufnahme,Datum,Gewicht,Tier\n1,a,2024-01-02,1.5,cat\n2,b,2024-01-03,2.5,dog"},
    "a code and a name": A_AND_B | {"t.csv": "image,label,class_name\na.jpg,0,cat\nb.jpg,1,dog"},
    "a table for each split": {
        "train/a.jpg": None,
        "valid/b.jpg": None,
        "train/_classes.csv": "filename, cat, dog\na.jpg, 1, 0",
        "valid/_classes.csv": "filename, cat, dog\nb.jpg, 0, 1",
    },
    "a competition": {
        "train/a.jpg": None,
        "train/b.jpg": None,
        "test/c.jpg": None,
        "train.csv": "id,breed\na,cat\nb,dog",
        "test.csv": "id\nc",
        "sample_submission.csv": "id,breed\nc,cat",
    },
    "choices as JSON": A_AND_B
    | {"t.csv": table(["image", "choice"], ["a.jpg", '{"choices": ["cat"]}'], ["b.jpg", "dog"])},
}


@pytest.mark.parametrize("layout", TAGGED)
def test_layouts_with_tags(tmp_path, layout):
    assert read(lay_out(tmp_path, TAGGED[layout])) == {"a.jpg": ["cat"], "b.jpg": ["dog"]}


def test_a_table_in_a_folder_beside_the_images(tmp_path):
    lay_out(tmp_path, IN_IMAGES | {"data/t.csv": "file,tags\na.jpg,cat\nb.jpg,"})
    assert read(tmp_path / "data/t.csv") == {"a.jpg": ["cat"], "b.jpg": []}


def test_a_workbook(tmp_path):
    site, rows = "http://schemas.openxmlformats.org", [["Photos, spring"], ["file", "tags"], ["a", "cat; 7"], ["b", 7]]
    links, cells = (
        f"{site}/officeDocument/2006/relationships",
        {str: '<c t="str"><v>{}</v></c>', int: "<c><v>{}</v></c>"},
    )
    body = "".join(f"<row>{''.join(cells[type(cell)].format(cell) for cell in row)}</row>" for row in rows)

    def relation(kind, target):
        return f'<Relationships><Relationship Id="s" Type="{links}/{kind}" Target="{target}"/></Relationships>'

    with zipfile.ZipFile(lay_out(tmp_path, A_AND_B) / "tags.xlsx", "w") as book:
        book.writestr(
            "_rels/.rels",
            relation("officeDocument", "xl/workbook.xml"),
        )
        book.writestr(
            "xl/_rels/workbook.xml.rels",
            relation("worksheet", "worksheets/1.xml"),
        )
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{links}"><sheets><sheet name="1" r:id="s"/></sheets></workbook>'
        )
        book.writestr("xl/worksheets/1.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>")
    write(tmp_path / "~$tags.xlsx", "Excel's lock")
    assert read(tmp_path) == {"a.jpg": ["7", "cat"], "b.jpg": ["7"]}


MANY = {f"{index}.jpg": None for index in range(12)}
REFUSED = {
    "is images a class": {"images/a.jpg": None, "masks/a.png": None},
    "nearly every folder holds one image": {f"patient{index}/scan.jpg": None for index in range(12)},
    "holds measurements": A_AND_B | {"t.csv": "file,label\na.jpg,0.25\nb.jpg,1.5"},
    "holds coordinates": A_AND_B | {"t.csv": "file,labels\na.jpg,1 2 30 20\nb.jpg,4 4 9 9"},
    "another value in nearly every row": MANY
    | {"t.csv": "file,label\n" + "".join(f"{name},n{name[:-4]}\n" for name in MANY)},
    "columns of numbers": A_AND_B | {"t.csv": "a.jpg,1,2,30,20\nb.jpg,4,4,9,9"},
    "could be under colour, animal": A_AND_B | {"t.csv": "file,colour,animal\na.jpg,red,cat\nb.jpg,grey,dog"},
    "does a comma separate": A_AND_B | {"t.csv": 'file,label\na.jpg,"Gull, Herring"\nb.jpg,"Tern, Arctic"'},
    "does a space separate": A_AND_B | {"c.jpg": None, "t.csv": "file,tags\na.jpg,road\nb.jpg,water\nc.jpg,road water"},
    "several ways(?s:.*)one.csv(?s:.*)two.csv": A_AND_B
    | {"one.csv": "file,tags\na.jpg,cat\nb.jpg,", "two.csv": "file,tags\na.jpg,dog\nb.jpg,"},
    "several ways(?s:.*)format=folders": {
        "cat/a.jpg": None,
        "dog/b.jpg": None,
        "t.csv": "file,place\na.jpg,park\nb.jpg,home",
    },
    "no classes.txt or data.yaml": IN_IMAGES | {"labels/a.txt": YOLO_BOX},
    "the image a/1.jpg is not in": {"1.jpg": None, "2.jpg": None, "t.csv": "file,tags\na/1.jpg,cat\n2.jpg,dog"},
    "the image x/1.jpg is not in": {"y/1.jpg": None, "t.csv": "file,tags\nx/1.jpg,cat"},
    "listed under another name": {"1.jpg": None, "t.csv": "file,tags\n/x/1.jpg,cat\n/y/1.jpg,dog"},
    "only files like 1.dcm": {"cat/a.jpg": None, "dog/b.jpg": None, "cow/1.dcm": "DICM"},
    "not UTF-8|cannot be read": {"cat/a.jpg": None, "dog/b.jpg": None, "tags.xlsx": "not a workbook"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_implausible_or_ambiguous_is_refused_with_the_cause(tmp_path, message):
    with pytest.raises(UserError, match=message):
        read(lay_out(tmp_path, REFUSED[message]))


@pytest.mark.parametrize(
    ("layout", "choice", "tags"),
    [
        ("could be under colour, animal", "/t.csv#tags=animal", ["cat"]),
        ("could be under colour, animal", "#tags=2,3#file=file", ["cat", "red"]),
        ("does a comma separate", "#separator=semicolon", ["Gull, Herring"]),
        ("does a comma separate", "#separator=comma", ["Gull", "Herring"]),
        ("several ways(?s:.*)format=folders", "#format=folders", ["cat"]),
        ("several ways(?s:.*)format=folders", "/t.csv", ["park"]),
    ],
)
def test_the_user_settles_a_toss_up(tmp_path, layout, choice, tags):
    assert read(f"{lay_out(tmp_path, REFUSED[layout])}{choice}")["a.jpg"] == tags


def test_a_word_for_nothing_is_a_negative_to_a_detector_and_a_class_to_a_classifier(tmp_path):
    lay_out(tmp_path, A_AND_B | {"t.csv": "Image Index,Finding Labels,Age\na.jpg,Mass,50\nb.jpg,No Finding,61"})
    assert read(tmp_path)["b.jpg"] == []
    assert (
        read(tmp_path, has_negatives=False)["b.jpg"]
        == read(tmp_path, classes=["no finding"])["b.jpg"]
        == ["No Finding"]
    )


def test_nothing_is_passed_over_in_silence(tmp_path):
    lay_out(tmp_path, MANY | {"t.csv": "file,tags\n1.jpg,cat\n2.jpg,", "clip.mp4": ""})
    notes = " ".join(open_data(str(tmp_path)).notes)
    assert "10 of the 12 images here are not listed" in notes
    assert "clip.mp4" in notes
    assert "10 of the 12" in " ".join(open_data(str(tmp_path / "t.csv")).notes)


def test_a_class_folder_that_cannot_be_read_is_a_problem(tmp_path, monkeypatch):
    lay_out(tmp_path, {"cat/a.jpg": None, "dog/b.jpg": None, "cow/c.jpg": None})
    (tmp_path / "hen").symlink_to(tmp_path / "unplugged disk")
    scandir = os.scandir

    def guarded(path):
        if os.path.basename(path) == "cow":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)  # Permissions do not stop root.
    with pytest.raises(UserError, match=r"cow cannot be read(?s:.*)hen cannot be read"):
        read(tmp_path)


def test_the_limit_on_text_files_holds_in_a_folder(tmp_path):
    with (lay_out(tmp_path, A_AND_B) / "huge.json").open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(UserError, match="larger than the limit"):
        read(tmp_path)


def test_check_as_json(tmp_path, capsys):
    lay_out(tmp_path, TAGGED["a table for each split"])
    write(tmp_path / "valid/_classes.csv", "filename,cat,dog\nb.jpg,0,1\ngone.jpg,1,0")
    assert run_cli("boicr", "check", tmp_path, "--json") == 2
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], found["classes"], found["images"]) == ("a table of tags", ["cat", "dog"], 2)
    assert found["splits"]["val"]["images_per_class"] == {"cat": 0, "dog": 1}
    assert "gone.jpg" in found["problems"][0]
    assert run_cli("boicr", "check", tmp_path / "nowhere", "--json") == 2
    assert "no such file" in json.loads(capsys.readouterr().out)["problems"][0]


PETS = {"train/cat/a.jpg": None, "train/dog/b.jpg": None}
TRAIN_TABLE = {"a.jpg": None, "b.jpg": None, "train.csv": "file,category_id\na.jpg,cat\nb.jpg,dog"}


@pytest.mark.parametrize(
    "files",
    [
        PETS | {"test/c.jpg": None},
        PETS | {"val/images/c.jpg": None},
        PETS | {"train/Unlabeled/c.jpg": None},
        {"cat/images/a.jpg": None, "cat/masks/c.png": None, "dog/images/b.jpg": None},
        TRAIN_TABLE | {"c.jpg": None, "test.csv": "file,place\nc.jpg,Idaho"},
        A_AND_B | {"c.jpg": None, "_classes.csv": "file,cat,dog,Unlabeled\na.jpg,1,0,0\nb.jpg,0,1,0\nc.jpg,0,0,1"},
    ],
)
def test_images_without_labels_are_left_out_and_counted(tmp_path, files):
    assert read(lay_out(tmp_path, files)) == {"a.jpg": ["cat"], "b.jpg": ["dog"]}
    dataset = open_data(str(tmp_path))
    assert dataset.classes == ["cat", "dog"]
    assert any("left out" in note.lower() for note in dataset.notes)


@pytest.mark.parametrize(
    "cells", [("16 0", "5"), ("scab leaf_spot", "healthy"), ("clear primary", "farm clear primary water")]
)
def test_spaces_between_tags_are_noticed_in_a_few_rows(tmp_path, cells):
    lay_out(tmp_path, A_AND_B | {"t.csv": table(["file", "labels"], *zip(A_AND_B, cells, strict=True))})
    with pytest.raises(UserError, match="#separator=space"):
        read(tmp_path)


def test_the_images_of_another_split_are_not_called_unlisted(tmp_path):
    rows = {"train.csv": range(1, 7), "val.csv": range(7, 10), "other.csv": [10]}
    lay_out(tmp_path, MANY | {name: "file,tags\n" + "".join(f"{i}.jpg,cat\n" for i in on) for name, on in rows.items()})
    assert "3 of the 12 images here are not listed" in " ".join(open_data(str(tmp_path / "train.csv")).notes)
