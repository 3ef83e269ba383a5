"""What is compressed is unpacked into nameless files in TMPDIR, to be read in any order."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import BATCH_BYTES
from hybridnet_cli.runtime.shared_file import SharedFile

Stream: TypeAlias = IO[bytes] | BufferedIOBase


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Open a nameless file in TMPDIR. A lack of room is blamed on that folder, not on the input."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise HybridNetError(
            f"{tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a place with room"
        ) from None


def require_room(name: object, size: int) -> None:
    """Refuse to unpack so many bytes unless TMPDIR has room for them."""
    folder = tempfile.gettempdir()
    free_bytes = shutil.disk_usage(folder).free
    if size > free_bytes:
        raise HybridNetError(
            f"{name}: it would unpack to {size:,} bytes, and {folder} has room for "
            f"{free_bytes:,}; set TMPDIR to a place with room"
        )


@contextmanager
def unpacked(name: Path, stream: Stream, size: int) -> Iterator[IO[bytes]]:
    """Unpack the rest of a compressed stream into a temporary file, which can be read in any order.

    `size` is the number of bytes that the stream's header promises. No more are ever unpacked.
    """
    require_room(name, size)
    with scratch_file() as file:
        while piece := stream.read(min(BATCH_BYTES, size - file.tell())):
            file.write(piece)
        if stream.read(1):
            raise HybridNetError(
                f"{name}: it is damaged: it has more bytes than its header says; copy or download "
                "it again"
            )
        file.seek(0)
        yield file


class Extent(NamedTuple):
    """The place of one file's bytes within a larger file."""

    offset: int
    size: int


class PackedFiles:
    """Many files that lie one after another in a scratch file, which stays open while this does."""

    def __init__(self, file: IO[bytes]) -> None:
        file.flush()
        self._file = SharedFile(file.fileno())

    def open(self, extent: Extent) -> IO[bytes]:
        """Read one of the files into memory."""
        content = memoryview(bytearray(extent.size))
        self._file.read_into(content, extent.offset)
        return BytesIO(content)
