"""Histograms of codes in blocks, pooled into cells."""

from typing import NamedTuple

import numpy as np

from hybridnet_cli.kernels.compiling import helper, kernel
from hybridnet_cli.kernels.simd import borrowed
from hybridnet_cli.kernels.vectors import U
from hybridnet_cli.runtime.arrays import Array

SIDE_BY_SIDE = 3  # Maps that are counted together.
BINS_A_PIXEL = 6  # Counting a pixel takes as long as adding up so many bins of four quarters.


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


@helper
def _clear(counts: Array, row: int, at: int, size: int) -> None:
    for i in range(size):
        counts[row, U(at + i)] = 0


@helper
def _raise(counts: Array, row: int, at: int, scratch: Array, source: int, size: int) -> None:
    for i in range(size):
        old, new = counts[row, U(at + i)], scratch[source, U(i)]
        counts[row, U(at + i)] = new if new > old else old


@helper
def _count(
    codes: Array,
    n: int,
    maps: tuple[int, int, int],
    corner: int,
    pixels: Array,
    counts: Array,
    row: int,
    to: int,
) -> None:
    """Add the codes of one block to counts[row, to:], a map's bins after another's.

    Neighbouring pixels often share a code, and an increment waits for the last one to the same
    bin. Three maps side by side keep the CPU busy meanwhile.
    """
    m, last, bins = maps
    while m + 3 <= last:
        for p in range(len(pixels)):
            at = U(corner + pixels[p])
            a, b, c = codes[n, U(m), at], codes[n, U(m + 1), at], codes[n, U(m + 2), at]
            counts[row, U(to) + U(a)] += 1
            counts[row, U(to + bins) + U(b)] += 1
            counts[row, U(to + 2 * bins) + U(c)] += 1
        m, to = m + 3, to + 3 * bins
    while m < last:
        for p in range(len(pixels)):
            counts[row, U(to) + U(codes[n, U(m), U(corner + pixels[p])])] += 1
        m, to = m + 1, to + bins


@kernel
def _block_histograms(
    codes: Array,
    counting: Counting,
    scratch: Array,
    out: Array,
    start: int,
    shape: tuple[int, int, int],
) -> None:
    """The rows of `scratch` are a block, the maximum of blocks so far, and then the quarters."""
    codes, counting, scratch, out = borrowed((codes, counting, scratch, out))
    (corners, pixels, parts, cells), (cell_count, maps, bins) = counting, shape
    levels, together = cells.shape[1], scratch.shape[1] // bins
    for n in range(len(codes)):
        _clear(out, n, start, cell_count * maps * bins if levels else 0)
        for first in range(0, maps, together):
            last = first + together if first + together < maps else maps
            map_range, size = (first, last, bins), (last - first) * bins
            _clear(scratch, 0, 0, scratch.size)
            for part in range(len(scratch) - 2):
                _count(codes, n, map_range, corners[part], pixels, scratch, 2 + part, 0)
            for block in range(len(parts)):
                counts, row, at = out, n, start + (block * maps + first) * bins
                if levels:
                    counts, row, at = scratch, 0, 0
                if parts.shape[1] == 1:
                    _clear(counts, row, at, size)
                    _count(codes, n, map_range, corners[block], pixels, counts, row, at)
                else:
                    a, b = U(2 + parts[block, 0]), U(2 + parts[block, 1])
                    c, d = U(2 + parts[block, 2]), U(2 + parts[block, 3])
                    for i in range(size):
                        total = scratch[a, i] + scratch[b, i] + scratch[c, i] + scratch[d, i]
                        counts[row, U(at + i)] = total
                if levels:
                    _raise(scratch, 1, 0, scratch, 0, size)
                    ends = block + 1 == len(parts)
                    for level in range(levels):
                        ends = ends or cells[block + 1, level] != cells[block, level]
                    if ends:
                        for level in range(levels):
                            at = start + (cells[block, level] * maps + first) * bins
                            _raise(out, n, at, scratch, 1, size)
                        _clear(scratch, 1, 0, size)
