"""Array types that every layer of the package shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

STEADY_ROWS = 96


def code_type(filters: int) -> np.dtype[Any]:
    """The smallest type that holds one bit a filter."""
    return np.min_scalar_type(2**filters - 1)


@dataclass(frozen=True)
class View:
    """cells × width features of one kind."""

    name: str
    cells: int
    width: int


@dataclass(frozen=True)
class Layout:
    """The shape of a row of features: for each copy of the image, its views one after another."""

    views: tuple[View, ...]
    dtype: str
    copies: int = 1

    @classmethod
    def plain(cls, name: str, width: int) -> Self:
        """Of real values with no further structure."""
        return cls((View(name, 1, width),), "float32")

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        views = tuple(View(**view) for view in stored["views"])
        return cls(views, stored["dtype"], stored["copies"])

    @property
    def single(self) -> Self:
        return replace(self, copies=1)

    @cached_property
    def spans(self) -> list[slice]:
        """Where each view of each copy lies."""
        ends = accumulate((v.cells * v.width for v in self.views * self.copies), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def size(self) -> int:
        return self.spans[-1].stop

    @property
    def row_bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def counts(self) -> bool:
        """Whether the features are raw counts, not real values."""
        return np.dtype(self.dtype).kind == "u"


@dataclass(frozen=True)
class Parameters:
    """Something learned, as plain data: JSON-ready settings and named arrays."""

    settings: dict[str, Any]
    arrays: dict[str, Array] = field(default_factory=dict)


def batches(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `count` rows."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def steady_product(rows: Array, matrix: Array) -> Array:
    """float32 rows @ matrix, where a row's result does not depend on the rows that came with it.

    BLAS rounds by the shape of a product, so rows are always multiplied STEADY_ROWS at once.
    """
    out = np.empty((len(rows), matrix.shape[1]), np.float32)
    for batch in batches(len(rows), STEADY_ROWS):
        count = batch.stop - batch.start
        block = rows[batch]
        if count < STEADY_ROWS:
            block = np.pad(block, [(0, STEADY_ROWS - count), (0, 0)])
        out[batch] = (block @ matrix)[:count]
    return out


def rows_within(budget: int, row_bytes: int, most: int = 256) -> int:
    """How many rows make a batch of about `budget` bytes."""
    return max(1, min(most, budget // row_bytes))
