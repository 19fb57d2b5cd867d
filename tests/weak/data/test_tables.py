import unicodedata

import numpy as np
import pytest
from helpers import write_image

from weak_d2 import UserError
from weak_d2.data.dataset import open_data

CLEAN = "file,tags\na/1.jpg,cat;dog\nb/1.jpg,dog\nb/2.JPG,\n"
EXPECTED = {"a/1.jpg": ["cat", "dog"], "b/1.jpg": ["dog"], "b/2.JPG": []}


@pytest.fixture
def read(tmp_path):
    for name in EXPECTED:
        write_image(tmp_path / name)

    def read(content, options=""):
        (tmp_path / "tags.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        dataset = open_data(str(tmp_path / "tags.csv") + options)
        if dataset.problems:
            raise UserError("\n".join(dataset.problems))
        return {r["image_id"]: sorted(dataset.classes[tag] for tag in r["tags"]) for r in dataset.records}

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace(";", " ; ").replace("\n", " \n "),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("file,tags", "File Name,LABELS"),
        CLEAN.replace("file,tags", "Datei,Schlagwörter"),
        CLEAN.replace("file,tags\n", ""),
        CLEAN.replace(";", "|"),
        CLEAN.replace(";", ","),
        CLEAN.replace(".jpg", "").replace(".JPG", ""),
        CLEAN.replace("b/2.JPG,", "2.jpg"),
        CLEAN.replace("a/1", "C:\\Users\\me\\a\\1").replace("b/1", "./b/1"),
        CLEAN + "file,tags\nb/1.jpg,dog\n",
        "My photos, spring\n\n" + CLEAN,
        "My photos;;\nfile;tags;\na/1.jpg;cat, dog;\nb/1.jpg;dog;\nb/2.JPG;;\n",
        'sep=;\nfile;tags\na/1.jpg;"cat;dog"\nb/1.jpg;dog\nb/2.JPG;\n',
        'id,tags,notes,path\n1,"cat, dog","seen, twice",a/1.jpg\n2,dog,,b/1.jpg\n3,,blurred,b/2.JPG\n',
        "file,tags\na/1.jpg,\"['cat', 'dog']\"\nb/1.jpg,['dog']\nb/2.JPG,[]\n",
        "ImageID,LabelName,Confidence\na/1,cat,1\na/1,dog,1\nb/1,dog,1\nb/2,dog,0\n",
        "file,cat,dog,Remarks\na/1.jpg,1,1,checked\nb/1.jpg,0,1,\nb/2.JPG,0,0,\n",
        "file,cat,dog,notes\na/1.jpg,1,1,\nb/1.jpg,0,1,\nb/2.JPG,0,0,\n",
        "file,tag\na/1.jpg,cat\nb/1.jpg,dog\na/1.jpg,dog\nb/2.JPG,\n",
        "file,tag 1,tag 2\na/1.jpg,cat,dog\nb/1.jpg,,dog\nb/2.JPG,,\n",
        "file,cat,dog\na/1.jpg,1,1\nb/1.jpg,0,1\nb/2.JPG,0,0\n",
        "file;cat;dog\na/1.jpg;1,00;1.0E+00\nb/1.jpg;0,00;1\nb/2.JPG;0E+00;-1.0\n",
        ",file,cat,dog\n0,a/1.jpg,1.0,TRUE\n1,b/1.jpg,,x\n2,b/2.JPG,no,FALSE\n",
    ],
)
def test_tables_as_people_save_them(read, content, tmp_path):
    assert read(content) == EXPECTED
    assert open_data(str(tmp_path)).format == "a table of tags"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1.jpg,dog", "1.jpg,Dog"), r"'dog' \(.*line 2\) and 'Dog' \(.*line 3\) differ only in case"),
        (CLEAN.replace("a/1", "1"), "line 2: 1.jpg could be any of"),
        (CLEAN.replace("b/2", "a/2"), "line 4: the image a/2.JPG is not in"),
        (CLEAN + ",cat\n", "line 5: no file name"),
        (CLEAN.replace(",dog", ',"dog'), "line 4: a file name stands among the tags"),
        ("file,cat,dog\na/1.jpg,1,1\nb/1.jpg,0,maybe\n", "line 3: 'maybe' under 'dog' is not 0 or 1"),
        ("file,tags,notes\na/1.jpg,cat,dog,nice\n", "line 2 has more cells than the header"),
        ("file,defect\na/1.jpg,1\nb/1.jpg,0\nb/2.JPG,?\n", "line 4: '.' under 'defect'"),
        ("file,label,class\na/1.jpg,big,cat\nb/1.jpg,big,dog\n", "could be under label, class. Name the column"),
        ("file,tags,split\na/1.jpg,cat,train.\n", "line 2: the split 'train.' is not"),
        (CLEAN.replace("cat", "\x1b[1mcat"), "line 2. cannot be the name of a class"),
        ("name,age\nx,3\n", "no column holds image files"),
        ("", "no column holds image files"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("cat", "café").encode("cp1252"), "not UTF-8"),
    ],
)
def test_ambiguous_tables_are_refused_with_the_cause(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_tags_stay_as_typed(read):
    tags = read("file,label\na/1.jpg,NA;007;null;1.50\nb/1.jpg,猫;hot dog\nb/2.JPG,0\n")
    assert tags == {"a/1.jpg": ["007", "1.50", "NA", "null"], "b/1.jpg": ["hot dog", "猫"], "b/2.JPG": ["0"]}


def test_accents_match_however_they_are_encoded(read, tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "été") for form in ("NFC", "NFD"))
    write_image(tmp_path / f"{decomposed}.png")
    assert list(read(f"file,tags\n{composed}.png,{composed};{decomposed}\n").values()) == [[composed]]


def test_a_flag_column_may_have_any_name(read):
    assert read("file,label,picture\na/1.jpg,1,0\nb/1.jpg,1,1\n") == {
        "a/1.jpg": ["label"],
        "b/1.jpg": ["label", "picture"],
    }


def test_a_split_column(read, tmp_path):
    read("file,tags,Split\na/1.jpg,cat,Train\nb/1.jpg,dog,validation\n")
    assert [record["image_id"] for record in open_data(f"{tmp_path}/tags.csv:val").records] == ["b/1.jpg"]


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_read_back(read, seed):
    random = np.random.default_rng(seed)
    tags = {
        file: sorted(random.choice(["x y", "é", "NA", "01", "b's"], random.integers(4), replace=False))
        for file in EXPECTED
    }
    delimiter, separator, end = (
        random.choice(options) for options in ([",", ";", "\t"], [", ", ";", "|"], ["\n", "\r\n"])
    )
    rows = [("Image", "Tags"), *((file, f'"{separator.join(names)}"') for file, names in tags.items())]
    order = random.choice([1, -1])
    assert read(end.join(delimiter.join(row[::order]) for row in rows)) == tags
