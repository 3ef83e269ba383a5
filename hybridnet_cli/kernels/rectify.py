"""The patch view's kernel: correlate, rectify in both signs and sum, without storing a response."""

import numpy as np

from hybridnet_cli.kernels.compiling import kernel
from hybridnet_cli.kernels.convolve import EDGE, SPARE, Taps, correlate
from hybridnet_cli.kernels.simd import add_rectified, start_code_tile, transpose
from hybridnet_cli.kernels.vectors import CODE_FILTERS, LANES, PIXELS, aligned
from hybridnet_cli.runtime.arrays import Array


def rectified_sums(
    bundle: Array, gains: Array, taps: Taps, threshold: float, regions: Array, count: int
) -> Array:
    """Over each region's pixels, the sums of max(0, ±gain·response − threshold).

    `gains` is a bundle too, and `regions` is H×W. The first `count` lanes' sums are returned as
    count × regions × (filters · 2).
    """
    width = 2 * (taps.filters + SPARE)
    sums = aligned((regions.max() + 1, width + -width % LANES, LANES), np.float32)
    out = np.empty((len(bundle) * LANES, *sums.shape[:2]), np.float32)
    places = np.zeros((len(regions), regions.shape[1] + EDGE), np.int64)
    places[:, :-EDGE] = regions * sums.shape[1]
    live = np.asarray(gains[:, 0, :, EDGE:-EDGE].any(axis=(0, 3)))  # Other pixels add nothing.
    down, across = np.flatnonzero(live.any(axis=1)), np.flatnonzero(live.any(axis=0))
    box = (down[0], down[-1] + 1, across[0], across[-1] + 1) if len(down) else (0, 0, 0, 0)
    _rectified_sums(bundle, gains, box, taps, float(threshold), places, sums.ravel(), out)
    return out[:count, :, : 2 * taps.filters]


@kernel
def _rectified_sums(
    bundle: Array,
    gains: Array,
    box: tuple[int, int, int, int],
    taps: Taps,
    threshold: float,
    places: Array,
    sums: Array,
    out: Array,
) -> None:
    (top, bottom, left, right), pitch = box, bundle.shape[3]
    size = sums.size // LANES
    for b in range(len(bundle)):
        for at in range(sums.size):
            sums[at] = 0
        for first in range(0, taps.filters, CODE_FILTERS):
            for y in range(top, bottom):
                for x in range(left, right, PIXELS):
                    tile = start_code_tile(taps.bias, first)
                    tile = correlate(tile, bundle, b, y, x, taps.weights, first)
                    at, place = (b * len(places) + y) * pitch + EDGE + x, y * places.shape[1] + x
                    add_rectified(tile, gains, threshold, sums, places, (at, place, 2 * first))
        for at in range(0, size, LANES):
            transpose(out, b * LANES * size + at, size, sums, at * LANES)
