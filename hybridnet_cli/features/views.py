"""A view is one kind of features, and a layout says how views lie in a feature vector."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from hybridnet_cli.runtime.arrays import Array

# The ways in which a view can be normalised.
HELLINGER = "hellinger"
NONE = "none"
# A family whose values are real stores them as counts from 0 to this, which take one byte each.
MAX_COUNT = 255


@dataclass(frozen=True)
class View:
    """Features of one kind, of which each of `cells` places in the image has `width`.

    A head sees `weight` times the normalised values. The Hellinger normalisation is for counts: it
    takes their square roots and scales the view to unit length.
    """

    name: str
    cells: int
    width: int
    dtype: str = field(default="float32", compare=False)  # the narrowest that holds its values
    normalization: str = NONE
    weight: float = 1
    # For a view of counts, the largest that it can have. Files do not keep this.
    largest: int = field(default=0, compare=False)

    @property
    def size(self) -> int:
        """The number of its features."""
        return self.cells * self.width

    def unscaled(self, values: Array, out: Array | None = None) -> Array:
        """Take the first step of normalising, which treats each value alone and gives float32."""
        if self.normalization == HELLINGER:
            return np.sqrt(values, out=out, dtype=np.float32)
        return np.positive(values, out=out, dtype=np.float32)  # This only converts and copies.

    def scale_for(self, squared_lengths: Any) -> Any:
        """Return the factors of the second step, from the squared lengths after the first.

        They may be a NumPy array or a torch tensor.
        """
        exponent = -0.5 if self.normalization == HELLINGER else 0
        return self.weight * squared_lengths.clip(1) ** exponent

    def row_scales(self, values: Array) -> Array:
        """Return the factors of the second step, as float32 N×1, from the view's values N×size."""
        # The sum of the counts is the squared length of their roots. uint32 is quicker, where safe.
        fits_uint32 = values.dtype == np.uint8 and self.size < 2**24
        totals = values.sum(axis=1, dtype=np.uint32 if fits_uint32 else np.float64, keepdims=True)
        return self.scale_for(totals.astype(float)).astype(np.float32)


@dataclass(frozen=True)
class Layout:
    """The structure of a feature vector: for each copy of the image, one view after another."""

    views: tuple[View, ...]
    copies: int = 1

    @classmethod
    def plain(cls, name: str, width: int) -> Self:
        """Make the layout of a vector of real values that has no further structure."""
        return cls((View(name, cells=1, width=width),))

    @cached_property
    def dtype(self) -> str:
        """The type of a vector: unsigned if all its views are counts, and else float32."""
        for view in self.views:
            if view.normalization != HELLINGER or not view.dtype.startswith("u"):
                return "float32"
        dtypes = {view.dtype for view in self.views}
        return np.result_type(*dtypes).name

    @property
    def single(self) -> Self:
        """The layout of one copy."""
        return replace(self, copies=1)

    @cached_property
    def spans(self) -> list[slice]:
        """The columns of each view of each copy."""
        sizes = [view.size for view in self.views * self.copies]
        return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]

    @property
    def placed_views(self) -> list[tuple[View, slice]]:
        """Each view of each copy, with its columns."""
        return list(zip(self.views * self.copies, self.spans, strict=True))

    @property
    def size(self) -> int:
        """The number of values in a vector."""
        return self.spans[-1].stop

    @property
    def row_bytes(self) -> int:
        """The number of bytes in a vector."""
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def has_counts(self) -> bool:
        """Whether any of the views is of counts."""
        return any(view.normalization == HELLINGER for view in self.views)

    def normalize(self, features: Array, out: Array | None = None) -> Array:
        """Return features N×D as a head sees them, in float32."""
        if out is None:
            out = np.empty(features.shape, np.float32)
        for view, span in self.placed_views:
            view.unscaled(features[:, span], out=out[:, span])
            out[:, span] *= view.row_scales(features[:, span])
        return out

    def describe(self) -> dict[str, Any]:
        """Return the layout as a file keeps it, without default normalisations and weights."""
        descriptions = []
        for view in self.views:
            description = {"name": view.name, "cells": view.cells, "width": view.width}
            if view.normalization != _default_normalization(self.dtype):
                description["normalization"] = view.normalization
            if view.weight != 1:
                description["weight"] = view.weight
            descriptions.append(description)
        return {"views": descriptions, "dtype": self.dtype, "copies": self.copies}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a layout from the result of `describe`."""
        dtype = stored["dtype"]
        defaults = {"dtype": dtype, "normalization": _default_normalization(dtype)}
        views = [View(**(defaults | description)) for description in stored["views"]]
        return cls(tuple(views), stored["copies"])


def counts_view(name: str, cells: int, width: int, largest: int) -> View:
    """Make a view of counts from 0 to `largest`."""
    dtype = np.min_scalar_type(largest).name
    return View(name, cells, width, dtype, normalization=HELLINGER, largest=largest)


def _default_normalization(dtype: str) -> str:
    return HELLINGER if np.dtype(dtype).kind == "u" else NONE
