"""Zero-padded, same-size correlation, which gives maps in the inner layers and codes in the last.

Images go through in *bundles*, one image to each lane of a vector. A pixel is then a whole vector,
so the loops are the plain ones, no lane idles at a line's end, and taps in the padding are skipped.
A bundle is float32 maps × channels × H × (W + 2·EDGE) × LANES, with zeros in its edge columns.
The length of its lines, W + 2·EDGE, is its *pitch*. More images than lanes make several bundles in
one array: all the maps of one, then of the next.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from hybridnet_cli.kernels import simd
from hybridnet_cli.kernels.compiling import inlined, kernel
from hybridnet_cli.kernels.vectors import (
    CODE_FILTERS,
    LANES,
    LINE_FILTERS,
    MAP_FILTERS,
    TILE_PIXELS,
    aligned_empty,
    aligned_zeros,
)
from hybridnet_cli.runtime.arrays import Array, code_type

EDGE = TILE_PIXELS - 1  # A tile may reach this far beyond either end of a line.
SPARE_FILTERS = max(MAP_FILTERS, CODE_FILTERS)  # These filters of zeros fill the last tile.
SEPARABLE_TOLERANCE = 1e-6  # A filter this close to an outer product counts as one.


class Taps(NamedTuple):
    """A bank of L filters, laid out for the kernels.

    Tensor filters are outer products of a few factors. For them, `weights` holds the factors that
    run down the image, and filter f then runs across[:, f] along the line of factor sources[f].
    """

    weights: Array  # C × h × w × filters
    across: Array  # w × filters; empty unless the filters are separable
    sources: Array
    bias: Array
    filter_count: int
    factor_count: int  # 0 unless the filters are separable


class _Factors(NamedTuple):
    """Separable filters, of which filter f is the outer product down[sources[f]] ⊗ across[f]."""

    down: Array
    across: Array
    sources: Array


_NO_FACTORS = _Factors(down=np.empty((0, 0)), across=np.empty((0, 0)), sources=np.empty(0))


def make_taps(weights: Array, bias: Array, factorize: bool = True) -> Taps:
    """Lay out filters L×C×h×w and their L biases for the kernels.

    With `factorize`, separable filters are replaced by their factors if that halves the work.
    """
    count, channels, rows, columns = weights.shape
    factors = _NO_FACTORS
    if factorize:
        factors = _factorize(weights.reshape(count, -1, columns).astype(np.float64))
    if 2 * (factors.down.size + factors.across.size) > weights.size:
        factors = _NO_FACTORS

    if len(factors.down):
        weights = factors.down.reshape(-1, channels, rows, 1)
    return Taps(
        weights=_filters_last(weights),
        across=_filters_last(factors.across),
        sources=_filters_last(factors.sources, int),
        bias=_filters_last(bias),
        filter_count=count,
        factor_count=len(factors.down),
    )


def _filters_last(array: Array, dtype: Any = np.float32) -> Array:
    """Move the axis of the filters from first to last, and pad it with the spare filters."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, SPARE_FILTERS)]
    padded = np.pad(np.moveaxis(array, 0, -1), padding)
    return np.ascontiguousarray(padded, dtype)


def _factorize(matrices: Array) -> _Factors:
    """Write each matrix as an outer product, or return no factors if any is not one.

    A matrix shares the column of an earlier one if it can.
    """
    down: list[Array] = []
    across = []
    sources = []
    for matrix in matrices:
        left_vectors, _, _ = np.linalg.svd(matrix, full_matrices=False)
        columns = [*down, left_vectors[:, 0]]
        source = _first_factor_of(matrix, columns)
        if source is None:
            return _NO_FACTORS
        if source == len(down):
            down.append(columns[source])
        across.append(columns[source] @ matrix)
        sources.append(source)
    return _Factors(np.array(down), np.array(across), np.array(sources))


def _first_factor_of(matrix: Array, columns: list[Array]) -> int | None:
    """Return the index of the first unit column that gives the matrix in an outer product."""
    for index, column in enumerate(columns):
        error = np.abs(matrix - np.outer(column, column @ matrix)).max()
        if error <= SEPARABLE_TOLERANCE * np.abs(matrix).max():
            return index
    return None


def to_bundles(images: Array) -> Array:
    """Return images N×C×H×W as bundles of one map."""
    count, channels, height, width = images.shape
    shape = (ceil(count / LANES), channels, height, width + 2 * EDGE, LANES)
    bundle = aligned_empty(shape, np.float32)
    _bundle(np.ascontiguousarray(images, np.float32), bundle)
    return bundle


def from_bundles(bundle: Array, count: int) -> Array:
    """Return the bundles of `count` images as count × maps × channels × H × W."""
    bundles = bundle.reshape(ceil(count / LANES), -1, *bundle.shape[1:])
    lanes_first = np.moveaxis(bundles[..., EDGE:-EDGE, :], -1, 1)
    return np.concatenate(list(lanes_first))[:count]


def convolve(bundle: Array, taps: Taps) -> Array:
    """Correlate a bundle of M maps with L filters, giving a bundle of M·L one-channel maps."""
    map_count = len(bundle) * taps.filter_count
    out = aligned_empty((map_count + SPARE_FILTERS, 1, *bundle.shape[2:]), np.float32)
    _convolve(bundle, taps, _blank_lines(bundle, taps), out)

    out = out[:map_count]
    out[:, :, :, :EDGE] = 0
    out[:, :, :, -EDGE:] = 0
    return out


def convolve_and_hash(bundle: Array, taps: Taps, thresholds: Array) -> Array:
    """Return the codes N×M×H×W for the bundles of N images, each of which has a threshold.

    A code has one bit for each filter, the first highest. It is set where the filter's response
    exceeds the image's threshold.
    """
    count = len(thresholds)
    bundle_count = ceil(count / LANES)
    lane_thresholds = np.zeros((bundle_count, LANES), np.float32)
    lane_thresholds.ravel()[:count] = thresholds

    map_count = len(bundle) // bundle_count
    height = bundle.shape[2]
    width = bundle.shape[3] - 2 * EDGE
    size = map_count * height * width

    # Codes are transposed LANES at a time, so an image needs room for that many.
    codes = np.empty((bundle_count * LANES, max(LANES, size)), code_type(taps.filter_count))
    interleaved = aligned_empty((codes.shape[1] + EDGE, LANES), codes.dtype)
    lines = _blank_lines(bundle, taps)
    _convolve_and_hash(bundle, taps, lines, lane_thresholds, interleaved, codes)
    return np.ascontiguousarray(codes[:count, :size]).reshape(-1, map_count, height, width)


def _blank_lines(bundle: Array, taps: Taps) -> Array:
    """Return room for each factor's response along one line of the bundle."""
    return aligned_zeros((taps.factor_count + SPARE_FILTERS, *bundle.shape[3:]), np.float32)


# In the kernels, b counts bundles, m maps and c channels, and (y, x) is a pixel.


@kernel
def _bundle(images: Array, bundle: Array) -> None:
    """Copy each image to its lane, with zeros at the edges and in the lanes that are left over."""
    count, channels, height, width = images.shape
    for b in range(len(bundle)):
        for c in range(channels):
            for y in range(height):
                line = bundle[b, c, y]
                for x in range(width + 2 * EDGE):
                    for lane in range(LANES):
                        line[x, lane] = 0

                for lane in range(LANES):
                    image = b * LANES + lane
                    if image < count:
                        for x in range(width):
                            line[uint64(EDGE + x), lane] = images[uint64(image), c, y, x]


@inlined
def _taps_inside(start: int, extent: int, filter_side: int, image_side: int) -> tuple[int, int]:
    """Return the range of a filter's taps that reach the image, along one axis.

    The filter is centred on any of `extent` pixels from `start` on.
    """
    centre = filter_side >> 1
    first = centre - start - extent + 1
    stop = image_side + centre - start
    return (first if first > 0 else 0), (stop if stop < filter_side else filter_side)


@inlined
def correlate(
    sums: Any, bundle: Array, m: int, y: int, x: int, weights: Array, first_filter: int
) -> Any:
    """Add the responses of the filters from `first_filter` on to the tile at (y, x) of map m."""
    _, channels, height, pitch, _ = bundle.shape
    _, rows, columns, filters = weights.shape
    top, bottom = _taps_inside(y, 1, rows, height)
    left, right = _taps_inside(x, TILE_PIXELS, columns, pitch - 2 * EDGE)

    first_line = m * channels * height + y + top - (rows >> 1)
    first_pixel = first_line * pitch + EDGE + x + left - (columns >> 1)
    first_tap = (top * columns + left) * filters + first_filter

    # Each of these goes by channel, row and column.
    pixel_strides = (height * pitch, pitch, 1)
    tap_strides = (rows * columns * filters, columns * filters, filters)
    box = (channels, bottom - top, right - left)
    return simd.add_taps(
        sums, bundle, first_pixel, pixel_strides, weights, first_tap, tap_strides, box
    )


@inlined
def _apply_factors(bundle: Array, m: int, y: int, taps: Taps, lines: Array) -> None:
    """Fill `lines` with each factor's response along line y of map m."""
    pitch = bundle.shape[3]
    for first_factor in range(0, taps.factor_count, LINE_FILTERS):
        for x in range(0, pitch - 2 * EDGE, TILE_PIXELS):
            sums = simd.start_line_tile(taps.bias, taps.filter_count)  # The spare biases are zero.
            sums = correlate(sums, bundle, m, y, x, taps.weights, first_factor)
            simd.store_tile(sums, lines, first_factor * pitch + EDGE + x, pitch)


@inlined
def _add_responses(
    sums: Any, bundle: Array, m: int, y: int, x: int, taps: Taps, first_filter: int, lines: Array
) -> Any:
    """Do what `correlate` does, but from the factors' `lines` if the filters are separable."""
    if not taps.factor_count:
        return correlate(sums, bundle, m, y, x, taps.weights, first_filter)

    columns, filters = taps.across.shape
    pitch = bundle.shape[3]
    left, right = _taps_inside(x, TILE_PIXELS, columns, pitch - 2 * EDGE)
    first_pixel = EDGE + x + left - (columns >> 1)
    first_tap = left * filters + first_filter
    tap_count = right - left
    return simd.add_line_taps(
        sums,
        lines,
        first_pixel,
        pitch,
        taps.sources,
        first_filter,
        taps.across,
        first_tap,
        filters,
        tap_count,
    )


@kernel
def _convolve(bundle: Array, taps: Taps, lines: Array, out: Array) -> None:
    map_count, _, height, pitch, _ = bundle.shape
    for m in range(map_count):
        for y in range(height):
            _apply_factors(bundle, m, y, taps, lines)
            for first_filter in range(0, taps.filter_count, MAP_FILTERS):
                out_map = m * taps.filter_count + first_filter
                line_start = (out_map * height + y) * pitch + EDGE
                for x in range(0, pitch - 2 * EDGE, TILE_PIXELS):
                    sums = simd.start_map_tile(taps.bias, first_filter)
                    sums = _add_responses(sums, bundle, m, y, x, taps, first_filter, lines)
                    simd.store_tile(sums, out, line_start + x, height * pitch)


@kernel
def _convolve_and_hash(
    bundle: Array, taps: Taps, lines: Array, thresholds: Array, interleaved: Array, codes: Array
) -> None:
    """Fill `codes` with a row for each image.

    `interleaved` holds one bundle's codes, a vector for each pixel, until they are transposed.
    """
    bundle, taps, lines = simd.borrowed((bundle, taps, lines))
    map_count = len(bundle) // len(thresholds)
    height = bundle.shape[2]
    width = bundle.shape[3] - 2 * EDGE
    size = codes.shape[1]
    spare_bits = -taps.filter_count % CODE_FILTERS  # from the zero filters in the last tile

    for b in range(len(thresholds)):
        for image_map in range(map_count):
            m = b * map_count + image_map
            for y in range(height):
                _apply_factors(bundle, m, y, taps, lines)
                for x in range(0, width, TILE_PIXELS):
                    signs = simd.no_signs()
                    for first_filter in range(0, taps.filter_count, CODE_FILTERS):
                        sums = simd.start_code_tile(taps.bias, first_filter)
                        sums = _add_responses(sums, bundle, m, y, x, taps, first_filter, lines)
                        signs = simd.shift_in_signs(signs, sums, thresholds, b * LANES)
                    pixel = (image_map * height + y) * width + x
                    simd.store_codes(signs, spare_bits, interleaved, pixel)

        for pixel in range(0, size, LANES):
            # The last square overlaps the one before, so as not to pass the end of the row.
            start = pixel if pixel + LANES < size else size - LANES
            simd.transpose(codes, b * LANES * size + start, size, interleaved, start * LANES)
