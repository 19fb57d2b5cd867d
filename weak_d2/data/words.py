"""What the words in people's files and folders mean."""

import re
import unicodedata

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ANNOTATIONS = r"annotations?|anns?|annots?|labels?|xmls?|jsons?|txts?|csvs?|meta|metadata"
_CONTAINERS = (
    rf"{_ANNOTATIONS}|images?|imgs?|jpegimages|photos?|pictures?|pics|jpe?gs?|pngs?|data|dataset|set|obj|files|uploads?"
)
_NOTHING = re.compile(r"no ?(finding|tag|label|object|defect|class)s?|none|nothing|empty|blank|background|negatives?|")


def clean(text: str) -> str:
    """Without stray spaces, and with accents in one encoding: macOS and spreadsheets differ."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def words_in(name: str) -> list[str]:
    """In lower case, of a name such as `val2017`, `LabelName` or `train_images`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())


def split_named_by(name: str) -> str | None:
    """The split in a name such as instances_val2017.json."""
    return next((SPLIT_NAMES[word] for word in words_in(name) if word in SPLIT_NAMES), None)


def is_structural(folder: str) -> bool:
    """Whether a folder's name, such as `images` or `train2017`, says only what kind of files it holds."""
    words = words_in(folder)
    return bool(words) and all(word in SPLIT_NAMES or re.fullmatch(_CONTAINERS, word) for word in words)


def holds_annotations(folder: str) -> bool:
    return any(re.fullmatch(_ANNOTATIONS, word) for word in words_in(folder))


def means_nothing(tag: str) -> bool:
    """As "No Finding", "empty" and "-" do."""
    return bool(tag and _NOTHING.fullmatch(clean(re.sub("[-_]", " ", tag)).lower()))


def means_unknown(tag: str) -> bool:
    return tag.strip().lower() in ("unlabeled", "unlabelled", "untagged")


def holds_masks(folder: str) -> bool:
    return bool(re.search(r"\b(masks?|segmentations?|ground ?truths?|gt)$", " ".join(words_in(folder))))
