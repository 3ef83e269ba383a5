"""Normalising counts, and reducing each cell to its principal components."""

from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from hybridnet_cli.arrays import Array, Layout, batches, rows_within, steady_product
from hybridnet_cli.context import Context
from hybridnet_cli.features import Features, batch_rows, map_rows
from hybridnet_cli.memory import room
from hybridnet_cli.parallel import for_each, serial_blas, thread_count
from hybridnet_cli.progress import progress
from hybridnet_cli.sampling import sample

SAMPLE_BYTES = 3 * 2**30  # The counts that a reduction is learned from stay within this size,
SAMPLE_IMAGES = 10_000  # and within this number of images.
WORKING_BYTES = 6  # A count of the cell in hand takes about this much.
OVERSAMPLING = 28
POWER_ROUNDS = 2


def view_scales(counts: Array, layout: Layout) -> Array:
    """N×views: the factor that gives the roots of a view's counts unit length."""
    totals = counts.reshape(len(counts), *layout.shape).sum(axis=3, dtype=np.uint32).sum(axis=2)
    return (np.maximum(totals, 1) ** -0.5).astype(np.float32)


def normalize(counts: Array, layout: Layout, out: Array | None = None) -> Array:
    """The roots of counts N×D, each view scaled to unit length, as float32."""
    roots = np.sqrt(counts, out=out, dtype=np.float32)
    roots.reshape(len(counts), len(layout.views), -1)[:] *= view_scales(counts, layout)[:, :, None]
    return roots


@dataclass(frozen=True)
class Reduction:
    source: Layout
    bases: Array  # float32 views × cells × width × components
    offsets: Array  # float32 views × cells × components: the projected mean, to be subtracted

    @classmethod
    def learn(cls, counts: Features, rows: Array, components: int, context: Context) -> Self:
        """From a sample of these rows. With few images there are fewer components.

        The sample is read once for each group of cells that fits in the memory.
        """
        layout, seed = counts.layout, context.seed
        size = max(2, min(SAMPLE_IMAGES, SAMPLE_BYTES // layout.row_bytes))
        rows = rows[sample(len(rows), size, seed)]
        components = max(1, min(components, len(rows) - 1, layout.width))
        bases = np.zeros((*layout.shape, components), np.float32)
        offsets = np.zeros((*layout.shape[:2], components), np.float32)
        places = list(np.ndindex(layout.shape[:2]))
        working = bases.nbytes + thread_count() * WORKING_BYTES * len(rows) * layout.width
        cell_bytes = len(rows) * layout.row_bytes // len(places)
        at_once = rows_within(room(context.memory, working), cell_bytes, len(places))
        held = np.empty((at_once, len(rows), layout.width), layout.dtype)
        scales = np.empty((len(rows), len(layout.views)), np.float32)

        def hold(group: slice, which: Array) -> None:
            some = counts.read(rows[which])
            cells = some.reshape(len(some), len(places), -1)[:, group]
            held[: cells.shape[1], which[0] : which[-1] + 1] = cells.transpose(1, 0, 2)
            scales[which] = view_scales(some, layout)

        def learn_cell(number: int) -> None:
            (view, cell), own = places[number], held[number % at_once]
            used = np.flatnonzero(own.any(axis=0))
            roots = np.sqrt(own.take(used, axis=1), dtype=np.float32)
            roots *= scales[:, view, None]
            mean = roots.mean(axis=0)
            roots -= mean
            axes = principal_axes(roots, components, np.random.default_rng([seed, view, cell]))
            bases[view, cell, used, : axes.shape[1]] = axes
            offsets[view, cell, : axes.shape[1]] = mean @ axes
            advance()

        for group in batches(len(places), at_once):
            deque(map_rows(partial(hold, group), len(rows), batch_rows(layout), "sampling"), 0)
            with serial_blas(), progress("reduction", len(places[group]), "cells") as advance:
                for_each(learn_cell, range(group.start, group.stop))
        return cls(layout, bases, offsets)

    @property
    def layout(self) -> Layout:
        return Layout(self.source.views, self.source.cells, self.bases.shape[-1], "float32")

    def transform(self, counts: Array, out: Array) -> None:
        """Write the components of counts N×D to float32 `out`."""
        cells = counts.reshape(len(counts), *self.source.shape)
        reduced = out.reshape(len(counts), *self.layout.shape)
        roots = np.empty((len(counts), self.source.width), np.float32)
        for place in np.ndindex(self.source.shape[:2]):
            np.sqrt(cells[:, *place], out=roots, dtype=np.float32)
            reduced[:, *place] = steady_product(roots, self.bases[place])
        reduced *= view_scales(counts, self.source)[:, :, None, None]
        reduced -= self.offsets

    def arrays(self) -> dict[str, Array]:
        return {"reduction/bases": self.bases, "reduction/offsets": self.offsets}

    @classmethod
    def restore(cls, arrays: dict[str, Array], source: Layout) -> Self | None:
        if "reduction/bases" not in arrays:
            return None
        return cls(source, arrays["reduction/bases"], arrays["reduction/offsets"])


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
