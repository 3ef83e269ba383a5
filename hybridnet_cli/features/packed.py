"""Normalised rows in the sparse form that the SVM's kernels take."""

from collections.abc import Iterator
from queue import SimpleQueue

import numpy as np

from hybridnet_cli.features.vectors import Features, batch_size_for
from hybridnet_cli.features.views import Layout
from hybridnet_cli.kernels import svm
from hybridnet_cli.kernels.svm import SLAB_COLUMNS, Packed
from hybridnet_cli.kernels.vectors import GROUP_SIZE
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.memory import Spool
from hybridnet_cli.runtime.threads import map_batches, thread_count

STAGE_VALUES = 2**19  # Each thread reads about this many values from disk at a time.


def slab_starts(layout: Layout, width: int) -> Array:
    """Cut a row into slabs, of which none is wider than `width` or spans two views."""
    return np.r_[*(np.arange(span.start, span.stop, width) for span in layout.spans), layout.size]


def pack(features: Array, layout: Layout, width: int) -> Packed:
    """Pack features N×D in slabs of at most `width`."""
    starts, views = slab_starts(layout, width), layout.views * layout.copies
    if features.dtype.kind == "f" and layout.has_counts:  # The kernels only take integers' roots.
        features = np.hstack([v.unscaled(features[:, span]) for v, span in layout.placed_views])
    steps, values, bounds, by_slab = svm.pack_values(features, starts)
    firsts = starts.searchsorted([*(span.start for span in layout.spans), layout.size])
    squares = np.add.reduceat(by_slab, firsts[:-1], axis=1)
    scales = np.stack([view.scale(squares[:, number]) for number, view in enumerate(views)], 1)
    lengths = (squares * scales**2).sum(axis=1).astype(np.float32)
    scales = scales.astype(np.float32).repeat(np.diff(firsts), axis=1)
    return Packed(steps, values, bounds, scales, lengths, starts)


class PackedVectors:
    """Every row of stretch features, packed: in memory as far as it goes, and then on disk."""

    def __init__(
        self, features: Features, memory: int | None = None, slab: int = SLAB_COLUMNS
    ) -> None:
        """`memory` is the bytes that the rows may take, and `slab` the widest slab."""
        layout, count = features.layout, len(features)
        self.columns, starts = layout.size, slab_starts(layout, slab)
        longest = layout.size + layout.size // svm.MAX_STEP + 1
        # Room for dense rows costs nothing: memory that is never written is never claimed.
        capacity, self._stage = count * longest, max(STAGE_VALUES, longest)
        staging = self._stage * thread_count()
        if memory is not None:
            affordable = memory // (1 + np.dtype(layout.dtype).itemsize)
            capacity = min(capacity, max(0, affordable - staging))
        self._stages: SimpleQueue[int] = SimpleQueue()  # where rows from disk are put, by thread
        for start in range(capacity, capacity + staging, self._stage):
            self._stages.put(start)
        self._spools = [Spool(capacity, (), dtype, staging) for dtype in ("u1", layout.dtype)]
        steps, values = self._spools
        self.packed = Packed(
            steps.in_memory,
            values.in_memory,
            np.empty((count, len(starts)), np.int64),
            np.empty((count, len(starts) - 1), np.float32),
            np.empty(count, np.float32),
            starts,
        )

        def load(rows: Array) -> Packed:
            return pack(features.read(rows), layout, slab)

        for place, part in map_batches(load, count, batch_size_for(layout), "loading"):
            self.packed.bounds[place] = part.bounds + steps.length
            self.packed.scales[place], self.packed.squares[place] = part.scales, part.squares
            steps.append(part.steps)
            values.append(part.values)
        self.value_count = steps.length

    def __len__(self) -> int:
        return len(self.packed.squares)

    def visit(self, order: Array, begin: int = 0, end: int = -1) -> Iterator[tuple[Packed, Array]]:
        """Yield the rows of `order` in stretches, each with its slabs `begin` to `end` in memory.

        The order is kept wherever the rows lie, so the memory has no effect on the solution.
        """
        if not self._spools[0].spilled:
            yield self.packed, order
            return
        homes = self.packed.bounds
        packed, stage = self.packed._replace(bounds=homes.copy()), self._stages.get()
        try:
            first, at = 0, stage
            for place in np.flatnonzero(homes[order, end] > self._spools[0].capacity).tolist():
                row = order[place]
                start, length = int(homes[row, begin]), int(homes[row, end] - homes[row, begin])
                if at + length > stage + self._stage:
                    yield packed, order[first:place]
                    first, at = place, stage
                for spool in self._spools:
                    spool.read(start, spool.in_memory[at : at + length])
                packed.bounds[row] = homes[row] + (at - start)
                at += length
            yield packed, order[first:]
        finally:
            self._stages.put(stage)

    def dense_slab(self, slab: int) -> Array:
        """float32 N × width: one slab of all the rows."""
        dense = np.empty((len(self), np.diff(self.packed.starts)[slab]), np.float32)
        for packed, order in self.visit(np.arange(len(self)), slab, slab + 1):
            svm.unpack(packed, order, slab, dense)
        return dense

    def products(self, order: Array, weights: Array) -> Array:
        """These rows × weights, for weights from `svm.zero_weights`."""
        products = np.empty((len(self), GROUP_SIZE), np.float32)
        for packed, stretch in self.visit(order):
            svm.multiply(packed, stretch, weights, products)
        return products[order]

    def weighted_sums(self, factors: Array) -> Array:
        """factorsᵀ × rows, for factors N × K where K is GROUP at most."""
        padded = np.zeros((len(self), GROUP_SIZE), np.float32)
        padded[:, : factors.shape[1]] = factors
        sums = svm.zero_weights(self.columns)
        for packed, order in self.visit(np.flatnonzero(factors.any(axis=1))):
            svm.accumulate(packed, order, padded, sums)
        return sums[:, : factors.shape[1]].T
