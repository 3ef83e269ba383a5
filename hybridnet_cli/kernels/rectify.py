"""The patch view's kernel: correlate, rectify in both signs and sum, without storing a response."""

import numpy as np

from hybridnet_cli.kernels.calling import Loop
from hybridnet_cli.kernels.convolve import EDGE, SPARE, Taps
from hybridnet_cli.kernels.vectors import LANES, aligned
from hybridnet_cli.runtime.arrays import Array

_rectified_sums = Loop("rectify.rectified_sums")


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
    live = np.asarray(gains[:, 0, :, EDGE:-EDGE].any(axis=(0, 3)))  # Those without add nothing.
    down, across = np.flatnonzero(live.any(axis=1)), np.flatnonzero(live.any(axis=0))
    box = (down[0], down[-1] + 1, across[0], across[-1] + 1) if len(down) else (0, 0, 0, 0)
    _rectified_sums(bundle, gains, box, taps, float(threshold), places, sums.ravel(), out)
    return out[:count, :, : 2 * taps.filters]
