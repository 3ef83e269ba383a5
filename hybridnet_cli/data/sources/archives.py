"""An archive holds files, which are read as if it were their folder."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from hybridnet_cli.data.listing import is_hidden
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.paths import join_path

MAX_BYTES_PER_PIXEL = 8  # This is the size of 16-bit RGBA without compression.
MAX_METADATA_BYTES = 2**24  # A file may have this many bytes beside its pixels.


class Archive(ABC):
    """An open archive. The path of each of its `members` starts with the archive's own path."""

    def __init__(self, path: Path, max_pixels: int) -> None:
        self.path = path
        self.members: dict[str, Any] = {}  # by path, what the subclass needs to read each file
        self._max_bytes = MAX_BYTES_PER_PIXEL * max_pixels + MAX_METADATA_BYTES

    @abstractmethod
    def open(self, path: str) -> IO[bytes]:
        """Read a member into memory, unless it is too large for --max-pixels."""

    def _list_members(self, entries: Iterable[tuple[str, Any]]) -> None:
        """Fill `members` from pairs of a name and an entry, without folders and hidden files."""
        repeated_count = 0
        for name, entry in entries:
            name = name.replace("\\", "/").removeprefix("./").lstrip("/")
            is_folder = not name or name.endswith("/")
            if is_folder or any(map(is_hidden, name.split("/"))):
                continue
            member_path = join_path(self.path, name)
            if member_path in self.members:
                repeated_count += 1
            self.members[member_path] = entry
        if repeated_count:
            note(
                f"{self.path}: passed over {repeated_count:,} files that have the same path as "
                "another file in it; make the archive again"
            )

    def _require_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise ValueError(f"it would unpack to {size:,} bytes, more than --max-pixels allows")
