"""Training rows for the SVM, packed: in memory as far as it goes, and then on disk."""

from collections.abc import Iterator
from queue import SimpleQueue

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.features import Features, batch_rows, map_rows
from hybridnet_cli.kernels.svm import LONGEST_STEP, SLAB, Packed, pack, slab_starts
from hybridnet_cli.memory import Scratch
from hybridnet_cli.parallel import thread_count

STAGE_VALUES = 2**19  # Each thread reads about this many values from disk at a time.


class Rows:
    def __init__(self, features: Features, room: int | None = None, slab: int = SLAB) -> None:
        """`room` is the bytes that the rows may take in memory, and `slab` the widest slab."""
        layout, count = features.layout, len(features)
        self.columns, starts = layout.size, slab_starts(layout, slab)
        longest = layout.size + layout.size // LONGEST_STEP + 1
        # Room for dense rows costs nothing: memory that is never written is never claimed.
        self._capacity, self._stage = count * longest, max(STAGE_VALUES, longest)
        staging = self._stage * thread_count()
        if room is not None:
            values = room // (1 + np.dtype(layout.dtype).itemsize)
            self._capacity = min(self._capacity, max(0, values - staging))
        self._stages: SimpleQueue[int] = SimpleQueue()
        for start in range(self._capacity, self._capacity + staging, self._stage):
            self._stages.put(start)
        self.packed = Packed(
            np.empty(self._capacity + staging, np.uint8),
            np.empty(self._capacity + staging, layout.dtype),
            np.empty((count, len(starts)), np.int64),
            np.empty((count, len(starts) - 1), np.float32),
            np.empty(count, np.float32),
            starts,
        )
        self.stored, self._near_rows, self._near_values = 0, 0, 0
        self._far: list[Scratch] = []  # the steps and the values of the other rows
        for place, part in map_rows(
            lambda rows: pack(features.read(rows), layout, slab),
            count,
            batch_rows(layout),
            "loading",
        ):
            self._keep(place, part)

    def __len__(self) -> int:
        return len(self.packed.squares)

    def _keep(self, place: slice, part: Packed) -> None:
        span = slice(self.stored, self.stored + len(part.steps))
        if span.stop <= self._capacity:
            self.packed.steps[span], self.packed.values[span] = part.steps, part.values
            self._near_rows, self._near_values = place.stop, span.stop
        else:
            self._far = self._far or [Scratch(), Scratch()]
            for scratch, array in zip(self._far, part[:2], strict=True):
                scratch.append(array)
        self.packed.bounds[place] = part.bounds + self.stored
        self.packed.scales[place], self.packed.squares[place] = part.scales, part.squares
        self.stored = span.stop

    def visit(self, order: Array, begin: int = 0, end: int = -1) -> Iterator[tuple[Packed, Array]]:
        """Consecutive stretches of `order`, each with rows that hold its slabs `begin` to `end`.

        The order is kept wherever the rows lie, so the memory has no effect on the solution.
        """
        if not self._far:
            yield self.packed, order
            return
        homes = self.packed.bounds
        packed, stage = self.packed._replace(bounds=homes.copy()), self._stages.get()
        try:
            first, at = 0, stage
            for place in np.flatnonzero(order >= self._near_rows).tolist():
                row = order[place]
                start, length = int(homes[row, begin]), int(homes[row, end] - homes[row, begin])
                if at + length > stage + self._stage:
                    yield packed, order[first:place]
                    first, at = place, stage
                for scratch, array in zip(self._far, packed[:2], strict=True):
                    scratch.read(start - self._near_values, array[at : at + length])
                packed.bounds[row] = homes[row] + (at - start)
                at += length
            yield packed, order[first:]
        finally:
            self._stages.put(stage)
