"""These are the array types, and the ways of batching, that the whole package shares."""

import sys
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# The rows that `batch_invariant_matmul` multiplies at once. More would suit BLAS, but a small batch
# is padded to this many.
MATMUL_ROWS = 96
# The typical size of a batch. Larger batches spend less time in Python, but take more memory.
BATCH_BYTES = 2**23
# An array whose name contains this belongs to a pretrained network.
PRETRAINED_MARK = "/pretrained/"


def code_type(filters: int) -> np.dtype[Any]:
    """Return the smallest integer type that has one bit for each filter."""
    return np.min_scalar_type(2**filters - 1)


def is_gray(pixels: Array) -> bool:
    """Return whether all the channels, which are the last axis, hold the same values."""
    first, *others = np.moveaxis(pixels, -1, 0)
    return all(np.array_equal(first, channel) for channel in others)


@dataclass(frozen=True)
class Parameters:
    """Something learned, as plain data: settings that JSON can hold, and named arrays."""

    settings: dict[str, Any]
    arrays: dict[str, Array] = field(default_factory=dict)


def namespace(values: Any) -> Any:
    """Return the module NumPy for an array and torch for a tensor, so that code can serve both."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def constant_like(values: Any, constant: Array) -> Any:
    """Return a constant in float32. If `values` is a tensor, it is one too, on the same device."""
    floats = np.asarray(constant, np.float32)
    return floats if isinstance(values, np.ndarray) else values.new_tensor(floats)


def take(values: Any, indices: Array, axis: int) -> Any:
    """Select these indices along an axis of an array or a tensor."""
    if isinstance(values, np.ndarray):
        return values.take(indices, axis)
    torch = namespace(values)
    return values.index_select(axis, torch.tensor(indices, device=values.device))


def bytes_of(array: Array) -> memoryview:
    """Return the memory of a C-contiguous array, as a flat view of bytes."""
    assert array.flags.c_contiguous, "any other array would be copied"
    return array.reshape(-1).view(np.uint8).data


def batches(count: int, size: int) -> list[slice]:
    """Divide `count` items into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def batch_invariant_matmul(rows: Array, matrix: Array) -> Array:
    """Return rows @ matrix in float32, such that no row's result depends on the other rows.

    BLAS rounds differently for each shape of product, so MATMUL_ROWS are always multiplied at once.
    With AVX2, a row's position among those can still change its last bit.
    """
    out = np.empty((len(rows), matrix.shape[1]), np.float32)
    for batch in batches(len(rows), MATMUL_ROWS):
        count = batch.stop - batch.start
        block = rows[batch]
        if count < MATMUL_ROWS:
            block = np.pad(block, [(0, MATMUL_ROWS - count), (0, 0)])
        out[batch] = (block @ matrix)[:count]
    return out


def batch_size_within(budget: int, item_bytes: int, max_size: int) -> int:
    """Return how many items fit in `budget` bytes, but at least one and at most `max_size`."""
    return max(1, min(max_size, budget // item_bytes))
