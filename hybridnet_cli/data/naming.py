"""These words and patterns tell what the name of a file, folder, column or array means."""

import re
from pathlib import PurePath

from hybridnet_cli.runtime.paths import with_slashes

# For each split, these are the words that name it.
SPLITS = {
    "train": ("train", "training", "trainset", "trainlist", "trainval", "unassigned"),
    "val": ("val", "valid", "validate", "validation", "valset", "dev", "eval", "evaluation"),
    "test": ("test", "testing", "testset", "testlist", "holdout"),
}
SPLIT_OF_WORD = {word: split for split in SPLITS for word in SPLITS[split]}
# A table with one of these words in its name, such as `test_results.csv`, is not a split.
REPORT_WORDS = frozenset(
    "log logs note notes result results report score scores prediction predictions errors".split()
)
# A name made of only these words and ID_WORDS says which patient, part or other thing an image
# shows. The words that most reliably mean a group come first.
GROUP_WORDS = (
    "patient pid subject sub person participant donor animal mouse embryo case group folder study "
    "slide specimen sample lesion serial part item wafer plant plate well batch lot video "
    "recording scene session site series experiment"
).split()
ID_WORDS = "id", "uid", "instance", "no", "nr", "num", "number", "name", "code", "key"

# These are the customary titles of a table's columns, in lower case.
LABEL_TITLES = "label", "labels", "class", "category", "target", "choice", "diagnosis", "dx", "y"
INDEX_TITLES = "", "unnamed: 0", "index", "id"
SPLIT_TITLES = "split", "usage", "partition", "subset"
# A column with one of these words in its title says how an image was made, or describes its file or
# its subject. It is taken for the labels only if the user asks for that.
METADATA_WORDS = frozenset(
    "camera cam device scanner instrument microscope objective lens magnification zoom exposure "
    "gain iso aperture focus operator annotator author photographer user shift station date time "
    "timestamp created updated width height depth size bytes resolution dpi format channel "
    "channels frame position row col x y z age sex gender note notes comment comments remark "
    "remarks caption description source url license licence version white flash views".split()
)

GOOD_CLASS = re.compile("good|ok|okay|normal|pass|healthy|benign|negative", re.IGNORECASE)
# Images of a single class are taken for good parts only if its name has one of the first words, and
# none of the second.
GOOD_WORDS = frozenset(("good", "ok", "normal", "pass"))
NOT_GOOD_WORDS = frozenset(
    "no non not n ab un vs bad ng nok fail failed reject rejects rejected fault faults faulty "
    "defect defects defective abnormal anomaly anomalies mixed and "
    "first second band or maps scratch scratched".split()
)
# A folder or label of this name holds the images that have no label yet.
NO_LABEL = re.compile(
    r"_?(no[-_ ]?labels?|unlabell?ed|untagged|unsorted|to[-_ ]?label)([-_ ]?(images|data))?",
    re.IGNORECASE,
)
# Such a word in a lower-case path suggests a segmentation mask.
MASK_WORD = re.compile(
    r"(?<![a-z])(masks?|ground[-_ ]?truths?|gt|labels?|seg|segmentations?|annotations?|trimaps?"
    r"|targets?)(?![a-z])"
)
NUMBERED_CLASS = re.compile(r"((class|grade|label|stage|type)[-_ ]?)?[0-9]{1,2}", re.IGNORECASE)
ARRAY_IMAGE_ID = re.compile(r".+:[0-9]+", re.DOTALL)  # the id of an image in a file of arrays

DICOM_SUFFIXES = ".dcm", ".dicom"
IMAGE_SUFFIXES = DICOM_SUFFIXES + tuple(
    ".png .jpg .jpeg .jpe .jfif .bmp .gif .webp .avif .tif .tiff .btf .tf8 .pgm .ppm .pbm .pnm "
    ".heic .heif .hif".split()
)
# Images in these formats have to be converted before they can be read.
UNSUPPORTED_SUFFIXES = tuple(
    ".czi .nd2 .lif .oib .oir .vsi .ims .mrxs .dm3 .dm4 .mrc .nii .nii.gz .nrrd .mha .fits .raw "
    ".cr2 .cr3 .nef .arw .dng .raf .rw2 .orf .jp2 .j2k .jxl .psd .tga .pcx .exr .svg .npy".split()
)
TEXT_TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".lst",
    ".list",
    ".jsonl",
    ".json",
    ".xml",
    ".labels",
    ".cls",
)
TABLE_SUFFIXES = *TEXT_TABLE_SUFFIXES, ".xlsx", ".parquet"
TAR_SUFFIXES = ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz"
ARCHIVE_SUFFIXES = ".zip", *TAR_SUFFIXES


def is_image(name: str) -> bool:
    """Return whether a name ends in the suffix of a supported image format."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def words_in(name: str) -> list[str]:
    """Return the words of a name in lower case, whether it is `snake_case` or `CamelCase`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_named(name: str) -> str | None:
    """Return the split that a word of the name stands for, as in `x_train` or `PublicTest`."""
    for word in words_in(name):
        if word in SPLIT_OF_WORD:
            return SPLIT_OF_WORD[word]
    return None


def split_of_table(name: str) -> str:
    """Return the one split that a table's name says it is about, or else the empty string."""
    words = words_in(PurePath(name).stem)
    splits = {SPLIT_OF_WORD[word] for word in words if word in SPLIT_OF_WORD}
    return splits.pop() if len(splits) == 1 and REPORT_WORDS.isdisjoint(words) else ""


def names_good_parts(name: str) -> bool:
    """Return whether a name says that all its images are good, as `good_parts` does."""
    words = words_in(name)
    return NOT_GOOD_WORDS.isdisjoint(words) and not GOOD_WORDS.isdisjoint(words)


def is_metadata_title(title: str) -> bool:
    """Return whether a column's title says that it describes the image, as `camera_id` does."""
    return not METADATA_WORDS.isdisjoint(words_in(title))


def without_split(name: str) -> str:
    """Return a name without its words for a split, such as the `x` of `x_train`."""
    return "_".join(word for word in words_in(name) if word not in SPLIT_OF_WORD)


def rank_as_group(name: str) -> int:
    """Rank a name by how reliably it means a group, with 0 for the most reliable.

    `patient_id` and `Patient7` get the index of `patient` in GROUP_WORDS. A name with any other
    word, such as `patient_age`, ranks after all of those.
    """
    not_a_group = len(GROUP_WORDS)
    ranks = [_rank_of_word(word) for word in words_in(name) if word not in ID_WORDS]
    if not ranks or not_a_group in ranks:
        return not_a_group
    return min(ranks)


def _rank_of_word(word: str) -> int:
    forms = word, word.removesuffix("id"), word.removesuffix("s")
    ranks = [GROUP_WORDS.index(form) for form in forms if form in GROUP_WORDS]
    return min(ranks, default=len(GROUP_WORDS))


def is_group_name(name: str) -> bool:
    """Return whether a name means a group, as `patient_id` does."""
    return rank_as_group(name) < len(GROUP_WORDS)


def are_identifiers(names: set[str]) -> bool:
    """Return whether names differ only in a number, as `day3` and `day4` do.

    Names such as `grade2` do not count, because they may well be classes.
    """
    patterns = {re.sub("[0-9]+", "0", name) for name in names}
    return len(patterns) == 1 and not any(map(NUMBERED_CLASS.fullmatch, names))


def as_text(path: str) -> str:
    """Return a path as an id: valid Unicode, with escapes for NUL and for invalid bytes."""
    text = with_slashes(path).encode(errors="surrogateescape").decode(errors="backslashreplace")
    return text.replace("\0", r"\x00")


def first_and_count(names: list[str]) -> str:
    """Describe a list of names for a message, as in `a.png and 2 more`."""
    if len(names) == 1:
        return names[0]
    return f"{names[0]} and {len(names) - 1:,} more"
