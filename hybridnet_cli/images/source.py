"""What every source of images offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from hashlib import sha256

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.settings.fields import Size

DIGEST_BYTES = 16


class Source(ABC):
    """Numbered images, read on demand and from several threads."""

    name: str
    labels: Array  # one str object an image; the empty string where there is no label

    @abstractmethod
    def id(self, row: int) -> str:
        """The name that an image has in stores, tables and messages."""

    @abstractmethod
    def read(self, rows: Array, size: Size | None) -> Sequence[Array] | Array:
        """Images H×W×C in their own type. They may be decoded smaller, but never below `size`."""

    @abstractmethod
    def digests(self, rows: Array) -> list[bytes]:
        """For each image, a hash that changes whenever its pixels do."""


def digest(content: bytes | memoryview, prefix: bytes = b"") -> bytes:
    hashed = sha256(prefix)
    hashed.update(content)
    return hashed.digest()[:DIGEST_BYTES]


def label_array(names: Iterable[str]) -> Array:
    return np.array(list(names), object)


def as_text(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 are spelled out."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
