"""What the hybrid networks and the patch view share: filters, pooled in blocks and cells.

Their settings all have a `block`, an `overlap` and a `pyramid`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import Any, Self

import numpy as np

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.families.layers import Layer, layers_in
from hybridnet_cli.kernels.convolve import Taps, convolve, from_bundles, make_taps, to_bundles
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size, show_size


@dataclass(frozen=True)
class Pooling:
    """Where the blocks lie, and which cells they fall in."""

    corners: Array  # each block's flat offset in the image, row by row
    pixels: Array  # the flat offsets of a block's pixels from its corner
    cells: Array  # blocks × pyramid levels: the cell that each block falls in
    cell_count: int

    @classmethod
    def over(cls, size: Size, settings: Any) -> Self:
        block, pyramid = settings.block, settings.pyramid
        offsets = block_offsets(size, block, settings.overlap)
        y, x = (grid.ravel() for grid in np.meshgrid(*offsets, indexing="ij"))
        cells, first = np.empty((len(y), len(pyramid)), np.int64), 0
        for index, level in enumerate(pyramid):
            row, column = _band(y, block[0], size[0], level), _band(x, block[1], size[1], level)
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


def cell_count(size: Size, settings: Any) -> int:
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


def _band(offset: Array, extent: int, side: int, level: int) -> Array:
    """Which of `level` bands holds the centre of a block at `offset`."""
    return ((offset + (extent + 1) // 2) * level - 1) // side


class PooledFamily(Family):
    """A family of convolution filters whose responses are pooled over blocks."""

    @staticmethod
    def patch_and_block(size: Size, given: Mapping[str, Any]) -> dict[str, Any]:
        """These two settings as given, or else as suits the size of the images."""
        side = 5 if min(size) >= 16 else 3
        patches = given.get("patch") or ((min(side, size[0]), min(side, size[1])),)
        block = given.get("block") or tuple(min(n, max(4, round(n / 4))) for n in size)
        for name, window in [*(("patch", patch) for patch in patches), ("block", block)]:
            if window[0] > size[0] or window[1] > size[1]:
                raise SettingsError(
                    f"a {name} of {show_size(window)} is larger than the {show_size(size)} "
                    f"images; lower --{name} or raise --size"
                )
        return {"patch": patches, "block": block}

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        unpooled = replace(branch.settings, block=(1, 1), overlap=0, pyramid=())
        return replace(super().before_pooling(branch), settings=unpooled)

    @cached_property
    def pooling(self) -> Pooling:
        return Pooling.over(self.branch.size, self.branch.settings)

    @cached_property
    def banks(self) -> dict[str, list[Layer]]:
        """By view, then layer."""
        return {view.name: layers_in(self.arrays, view.name) for view in self.views}

    def coverage(self) -> Array:
        return self.pooling.shares(self.branch.size).reshape(-1, *self.branch.size)

    def filter_banks(self) -> dict[str, list[Array]]:
        return {view: [bank.weights for bank in layers] for view, layers in self.banks.items()}

    def first_maps(self, image: Array) -> dict[str, Array]:
        return {
            view: maps_after(image, [make_taps(*layers[0], factorize=False)])
            for view, layers in self.banks.items()
        }


def maps_after(images: Array, layers: list[Taps]) -> Array:
    """Images after some layers, each map as an image of its own."""
    maps = from_bundles(reduce(convolve, layers, to_bundles(images)), len(images))
    return maps.reshape(-1, *maps.shape[2:])
