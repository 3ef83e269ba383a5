"""Products of symmetric matrices that commute, and so are symmetric themselves."""

from hybridnet_cli.kernels.loops.compiler import helper
from hybridnet_cli.kernels.loops.simd import add_taps, start_code_tile, store_tile
from hybridnet_cli.kernels.vectors import CODE_FILTERS, LANES, PIXELS
from hybridnet_cli.runtime.arrays import Array

WIDTH = PIXELS * LANES  # of a tile


@helper
def _multiply(scratch: Array, left: int, right: int, to: int, size: int, zeros: Array) -> None:
    """Only the tiles that reach the diagonal or lie above it are computed."""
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


def inverse_roots(matrices: Array, steps: Array, scratch: Array, zeros: Array, out: Array) -> None:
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
