"""The linear SVM's inner loops, over packed rows and GROUP classes at a time.

A packed row keeps its non-zero values, each with a one-byte step from the column before: 2 bytes
a count. Weights are columns × GROUP, so one vector load serves every class of a group.
Rows are cut into slabs of columns, so that all rows can meet one slab's weights before the next.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from hybridnet_cli.kernels import simd
from hybridnet_cli.kernels.compiling import helper, kernel
from hybridnet_cli.kernels.vectors import GROUP, MASK, U, aligned
from hybridnet_cli.runtime.arrays import Array

LONGEST_STEP = 255
SLAB = 4096  # The weights of this many columns fit the cache.
ROOTS = np.sqrt(np.arange(256, dtype=np.float32))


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


def zero_weights(columns: int) -> Array:
    """Zeros, columns × GROUP, placed so that no row straddles two cache lines."""
    weights = aligned((columns, GROUP), np.float32)
    weights.fill(0)
    return weights


def _value(stored: Any) -> Any:
    """What a stored number stands for: the root of a count, or a real value itself."""


@overload(_value, strict=False)
def _typed_value(stored: Any) -> Any:
    if stored == types.uint8:
        return lambda stored: ROOTS[stored]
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
            part = features[n, starts[slab] : starts[slab + 1]]
            last, square = np.int64(0), 0.0
            for start in range(0, len(part), MASK):
                bits = simd.nonzero_bits(part, start, len(part))
                while bits:
                    column = start + np.int64(simd.lowest_bit(bits))
                    bits &= bits - U(1)
                    while column - last > LONGEST_STEP:
                        steps[U(used)], values[U(used)] = LONGEST_STEP, 0
                        last += LONGEST_STEP
                        used += 1
                    steps[U(used)], values[U(used)] = column - last, part[U(column)]
                    square += np.float64(_value(part[U(column)])) ** 2
                    last = column
                    used += 1
            bounds[n, slab + 1], squares[n, slab] = used, square


@kernel
def unpack(rows: Packed, order: Array, slab: int, out: Array) -> None:
    """out[n] = one slab of row n, and then zeros, for each n in `order`."""
    steps, values, bounds, scales, _, _ = rows
    for n in order:
        row, column, scale = out[n], 0, scales[n, slab]
        for at in range(len(row)):
            row[at] = 0
        for at in range(bounds[n, slab], bounds[n, slab + 1]):
            column += steps[U(at)]
            row[U(column)] = scale * _value(values[U(at)])


@helper
def _dot(rows: Packed, n: int, slabs: range, weights: Array, total: Any) -> Any:
    """total + row n × weights. Two sums take turns, as each addition waits for the last."""
    steps, values, bounds, scales, _, starts = rows
    for slab in slabs:
        column = starts[slab]
        even, odd = simd.zero_group(), simd.zero_group()
        for at in range(bounds[n, slab], bounds[n, slab + 1]):
            column += steps[U(at)]
            value = _value(values[U(at)])
            even, odd = odd, simd.add_scaled(even, value, simd.load_group(weights, column))
        total = simd.add_scaled(total, scales[n, slab], simd.add_scaled(even, 1.0, odd))
    return total


@helper
def _add(rows: Packed, n: int, slabs: range, factors: Any, weights: Array) -> None:
    """Add row n to each class's weights, times that class's factor."""
    steps, values, bounds, scales, _, starts = rows
    for slab in slabs:
        column = starts[slab]
        scaled = simd.add_scaled(simd.zero_group(), scales[n, slab], factors)
        for at in range(bounds[n, slab], bounds[n, slab + 1]):
            column += steps[U(at)]
            moved = simd.add_scaled(simd.load_group(weights, column), _value(values[U(at)]), scaled)
            simd.store_group(weights, column, moved)


@kernel
def multiply(rows: Packed, order: Array, weights: Array, out: Array) -> None:
    """out[n] = row n × weights, for each n in `order`."""
    for slab in range(len(rows.starts) - 1):
        for n in order:
            total = simd.load_group(out, n) if slab else simd.zero_group()
            simd.store_group(out, n, _dot(rows, n, range(slab, slab + 1), weights, total))


@kernel
def accumulate(rows: Packed, order: Array, factors: Array, weights: Array) -> None:
    """weights += row nᵀ × factors[n], for each n in `order`."""
    for slab in range(len(rows.starts) - 1):
        for n in order:
            _add(rows, n, range(slab, slab + 1), simd.load_group(factors, n), weights)


@kernel
def descend(
    rows: Packed,
    order: Array,
    gram: bool,
    shifts: Array,
    signs: Array,
    c: Array,
    tolerance: float,
    alpha: Array,
    weights: Array,
    sums: Array,
    violations: Array,
) -> None:
    """One step of dual coordinate descent (Hsieh et al. 2008, squared hinge) a row in `order`.

    Each row has its own `c`. `signs` and `alpha` are N×GROUP; a sign of 0 marks an unused class.
    violations[n] becomes the row's largest projected gradient; a row whose violation is far within
    `tolerance` is left alone. With `gram`, the rows are those of the Gram matrix and weights[n] is
    row n's score. The product of two centred rows is their own, less both their `shifts`. `sums`
    is 2×GROUP: the sum of the signed alphas, and of those times the shifts.
    """
    scores, factors = np.empty(GROUP, np.float32), np.empty(GROUP, np.float32)
    slabs = range(len(rows.starts) - 1)
    for n in order:
        ridge = 0.5 / c[n]
        if gram:
            simd.store_group(scores, 0, simd.load_group(weights, n))
        else:
            simd.store_group(scores, 0, _dot(rows, n, slabs, weights, simd.zero_group()))
        worst, curvature = 0.0, rows.squares[n] - 2 * shifts[n] + 1 + ridge
        for k in range(GROUP):
            sign = signs[n, k]
            score = scores[k] + sums[0, k] * (1 - shifts[n]) - sums[1, k]
            gradient = sign * score - sign * sign + ridge * alpha[n, k]
            worst = max(worst, abs(gradient) if alpha[n, k] > 0 else -gradient)
            factors[k] = max(-alpha[n, k], -gradient / curvature)
        violations[n] = worst
        if worst > tolerance / 4:
            for k in range(GROUP):
                alpha[n, k] += factors[k]
                factors[k] *= signs[n, k]
                sums[0, k] += factors[k]
                sums[1, k] += factors[k] * shifts[n]
            _add(rows, n, slabs, simd.load_group(factors, 0), weights)
