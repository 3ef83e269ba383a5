"""The linear SVM head."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, ClassVar, Self

import numpy as np

from hybridnet_cli.features.gram import gram_of_packed
from hybridnet_cli.features.packed import PackedRows, pack
from hybridnet_cli.features.rows import Copies, Features, batch_rows
from hybridnet_cli.features.views import Layout
from hybridnet_cli.kernels.svm import SLAB, multiply, zero_weights
from hybridnet_cli.kernels.vectors import GROUP
from hybridnet_cli.learn.heads.hinge import fit_hinge
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.ridge import FEW_ROWS, Ridge, fit_ridge
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.memory import free_memory
from hybridnet_cli.runtime.threads import in_threads, thread_count
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.validation.splits import Folds

MOST_EXACT_WEIGHTS = 2**25  # They take 128 MiB.


@dataclass(frozen=True)
class Svm:
    gives_probabilities: ClassVar[bool] = False

    layout: Layout
    stored: Array  # classes × D: float32 weights, or int8 ones that `scales` multiply
    scales: Array | None  # classes × 1
    bias: Array
    notes: dict[str, Any]

    @classmethod
    def train(
        cls, features: Copies, folds: Folds, settings: SvmSettings, context: Context
    ) -> tuple[Self, HeldOutScores | None]:
        if settings.loss == "squares":
            rows = _packed(features, folds.labels.max() + 1, context, pair_bytes=44)
            ridge = fit_ridge(gram_of_packed(rows), folds, settings.balance, settings.c)
            return cls.of_ridge(features, ridge, settings, context, rows), ridge.held_out
        bundles, few = _bundles(count := int(folds.labels.max()) + 1), len(features) <= FEW_ROWS
        rows = _packed(features, count, context, pair_bytes=28 * few)
        solution, bias, c, held_out = fit_hinge(features, rows, folds, bundles, settings)
        stored, scales = _joined((solution[b] for b in bundles), bundles, features.layout.size)
        return cls(features.layout, stored, scales, bias, _notes(c, held_out, settings)), held_out

    @classmethod
    def of_ridge(
        cls,
        features: Features,
        ridge: Ridge,
        settings: SvmSettings,
        context: Context,
        rows: PackedRows | None = None,
    ) -> Self:
        """From the dual coefficients of these features. `rows` has them, if they are packed."""
        dual, bundles = ridge.coefficients, _bundles(ridge.coefficients.shape[1])
        packed = rows or _packed(features, dual.shape[1], context, pair_bytes=0)
        parts = in_threads(lambda classes: packed.weighted_sums(dual[:, classes]), bundles)
        stored, scales = _joined(parts, bundles, features.layout.size)
        notes = _notes(ridge.c, ridge.held_out, settings)
        return cls(features.layout, stored, scales, dual.sum(axis=0).astype(np.float32), notes)

    def weights(self, classes: slice = slice(None)) -> Array:
        """float32 classes × D, over normalised features."""
        own = self.stored[classes]
        return own if self.scales is None else own * self.scales[classes]

    @cached_property
    def _grouped(self) -> list[Array]:
        grouped = []
        for classes in batches(len(self.bias), GROUP):
            grouped.append(zero_weights(self.layout.size))
            grouped[-1][:, : classes.stop - classes.start] = self.weights(classes).T
        return grouped

    def scores(self, features: Array) -> Array:
        """Decision values, N × classes."""
        out = np.empty((len(self._grouped), len(features), GROUP), np.float32)
        for batch in batches(len(features), batch_rows(self.layout)):
            rows = pack(features[batch], self.layout, SLAB)
            for weights, products in zip(self._grouped, out, strict=True):
                multiply(rows, np.arange(len(rows.squares)), weights, products[batch])
        return np.hstack(list(out))[:, : len(self.bias)] + self.bias

    def parameters(self) -> Parameters:
        scales = {} if self.scales is None else {"scales": self.scales}
        return Parameters(self.notes, {"weights": self.stored, "bias": self.bias} | scales)

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        arrays = stored.arrays
        return cls(layout, arrays["weights"], arrays.get("scales"), arrays["bias"], stored.settings)


def _joined(parts: Iterable[Array], bundles: list[slice], size: int) -> tuple[Array, Array | None]:
    """The bundles' weights in one array. Very many are rounded to a byte each, with a scale.

    A score sums thousands of weights, so their rounding errors all but cancel.
    """
    if bundles[-1].stop * size <= MOST_EXACT_WEIGHTS:
        return np.concatenate(list(parts)), None
    stored, scales = np.empty((bundles[-1].stop, size), np.int8), []
    for classes, part in zip(bundles, map(np.ascontiguousarray, parts), strict=True):
        scales.append(abs(part).max(axis=1, keepdims=True).clip(1e-30) / 127)
        stored[classes] = np.rint(part / scales[-1])
    return stored, np.concatenate(scales)


def _bundles(classes: int) -> list[slice]:
    """The classes that are solved together."""
    return batches(classes, ceil(classes / ceil(classes / GROUP)))


def _packed(features: Features, classes: int, context: Context, pair_bytes: int) -> PackedRows:
    """The rows, leaving memory for the solvers and for a Gram matrix of so many bytes an entry."""
    rows, columns = len(features), features.layout.size
    solvers = 16 * len(_bundles(classes)) * GROUP * (columns + 2 * rows)
    gram = rows * (rows * pair_bytes + 8 * SLAB * thread_count()) if pair_bytes else 0
    # A Gram matrix is made by slabs. Work on the rows themselves is quicker without.
    slab = SLAB if pair_bytes else columns
    return PackedRows(features, free_memory(context.memory, solvers + gram), slab)


def _notes(c: float, held_out: HeldOutScores | None, settings: SvmSettings) -> dict[str, Any]:
    if held_out and len(held_out.rows) and not settings.c:
        return {"c": c, "validation_accuracy": held_out.accuracy}
    return {"c": c}
