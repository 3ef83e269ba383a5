"""Inverse square roots of small symmetric matrices, which stay in the first-level cache."""

from math import lcm

import numpy as np

from hybridnet_cli.kernels.compiling import helper, kernel
from hybridnet_cli.kernels.simd import add_taps, start_code_tile, store_tile
from hybridnet_cli.kernels.vectors import CODE_FILTERS, LANES, PIXELS, aligned
from hybridnet_cli.runtime.arrays import Array

TILE = lcm(CODE_FILTERS, PIXELS * LANES)  # Matrices are padded to a multiple of this side.
WIDTH = PIXELS * LANES  # of a tile


def inverse_roots(matrices: Array, steps: Array) -> Array:
    """Newton-Schulz iteration on float32 matrices N×n×n.

    For each (a, b) in `steps`, S = aI − bM, and M becomes SMS. The result is the product of all S.
    """
    side = matrices.shape[1] + -matrices.shape[1] % TILE
    scratch, out = aligned((4, side, side), np.float32), np.empty(matrices.shape, np.float32)
    scratch.fill(0)
    _inverse_roots(np.ascontiguousarray(matrices), steps, scratch, np.zeros(TILE, "f4"), out)
    return out


@helper
def _multiply(scratch: Array, left: int, right: int, to: int, size: int, zeros: Array) -> None:
    """The product of symmetric matrices that commute, which is symmetric itself.

    Only the tiles that reach the diagonal or lie above it are computed.
    """
    side = scratch.shape[1]
    line = side // LANES
    for column in range(0, side, WIDTH):
        for row in range(0, size if size < column + WIDTH else column + WIDTH, CODE_FILTERS):
            pixel = (right * side * side + column) // LANES, 0, 0, line
            tap = left * side * side + row, 0, 0, side
            sums = add_taps(start_code_tile(zeros, 0), scratch, pixel, scratch, tap, (1, 1, size))
            store_tile(sums, scratch, ((to * side + row) * side + column) // LANES, line)
    for row in range(size):
        for column in range(row - row % WIDTH):
            scratch[to, row, column] = scratch[to, column, row]


@kernel
def _inverse_roots(matrices: Array, steps: Array, scratch: Array, zeros: Array, out: Array) -> None:
    size = matrices.shape[1]
    for n in range(len(matrices)):
        matrix, step, root, spare = 0, 1, 2, 3  # places in `scratch`
        for i in range(size):
            for j in range(size):
                scratch[matrix, i, j] = matrices[n, i, j]
        for number in range(len(steps)):
            own, a, b = step if number else root, steps[number, 0], steps[number, 1]
            for i in range(size):
                for j in range(size):
                    scratch[own, i, j] = -b * scratch[matrix, i, j]
                scratch[own, i, i] += a
            # root·S, and then S·M·S in two products. One call serves all, to compile it once.
            for product in range(0 if number else 1, 3 if number + 1 < len(steps) else 1):
                _multiply(scratch, own, matrix if product else root, spare, size, zeros)
                if product:
                    matrix, spare = spare, matrix
                else:
                    root, spare = spare, root
        for i in range(size):
            for j in range(size):
                out[n, i, j] = scratch[root, i, j]
