"""The pooling of filter responses in blocks and cells, for the hybrid networks and the patch view.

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
    """The positions of the blocks in an image, and the cells that they fall in."""

    corners: Array  # each block's flat offset in the image, row by row
    pixels: Array  # the flat offsets of a block's pixels from its corner
    cells: Array  # blocks × pyramid levels: the cell that each block falls in
    cell_count: int

    @classmethod
    def over(cls, size: Size, settings: Any) -> Self:
        """Lay out the blocks and cells that the settings ask for, over images of this size."""
        height, width = size
        block_height, block_width = settings.block
        tops, lefts = block_offsets(size, settings.block, settings.overlap)
        y = np.repeat(tops, len(lefts))
        x = np.tile(lefts, len(tops))

        cells = np.empty((len(y), len(settings.pyramid)), np.int64)
        first_cell = 0
        for index, level in enumerate(settings.pyramid):
            row = _band_of_centre(y, block_height, height, level)
            column = _band_of_centre(x, block_width, width, level)
            cells[:, index] = first_cell + row * level + column
            first_cell += level**2

        corners = y * width + x
        pixels = np.add.outer(np.arange(block_height) * width, np.arange(block_width)).ravel()
        return cls(corners, pixels, cells, count_cells(size, settings))

    def pixel_weights(self, size: Size) -> Array:
        """Return each pixel's weight in cells that are means of their blocks, as cells × pixels."""
        counts = np.zeros((self.cell_count, prod(size)), np.float32)
        for block, corner in enumerate(self.corners):
            block_cells = self.cells[block] if self.cells.size else [block]
            for cell in block_cells:
                counts[cell, corner + self.pixels] += 1
        return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def count_cells(size: Size, settings: Any) -> int:
    """Return the number of cells in the pyramid, or of blocks if there is no pyramid."""
    if settings.pyramid:
        return sum(level**2 for level in settings.pyramid)
    tops, lefts = block_offsets(size, settings.block, settings.overlap)
    return len(tops) * len(lefts)


def block_offsets(size: Size, block: Size, overlap: float) -> list[range]:
    """Return the blocks' offsets down the image, and across it."""
    return [
        range(0, side - block_side + 1, stride(block_side, overlap))
        for side, block_side in zip(size, block, strict=True)
    ]


def stride(block_side: int, overlap: float) -> int:
    """Return (1 − overlap)·block with halves rounded up, even those that floats put just below."""
    return max(1, int((1 - overlap) * block_side + 0.5 + 1e-9))


def _band_of_centre(offset: Array, block_side: int, side: int, level: int) -> Array:
    """Return which of `level` bands along a side holds the centre of the block at each offset."""
    centre = offset + (block_side + 1) // 2
    return (centre * level - 1) // side


def patch_and_block(size: Size, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings `patch` and `block` as given, or else as suits the size of the images."""
    height, width = size
    patch_side = 5 if min(size) >= 16 else 3
    default_patch = (min(patch_side, height), min(patch_side, width))
    patches = options.get("patch") or (default_patch,)
    block = options.get("block") or (_default_block_side(height), _default_block_side(width))

    for patch in patches:
        _require_fit("patch", patch, size)
    _require_fit("block", block, size)
    return {"patch": patches, "block": block}


def _default_block_side(side: int) -> int:
    """Return a quarter of the image's side, but at least 4 pixels if the image has them."""
    return min(side, max(4, round(side / 4)))


def _require_fit(name: str, window: Size, size: Size) -> None:
    """Refuse a patch or a block that is larger than the images."""
    if window[0] > size[0] or window[1] > size[1]:
        raise SettingsError(
            f"a {name} of {show_size(window)} is larger than the {show_size(size)} "
            f"images; lower --{name} or raise --size"
        )


class PooledFamily(Family):
    """A family of convolution filters whose responses are pooled over blocks."""

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        unpooled = replace(branch.settings, block=(1, 1), overlap=0, pyramid=())
        return replace(super().before_pooling(branch), settings=unpooled)

    @cached_property
    def pooling(self) -> Pooling:
        """The blocks and cells of this branch."""
        return Pooling.over(self.branch.size, self.branch.settings)

    @cached_property
    def banks(self) -> dict[str, list[Layer]]:
        """The banks of filters, by view and then by layer."""
        return {view.name: layers_in(self.arrays, view.name) for view in self.views}

    def coverage(self) -> Array:
        return self.pooling.pixel_weights(self.branch.size).reshape(-1, *self.branch.size)

    def filter_banks(self) -> dict[str, list[Array]]:
        return {view: [bank.weights for bank in layers] for view, layers in self.banks.items()}

    def first_maps(self, image: Array) -> dict[str, Array]:
        maps = {}
        for view, layers in self.banks.items():
            taps = make_taps(layers[0].weights, layers[0].bias, factorize=False)
            maps[view] = apply_layers(image, [taps])
        return maps


def apply_layers(images: Array, layers: list[Taps]) -> Array:
    """Pass images through some layers, and return each map as an image of its own."""
    maps = from_bundles(reduce(convolve, layers, to_bundles(images)), len(images))
    return maps.reshape(-1, *maps.shape[2:])
