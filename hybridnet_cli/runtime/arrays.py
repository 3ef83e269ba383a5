"""Array types and batching that the whole package shares."""

import sys
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

MATMUL_ROWS = 96  # Rows that `batch_invariant_matmul` multiplies at once.
BATCH_BYTES = 2**23
PRETRAINED = "/pretrained/"  # in the name of an array that belongs to a pretrained network


def code_type(filters: int) -> np.dtype[Any]:
    """The smallest type that holds one bit a filter."""
    return np.min_scalar_type(2**filters - 1)


@dataclass(frozen=True)
class Parameters:
    """Something learned, as plain data: JSON-ready settings and named arrays."""

    settings: dict[str, Any]
    arrays: dict[str, Array] = field(default_factory=dict)


def namespace(values: Any) -> Any:
    """NumPy for an array and torch for a tensor, for code that serves both."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def like(values: Any, constant: Array) -> Any:
    """A constant as float32 of the same kind as `values`: an array, or a tensor on its device."""
    floats = np.asarray(constant, np.float32)
    return floats if isinstance(values, np.ndarray) else values.new_tensor(floats)


def taken(values: Any, places: Array, axis: int) -> Any:
    """These places along an axis of an array or a tensor."""
    if isinstance(values, np.ndarray):
        return values.take(places, axis)
    return values.index_select(axis, namespace(values).tensor(places, device=values.device))


def batches(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `count` rows."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def batch_invariant_matmul(rows: Array, matrix: Array) -> Array:
    """float32 rows @ matrix, where a row's result does not depend on the rows that came with it.

    BLAS rounds by the shape of a product, so rows are always multiplied MATMUL_ROWS at once.
    With AVX2, a row's place among those can still move its last bit.
    """
    out = np.empty((len(rows), matrix.shape[1]), np.float32)
    for batch in batches(len(rows), MATMUL_ROWS):
        count = batch.stop - batch.start
        block = rows[batch]
        if count < MATMUL_ROWS:
            block = np.pad(block, [(0, MATMUL_ROWS - count), (0, 0)])
        out[batch] = (block @ matrix)[:count]
    return out


def batch_size_within(budget: int, row_bytes: int, most: int = 256) -> int:
    """How many rows make a batch of about `budget` bytes."""
    return max(1, min(most, budget // row_bytes))
