"""What is kept for the length of a command, so that slow families do nothing twice."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from threading import Lock
from typing import Any, ClassVar

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.families.base import Family
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import process_wide

MOST_BYTES = 2**28  # of rows; later ones are not kept


class Memo:
    def __init__(self, room: int = 0) -> None:
        self._room, self._lock = room, Lock()
        self._making: defaultdict[Hashable, Lock] = defaultdict(Lock)
        self._rows: dict[Hashable, Array] = {}
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """What `make` gave when it was first asked for under this key."""
        with self._lock:
            making = self._making[key]
        with making:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def drop_rows(self) -> None:
        """Keep none from now on."""
        self._room, self._rows = 0, {}

    @property
    def keeps_rows(self) -> bool:
        return bool(self._room or self._rows)

    def rows(self, keys: Sequence[Hashable], compute: Callable[[], Array]) -> Array:
        """A row for each key. Unless all are known, all are computed."""
        known = self._rows
        if keys and all(key in known for key in keys):
            return np.stack([known[key] for key in keys])
        rows = compute()
        with self._lock:
            if keys and rows.nbytes <= self._room:
                self._room -= rows.nbytes
                self._rows.update(zip(keys, rows, strict=True))
        return rows


_shared: list[Memo] = []


@process_wide
@contextmanager
def remembering() -> Iterator[None]:
    """Within the block, the search and the stages share their slow work."""
    _shared.append(Memo(MOST_BYTES))
    try:
        yield
    finally:
        _shared.pop().drop_rows()  # A fitted estimator's families still hold the memo.


def shared_memo() -> Memo:
    """The command's, or else a new one that keeps no rows."""
    return _shared[0] if _shared else Memo()


def digests(images: Array | Originals) -> tuple[bytes, ...]:
    """A hash of each image."""
    if isinstance(images, Originals):
        return tuple(each.tobytes() for each in images.images.digests())
    return tuple(sha256(image.data).digest() for image in np.ascontiguousarray(images))


class Remembers(Family):
    """A family whose rows the search and the stages compute only once between them."""

    learned_prefix: ClassVar[str]  # of the names of the arrays that it learns from the images

    @cached_property
    def memo(self) -> Memo:
        return shared_memo()

    @cached_property
    def _identity(self) -> bytes:
        names = sorted(name for name in self.arrays if name.startswith(self.learned_prefix))
        return sha256(b"".join(self.arrays[name].tobytes() for name in names)).digest()

    def keys_for(self, images: Array | Originals) -> list[Hashable]:
        """They also serve the other branches that share this one's responses."""
        return [(self._identity, each) for each in digests(images)] if self.memo.keeps_rows else []

    def remembered(self, keys: Sequence[Hashable], compute: Callable[[], Array]) -> Array:
        """This branch's rows for the images that have these keys."""
        own = self.branch.settings, self.branch.size
        return self.memo.rows([(own, key) for key in keys], compute)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "memo"}
