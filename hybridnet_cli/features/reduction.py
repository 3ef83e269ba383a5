"""Reducing each cell of a row's normalised views to its principal components."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import shake_128
from typing import NamedTuple, Self

import numpy as np

from hybridnet_cli.features.vectors import Features, batch_size_for
from hybridnet_cli.features.views import Layout, View
from hybridnet_cli.runtime.arrays import Array, batch_invariant_matmul
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.memory import free_memory
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import for_each, map_batches, thread_count

SAMPLE_BYTES = 3 * 2**30  # The counts that a reduction is learned from stay within this size,
SAMPLE_IMAGES = 10_000  # and within this number of images.
WORKING_BYTES = 6  # Bytes a value while a cell is reduced.
OVERSAMPLING = 28
POWER_ROUNDS = 2


class Axes(NamedTuple):
    """The principal axes of the cells of one view."""

    bases: Array  # float32 cells × width × components
    offsets: Array  # float32 cells × components: the projected mean, to be subtracted


@dataclass(frozen=True)
class Reduction:
    source: Layout
    axes: list[Axes]

    @staticmethod
    def sample_size(layout: Layout) -> int:
        return max(2, min(SAMPLE_IMAGES, SAMPLE_BYTES // layout.row_bytes))

    @classmethod
    def learn(cls, counts: Features, rows: Array, components: int, context: Context) -> Self:
        """Learn from a sample of these rows. Few images or a narrow view give fewer components.

        The sample is read once for each group of cells that fits in the memory.
        """
        layout, views, seed = counts.layout, counts.layout.views, context.seed
        rows = rows[sample(len(rows), cls.sample_size(layout), seed)]
        components = max(1, min(components, len(rows) - 1, max(view.width for view in views)))
        kept = [min(components, view.width) for view in views]
        axes = [
            Axes(np.zeros((view.cells, view.width, k), "f4"), np.zeros((view.cells, k), "f4"))
            for view, k in zip(views, kept, strict=True)
        ]
        places = [(v, cell) for v, view in enumerate(views) for cell in range(view.cells)]
        ends = np.cumsum([0, *(views[v].width for v, _ in places)])
        working = thread_count() * WORKING_BYTES * len(rows) * max(v.width for v in views)
        free = free_memory(context.memory, working + 4 * layout.size * components)
        columns = free // (len(rows) * np.dtype(layout.dtype).itemsize)
        loaded: dict[int, Array] = {}
        scales = np.empty((len(views), len(rows), 1), np.float32)

        def load_cells(batch: Array) -> None:
            values, at = counts.read(rows[batch]), slice(batch[0], batch[-1] + 1)
            for number, cell in loaded.items():
                cell[at] = values[:, ends[number] : ends[number + 1]]
            scales[:, at] = [view.scales(values[:, span]) for view, span in layout.placed_views]

        def learn_cell(number: int) -> None:
            (view, cell), values = places[number], loaded.pop(number)
            used = np.flatnonzero(values.any(axis=0))
            roots = views[view].unscaled(values.take(used, axis=1))
            roots *= scales[view]
            mean = roots.mean(axis=0)
            roots -= mean
            basis = principal_axes(roots, kept[view], np.random.default_rng([seed, view, cell]))
            axes[view].bases[cell, used, : basis.shape[1]] = basis
            axes[view].offsets[cell, : basis.shape[1]] = mean @ basis
            advance()

        group = range(0)
        while (first := group.stop) < len(places):
            last = np.searchsorted(ends, ends[first] + columns, "right") - 1
            group = range(first, max(first + 1, last))
            loaded |= {n: np.empty((len(rows), ends[n + 1] - ends[n]), layout.dtype) for n in group}
            deque(map_batches(load_cells, len(rows), batch_size_for(layout), "sampling"), 0)
            with progress("reduction", len(group), "cells") as advance:
                for_each(learn_cell, group)
        return cls(layout, axes)

    @cached_property
    def layout(self) -> Layout:
        pairs = zip(self.source.views, self.axes, strict=True)
        return Layout(tuple(View(v.name, v.cells, axes.offsets.shape[1]) for v, axes in pairs))

    def transform(self, rows: Array, out: Array) -> None:
        """Write the components of rows N×D to float32 `out`."""
        views = zip(self.source.placed_views, self.layout.spans, self.axes, strict=True)
        for (view, source), target, axes in views:
            cells = rows[:, source].reshape(len(rows), view.cells, -1)
            unscaled = np.empty(cells[:, 0].shape, np.float32)
            products = [
                batch_invariant_matmul(view.unscaled(cells[:, cell], unscaled), basis)
                for cell, basis in enumerate(axes.bases)
            ]
            scales = view.scales(rows[:, source])
            out[:, target] = np.hstack(products) * scales - axes.offsets.ravel()

    def arrays(self) -> dict[str, Array]:
        return {
            f"reduction/{view.name}/{name}": array
            for view, axes in zip(self.source.views, self.axes, strict=True)
            for name, array in axes._asdict().items()
        }

    @classmethod
    def restore(cls, arrays: dict[str, Array], source: Layout) -> Self | None:
        if not any(key.startswith("reduction/") for key in arrays):
            return None
        prefixes = [f"reduction/{view.name}/" for view in source.views]
        return cls(source, [Axes(arrays[p + "bases"], arrays[p + "offsets"]) for p in prefixes])


def principal_axes(rows: Array, count: int, random: np.random.Generator) -> Array:
    """Up to `count` leading axes, as columns, of centred rows; by randomised subspace iteration.

    Axes along batch the rows do not vary are left out: they would be noise.
    """

    def orthonormal(columns: Array) -> Array:
        wide = columns.astype(np.float64)
        energy, turn = np.linalg.eigh(wide.T @ wide)
        kept = np.flatnonzero(energy > max(1e-10 * energy.max(initial=0), 1e-24))[::-1]
        return (wide @ (turn[:, kept] / np.sqrt(energy[kept]))).astype(np.float32)

    mixtures = random.standard_normal((len(rows), count + OVERSAMPLING), np.float32)
    axes = orthonormal(rows.T @ mixtures)
    for _ in range(POWER_ROUNDS):
        axes = orthonormal(rows.T @ orthonormal(rows @ axes))
    return axes[:, :count]


def folded(rows: Array, width: int) -> Array:
    """Shorten rows to `width` by adding up columns. Random signs keep distances about the same."""
    if rows.shape[1] <= width:
        return rows
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % width)])
    rows *= _fixed_signs(rows.shape[1])
    return rows.reshape(len(rows), -1, width).sum(axis=1)


@lru_cache(2)
def _fixed_signs(count: int) -> Array:
    """Pseudo-random, and the same in every release, since models keep folded rows."""
    bits = np.unpackbits(np.frombuffer(shake_128().digest(count // 8), np.uint8))
    return 2 * bits.astype(np.float32) - 1
