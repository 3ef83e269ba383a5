"""What is kept for the length of a command, so that a backbone is built and run only once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import process_wide

MOST_BYTES = 2**28  # of rows; later ones are not kept


class Memo:
    def __init__(self, room: int = 0) -> None:
        self._room, self._lock = room, Lock()
        self._rows: dict[Hashable, Array] = {}
        self._networks: dict[Hashable, Any] = {}

    def network(self, key: Hashable, build: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._networks:
                self._networks[key] = build()
            return self._networks[key]

    def rows(self, keys: Sequence[Hashable], compute: Callable[[], Array]) -> Array:
        """A row for each key. Unless all are known, all are computed."""
        if all(key in self._rows for key in keys):
            return np.stack([self._rows[key] for key in keys])
        rows = compute()
        with self._lock:
            if rows.nbytes <= self._room:
                self._room -= rows.nbytes
                self._rows.update(zip(keys, rows, strict=True))
        return rows


_shared: list[Memo] = []


@process_wide
@contextmanager
def remembering() -> Iterator[None]:
    """Within the block, the search and the stages share their backbones' work."""
    _shared.append(Memo(MOST_BYTES))
    try:
        yield
    finally:
        _shared.pop()


def current_memo() -> Memo:
    """The shared memo, or else one that keeps networks and no rows."""
    return _shared[0] if _shared else Memo()
