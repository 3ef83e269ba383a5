"""Zero-padded, same-size correlation: to maps in the inner layers, straight to codes in the last.

A padded image is treated as one flat row in which neighbouring lines share their padding. Each
filter tap is then a fixed offset, and a tile of pixels runs on over line ends, whatever the width.
"""

import numpy as np

from hybridnet_cli.arrays import Array, code_type
from hybridnet_cli.kernels.jit import helper, kernel
from hybridnet_cli.kernels.vectors import (
    CODE_TILE,
    LANES,
    MAP_TILE,
    Tile,
    add_tap,
    copy_lanes,
    shift_in_signs,
    start_code_tile,
    start_map_tile,
    store_tile,
)

MAP_FILTERS, MAP_PIXELS = MAP_TILE
CODE_FILTERS, CODE_PIXELS = CODE_TILE


def convolve(images: Array, weights: Array, bias: Array) -> Array:
    """float32 images N×C×H×W, weights L×C×h×w and bias L give float32 maps N×L×H×W."""
    maps = np.empty((len(images), len(weights), *images.shape[2:]), np.float32)
    _convolve(images, *_by_tap(weights, bias, MAP_TILE), *weights.shape[2:], maps)
    return maps


def convolve_and_hash(images: Array, weights: Array, bias: Array, zero: Array) -> Array:
    """Codes N×H×W: one bit a filter, the first highest, set where its response exceeds zero[n]."""
    codes = np.empty((len(images), *images.shape[2:]), code_type(len(weights)))
    taps, start = _by_tap(weights, bias, CODE_TILE)
    _convolve_and_hash(images, taps, start, *weights.shape[2:], len(weights), zero, codes)
    return codes


def _by_tap(weights: Array, bias: Array, tile: Tile) -> tuple[Array, Array]:
    """Weights as taps × filters, and the bias, with zero filters added to fill the last tile."""
    count = len(weights)
    table = np.zeros((weights[0].size + 1, count + -count % tile.filters), np.float32)
    table[:-1, :count] = weights.reshape(count, -1).T
    table[-1, :count] = bias
    return table[:-1], table[-1]


@helper
def _canvas(shape: tuple[int, ...], rows: int, columns: int) -> tuple[Array, Array, int, int]:
    """A zeroed flat canvas for one image, each tap's offset, and the line and channel pitches."""
    _, channels, height, width = shape
    pitch = width + columns // 2
    plane = (height + rows) * pitch
    offsets = np.empty(channels * rows * columns, np.int64)
    for tap in range(len(offsets)):
        line, x = divmod(tap, columns)
        offsets[tap] = line // rows * plane + line % rows * pitch + x
    canvas = np.zeros(channels * plane + columns + MAP_PIXELS + CODE_PIXELS, np.float32)
    return canvas, offsets, pitch, plane


@helper
def _copy_lines(
    out: Array, to: int, out_pitch: int, source: Array, at: int, pitch: int, shape: tuple[int, int]
) -> None:
    height, width = shape
    for _ in range(height):
        if width >= LANES:
            x = 0
            while x < width - LANES:
                copy_lanes(out, to + x, source, at + x)
                x += LANES
            copy_lanes(out, to + width - LANES, source, at + width - LANES)
        else:
            for x in range(width):
                out.flat[to + x] = source.flat[at + x]
        to += out_pitch
        at += pitch


@helper
def _paint(canvas: Array, corner: int, pitch: int, plane: int, images: Array, n: int) -> None:
    _, channels, height, width = images.shape
    for c in range(channels):
        at = (n * channels + c) * height * width
        _copy_lines(canvas, corner + c * plane, pitch, images, at, width, (height, width))


@kernel
def _convolve(
    images: Array, taps: Array, bias: Array, rows: int, columns: int, maps: Array
) -> None:
    count, filters, height, width = maps.shape
    canvas, offsets, pitch, plane = _canvas(images.shape, rows, columns)
    span = height * pitch + MAP_PIXELS
    responses = np.empty(MAP_FILTERS * span, np.float32)
    for n in range(count):
        _paint(canvas, rows // 2 * pitch + columns // 2, pitch, plane, images, n)
        for first in range(0, filters, MAP_FILTERS):
            for pixel in range(0, height * pitch, MAP_PIXELS):
                sums = start_map_tile(bias, first)
                for tap in range(len(offsets)):
                    sums = add_tap(
                        sums, canvas, pixel + offsets[tap], taps, tap * len(bias) + first
                    )
                store_tile(sums, responses, pixel, span)
            for f in range(min(MAP_FILTERS, filters - first)):
                to = (n * filters + first + f) * height * width
                _copy_lines(maps, to, width, responses, f * span, pitch, (height, width))


@kernel
def _convolve_and_hash(
    images: Array,
    taps: Array,
    bias: Array,
    rows: int,
    columns: int,
    filters: int,
    zero: Array,
    codes: Array,
) -> None:
    count, height, width = codes.shape
    canvas, offsets, pitch, plane = _canvas(images.shape, rows, columns)
    flat = np.empty(height * pitch + CODE_PIXELS, codes.dtype)
    for n in range(count):
        _paint(canvas, rows // 2 * pitch + columns // 2, pitch, plane, images, n)
        for pixel in range(len(flat)):
            flat[pixel] = 0
        for first in range(0, filters, CODE_FILTERS):
            for pixel in range(0, height * pitch, CODE_PIXELS):
                sums = start_code_tile(bias, first)
                for tap in range(len(offsets)):
                    sums = add_tap(
                        sums, canvas, pixel + offsets[tap], taps, tap * len(bias) + first
                    )
                shift_in_signs(sums, zero[n], flat, pixel, min(CODE_FILTERS, filters - first))
        _copy_lines(codes, n * height * width, width, flat, 0, pitch, (height, width))
