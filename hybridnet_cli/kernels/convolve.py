"""Zero-padded, same-size correlation: to maps in the inner layers, straight to codes in the last.

Images go through in *bundles*, one image to each lane of a vector. A pixel is then a whole vector,
so the loops are the plain ones, no lane idles at a line's end, and taps in the padding are skipped.
A bundle is float32 maps × channels × H × (W + 2·EDGE) × LANES, with zeros in its edge columns.
More images than lanes make several bundles in one array: all the maps of one, then of the next.
"""

from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.kernels import simd
from hybridnet_cli.kernels.compiling import helper, kernel
from hybridnet_cli.kernels.vectors import (
    CODE_FILTERS,
    LANES,
    LINE_FILTERS,
    MAP_FILTERS,
    PIXELS,
    U,
    aligned,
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
    """Write matrix f as down[sources[f]] ⊗ across[f]. Gives NO_FACTORS if any is no product."""
    down, across, sources = list[Array](), [], []
    for matrix in filters:
        for source, column in enumerate([*down, np.linalg.svd(matrix, False)[0][:, 0]]):
            error = np.abs(matrix - np.outer(column, column @ matrix)).max()
            if error <= SEPARABLE * np.abs(matrix).max():
                down[source : source + 1] = [column]
                across.append(column @ matrix)
                sources.append(source)
                break
        else:
            return NO_FACTORS
    return np.array(down), np.array(across), np.array(sources)


def bundled(images: Array) -> Array:
    """Images N×C×H×W as bundles of one map."""
    count, channels, height, width = images.shape
    bundle = aligned((ceil(count / LANES), channels, height, width + 2 * EDGE, LANES), np.float32)
    _bundle(np.ascontiguousarray(images, np.float32), bundle)
    return bundle


def unbundled(bundle: Array, count: int) -> Array:
    """The bundles of `count` images, as count × maps × channels × H × W."""
    bundles = bundle.reshape(ceil(count / LANES), -1, *bundle.shape[1:])[..., EDGE:-EDGE, :]
    return np.concatenate(list(np.moveaxis(bundles, -1, 1)))[:count]


def convolve(bundle: Array, taps: Taps) -> Array:
    """A bundle of M maps gives one of M·L maps, each of one channel."""
    out = aligned((len(bundle) * taps.filters + SPARE, 1, *bundle.shape[2:]), np.float32)
    _convolve(bundle, taps, _lines(bundle, taps), out)
    out = out[:-SPARE]
    out[:, :, :, :EDGE] = out[:, :, :, -EDGE:] = 0
    return out


def convolve_and_hash(bundle: Array, taps: Taps, zero: Array) -> Array:
    """Codes N×M×H×W, from the bundles of N = len(zero) images.

    A code has one bit a filter, the first highest, set where its response exceeds zero[n].
    """
    zeros = np.zeros((ceil(len(zero) / LANES), LANES), np.float32)
    zeros.ravel()[: len(zero)] = zero
    shape = len(bundle) // len(zeros), bundle.shape[2], bundle.shape[3] - 2 * EDGE
    codes = np.empty((zeros.size, max(LANES, prod(shape))), code_type(taps.filters))
    mixed = aligned((codes.shape[1] + EDGE, LANES), codes.dtype)
    _convolve_and_hash(bundle, taps, _lines(bundle, taps), zeros, mixed, codes)
    return np.ascontiguousarray(codes[: len(zero), : prod(shape)]).reshape(-1, *shape)


def _lines(bundle: Array, taps: Taps) -> Array:
    lines = aligned((taps.factors + SPARE, *bundle.shape[3:]), np.float32)
    lines.fill(0)
    return lines


@kernel
def _bundle(images: Array, bundle: Array) -> None:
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
    tap = (top * columns + left) * filters + first
    pixel_walk = at, height * pitch, pitch, 1
    tap_walk = tap, rows * columns * filters, columns * filters, filters
    box = channels, bottom - top, right - left
    return simd.add_taps(sums, bundle, pixel_walk, weights, tap_walk, box)


@helper
def _run_down(bundle: Array, m: int, y: int, taps: Taps, lines: Array) -> None:
    """Each factor's response along line y."""
    pitch = bundle.shape[3]
    for first in range(0, taps.factors, LINE_FILTERS):
        for x in range(0, pitch - 2 * EDGE, PIXELS):
            sums = simd.start_line_tile(taps.bias, taps.filters)  # The spare biases are zero.
            sums = correlate(sums, bundle, m, y, x, taps.weights, first)
            simd.store_tile(sums, lines, first * pitch + EDGE + x, pitch)


@helper
def _respond(
    sums: Any, bundle: Array, m: int, y: int, x: int, taps: Taps, first: int, lines: Array
) -> Any:
    if not taps.factors:
        return correlate(sums, bundle, m, y, x, taps.weights, first)
    (columns, filters), pitch = taps.across.shape, bundle.shape[3]
    left, right = _overlap(x, PIXELS, columns, pitch - 2 * EDGE)
    pixel = EDGE + x + left - (columns >> 1), pitch
    tap = left * filters + first, filters, right - left, first
    return simd.add_line_taps(sums, lines, pixel, taps.sources, taps.across, tap)


@kernel
def _convolve(bundle: Array, taps: Taps, lines: Array, out: Array) -> None:
    maps, _, height, pitch, _ = bundle.shape
    for m in range(maps):
        for y in range(height):
            _run_down(bundle, m, y, taps, lines)
            for first in range(0, taps.filters, MAP_FILTERS):
                line = ((m * taps.filters + first) * height + y) * pitch + EDGE
                for x in range(0, pitch - 2 * EDGE, PIXELS):
                    sums = simd.start_map_tile(taps.bias, first)
                    sums = _respond(sums, bundle, m, y, x, taps, first, lines)
                    simd.store_tile(sums, out, line + x, height * pitch)


@kernel
def _convolve_and_hash(
    bundle: Array, taps: Taps, lines: Array, zero: Array, mixed: Array, codes: Array
) -> None:
    """`mixed` holds one bundle's codes, a vector for each pixel, until they are transposed."""
    bundle, taps, lines = simd.borrowed((bundle, taps, lines))
    maps, height, width = len(bundle) // len(zero), bundle.shape[2], bundle.shape[3] - 2 * EDGE
    size, spare = codes.shape[1], -taps.filters % CODE_FILTERS
    for b in range(len(zero)):
        for m in range(maps):
            for y in range(height):
                _run_down(bundle, b * maps + m, y, taps, lines)
                for x in range(0, width, PIXELS):
                    signs = simd.no_signs()
                    for first in range(0, taps.filters, CODE_FILTERS):
                        sums = simd.start_code_tile(taps.bias, first)
                        sums = _respond(sums, bundle, b * maps + m, y, x, taps, first, lines)
                        signs = simd.shift_in_signs(signs, sums, zero, b * LANES)
                    simd.store_codes(signs, spare, mixed, (m * height + y) * width + x)
        for pixel in range(0, size, LANES):
            at = pixel if pixel + LANES < size else size - LANES
            simd.transpose(codes, b * LANES * size + at, size, mixed, at * LANES)
