"""What the names of files, folders and arrays say."""

import re

SPLITS = {"train": "train|training", "val": "val|valid|validation", "test": "test|testing"}
SPLIT_WORDS = {word: split for split, forms in SPLITS.items() for word in forms.split("|")}
DICOM_SUFFIXES = ".dcm", ".dicom"
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".btf", ".tf8", ".pgm", ".ppm", ".pbm", ".pnm", ".heic", ".heif", ".hif"),
    *DICOM_SUFFIXES,
)
UNREAD_SUFFIXES = (  # images that have to be converted first
    *(".czi", ".nd2", ".lif", ".oib", ".oir", ".vsi", ".ims", ".mrxs", ".dm3", ".dm4", ".mrc"),
    *(".nii", ".nii.gz", ".nrrd", ".mha", ".fits", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".dng"),
    *(
        ".raf",
        ".rw2",
        ".orf",
        ".jp2",
        ".j2k",
        ".jxl",
        ".psd",
        ".tga",
        ".pcx",
        ".exr",
        ".svg",
        ".npy",
    ),
)
TABLE_SUFFIXES = ".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".json"


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def split_named(name: str) -> str | None:
    """The split that a word of the name stands for, as in `x_train` or `PublicTest`."""
    return next((SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS), None)


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def as_text(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 are spelled out, and so is NUL."""
    text = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return text.replace("\0", r"\x00")
