"""A file that the threads of one process can read at once, each at its own offset."""

import os
import weakref
from io import FileIO
from threading import Lock


class SharedFile:
    """Another handle on an open file. It stays open for as long as this object exists."""

    def __init__(self, descriptor: int, mode: str = "rb") -> None:
        self._file = FileIO(os.dup(descriptor), mode)
        self._lock = Lock()  # The threads share the file's position.
        weakref.finalize(self, self._file.close)

    def status(self) -> os.stat_result:
        """Return the file's present size and times."""
        return os.fstat(self._file.fileno())

    def read_into(self, out: memoryview, offset: int) -> None:
        """Fill a flat view of bytes from `offset` on. Raise EOFError if there are too few."""
        remaining = out
        with self._lock:
            self._file.seek(offset)
            while remaining:
                count = self._file.readinto(remaining)
                if not count:
                    raise EOFError("the file ends too soon")
                remaining = remaining[count:]

    def append(self, content: memoryview) -> None:
        """Write bytes at the end of the file."""
        remaining = content
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
