"""The linear SVM's inner loops, over packed rows and GROUP classes at a time.

A packed row keeps its non-zero values, each with a one-byte step from the column before: 2 bytes
a count. Weights are columns × GROUP, so one vector load serves every class of a group.
Rows are cut into slabs of columns, so that all rows can meet one slab's weights before the next.
"""

from typing import NamedTuple

import numpy as np

from hybridnet_cli.kernels.calling import Loop
from hybridnet_cli.kernels.vectors import GROUP, aligned
from hybridnet_cli.runtime.arrays import Array

LONGEST_STEP = 255
SLAB = 4096  # The weights of this many columns fit the cache.

_pack, unpack, _descend = Loop("svm.pack"), Loop("svm.unpack"), Loop("svm.descend")
multiply, accumulate = Loop("svm.multiply"), Loop("svm.accumulate")


class Packed(NamedTuple):
    """Sparse rows. A whole number stands for its square root, and a real value for itself."""

    steps: Array  # uint8; a longer gap is bridged by stored zeros
    values: Array  # of the features' type, beside `steps`
    bounds: Array  # int64 N×(slabs + 1): slab s of row n lies at bounds[n, s] : bounds[n, s + 1]
    scales: Array  # float32 N×slabs: a factor for all of the slab's values
    squares: Array  # float32 N: each row's squared length
    starts: Array  # int64: each slab's first column, and then the row's length


def pack_values(features: Array, starts: Array) -> tuple[Array, Array, Array, Array]:
    """The steps, values and bounds of rows N×D, and each slab's squared length, N×slabs."""
    count, most = len(features), features.size  # Memory that is never written is never claimed.
    steps, values = np.empty(most, np.uint8), np.empty(most, features.dtype)
    bounds, squares = np.empty((count, len(starts)), np.int64), np.empty((count, len(starts) - 1))
    _pack(np.ascontiguousarray(features), starts, steps, values, bounds, squares)
    used = bounds[-1, -1] if count else 0
    return steps[:used], values[:used], bounds, squares


def descend(
    rows: Packed,
    order: Array,
    gram: bool,
    signs: Array,
    c: Array,
    tolerance: float,
    *state: Array,
) -> None:
    """A pass of the solver. It updates `state`: alpha, weights, bias and violations."""
    _descend(rows, order, gram, signs, c, tolerance, *state, np.empty((2, GROUP), np.float32))


def zero_weights(columns: int) -> Array:
    """Zeros, columns × GROUP, placed so that no row straddles two cache lines."""
    weights = aligned((columns, GROUP), np.float32)
    weights.fill(0)
    return weights
