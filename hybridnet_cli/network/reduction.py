"""Normalising counts, and reducing each cell to its principal components."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.arrays import Array, Layout, steady_product
from hybridnet_cli.parallel import for_each, serial_blas
from hybridnet_cli.progress import progress

SAMPLE_BYTES = 3 * 2**30  # The counts that a reduction is learned from stay within this size,
SAMPLE_IMAGES = 10_000  # and within this number of images.
OVERSAMPLING = 28
POWER_ROUNDS = 2


def view_scales(counts: Array, layout: Layout) -> Array:
    """N×views: the factor that gives the roots of a view's counts unit length."""
    totals = counts.reshape(len(counts), *layout.shape).sum(axis=3, dtype=np.uint32).sum(axis=2)
    return (np.maximum(totals, 1) ** -0.5).astype(np.float32)


def normalize(counts: Array, layout: Layout, out: Array) -> None:
    """Write the roots of counts N×D, each view scaled to unit length, to float32 `out`."""
    roots = np.sqrt(counts, out=out, dtype=np.float32).reshape(len(counts), len(layout.views), -1)
    roots *= view_scales(counts, layout)[:, :, None]


def sample_size(layout: Layout) -> int:
    """How many images a reduction should be learned from."""
    return max(2, min(SAMPLE_IMAGES, SAMPLE_BYTES // layout.row_bytes))


@dataclass(frozen=True)
class Reduction:
    source: Layout
    bases: Array  # float32 views × cells × width × components
    offsets: Array  # float32 views × cells × components: the projected mean, to be subtracted

    @classmethod
    def learn(cls, counts: Array, layout: Layout, components: int, seed: int) -> Self:
        """From counts N×D. With few images there are fewer components."""
        components = max(1, min(components, len(counts) - 1, layout.width))
        bases = np.zeros((*layout.shape, components), np.float32)
        offsets = np.zeros((*layout.shape[:2], components), np.float32)
        cells, scales = counts.reshape(len(counts), *layout.shape), view_scales(counts, layout)

        def learn_cell(place: tuple[int, ...]) -> None:
            view, cell = place
            used = np.flatnonzero(cells[:, view, cell].any(axis=0))
            rows = np.sqrt(cells[:, view, cell].take(used, axis=1), dtype=np.float32)
            rows *= scales[:, view, None]
            mean = rows.mean(axis=0)
            rows -= mean
            axes = principal_axes(rows, components, np.random.default_rng([seed, view, cell]))
            bases[view, cell, used, : axes.shape[1]] = axes
            offsets[view, cell, : axes.shape[1]] = mean @ axes
            advance()

        with serial_blas(), progress("reduction", offsets[..., 0].size, "cells") as advance:
            for_each(learn_cell, np.ndindex(layout.shape[:2]))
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
