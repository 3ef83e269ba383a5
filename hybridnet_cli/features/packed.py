"""Packing puts normalised feature vectors in the sparse form that the SVM's kernels take."""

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

# Each thread has a buffer, into which it reads about this many values from disk at a time. A larger
# one needs fewer calls of a kernel, but leaves less memory for the vectors that stay in it.
BUFFER_VALUES = 2**19


def slab_starts(layout: Layout, width: int) -> Array:
    """Cut a vector into slabs, and return the first column of each, followed by the vector's size.

    No slab is wider than `width`, or spans two views.
    """
    starts: list[int] = []
    for span in layout.spans:
        starts += range(span.start, span.stop, width)
    return np.array([*starts, layout.size], np.int64)


def pack(features: Array, layout: Layout, width: int) -> Packed:
    """Pack features N×D, in slabs of at most `width` columns."""
    if features.dtype.kind == "f" and layout.has_counts:
        # The kernels take the square roots of integers only, so these are taken here.
        features = np.hstack(
            [view.unscaled(features[:, span]) for view, span in layout.placed_views]
        )
    starts = slab_starts(layout, width)
    steps, values, bounds, squares_by_slab = svm.pack_values(features, starts)

    view_starts = [span.start for span in layout.spans]
    first_slabs = starts.searchsorted([*view_starts, layout.size])
    squares_by_view = np.add.reduceat(squares_by_slab, first_slabs[:-1], axis=1)
    views = layout.views * layout.copies
    scales_by_view = np.stack(
        [view.scale_for(squares_by_view[:, number]) for number, view in enumerate(views)], axis=1
    )

    squared_lengths = (squares_by_view * scales_by_view**2).sum(axis=1).astype(np.float32)
    scales_by_slab = scales_by_view.astype(np.float32).repeat(np.diff(first_slabs), axis=1)
    return Packed(steps, values, bounds, scales_by_slab, squared_lengths, starts)


class PackedVectors:
    """All the vectors of some features, packed: in memory as far as it goes, and then on disk."""

    def __init__(
        self, features: Features, memory: int | None = None, slab: int = SLAB_COLUMNS
    ) -> None:
        """Pack the features within `memory` bytes, in slabs of at most `slab` columns."""
        layout = features.layout
        count = len(features)
        self.columns = layout.size

        max_values_per_vector = layout.size + layout.size // svm.MAX_STEP + 1
        self._buffer_size = max(BUFFER_VALUES, max_values_per_vector)
        buffers_size = self._buffer_size * thread_count()
        # Room for dense vectors costs nothing, as memory that is never written is never claimed.
        capacity = count * max_values_per_vector
        if memory is not None:
            bytes_per_value = 1 + np.dtype(layout.dtype).itemsize  # with its step
            capacity = min(capacity, max(0, memory // bytes_per_value - buffers_size))

        # The buffers lie after the values that stay in memory, in the same arrays.
        self._steps = Spool(capacity, (), np.uint8, spare=buffers_size)
        self._values = Spool(capacity, (), layout.dtype, spare=buffers_size)
        self._free_buffers: SimpleQueue[int] = SimpleQueue()
        for buffer_start in range(capacity, capacity + buffers_size, self._buffer_size):
            self._free_buffers.put(buffer_start)

        starts = slab_starts(layout, slab)
        self.packed = Packed(
            steps=self._steps.in_memory,
            values=self._values.in_memory,
            bounds=np.empty((count, len(starts)), np.int64),
            scales=np.empty((count, len(starts) - 1), np.float32),
            squares=np.empty(count, np.float32),
            starts=starts,
        )
        self._load(features, slab)

    def _load(self, features: Features, slab: int) -> None:
        def pack_batch(indices: Array) -> Packed:
            return pack(features.read(indices), features.layout, slab)

        batch_size = batch_size_for(features.layout)
        for batch, part in map_batches(pack_batch, len(features), batch_size, "loading"):
            self.packed.bounds[batch] = part.bounds + self._steps.length
            self.packed.scales[batch] = part.scales
            self.packed.squares[batch] = part.squares
            self._steps.append(part.steps)
            self._values.append(part.values)

    def __len__(self) -> int:
        return len(self.packed.squares)

    @property
    def value_count(self) -> int:
        """The number of values that are stored for all the vectors."""
        return self._steps.length

    def visit(
        self, indices: Array, first_slab: int = 0, end_slab: int = -1
    ) -> Iterator[tuple[Packed, Array]]:
        """Yield pairs of a `Packed` and the next run of these indices, whose vectors it holds.

        Only the slabs from `first_slab` up to `end_slab` are read from disk. The order is kept
        wherever the vectors lie, so the amount of memory has no effect on the solution.
        """
        if not self._steps.spilled:
            yield self.packed, indices
            return

        stored_bounds = self.packed.bounds
        packed = self.packed._replace(bounds=stored_bounds.copy())
        buffer_start = self._free_buffers.get()
        try:
            run_start = 0
            target = buffer_start
            is_on_disk = stored_bounds[indices, end_slab] > self._steps.capacity
            for position in np.flatnonzero(is_on_disk).tolist():
                index = indices[position]
                source = int(stored_bounds[index, first_slab])
                length = int(stored_bounds[index, end_slab]) - source
                if target + length > buffer_start + self._buffer_size:  # The buffer is full.
                    yield packed, indices[run_start:position]
                    run_start = position
                    target = buffer_start

                for spool in (self._steps, self._values):
                    spool.read(source, spool.in_memory[target : target + length])
                packed.bounds[index] = stored_bounds[index] + (target - source)
                target += length
            yield packed, indices[run_start:]
        finally:
            self._free_buffers.put(buffer_start)

    def dense_slab(self, slab: int) -> Array:
        """Unpack the slab with this number of all the vectors, as float32 N × its width."""
        width = np.diff(self.packed.starts)[slab]
        dense = np.empty((len(self), width), np.float32)
        for packed, run in self.visit(np.arange(len(self)), slab, slab + 1):
            svm.unpack(packed, run, slab, dense)
        return dense

    def products(self, indices: Array, weights: Array) -> Array:
        """Multiply these vectors by weights whose array came from `svm.zero_weights`."""
        products = np.empty((len(self), GROUP_SIZE), np.float32)
        for packed, run in self.visit(indices):
            svm.multiply(packed, run, weights, products)
        return products[indices]

    def weighted_sums(self, factors: Array) -> Array:
        """Return K weighted sums of the vectors, for factors N×K. K is at most GROUP_SIZE."""
        sum_count = factors.shape[1]
        padded_factors = np.zeros((len(self), GROUP_SIZE), np.float32)
        padded_factors[:, :sum_count] = factors

        sums = svm.zero_weights(self.columns)
        for packed, run in self.visit(np.flatnonzero(factors.any(axis=1))):
            svm.accumulate(packed, run, padded_factors, sums)
        return sums[:, :sum_count].T
