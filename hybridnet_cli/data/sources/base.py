"""What every source of images offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

DIGEST_BYTES = 16


class Source(ABC):
    """Numbered images, read on demand and from several threads."""

    name: str
    labels: Array  # one str object an image; the empty string where there is no label
    splits: Collection[str] = ()  # the splits of the file or folder that this is one of
    other_ids: Sequence[str] = ()  # of the images in its other splits
    reading: str = ""  # what its levels of folders were taken for, as in `split/class`
    unused_table: str = ""  # the path of a table that might label its images, which lack classes
    leaves_unlabelled = False  # whether a blank label is deliberate, as in a table
    columns = Columns()

    @abstractmethod
    def id(self, row: int) -> str:
        """The name that an image has in stores, tables and messages."""

    @abstractmethod
    def read(self, rows: Array, size: Size, plane: str) -> Iterator[Array]:
        """The images, in small stacks N×H×W×C of their own type, with finite pixels.

        They may be decoded smaller, but never below `size`. `plane` is as --plane.
        """

    @abstractmethod
    def digests(self, rows: Array) -> list[bytes]:
        """For each image, a hash that changes whenever its pixels do."""

    @abstractmethod
    def detached(self, rows: Array) -> "Source":
        """A source of these images alone, with their ids, that holds no open file."""


def digest(content: bytes | memoryview, prefix: bytes = b"") -> bytes:
    hashed = sha256(prefix)
    hashed.update(content)
    return hashed.digest()[:DIGEST_BYTES]
