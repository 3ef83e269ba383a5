"""What every source of images offers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.progress import log
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.sources import SourceSettings

DIGEST_BYTES = 16
SPLITS = {"train": "train|training", "val": "val|valid|validation", "test": "test|testing"}
SPLIT_WORDS = {word: split for split, forms in SPLITS.items() for word in forms.split("|")}


class UnreadableImage(HybridNetError):
    """A fault of one image, which --on-error skip passes over."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}; mend or remove it, or give --on-error skip"


class Source(ABC):
    """Numbered images, read on demand and from several threads."""

    name: str
    labels: Array  # one str object an image; the empty string where there is no label
    splits: Collection[str] = ()  # the splits of the file or folder that this is one of

    @abstractmethod
    def id(self, row: int) -> str:
        """The name that an image has in stores, tables and messages."""

    @abstractmethod
    def read(self, rows: Array, size: Size) -> Iterator[Array]:
        """The images, in small stacks N×H×W×C of their own type, with finite pixels.

        They may be decoded smaller, but never below `size`.
        """

    @abstractmethod
    def digests(self, rows: Array) -> list[bytes]:
        """For each image, a hash that changes whenever its pixels do."""

    @abstractmethod
    def detached(self, rows: Array) -> "Source":
        """A source of these images alone, with their ids, that holds no open file."""


@dataclass(frozen=True)
class Request:
    """How to open a source."""

    settings: SourceSettings
    usual_split: str | None = None  # The command's choice where --split makes none.

    def split_of(self, name: object, present: Collection[str]) -> str | None:
        """Which of a source's splits to read. None if it has none."""
        wanted = self.settings.split
        if not present:
            return None
        wanted = wanted or (next(iter(present)) if len(present) == 1 else self.usual_split)
        if wanted not in present:
            listed = " and ".join(each for each in SPLITS if each in present)
            raise HybridNetError(f"{name}: it has the splits {listed}; choose one with --split")
        if not self.settings.split:
            log.info(f"{name}: reading the {wanted} split")
        return wanted


def split_named(name: str) -> str | None:
    """The split that a word of the name stands for, as in `x_train` or `PublicTest`."""
    return next((SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS), None)


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def digest(content: bytes | memoryview, prefix: bytes = b"") -> bytes:
    hashed = sha256(prefix)
    hashed.update(content)
    return hashed.digest()[:DIGEST_BYTES]


def as_text(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 are spelled out, and so is NUL."""
    text = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return text.replace("\0", r"\x00")


def require_pixels(name: str, size: Iterable[int], most: int) -> None:
    height, width = size
    if height * width > most:
        raise UnreadableImage(name, f"its {height}x{width} pixels exceed --max-pixels {most:,}")


def require_finite(images: Array, names: Iterable[str]) -> Array:
    if images.dtype.kind == "f":
        with np.errstate(over="ignore"):
            finite = np.isfinite(images.astype(np.float32)).all(axis=(1, 2, 3))
        if not finite.all():
            raise UnreadableImage(
                list(names)[finite.argmin()], "it has pixels that are NaN or infinite"
            )
    return images
