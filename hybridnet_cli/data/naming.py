"""What the names of files, folders, columns and arrays say."""

import re

SPLITS = {
    "train": "train|training|trainset|trainval|unassigned",
    "val": "val|valid|validate|validation|valset|dev|eval|evaluation",
    "test": "test|testing|testset|holdout",
}
SPLIT_WORDS = {word: split for split, forms in SPLITS.items() for word in forms.split("|")}
# A name of only these words and ID_WORDS says which thing an image shows. The surest come first.
GROUP_WORDS = (
    "patient pid subject person participant donor animal mouse case group folder study slide "
    "specimen sample lesion serial part item wafer plant plate well batch lot video recording "
    "scene session site series experiment"
).split()
ID_WORDS = "id", "uid", "instance", "no", "nr", "num", "number", "name", "code", "key"
LABEL_NAMES = "label", "labels", "class", "category", "target", "choice", "diagnosis", "dx", "y"
INDEX_NAMES = "", "unnamed: 0", "index", "id"
SPLIT_NAMES = "split", "usage", "partition"
GOOD_CLASS = re.compile("good|ok|okay|normal|pass|healthy|benign|negative", re.IGNORECASE)
NO_LABEL = re.compile(
    r"_?(no[-_ ]?labels?|unlabell?ed|untagged|unsorted|to[-_ ]?label)([-_ ]?(images|data))?",
    re.IGNORECASE,
)
MASK_WORD = re.compile(
    r"(?<![a-z])(masks?|ground[-_ ]?truths?|gt|labels?|seg|segmentations?|annotations?|trimaps?"
    r"|targets?)(?![a-z])"
)
ARRAY_ROW = re.compile(r".+:[0-9]+", re.DOTALL)  # the id of an image in a file of arrays
DICOM_SUFFIXES = ".dcm", ".dicom"
SUFFIXES = DICOM_SUFFIXES + tuple(
    ".png .jpg .jpeg .jpe .jfif .bmp .gif .webp .avif .tif .tiff .btf .tf8 .pgm .ppm .pbm .pnm "
    ".heic .heif .hif".split()
)
UNREAD_SUFFIXES = tuple(  # images that have to be converted first
    ".czi .nd2 .lif .oib .oir .vsi .ims .mrxs .dm3 .dm4 .mrc .nii .nii.gz .nrrd .mha .fits .raw "
    ".cr2 .cr3 .nef .arw .dng .raf .rw2 .orf .jp2 .j2k .jxl .psd .tga .pcx .exr .svg .npy".split()
)
TABLE_SUFFIXES = ".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".json", ".xml", ".labels"


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def split_named(name: str) -> str | None:
    """The split that a word of the name stands for, as in `x_train` or `PublicTest`."""
    return next((SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS), None)


def without_split(name: str) -> str:
    """The `x` of `x_train`."""
    return "_".join(word for word in words(name) if word not in SPLIT_WORDS)


def rank_as_group(name: str) -> int:
    """A place in GROUP_WORDS for `patient_id` or `Patient7`; beyond them for `patient_age`."""

    def rank(word: str) -> int:
        forms = word, word.removesuffix("id"), word.removesuffix("s")
        return min((GROUP_WORDS.index(form) for form in forms if form in GROUP_WORDS), default=-1)

    ranks = [rank(word) for word in words(name) if word not in ID_WORDS]
    return min(ranks) if ranks and min(ranks) >= 0 else len(GROUP_WORDS)


def names_group(name: str) -> bool:
    return rank_as_group(name) < len(GROUP_WORDS)


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def as_text(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 are spelled out, and so is NUL."""
    text = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return text.replace("\0", r"\x00")


def first_and_count(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
