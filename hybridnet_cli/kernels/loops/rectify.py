"""Rectified responses, summed over regions."""

from hybridnet_cli.kernels.convolve import EDGE, Taps
from hybridnet_cli.kernels.loops.convolve import correlate
from hybridnet_cli.kernels.loops.simd import (
    add_rectified,
    start_code_tile,
    transpose,
)
from hybridnet_cli.kernels.vectors import (
    CODE_FILTERS,
    LANES,
    PIXELS,
)
from hybridnet_cli.runtime.arrays import Array


def rectified_sums(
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
                    add_rectified(tile, gains, at, threshold, sums, places, place, 2 * first)
        for at in range(0, size, LANES):
            transpose(out, b * LANES * size + at, size, sums, at * LANES)
