"""Views, how each is normalised, and how they lie in a row of features."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from hybridnet_cli.runtime.arrays import Array

HELLINGER, NONE = "hellinger", "none"


@dataclass(frozen=True)
class View:
    """cells × width features of one kind.

    A head sees `weight` times the normalised values. The Hellinger normalisation is for counts: it
    takes their square roots and scales the view to unit length.
    """

    name: str
    cells: int
    width: int
    dtype: str = field(default="float32", compare=False)  # the narrowest that holds its values
    normalization: str = NONE
    weight: float = 1
    largest: int = field(default=0, compare=False)  # of a view of counts, while it is computed

    @property
    def size(self) -> int:
        return self.cells * self.width

    def unscaled(self, values: Array, out: Array | None = None) -> Array:
        """The first step of normalising, which takes each value by itself. Gives float32."""
        step = np.sqrt if self.normalization == HELLINGER else np.positive
        return step(values, out=out, dtype=np.float32)

    def scale(self, squares: Any) -> Any:
        """The second step: the factor for each row, from its squared length after the first.

        `squares` may be a NumPy array or a torch tensor.
        """
        exponent = -0.5 if self.normalization == HELLINGER else 0
        return self.weight * squares.clip(1) ** exponent

    def scales(self, values: Array) -> Array:
        """float32 N×1: `scale` for this view's values N×size."""
        narrow = values.dtype == np.uint8 and self.size < 2**24  # Then uint32 is safe, and quicker.
        totals = values.sum(axis=1, dtype=np.uint32 if narrow else np.float64, keepdims=True)
        return self.scale(totals.astype(float)).astype(np.float32)


@dataclass(frozen=True)
class Layout:
    """The shape of a row of features: for each copy of the image, its views one after another."""

    views: tuple[View, ...]
    copies: int = 1

    @classmethod
    def plain(cls, name: str, width: int) -> Self:
        """A row of real values with no further structure."""
        return cls((View(name, 1, width),))

    @cached_property
    def dtype(self) -> str:
        """The type of a row: unsigned if all its views are counts, and else float32."""
        if any(view.normalization != HELLINGER or view.dtype[0] != "u" for view in self.views):
            return "float32"
        return np.result_type(*{view.dtype for view in self.views}).name

    def describe(self) -> dict[str, Any]:
        """As a file keeps it. A view's normalisation and weight are left out where usual."""
        usual = {"normalization": _usual_normalization(self.dtype), "weight": 1}
        views = [asdict(view) for view in self.views]
        for view in views:
            del view["dtype"], view["largest"]
        views = [{k: v for k, v in view.items() if v != usual.get(k)} for view in views]
        return {"views": views, "dtype": self.dtype, "copies": self.copies}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        usual = {"dtype": stored["dtype"], "normalization": _usual_normalization(stored["dtype"])}
        return cls(tuple(View(**usual | view) for view in stored["views"]), stored["copies"])

    @property
    def single(self) -> Self:
        """The layout of one copy."""
        return replace(self, copies=1)

    @cached_property
    def spans(self) -> list[slice]:
        """Where each view of each copy lies."""
        ends = accumulate((view.size for view in self.views * self.copies), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def placed_views(self) -> list[tuple[View, slice]]:
        return list(zip(self.views * self.copies, self.spans, strict=True))

    @property
    def size(self) -> int:
        return self.spans[-1].stop

    @property
    def row_bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def has_counts(self) -> bool:
        return any(view.normalization == HELLINGER for view in self.views)

    def normalize(self, rows: Array, out: Array | None = None) -> Array:
        """Rows N×D as a head sees them, in float32."""
        out = np.empty(rows.shape, np.float32) if out is None else out
        for view, span in self.placed_views:
            view.unscaled(rows[:, span], out[:, span])
            out[:, span] *= view.scales(rows[:, span])
        return out


def counts_view(name: str, cells: int, width: int, largest: int) -> View:
    """A view of counts from 0 to `largest`."""
    return View(name, cells, width, np.min_scalar_type(largest).name, HELLINGER, largest=largest)


def _usual_normalization(dtype: str) -> str:
    return HELLINGER if np.dtype(dtype).kind == "u" else NONE
