"""The linear SVM's inner loops, which run over packed rows and GROUP_SIZE classes at a time.

A packed row of the feature matrix keeps its non-zero values, each with a one-byte step from the
column before, so a count takes 2 bytes. Weights are columns × GROUP_SIZE, so one vector load serves
every class of a group. Rows are cut into *slabs* of columns, so that all rows can meet one slab's
weights before the next.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy import uint64

from hybridnet_cli.kernels import simd
from hybridnet_cli.kernels.compiling import inlined, kernel
from hybridnet_cli.kernels.vectors import GROUP_SIZE, MASK_BITS, aligned_zeros
from hybridnet_cli.runtime.arrays import Array

MAX_STEP = 255  # A step is one byte.
SLAB_COLUMNS = 4096  # The weights of this many columns fit the cache.
SQUARE_ROOTS = np.sqrt(np.arange(256, dtype=np.float32))


class Packed(NamedTuple):
    """Sparse rows, in which an integer stands for its square root, and a real value for itself."""

    steps: Array  # uint8; a longer gap is bridged by stored zeros
    values: Array  # of the features' type, beside `steps`
    bounds: Array  # int64 N×(slabs + 1): slab s of row n lies at bounds[n, s] : bounds[n, s + 1]
    scales: Array  # float32 N×slabs: a factor for all of the slab's values
    squares: Array  # float32 N: each row's squared length
    starts: Array  # int64: each slab's first column, and then the row's length


def pack_values(features: Array, starts: Array) -> tuple[Array, Array, Array, Array]:
    """Pack features N×D into slabs that begin at `starts`.

    Returns the steps, values and bounds of `Packed`, and each slab's squared length, N×slabs.
    """
    count = len(features)
    # Room for dense rows costs nothing, as memory that is never written is never claimed.
    steps = np.empty(features.size, np.uint8)
    values = np.empty(features.size, features.dtype)
    bounds = np.empty((count, len(starts)), np.int64)
    squares = np.empty((count, len(starts) - 1))
    _pack(np.ascontiguousarray(features), starts, steps, values, bounds, squares)

    used = bounds[-1, -1] if count else 0
    return steps[:used], values[:used], bounds, squares


def zero_weights(columns: int) -> Array:
    """Return zeros, columns × GROUP_SIZE, placed so that no row straddles two cache lines."""
    return aligned_zeros((columns, GROUP_SIZE), np.float32)


def _decode(stored: Any) -> Any:
    """Return what a stored number stands for: the square root of a count, or a real value itself.

    Only kernels call this, and numba takes its body from `_decode_for_type`.
    """


@overload(_decode, strict=False)
def _decode_for_type(stored: Any) -> Any:
    if stored == types.uint8:
        return lambda stored: SQUARE_ROOTS[stored]
    if isinstance(stored, types.Integer):
        return lambda stored: np.sqrt(np.float32(stored))
    return lambda stored: stored


@kernel
def _pack(
    features: Array, starts: Array, steps: Array, values: Array, bounds: Array, squares: Array
) -> None:
    used = 0
    for n in range(len(features)):
        bounds[n, 0] = used
        for slab in range(len(starts) - 1):
            dense = features[n, starts[slab] : starts[slab + 1]]
            last_column = np.int64(0)
            squared_length = 0.0
            for start in range(0, len(dense), MASK_BITS):
                bits = simd.nonzero_bits(dense, start, len(dense))
                while bits:
                    column = start + np.int64(simd.lowest_bit(bits))
                    bits &= bits - uint64(1)  # Clear that bit.
                    while column - last_column > MAX_STEP:
                        steps[uint64(used)] = MAX_STEP
                        values[uint64(used)] = 0
                        last_column += MAX_STEP
                        used += 1

                    value = dense[uint64(column)]
                    steps[uint64(used)] = column - last_column
                    values[uint64(used)] = value
                    squared_length += np.float64(_decode(value)) ** 2
                    last_column = column
                    used += 1
            bounds[n, slab + 1] = used
            squares[n, slab] = squared_length


@kernel
def unpack(rows: Packed, order: Array, slab: int, out: Array) -> None:
    """Write one slab of row n to out[n], followed by zeros, for each n in `order`."""
    steps, values, bounds, scales, _, _ = rows
    for n in order:
        dense = out[n]
        scale = scales[n, slab]
        for i in range(len(dense)):
            dense[i] = 0

        column = 0
        for entry in range(bounds[n, slab], bounds[n, slab + 1]):
            column += steps[uint64(entry)]
            dense[uint64(column)] = scale * _decode(values[uint64(entry)])


@inlined
def _dot(rows: Packed, n: int, slabs: range, weights: Array, total: Any) -> Any:
    """Return total + row n × weights, over these slabs."""
    steps, values, bounds, scales, _, starts = rows
    for slab in slabs:
        column = starts[slab]
        # Two sums take turns, because each addition has to wait for the last one to the same sum.
        even = simd.zero_group()
        odd = simd.zero_group()
        for entry in range(bounds[n, slab], bounds[n, slab + 1]):
            column += steps[uint64(entry)]
            value = _decode(values[uint64(entry)])
            even = simd.add_scaled(even, value, simd.load_group(weights, column))
            even, odd = odd, even
        slab_sum = simd.add_scaled(even, 1.0, odd)
        total = simd.add_scaled(total, scales[n, slab], slab_sum)
    return total


@inlined
def _add_row(rows: Packed, n: int, slabs: range, factors: Any, weights: Array) -> None:
    """Add these slabs of row n to each class's weights, times that class's factor."""
    steps, values, bounds, scales, _, starts = rows
    for slab in slabs:
        column = starts[slab]
        scaled_factors = simd.add_scaled(simd.zero_group(), scales[n, slab], factors)
        for entry in range(bounds[n, slab], bounds[n, slab + 1]):
            column += steps[uint64(entry)]
            old_weights = simd.load_group(weights, column)
            value = _decode(values[uint64(entry)])
            simd.store_group(weights, column, simd.add_scaled(old_weights, value, scaled_factors))


@kernel
def multiply(rows: Packed, order: Array, weights: Array, out: Array) -> None:
    """Set out[n] to row n × weights, for each n in `order`."""
    for slab in range(len(rows.starts) - 1):
        for n in order:
            total = simd.load_group(out, n) if slab else simd.zero_group()
            total = _dot(rows, n, range(slab, slab + 1), weights, total)
            simd.store_group(out, n, total)


@kernel
def accumulate(rows: Packed, order: Array, factors: Array, weights: Array) -> None:
    """Add the outer product of row n and factors[n] to the weights, for each n in `order`."""
    for slab in range(len(rows.starts) - 1):
        for n in order:
            _add_row(rows, n, range(slab, slab + 1), simd.load_group(factors, n), weights)


@kernel
def descend(
    rows: Packed,
    order: Array,
    gram: bool,
    shifts: Array,
    targets: Array,
    is_hinge: bool,
    c: Array,
    tolerance: float,
    alpha: Array,
    weights: Array,
    sums: Array,
    violations: Array,
) -> None:
    """Take a step of dual coordinate descent for each row in `order`.

    The method is that of Hsieh et al. (2008) for the squared hinge loss. Each row has its own `c`.
    `targets` and `alpha` are N×GROUP_SIZE, and an unused output has targets of 0. With `is_hinge`,
    the others are 1 or −1. Without it, the loss is the squared error, and `alpha` has no bound.

    violations[n] becomes the row's largest projected gradient. A row whose violation is far within
    `tolerance` is left alone.

    With `gram`, the rows are those of the Gram matrix and weights[n] is row n's score.

    Rows are centred without being changed: the product of two centred rows is their plain product,
    less both their `shifts`. `sums`, 2×GROUP_SIZE, keeps the sum of the signed alphas, and the sum
    of those times the shifts.
    """
    scores = np.empty(GROUP_SIZE, np.float32)
    changes = np.empty(GROUP_SIZE, np.float32)
    slabs = range(len(rows.starts) - 1)
    for n in order:
        ridge = 0.5 / c[n]
        if gram:
            simd.store_group(scores, 0, simd.load_group(weights, n))
        else:
            simd.store_group(scores, 0, _dot(rows, n, slabs, weights, simd.zero_group()))

        violation = 0.0
        curvature = rows.squares[n] - 2 * shifts[n] + 1 + ridge
        for k in range(GROUP_SIZE):
            sign = targets[n, k] if is_hinge else np.float32(1)
            score = scores[k] + sums[0, k] * (1 - shifts[n]) - sums[1, k]
            gradient = sign * score - sign * targets[n, k] + ridge * alpha[n, k]
            is_at_bound = is_hinge and alpha[n, k] <= 0
            violation = max(violation, -gradient if is_at_bound else abs(gradient))
            step = -gradient / curvature
            changes[k] = max(-alpha[n, k], step) if is_hinge else step
        violations[n] = violation

        if violation > tolerance / 4:
            for k in range(GROUP_SIZE):
                alpha[n, k] += changes[k]
                if is_hinge:
                    changes[k] *= targets[n, k]
                sums[0, k] += changes[k]
                sums[1, k] += changes[k] * shifts[n]
            _add_row(rows, n, slabs, simd.load_group(changes, 0), weights)
