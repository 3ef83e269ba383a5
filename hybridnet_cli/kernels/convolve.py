"""Zero-padded, same-size correlation: to maps in the inner layers, straight to codes in the last.

Images go through in *bundles*, one image to each lane of a vector. A pixel is then a whole vector,
so the loops are the plain ones, no lane idles at a line's end, and taps in the padding are skipped.
A bundle is float32 maps × channels × H × (W + 2·EDGE) × LANES, with zeros in its edge columns.
"""

from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.kernels.jit import helper, kernel
from hybridnet_cli.kernels.vectors import (
    CODE_FILTERS,
    LANES,
    LINE_FILTERS,
    MAP_FILTERS,
    PIXELS,
    add_own_taps,
    add_tap,
    aligned,
    no_signs,
    shift_in_signs,
    start_code_tile,
    start_line_tile,
    start_map_tile,
    store_codes,
    store_tile,
    transpose,
)
from hybridnet_cli.runtime.arrays import Array, code_type

EDGE = PIXELS - 1  # A tile may reach this far beyond either end of a line.
SPARE = max(MAP_FILTERS, CODE_FILTERS)  # Zero filters that fill the last tile.
SEPARABLE = 1e-6  # A filter this close to an outer product is one.
NO_FACTORS = np.empty((0, 0)), np.empty((0, 0)), np.empty(0)


class Taps(NamedTuple):
    """A bank of L filters, laid out for the kernels.

    Tensor filters are outer products of a few factors. For them, `weights` holds the factors that
    run down the image, and filter f then runs across[:, f] along the line of factor sources[f].
    """

    weights: Array  # C × h × w × filters
    across: Array  # w × filters; empty unless the filters are separable
    sources: Array
    bias: Array
    filters: int
    factors: int  # 0 unless the filters are separable


def taps_of(weights: Array, bias: Array, separate: bool = True) -> Taps:
    """From weights L×C×h×w and bias L."""
    count, channels, rows, columns = weights.shape
    matrices = weights.reshape(count, -1, columns).astype(np.float64)
    down, across, sources = _factors(matrices) if separate else NO_FACTORS
    if 2 * (down.size + across.size) > weights.size:  # It would not pay.
        down, across, sources = NO_FACTORS
    first = down.reshape(-1, channels, rows, 1) if len(down) else weights

    def table(array: Array, dtype: Any = np.float32) -> Array:
        padding = [(0, 0)] * (array.ndim - 1) + [(0, SPARE)]
        return np.ascontiguousarray(np.pad(np.moveaxis(array, 0, -1), padding), dtype)

    return Taps(table(first), table(across), table(sources, int), table(bias), count, len(down))


def _factors(filters: Array) -> tuple[Array, Array, Array]:
    """Distinct columns, a row for each matrix, and its column's number. None if some has none."""
    down, across, sources = list[Array](), [], []
    for matrix in filters:
        for source, column in enumerate([*down, np.linalg.svd(matrix, False)[0][:, 0]]):
            if (
                np.abs(matrix - np.outer(column, column @ matrix)).max()
                <= SEPARABLE * np.abs(matrix).max()
            ):
                down[source : source + 1] = [column]
                across.append(column @ matrix)
                sources.append(source)
                break
        else:
            return NO_FACTORS
    return np.array(down), np.array(across), np.array(sources)


def bundled(images: Array) -> Array:
    """Up to LANES float32 images N×C×H×W as a bundle of one map."""
    bundle = aligned((1, *images.shape[1:3], images.shape[3] + 2 * EDGE, LANES), np.float32)
    bundle.fill(0)
    bundle[0, :, :, EDGE:-EDGE, : len(images)] = images.transpose(1, 2, 3, 0)
    return bundle


def unbundled(bundle: Array, count: int) -> Array:
    """The first `count` lanes, as count × maps × channels × H × W."""
    return np.moveaxis(bundle[:, :, :, EDGE:-EDGE, :count], -1, 0)


def convolve(bundle: Array, taps: Taps) -> Array:
    """A bundle of M maps gives one of M·L maps, each of one channel."""
    out = aligned((len(bundle) * taps.filters + SPARE, 1, *bundle.shape[2:]), np.float32)
    _convolve(bundle, taps, _lines(bundle, taps), out)
    out = out[:-SPARE]
    out[:, :, :, :EDGE] = out[:, :, :, -EDGE:] = 0
    return out


def convolve_and_hash(bundle: Array, taps: Taps, zero: Array) -> Array:
    """Codes N×M×H×W of the first N = len(zero) lanes.

    A code has one bit a filter, the first highest, set where its response exceeds zero[n].
    """
    maps, height, width = len(bundle), bundle.shape[2], bundle.shape[3] - 2 * EDGE
    mixed = aligned((maps * height * width + LANES + EDGE, LANES), code_type(taps.filters))
    codes, zeros = np.empty(mixed.shape[::-1], mixed.dtype), np.zeros(LANES, np.float32)
    zeros[: len(zero)] = zero
    _convolve_and_hash(bundle, taps, _lines(bundle, taps), zeros, mixed, codes)
    return codes[: len(zero), : maps * height * width].reshape(-1, maps, height, width)


def _lines(bundle: Array, taps: Taps) -> Array:
    lines = aligned((taps.factors + SPARE, *bundle.shape[3:]), np.float32)
    lines.fill(0)
    return lines


@helper
def _overlap(at: int, extent: int, side: int, size: int) -> tuple[int, int]:
    """The taps of a filter of this side that reach the image from `extent` pixels at `at`."""
    return max(0, side // 2 - at - extent + 1), min(side, size + side // 2 - at)


@helper
def correlate(sums: Any, bundle: Array, m: int, y: int, x: int, weights: Array, first: int) -> Any:
    """Add the responses of the filters from `first` on, over a tile at (y, x) of map m."""
    _, channels, height, pitch, _ = bundle.shape
    _, rows, columns, filters = weights.shape
    top, bottom = _overlap(y, 1, rows, height)
    left, right = _overlap(x, PIXELS, columns, pitch - 2 * EDGE)
    for c in range(channels):
        for i in range(top, bottom):
            pixel = (
                ((m * channels + c) * height + y + i - rows // 2) * pitch + EDGE + x - columns // 2
            )
            tap = (c * rows + i) * columns
            for j in range(left, right):
                sums = add_tap(sums, bundle, pixel + j, weights, (tap + j) * filters + first)
    return sums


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
    for j in range(left, right):
        pixel = EDGE + x + j - columns // 2
        sums = add_own_taps(
            sums, lines, pixel, pitch, taps.sources, taps.across, j * filters, first
        )
    return sums


@kernel
def _convolve(bundle: Array, taps: Taps, lines: Array, out: Array) -> None:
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


@kernel
def _convolve_and_hash(
    bundle: Array, taps: Taps, lines: Array, zero: Array, mixed: Array, codes: Array
) -> None:
    maps, height, width = len(bundle), bundle.shape[2], bundle.shape[3] - 2 * EDGE
    for m in range(maps):
        for y in range(height):
            _run_down(bundle, m, y, taps, lines)
            for x in range(0, width, PIXELS):
                signs = no_signs()
                for first in range(0, taps.filters, CODE_FILTERS):
                    sums = start_code_tile(taps.bias, first)
                    sums = _respond(sums, bundle, m, y, x, taps, first, lines)
                    signs = shift_in_signs(signs, sums, zero)
                spare = -taps.filters % CODE_FILTERS
                store_codes(signs, spare, mixed, (m * height + y) * width + x)
    for pixel in range(0, maps * height * width, LANES):
        transpose(codes, pixel, len(mixed), mixed, pixel * LANES)
