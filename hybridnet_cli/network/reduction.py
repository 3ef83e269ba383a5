"""Normalising counts, and reducing each cell to its principal components."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hybridnet_cli.arrays import Array, Layout, batches, steady_product
from hybridnet_cli.context import Context
from hybridnet_cli.features import Features, batch_rows, map_rows
from hybridnet_cli.memory import room
from hybridnet_cli.parallel import for_each, in_threads, thread_count
from hybridnet_cli.progress import progress
from hybridnet_cli.sampling import sample

SAMPLE_BYTES = 3 * 2**30  # The counts that a reduction is learned from stay within this size,
SAMPLE_IMAGES = 10_000  # and within this number of images.
WORKING_BYTES = 6  # A count of the cell in hand takes about this much.
SLAB = 4096  # Columns of counts that are multiplied at once.
OVERSAMPLING = 28
POWER_ROUNDS = 2


class Axes(NamedTuple):
    """Of one view."""

    bases: Array  # float32 cells × width × components
    offsets: Array  # float32 cells × components: the projected mean, to be subtracted


def unit_scales(counts: Array) -> Array:
    """N×1: the factor that gives the roots of a view's counts N×D unit length."""
    wide = counts.itemsize > 1 or counts.shape[1] >= 2**24
    totals = counts.sum(axis=1, dtype=np.uint64 if wide else np.uint32, keepdims=True)
    return (np.maximum(totals, 1) ** -0.5).astype(np.float32)


def normalize(counts: Array, layout: Layout, out: Array | None = None) -> Array:
    """The roots of counts N×D, each view scaled to unit length, as float32."""
    roots = np.sqrt(counts, out=out, dtype=np.float32)
    for span in layout.spans:
        roots[:, span] *= unit_scales(counts[:, span])
    return roots


def gram_of(counts: Array) -> Array:
    """float64 N×N: the products of one view's normalised counts N×D."""

    def of_slab(columns: slice) -> Array:
        slab = counts[:, columns]
        roots = np.sqrt(slab.take(np.flatnonzero(slab.max(axis=0)), axis=1), dtype=np.float32)
        return roots @ roots.T

    gram = np.zeros((len(counts), len(counts)))
    for part in in_threads(of_slab, batches(counts.shape[1], SLAB)):
        gram += part
    scales = np.maximum(gram.diagonal(), 1) ** -0.5
    return gram * scales * scales[:, None]


def products(rows: Array, layout: Layout) -> Array:
    """float64 N×N: the products of rows N×D, normalised if they are counts."""
    if not layout.counts:
        return (rows @ rows.T).astype(float)
    return sum((gram_of(rows[:, span]) for span in layout.spans), np.zeros(1))


@dataclass(frozen=True)
class Reduction:
    source: Layout
    axes: list[Axes]

    @staticmethod
    def sample_size(layout: Layout) -> int:
        return max(2, min(SAMPLE_IMAGES, SAMPLE_BYTES // layout.row_bytes))

    @classmethod
    def learn(cls, counts: Features, rows: Array, components: int, context: Context) -> Self:
        """From a sample of these rows. Few images, or a narrow view, give fewer components.

        The sample is read once for each group of cells that fits in the memory.
        """
        layout, views, seed = counts.layout, counts.layout.views, context.seed
        rows = rows[sample(len(rows), cls.sample_size(layout), seed)]
        components = max(1, min(components, len(rows) - 1, max(view.width for view in views)))
        kept = [min(components, view.width) for view in views]
        shapes = [((v.cells, v.width, k), (v.cells, k)) for v, k in zip(views, kept, strict=True)]
        axes = [Axes(*(np.zeros(shape, np.float32) for shape in both)) for both in shapes]
        places = [(v, cell) for v, view in enumerate(views) for cell in range(view.cells)]
        ends = np.cumsum([0, *(views[v].width for v, _ in places)])
        working = thread_count() * WORKING_BYTES * len(rows) * max(v.width for v in views)
        free = room(context.memory, working + 4 * layout.size * components)
        columns = free // (len(rows) * np.dtype(layout.dtype).itemsize)
        held: dict[int, Array] = {}
        scales = np.empty((len(views), len(rows), 1), np.float32)

        def hold(which: Array) -> None:
            some, at = counts.read(rows[which]), slice(which[0], which[-1] + 1)
            for number, cell in held.items():
                cell[at] = some[:, ends[number] : ends[number + 1]]
            scales[:, at] = [unit_scales(some[:, span]) for span in layout.spans]

        def learn_cell(number: int) -> None:
            (view, cell), own = places[number], held.pop(number)
            used = np.flatnonzero(own.any(axis=0))
            roots = np.sqrt(own.take(used, axis=1), dtype=np.float32)
            roots *= scales[view]
            mean = roots.mean(axis=0)
            roots -= mean
            found = principal_axes(roots, kept[view], np.random.default_rng([seed, view, cell]))
            axes[view].bases[cell, used, : found.shape[1]] = found
            axes[view].offsets[cell, : found.shape[1]] = mean @ found
            advance()

        group = range(0)
        while (first := group.stop) < len(places):
            last = np.searchsorted(ends, ends[first] + columns, "right") - 1
            group = range(first, max(first + 1, last))
            held |= {n: np.empty((len(rows), ends[n + 1] - ends[n]), layout.dtype) for n in group}
            deque(map_rows(hold, len(rows), batch_rows(layout), "sampling"), 0)
            with progress("reduction", len(group), "cells") as advance:
                for_each(learn_cell, group)
        return cls(layout, axes)

    @cached_property
    def layout(self) -> Layout:
        pairs = zip(self.source.views, self.axes, strict=True)
        return Layout(
            tuple(replace(v, width=axes.offsets.shape[1]) for v, axes in pairs), "float32"
        )

    def transform(self, counts: Array, out: Array) -> None:
        """Write the components of counts N×D to float32 `out`."""
        for source, target, axes in zip(
            self.source.spans, self.layout.spans, self.axes, strict=True
        ):
            cells = counts[:, source].reshape(len(counts), len(axes.bases), -1)
            roots = np.empty(cells[:, 0].shape, np.float32)
            products = [
                steady_product(np.sqrt(cells[:, cell], out=roots, dtype=np.float32), basis)
                for cell, basis in enumerate(axes.bases)
            ]
            out[:, target] = (
                np.hstack(products) * unit_scales(counts[:, source]) - axes.offsets.ravel()
            )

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
        names = [
            [f"reduction/{view.name}/{name}" for name in Axes._fields] for view in source.views
        ]
        return cls(source, [Axes(*(arrays[name] for name in both)) for both in names])


def principal_axes(rows: Array, count: int, random: np.random.Generator) -> Array:
    """Up to `count` leading axes, as columns, of centred rows; by randomised subspace iteration.

    Axes along which the rows do not vary are left out: they would be noise.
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
