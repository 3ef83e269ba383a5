"""Histograms of codes in blocks, pooled into cells."""

import numpy as np

from hybridnet_cli.kernels.jit import helper, kernel
from hybridnet_cli.runtime.arrays import Array

U = np.uint64  # Unsigned indexes spare numba's test for negative ones.


def block_histograms(
    codes: Array,
    corners: Array,
    pixels: Array,
    cells: Array,
    out: Array,
    start: int,
    shape: tuple[int, int, int],
) -> None:
    """Fill out[:, start:] with counts of shape cells × maps × bins, from codes N×maps×H×W.

    A block is its flat offset in `corners` plus the flat offsets `pixels`. Block b belongs to the
    cells `cells[b]`, one a pyramid level, and a cell is the maximum of its blocks. With no levels,
    block b is cell b.
    """
    _block_histograms(codes.reshape(len(codes), -1), corners, pixels, cells, out, start, shape)


@helper
def _count_block(codes: Array, maps: int, corner: int, pixels: Array, counts: Array) -> None:
    """Counts, maps × bins and flat, of one block.

    Neighbouring pixels often share a code, and an increment waits for the last one to the same
    bin. Three maps side by side keep the CPU busy meanwhile.
    """
    plane, bins = U(len(codes) // maps), U(len(counts) // maps)
    for i in range(len(counts)):
        counts[i] = 0
    at, to = U(corner), U(0)
    for _ in range(maps // 3):
        for p in range(len(pixels)):
            pixel = at + U(pixels[p])
            a, b, c = codes[pixel], codes[pixel + plane], codes[pixel + plane + plane]
            counts[to + U(a)] += 1
            counts[to + bins + U(b)] += 1
            counts[to + bins + bins + U(c)] += 1
        at += U(3) * plane
        to += U(3) * bins
    for _ in range(maps % 3):
        for p in range(len(pixels)):
            counts[to + U(codes[at + U(pixels[p])])] += 1
        at += plane
        to += bins


@kernel
def _block_histograms(
    codes: Array,
    corners: Array,
    pixels: Array,
    cells: Array,
    out: Array,
    start: int,
    shape: tuple[int, int, int],
) -> None:
    levels, (count, maps, bins) = cells.shape[1], shape
    counts = np.empty(maps * bins, out.dtype)
    for n in range(len(codes)):
        pooled = out[n, start : start + count * maps * bins].reshape(count, maps * bins)
        if levels:
            pooled.fill(0)
        for block in range(len(corners)):
            _count_block(
                codes[n], maps, corners[block], pixels, counts if levels else pooled[block]
            )
            for level in range(levels):
                cell = pooled[cells[block, level]]
                for i in range(len(counts)):
                    cell[i] = max(cell[i], counts[i])
