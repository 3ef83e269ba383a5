"""Histograms of the codes in each block, pooled into cells."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from hybridnet_cli.kernels.compiling import inlined, kernel
from hybridnet_cli.kernels.simd import borrowed
from hybridnet_cli.runtime.arrays import Array

MAPS_AT_ONCE = 3  # Quarters are counted for this many maps at a time, so that they stay in cache.
BINS_PER_PIXEL = 6  # Counting a pixel takes as long as adding up so many bins of four quarters.

# The rows of the kernel's scratch array.
BLOCK_ROW = 0  # one block's histograms
MAXIMUM_ROW = 1  # the maximum over consecutive blocks that lie in the same cells
FIRST_QUARTER_ROW = 2  # From here on, each quarter has a row.


class CountingPlan(NamedTuple):
    """The parts that are counted: whole blocks, or quarters that half-overlapping blocks share."""

    corners: Array  # each part's flat offset in the image
    pixels: Array  # the flat offsets of a part's pixels from its corner
    parts: Array  # blocks × 1 or blocks × 4: the indices in `corners` of each block's parts
    cells: Array  # blocks × pyramid levels; blocks with the same cells are neighbours


def plan_counting(corners: Array, pixels: Array, cells: Array, bins: int) -> CountingPlan:
    """Choose whether to count whole blocks or their quarters, whichever is quicker.

    `corners` has the blocks' flat offsets, and `pixels`, h×w, the offsets from there. Block b
    belongs to the cells `cells[b]`, one for each pyramid level, and a cell is the maximum of its
    blocks. With no levels, block b is cell b.
    """
    if cells.size:
        order = np.lexsort(cells.T)
        corners = corners[order]
        cells = cells[order]

    height, width = pixels.shape
    if height % 2 == 0 and width % 2 == 0:
        quarter_offsets = pixels[:: height // 2, :: width // 2].ravel()
        all_corners = np.add.outer(corners, quarter_offsets)
        quarter_corners, parts = np.unique(all_corners, return_inverse=True)

        pixels_saved = (len(corners) - len(quarter_corners) / 4) * pixels.size
        cost_of_adding = len(corners) * bins / BINS_PER_PIXEL
        if pixels_saved > cost_of_adding:
            quarter_pixels = pixels[: height // 2, : width // 2].flatten()
            return CountingPlan(quarter_corners, quarter_pixels, parts.reshape(-1, 4), cells)

    whole_blocks = np.arange(len(corners))[:, None]
    return CountingPlan(corners, pixels.ravel(), whole_blocks, cells)


def block_histograms(
    codes: Array, plan: CountingPlan, out: Array, start: int, shape: tuple[int, int, int]
) -> None:
    """Fill out[:, start:] with counts of shape cells × maps × bins, from codes N×maps×H×W."""
    _, map_count, bins = shape
    if plan.parts.shape[1] > 1:
        quarter_count = len(plan.corners)
        maps_at_once = min(MAPS_AT_ONCE, map_count)
    else:
        quarter_count = 0
        maps_at_once = map_count

    scratch = np.zeros((FIRST_QUARTER_ROW + quarter_count, maps_at_once * bins), out.dtype)
    flat_codes = codes.reshape(len(codes), map_count, -1)
    _block_histograms(flat_codes, plan, scratch, out, start, shape)


@inlined
def _clear(counts: Array, row: int, start: int, size: int) -> None:
    for i in range(size):
        counts[row, uint64(start + i)] = 0


@inlined
def _keep_maximum(
    counts: Array, row: int, start: int, scratch: Array, scratch_row: int, size: int
) -> None:
    """Raise each of counts[row, start : start + size] to its match in a row of `scratch`."""
    for i in range(size):
        old = counts[row, uint64(start + i)]
        new = scratch[scratch_row, uint64(i)]
        counts[row, uint64(start + i)] = new if new > old else old


@inlined
def _count_codes(
    codes: Array,
    n: int,
    first_map: int,
    stop_map: int,
    bins: int,
    corner: int,
    pixels: Array,
    counts: Array,
    row: int,
    start: int,
) -> None:
    """Count the codes in one part of image n into counts[row, start:], map after map.

    Neighbouring pixels often share a code, and an increment waits for the last one to the same
    bin. Three maps side by side keep the CPU busy meanwhile.
    """
    m = first_map
    while m + 3 <= stop_map:
        for p in range(len(pixels)):
            pixel = uint64(corner + pixels[p])
            first_code = codes[n, uint64(m), pixel]
            second_code = codes[n, uint64(m + 1), pixel]
            third_code = codes[n, uint64(m + 2), pixel]
            counts[row, uint64(start) + uint64(first_code)] += 1
            counts[row, uint64(start + bins) + uint64(second_code)] += 1
            counts[row, uint64(start + 2 * bins) + uint64(third_code)] += 1
        m += 3
        start += 3 * bins

    while m < stop_map:
        for p in range(len(pixels)):
            code = codes[n, uint64(m), uint64(corner + pixels[p])]
            counts[row, uint64(start) + uint64(code)] += 1
        m += 1
        start += bins


@kernel
def _block_histograms(
    codes: Array,
    plan: CountingPlan,
    scratch: Array,
    out: Array,
    start: int,
    shape: tuple[int, int, int],
) -> None:
    codes, plan, scratch, out = borrowed((codes, plan, scratch, out))
    corners, pixels, parts, cells = plan
    cell_count, map_count, bins = shape
    levels = cells.shape[1]
    maps_at_once = scratch.shape[1] // bins

    for n in range(len(codes)):
        _clear(out, n, start, cell_count * map_count * bins if levels else 0)

        # Each pass counts the maps from `first` up to `stop`.
        for first in range(0, map_count, maps_at_once):
            stop = first + maps_at_once if first + maps_at_once < map_count else map_count
            size = (stop - first) * bins

            _clear(scratch, 0, 0, scratch.size)  # This runs on through all the rows.
            for quarter in range(len(scratch) - FIRST_QUARTER_ROW):
                row = FIRST_QUARTER_ROW + quarter
                _count_codes(codes, n, first, stop, bins, corners[quarter], pixels, scratch, row, 0)

            for block in range(len(parts)):
                # Without a pyramid a block is a cell, so its histograms go straight to `out`.
                counts = out
                row = n
                column = start + (block * map_count + first) * bins
                if levels:
                    counts = scratch
                    row = BLOCK_ROW
                    column = 0

                if parts.shape[1] == 1:
                    _clear(counts, row, column, size)
                    corner = corners[block]
                    _count_codes(codes, n, first, stop, bins, corner, pixels, counts, row, column)
                else:
                    top_left = uint64(FIRST_QUARTER_ROW + parts[block, 0])
                    top_right = uint64(FIRST_QUARTER_ROW + parts[block, 1])
                    bottom_left = uint64(FIRST_QUARTER_ROW + parts[block, 2])
                    bottom_right = uint64(FIRST_QUARTER_ROW + parts[block, 3])
                    for i in range(size):
                        counts[row, uint64(column + i)] = (
                            scratch[top_left, i]
                            + scratch[top_right, i]
                            + scratch[bottom_left, i]
                            + scratch[bottom_right, i]
                        )

                if levels:
                    # The maximum goes to the cells only when the next block lies in other cells.
                    _keep_maximum(scratch, MAXIMUM_ROW, 0, scratch, BLOCK_ROW, size)
                    cells_change = block + 1 == len(parts)
                    for level in range(levels):
                        cells_change = (
                            cells_change or cells[block + 1, level] != cells[block, level]
                        )
                    if cells_change:
                        for level in range(levels):
                            column = start + (cells[block, level] * map_count + first) * bins
                            _keep_maximum(out, n, column, scratch, MAXIMUM_ROW, size)
                        _clear(scratch, MAXIMUM_ROW, 0, size)
