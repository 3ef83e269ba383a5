"""Correlation over bundles, one tile of sums at a time."""

from typing import Any

import numpy as np

from hybridnet_cli.kernels.convolve import EDGE, Taps
from hybridnet_cli.kernels.loops.compiler import helper
from hybridnet_cli.kernels.loops.simd import (
    add_own_taps,
    add_taps,
    no_signs,
    shift_in_signs,
    start_code_tile,
    start_line_tile,
    start_map_tile,
    store_codes,
    store_tile,
    transpose,
)
from hybridnet_cli.kernels.vectors import (
    CODE_FILTERS,
    LANES,
    LINE_FILTERS,
    MAP_FILTERS,
    PIXELS,
)
from hybridnet_cli.runtime.arrays import Array

U = np.uint64  # Unsigned indexes spare numba's test for negative ones.


def bundle_images(images: Array, bundle: Array) -> None:
    count, channels, height, width = images.shape
    for b in range(len(bundle)):
        for c in range(channels):
            for y in range(height):
                line = bundle[b, c, y]
                for x in range(width + 2 * EDGE):
                    for lane in range(LANES):
                        line[x, lane] = 0
                for lane in range(LANES):
                    if b * LANES + lane < count:
                        for x in range(width):
                            line[U(EDGE + x), lane] = images[U(b * LANES + lane), c, y, x]


@helper
def _overlap(at: int, extent: int, side: int, size: int) -> tuple[int, int]:
    """The taps of a filter of this side that reach the image from `extent` pixels at `at`."""
    first, last = (side >> 1) - at - extent + 1, size + (side >> 1) - at
    return first if first > 0 else 0, last if last < side else side


@helper
def correlate(sums: Any, bundle: Array, m: int, y: int, x: int, weights: Array, first: int) -> Any:
    """Add the responses of the filters from `first` on, over a tile at (y, x) of map m."""
    _, channels, height, pitch, _ = bundle.shape
    _, rows, columns, filters = weights.shape
    top, bottom = _overlap(y, 1, rows, height)
    left, right = _overlap(x, PIXELS, columns, pitch - 2 * EDGE)
    at = (m * channels * height + y + top - (rows >> 1)) * pitch + EDGE + x + left - (columns >> 1)
    return add_taps(
        sums,
        bundle,
        (at, height * pitch, pitch, 1),
        weights,
        (
            (top * columns + left) * filters + first,
            rows * columns * filters,
            columns * filters,
            filters,
        ),
        (channels, bottom - top, right - left),
    )


@helper
def _run_down(bundle: Array, m: int, y: int, taps: Taps, lines: Array) -> None:
    """Each factor's response along line y."""
    pitch = bundle.shape[3]
    for first in range(0, taps.factors, LINE_FILTERS):
        for x in range(0, pitch - 2 * EDGE, PIXELS):
            sums = start_line_tile(taps.bias, taps.filters)  # The spare biases are zero.
            sums = correlate(sums, bundle, m, y, x, taps.weights, first)
            store_tile(sums, lines, first * pitch + EDGE + x, pitch)


@helper
def _respond(
    sums: Any, bundle: Array, m: int, y: int, x: int, taps: Taps, first: int, lines: Array
) -> Any:
    if not taps.factors:
        return correlate(sums, bundle, m, y, x, taps.weights, first)
    (columns, filters), pitch = taps.across.shape, bundle.shape[3]
    left, right = _overlap(x, PIXELS, columns, pitch - 2 * EDGE)
    pixel, tap = EDGE + x + left - (columns >> 1), left * filters + first
    return add_own_taps(
        sums, lines, (pixel, pitch), taps.sources, first, taps.across, (tap, filters), right - left
    )


def convolve(bundle: Array, taps: Taps, lines: Array, out: Array) -> None:
    maps, _, height, pitch, _ = bundle.shape
    for m in range(maps):
        for y in range(height):
            _run_down(bundle, m, y, taps, lines)
            for first in range(0, taps.filters, MAP_FILTERS):
                line = ((m * taps.filters + first) * height + y) * pitch + EDGE
                for x in range(0, pitch - 2 * EDGE, PIXELS):
                    sums = start_map_tile(taps.bias, first)
                    sums = _respond(sums, bundle, m, y, x, taps, first, lines)
                    store_tile(sums, out, line + x, height * pitch)


def convolve_and_hash(
    bundle: Array, taps: Taps, lines: Array, zero: Array, mixed: Array, codes: Array
) -> None:
    """`mixed` holds one bundle's codes, a vector for each pixel, until they are transposed."""
    maps, height, width = len(bundle) // len(zero), bundle.shape[2], bundle.shape[3] - 2 * EDGE
    size, spare = codes.shape[1], -taps.filters % CODE_FILTERS
    for b in range(len(zero)):
        for m in range(maps):
            for y in range(height):
                _run_down(bundle, b * maps + m, y, taps, lines)
                for x in range(0, width, PIXELS):
                    signs = no_signs()
                    for first in range(0, taps.filters, CODE_FILTERS):
                        sums = start_code_tile(taps.bias, first)
                        sums = _respond(sums, bundle, b * maps + m, y, x, taps, first, lines)
                        signs = shift_in_signs(signs, sums, zero, b * LANES)
                    store_codes(signs, spare, mixed, (m * height + y) * width + x)
        for pixel in range(0, size, LANES):
            at = pixel if pixel + LANES < size else size - LANES
            transpose(codes, b * LANES * size + at, size, mixed, at * LANES)
