"""Histograms of codes in blocks, pooled into cells."""

from typing import NamedTuple

import numpy as np

from hybridnet_cli.kernels.calling import Loop
from hybridnet_cli.runtime.arrays import Array

SIDE_BY_SIDE = 3  # Maps that are counted together.
BINS_A_PIXEL = 6  # Counting a pixel takes as long as adding up so many bins of four quarters.

_block_histograms = Loop("histogram.block_histograms")


class Counting(NamedTuple):
    """What is counted: whole blocks, or the quarters that half-overlapping blocks share."""

    corners: Array  # flat offsets in the image
    pixels: Array  # flat offsets from a corner
    parts: Array  # blocks × 1 or blocks × 4: the places in `corners` of each block's parts
    cells: Array  # blocks × pyramid levels; blocks with the same cells are neighbours


def counting_of(corners: Array, pixels: Array, cells: Array, bins: int) -> Counting:
    """For blocks at these flat offsets, whose pixels h×w lie at these offsets from there.

    Block b belongs to the cells `cells[b]`, one a pyramid level, and a cell is the maximum of its
    blocks. With no levels, block b is cell b.
    """
    if cells.size:
        order = np.lexsort(cells.T)
        corners, cells = corners[order], cells[order]
    height, width = pixels.shape
    if height % 2 == width % 2 == 0:
        starts = np.add.outer(corners, pixels[:: height // 2, :: width // 2].ravel())
        shared, parts = np.unique(starts, return_inverse=True)
        if (len(corners) - len(shared) / 4) * pixels.size > len(corners) * bins / BINS_A_PIXEL:
            quarter = pixels[: height // 2, : width // 2].flatten()
            return Counting(shared, quarter, parts.reshape(-1, 4), cells)
    return Counting(corners, pixels.ravel(), np.arange(len(corners))[:, None], cells)


def block_histograms(
    codes: Array, counting: Counting, out: Array, start: int, shape: tuple[int, int, int]
) -> None:
    """Fill out[:, start:] with counts of shape cells × maps × bins, from codes N×maps×H×W."""
    (_, maps, bins), quartered = shape, counting.parts.shape[1] > 1
    together = min(SIDE_BY_SIDE, maps) if quartered else maps  # The quarters stay in the cache.
    scratch = np.zeros((2 + quartered * len(counting.corners), together * bins), out.dtype)
    _block_histograms(codes.reshape(len(codes), maps, -1), counting, scratch, out, start, shape)
