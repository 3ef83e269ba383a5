"""Inverse square roots of small symmetric matrices, which stay in the first-level cache."""

from math import lcm

import numpy as np

from hybridnet_cli.kernels.compiling import inlined, kernel
from hybridnet_cli.kernels.simd import add_taps, start_code_tile, store_tile
from hybridnet_cli.kernels.vectors import CODE_FILTERS, LANES, TILE_PIXELS, aligned_zeros, round_up
from hybridnet_cli.runtime.arrays import Array

# Products are computed in the convolution's tiles, with a row for each filter.
TILE_ROWS = CODE_FILTERS
TILE_COLUMNS = TILE_PIXELS * LANES
SIDE_MULTIPLE = lcm(TILE_ROWS, TILE_COLUMNS)  # Matrices are padded to a multiple of this side.


def inverse_roots(matrices: Array, steps: Array) -> Array:
    """Approximate the inverse square roots of float32 matrices N×n×n by Newton-Schulz iteration.

    For each (a, b) in `steps`, S = aI − bM, and M becomes SMS. The result is the product of all S.
    """
    side = round_up(matrices.shape[1], SIDE_MULTIPLE)
    scratch = aligned_zeros((4, side, side), np.float32)
    zeros = np.zeros(SIDE_MULTIPLE, np.float32)
    out = np.empty(matrices.shape, np.float32)
    _inverse_roots(np.ascontiguousarray(matrices), steps, scratch, zeros, out)
    return out


@inlined
def _multiply(scratch: Array, left: int, right: int, result: int, size: int, zeros: Array) -> None:
    """Set scratch[result] to the product of scratch[left] and scratch[right].

    These are symmetric and commute, so their product is symmetric too. Only the tiles that reach
    the diagonal or lie above it are computed, and the rest is mirrored.
    """
    side = scratch.shape[1]
    pitch = side // LANES  # vectors in a row
    for column in range(0, side, TILE_COLUMNS):
        stop_row = size if size < column + TILE_COLUMNS else column + TILE_COLUMNS
        for row in range(0, stop_row, TILE_ROWS):
            # This is a correlation with `size` taps, which steps down the rows of both matrices.
            right_start = (right * side * side + column) // LANES
            right_strides = (0, 0, pitch)
            left_start = left * side * side + row
            left_strides = (0, 0, side)
            box = (1, 1, size)

            sums = start_code_tile(zeros, 0)
            sums = add_taps(
                sums, scratch, right_start, right_strides, scratch, left_start, left_strides, box
            )
            result_start = ((result * side + row) * side + column) // LANES
            store_tile(sums, scratch, result_start, pitch)

    for row in range(size):
        for column in range(row - row % TILE_COLUMNS):
            scratch[result, row, column] = scratch[result, column, row]


@kernel
def _inverse_roots(matrices: Array, steps: Array, scratch: Array, zeros: Array, out: Array) -> None:
    size = matrices.shape[1]
    for n in range(len(matrices)):
        # These are indices into `scratch`. A product goes to the spare one, and two then swap.
        matrix, step, root, spare = 0, 1, 2, 3
        for i in range(size):
            for j in range(size):
                scratch[matrix, i, j] = matrices[n, i, j]

        for number in range(len(steps)):
            factor = step if number else root  # The first S is itself the root so far.
            a = steps[number, 0]
            b = steps[number, 1]
            for i in range(size):
                for j in range(size):
                    scratch[factor, i, j] = -b * scratch[matrix, i, j]
                scratch[factor, i, i] += a

            # Product 0 is root·S, which the first step skips. Products 1 and 2 make S·M·S, which
            # the last step skips. One call serves all three, so that it is compiled only once.
            first_product = 0 if number else 1
            stop_product = 3 if number + 1 < len(steps) else 1
            for product in range(first_product, stop_product):
                _multiply(scratch, factor, matrix if product else root, spare, size, zeros)
                if product:
                    matrix, spare = spare, matrix
                else:
                    root, spare = spare, root

        for i in range(size):
            for j in range(size):
                out[n, i, j] = scratch[root, i, j]
