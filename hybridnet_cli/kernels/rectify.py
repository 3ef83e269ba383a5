"""The patch view's kernel, which correlates, rectifies and sums without storing a response."""

import numpy as np

from hybridnet_cli.kernels.compiling import kernel
from hybridnet_cli.kernels.convolve import EDGE, SPARE_FILTERS, Taps, correlate
from hybridnet_cli.kernels.simd import add_rectified, start_code_tile, transpose
from hybridnet_cli.kernels.vectors import CODE_FILTERS, LANES, TILE_PIXELS, aligned_empty, round_up
from hybridnet_cli.runtime.arrays import Array


def rectified_sums(
    bundle: Array, gains: Array, taps: Taps, threshold: float, regions: Array, count: int
) -> Array:
    """Sum max(0, ±gain·response − threshold) over the pixels of each region.

    `gains` is a bundle too, and `regions`, H×W, has each pixel's region. The first `count` lanes'
    sums are returned as count × regions × (filters · 2).
    """
    region_count = regions.max() + 1
    sums_per_region = round_up(2 * (taps.filter_count + SPARE_FILTERS), LANES)
    sums = aligned_empty((region_count, sums_per_region, LANES), np.float32)
    out = np.empty((len(bundle) * LANES, region_count, sums_per_region), np.float32)

    height, width = regions.shape
    offsets = np.zeros((height, width + EDGE), np.int64)
    offsets[:, :width] = regions * sums_per_region

    box = _bounding_box(gains)
    _rectified_sums(bundle, gains, box, taps, float(threshold), offsets, sums.ravel(), out)
    return out[:count, :, : 2 * taps.filter_count]


def _bounding_box(gains: Array) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right of the pixels with a gain. No others add anything."""
    has_gain = np.asarray(gains[:, 0, :, EDGE:-EDGE].any(axis=(0, 3)))
    rows = np.flatnonzero(has_gain.any(axis=1))
    columns = np.flatnonzero(has_gain.any(axis=0))
    if not len(rows):
        return 0, 0, 0, 0
    return rows[0], rows[-1] + 1, columns[0], columns[-1] + 1


@kernel
def _rectified_sums(
    bundle: Array,
    gains: Array,
    box: tuple[int, int, int, int],
    taps: Taps,
    threshold: float,
    offsets: Array,
    sums: Array,
    out: Array,
) -> None:
    """Fill `out` with the sums of each image.

    `sums` holds one bundle's sums, a vector each, until they are transposed. `offsets` says for
    each pixel where its region's sums start there.
    """
    top, bottom, left, right = box
    pitch = bundle.shape[3]
    size = sums.size // LANES
    for b in range(len(bundle)):
        for i in range(sums.size):
            sums[i] = 0

        for first_filter in range(0, taps.filter_count, CODE_FILTERS):
            for y in range(top, bottom):
                for x in range(left, right, TILE_PIXELS):
                    tile = start_code_tile(taps.bias, first_filter)
                    tile = correlate(tile, bundle, b, y, x, taps.weights, first_filter)
                    first_gain = (b * len(offsets) + y) * pitch + EDGE + x
                    pixel = y * offsets.shape[1] + x
                    first_sum = 2 * first_filter
                    add_rectified(
                        tile, gains, first_gain, threshold, sums, offsets, pixel, first_sum
                    )

        for start in range(0, size, LANES):
            transpose(out, b * LANES * size + start, size, sums, start * LANES)
