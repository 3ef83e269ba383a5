"""This module defines what every source of images offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from hybridnet_cli.data.codecs.decoding import FileFormat
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import FileOpener
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

DIGEST_BYTES = 16


class ImageFile(NamedTuple):
    """A file on a disk or in an archive, and the function that opens it."""

    path: str
    opener: FileOpener


class Source(ABC):
    """A numbered set of images, which are read on demand and from several threads."""

    name: str
    labels: Array  # one str object for each image, which is empty where there is no label
    splits: Collection[str] = ()  # all splits of the file or folder; this source is one of them
    other_ids: Sequence[str] = ()  # the ids of the images in the other splits
    reading: str = ""  # how it was read: `split/class`, or `labels from metadata.csv`
    has_table_labels = False  # whether a table among its images overruled its folders
    has_file_names = False  # whether its ids are paths, whose words may name groups
    channel_files: tuple[str, ...] = ()  # the channels' names, if each has a file of its own
    leaves_unlabelled = False  # whether a blank label is deliberate, as it is in a table
    columns = Columns()

    @property
    def base_name(self) -> str:
        """The name of its own folder or file, even where it was given as `.`."""
        return os.path.basename(os.path.abspath(self.name))

    @abstractmethod
    def id(self, index: int) -> str:
        """Return the name that an image has in stores, tables and messages."""

    @abstractmethod
    def read(self, indices: Array, size: Size, plane: str) -> Iterator[Array]:
        """Yield the images in small stacks N×H×W×C, in their own dtype and with finite pixels.

        They may be decoded at a reduced size, but never below `size`. `plane` is the value of
        --plane.
        """

    @abstractmethod
    def digests(self, indices: Array) -> list[bytes]:
        """Return a hash of each image, which changes whenever its pixels do."""

    def file_format(self, index: int) -> FileFormat | None:
        """Say how an image's file was saved, if it has a file of its own."""
        return None

    def files(self, index: int) -> list[ImageFile]:
        """Return the files that hold this image and no other."""
        return []

    @abstractmethod
    def detached(self, indices: Array) -> "Source":
        """Return a source of only these images, which keeps their ids and holds no open file."""


def digest(content: bytes | memoryview, prefix: bytes = b"") -> bytes:
    """Return a shortened SHA-256 hash of the prefix followed by the content."""
    hasher = sha256(prefix)
    hasher.update(content)
    return hasher.digest()[:DIGEST_BYTES]
