"""Pooling in blocks and pyramid cells, as the hybrid networks and the patch view do it."""

from dataclasses import dataclass
from math import prod
from typing import Protocol, Self

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size


class BlockSettings(Protocol):
    @property
    def block(self) -> Size: ...

    @property
    def overlap(self) -> float: ...

    @property
    def pyramid(self) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class Pooling:
    """Where the blocks lie, and which cells they fall in."""

    corners: Array  # each block's flat offset in the image, row by row
    pixels: Array  # the flat offsets of a block's pixels from its corner
    cells: Array  # blocks × pyramid levels: the cell that each block falls in
    cell_count: int

    @classmethod
    def over(cls, size: Size, settings: BlockSettings) -> Self:
        block, pyramid = settings.block, settings.pyramid
        offsets = block_offsets(size, block, settings.overlap)
        y, x = (each.ravel() for each in np.meshgrid(*offsets, indexing="ij"))
        cells, first = np.empty((len(y), len(pyramid)), np.int64), 0
        for index, level in enumerate(pyramid):
            row, column = _place(y, block[0], size[0], level), _place(x, block[1], size[1], level)
            cells[:, index] = first + row * level + column
            first += level**2
        pixels = np.add.outer(np.arange(block[0]) * size[1], np.arange(block[1])).ravel()
        return cls(y * size[1] + x, pixels, cells, first or len(y))

    def shares(self, size: Size) -> Array:
        """cells × pixels: each pixel's weight in a cell that is the mean of its blocks."""
        shares = np.zeros((self.cell_count, prod(size)), np.float32)
        for block, corner in enumerate(self.corners):
            for cell in self.cells[block] if self.cells.size else [block]:
                shares[cell, corner + self.pixels] += 1
        return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)


def cell_count(size: Size, settings: BlockSettings) -> int:
    blocks = prod(map(len, block_offsets(size, settings.block, settings.overlap)))
    return sum(level**2 for level in settings.pyramid) or blocks


def block_offsets(size: Size, block: Size, overlap: float) -> list[range]:
    """The blocks' offsets down the image, and across it."""
    return [
        range(0, side - extent + 1, stride(extent, overlap))
        for side, extent in zip(size, block, strict=True)
    ]


def stride(extent: int, overlap: float) -> int:
    """(1 − overlap)·extent with halves rounded up, even those that floats put just below."""
    return max(1, int((1 - overlap) * extent + 0.5 + 1e-9))


def _place(offset: Array, extent: int, side: int, level: int) -> Array:
    """Which of `level` bands holds the centre of a block at `offset`."""
    return ((offset + (extent + 1) // 2) * level - 1) // side
