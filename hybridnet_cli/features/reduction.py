"""A reduction replaces each cell of the normalised views by its principal components."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import shake_128
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.features.vectors import Features, batch_size_for
from hybridnet_cli.features.views import Layout, View
from hybridnet_cli.runtime.arrays import Array, batch_invariant_matmul, constant_like, namespace
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.memory import free_memory
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import for_each, map_batches, thread_count

# The counts that a reduction is learned from stay within this size, and this number of images. A
# larger sample gives steadier axes, but takes longer.
SAMPLE_BYTES = 3 * 2**30
SAMPLE_IMAGES = 10_000
# While a thread finds the axes of a cell, it needs this many bytes for each of the cell's values.
WORKING_BYTES_PER_VALUE = 6
# The subspace iteration follows this many more axes than are wanted, for this many rounds. More of
# either makes the axes more exact, but takes longer.
OVERSAMPLING = 28
POWER_ROUNDS = 2


class Axes(NamedTuple):
    """The principal axes of the cells of one view."""

    bases: Array  # float32 cells × width × components
    offsets: Array  # float32 cells × components: the projected mean, to be subtracted

    @classmethod
    def zeros(cls, view: View, components: int) -> Self:
        """Make room for this many axes of each of a view's cells."""
        bases = np.zeros((view.cells, view.width, components), np.float32)
        offsets = np.zeros((view.cells, components), np.float32)
        return cls(bases, offsets)


@dataclass(frozen=True)
class Reduction:
    """The projection of each cell of each view on that cell's principal axes."""

    source: Layout  # of the features that it takes
    axes: list[Axes]  # for each view

    @staticmethod
    def sample_size(layout: Layout) -> int:
        """Return the most feature vectors of this layout that a reduction is learned from."""
        return max(2, min(SAMPLE_IMAGES, SAMPLE_BYTES // layout.row_bytes))

    @classmethod
    def learn(cls, counts: Features, indices: Array, components: int, context: Context) -> Self:
        """Learn from a sample of these vectors. Few images or a narrow view give fewer components.

        The sample is read once for each batch of cells that fits in the memory.
        """
        layout = counts.layout
        indices = indices[sample(len(indices), cls.sample_size(layout), context.seed)]
        max_width = max(view.width for view in layout.views)
        components = max(1, min(components, len(indices) - 1, max_width))
        axes = [Axes.zeros(view, min(components, view.width)) for view in layout.views]

        working_bytes = thread_count() * WORKING_BYTES_PER_VALUE * len(indices) * max_width
        axes_bytes = 4 * layout.size * components
        column_bytes = len(indices) * np.dtype(layout.dtype).itemsize
        max_columns = free_memory(context.memory, working_bytes + axes_bytes) // column_bytes

        for cells in _batches_of_cells(layout, max_columns):
            _learn_cells(counts, indices, cells, axes, context.seed)
        return cls(layout, axes)

    @cached_property
    def layout(self) -> Layout:
        """The layout of the reduced features."""
        views = [
            View(view.name, view.cells, width=axes.offsets.shape[1])
            for view, axes in zip(self.source.views, self.axes, strict=True)
        ]
        return Layout(tuple(views))

    def transform(self, features: Array, out: Array) -> None:
        """Write the components of features N×D to `out`, which is float32."""
        for number, (view, span) in enumerate(self.source.placed_views):
            axes = self.axes[number]
            cells = features[:, span].reshape(len(features), view.cells, -1)
            buffer = np.empty((len(features), view.width), np.float32)
            projections = [
                batch_invariant_matmul(view.unscaled(cells[:, cell], out=buffer), basis)
                for cell, basis in enumerate(axes.bases)
            ]
            # Scaling commutes with the projection, and after it there are fewer values to scale.
            scales = view.row_scales(features[:, span])
            reduced_span = self.layout.spans[number]
            out[:, reduced_span] = np.hstack(projections) * scales - axes.offsets.ravel()

    def arrays(self) -> dict[str, Array]:
        """Return its arrays, as they are saved."""
        arrays = {}
        for view, axes in zip(self.source.views, self.axes, strict=True):
            arrays[f"reduction/{view.name}/bases"] = axes.bases
            arrays[f"reduction/{view.name}/offsets"] = axes.offsets
        return arrays

    @classmethod
    def restore(cls, arrays: dict[str, Array], source: Layout) -> Self | None:
        """Rebuild a reduction from its `arrays`, or return None if none of them is among these."""
        if not any(key.startswith("reduction/") for key in arrays):
            return None
        axes = []
        for view in source.views:
            bases = arrays[f"reduction/{view.name}/bases"]
            offsets = arrays[f"reduction/{view.name}/offsets"]
            axes.append(Axes(bases, offsets))
        return cls(source, axes)


# Learning the axes.


class _Cell(NamedTuple):
    """One cell of a view, and the columns that it has in the features."""

    view_number: int
    number: int  # within its view
    start: int
    stop: int


def _batches_of_cells(layout: Layout, max_columns: int) -> Iterator[list[_Cell]]:
    """Yield all the cells, in batches that have at most `max_columns` or else a single cell."""
    batch: list[_Cell] = []
    for view_number, (view, span) in enumerate(layout.placed_views):
        for number in range(view.cells):
            start = span.start + number * view.width
            stop = start + view.width
            if batch and stop - batch[0].start > max_columns:
                yield batch
                batch = []
            batch.append(_Cell(view_number, number, start, stop))
    yield batch


def _learn_cells(
    counts: Features, indices: Array, cells: list[_Cell], axes: list[Axes], seed: int
) -> None:
    """Learn the axes of some cells from these vectors, and write them to `axes`."""
    values_by_cell, scales_by_view = _load_cells(counts, indices, cells)

    def learn_cell(cell: _Cell) -> None:
        view = counts.layout.views[cell.view_number]
        values = values_by_cell.pop(cell)  # So its memory is freed once the cell is done.
        used_columns = np.flatnonzero(values.any(axis=0))
        normalized = view.unscaled(values.take(used_columns, axis=1))
        normalized *= scales_by_view[cell.view_number]
        mean = normalized.mean(axis=0)
        normalized -= mean

        bases, offsets = axes[cell.view_number]
        random = np.random.default_rng([seed, cell.view_number, cell.number])
        basis = principal_axes(normalized, offsets.shape[1], random)
        axis_count = basis.shape[1]  # There may be fewer than were asked for.
        bases[cell.number, used_columns, :axis_count] = basis
        offsets[cell.number, :axis_count] = mean @ basis
        advance()

    with progress("reduction", len(cells), "cells") as advance:
        for_each(learn_cell, cells)


def _load_cells(
    counts: Features, indices: Array, cells: list[_Cell]
) -> tuple[dict[_Cell, Array], Array]:
    """Read N vectors, and return the values of these cells, and the scales as views × N × 1."""
    layout = counts.layout
    values_by_cell = {
        cell: np.empty((len(indices), cell.stop - cell.start), layout.dtype) for cell in cells
    }
    scales_by_view = np.empty((len(layout.views), len(indices), 1), np.float32)

    def load_batch(positions: Array) -> None:
        features = counts.read(indices[positions])
        batch = slice(positions[0], positions[-1] + 1)
        for cell, values in values_by_cell.items():
            values[batch] = features[:, cell.start : cell.stop]
        for view_number, (view, span) in enumerate(layout.placed_views):
            scales_by_view[view_number, batch] = view.row_scales(features[:, span])

    for _ in map_batches(load_batch, len(indices), batch_size_for(layout), "sampling"):
        pass
    return values_by_cell, scales_by_view


def principal_axes(centred: Array, count: int, random: np.random.Generator) -> Array:
    """Return up to `count` leading principal axes of centred vectors N×D, as columns.

    They are found by randomised subspace iteration. Axes along which the vectors do not vary are
    left out, as they would be noise. scikit-learn's `randomized_svd` does the same job, but using
    it would change the features of --reduce, and its import takes over half a second.
    """
    mixtures = random.standard_normal((len(centred), count + OVERSAMPLING), np.float32)
    axes = _orthonormal_basis(centred.T @ mixtures)
    for _ in range(POWER_ROUNDS):
        axes = _orthonormal_basis(centred.T @ _orthonormal_basis(centred @ axes))
    return axes[:, :count]


def _orthonormal_basis(matrix: Array) -> Array:
    """Return a matrix's left singular vectors, largest first, and without the negligible ones."""
    matrix = matrix.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    min_eigenvalue = max(1e-10 * eigenvalues.max(initial=0), 1e-24)
    kept = np.flatnonzero(eigenvalues > min_eigenvalue)[::-1]
    whitening = eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])
    return (matrix @ whitening).astype(np.float32)


# Shortening vectors without learning.


def fold_columns(vectors: Any, width: int) -> Any:
    """Shorten vectors N×D to `width`, by adding up their columns, as in feature hashing.

    Each column gets a random sign, which keeps distances about the same. The vectors may be an
    array or a tensor.
    """
    if vectors.shape[1] <= width:
        return vectors
    padding = -vectors.shape[1] % width
    xp = namespace(vectors)
    vectors = xp.concatenate([vectors, xp.zeros_like(vectors[:, :padding])], axis=1)
    vectors *= constant_like(vectors, _fixed_signs(vectors.shape[1]))
    return vectors.reshape(len(vectors), -1, width).sum(axis=1)


@lru_cache(2)
def _fixed_signs(count: int) -> Array:
    """Return pseudo-random signs. They must never change, because models keep folded vectors."""
    random_bytes = shake_128().digest(ceil(count / 8))
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8), count=count)
    return 2 * bits.astype(np.float32) - 1
