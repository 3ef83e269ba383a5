"""The linear SVM head."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, ClassVar, Self

import numpy as np

from hybridnet_cli.features.gram import gram_of_packed
from hybridnet_cli.features.packed import PackedRows, pack
from hybridnet_cli.features.rows import Copies, Features, batch_rows
from hybridnet_cli.features.views import Layout
from hybridnet_cli.heads.hinge import fit_hinge
from hybridnet_cli.kernels.svm import SLAB, multiply, zero_weights
from hybridnet_cli.kernels.vectors import GROUP
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.memory import free_memory
from hybridnet_cli.runtime.threads import in_threads, thread_count
from hybridnet_cli.selection.folds import Folds
from hybridnet_cli.selection.heldout import HeldOutScores
from hybridnet_cli.selection.ridge import FEW_ROWS, fit_ridge
from hybridnet_cli.settings.heads import SvmSettings


@dataclass(frozen=True)
class Svm:
    gives_probabilities: ClassVar[bool] = False

    layout: Layout
    weights: Array  # float32 classes × D, over normalised features
    bias: Array
    notes: dict[str, Any]

    @classmethod
    def train(
        cls, features: Copies, folds: Folds, settings: SvmSettings, context: Context
    ) -> tuple[Self, HeldOutScores | None]:
        count = int(folds.labels.max()) + 1
        bundles = batches(count, ceil(count / ceil(count / GROUP)))  # classes solved together
        squares = settings.loss == "squares"
        free = free_memory(context.memory, _working_bytes(features, len(bundles), squares))
        # The Gram matrix is made by slabs. Descent on the rows themselves is quicker without.
        slab = SLAB if squares or len(features) <= FEW_ROWS else features.layout.size
        rows, held_out = PackedRows(features, free, slab), None
        if squares:
            dual, c, held_out = fit_ridge(gram_of_packed(rows), folds, settings.balance, settings.c)
            sums = in_threads(lambda classes: rows.weighted_sums(dual[:, classes]), bundles)
            weights, bias = np.concatenate(list(sums)), dual.sum(axis=0).astype(np.float32)
        else:
            weights, bias, c, held_out = fit_hinge(features, rows, folds, bundles, settings)
        notes = {"c": c}
        if held_out and len(held_out.rows) and not settings.c:
            notes["validation_accuracy"] = held_out.accuracy
        return cls(features.layout, weights, bias, notes), held_out

    @cached_property
    def _grouped(self) -> list[Array]:
        grouped = []
        for classes in batches(len(self.bias), GROUP):
            grouped.append(zero_weights(self.layout.size))
            grouped[-1][:, : classes.stop - classes.start] = self.weights[classes].T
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
        return Parameters(self.notes, {"weights": self.weights, "bias": self.bias})

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        return cls(layout, stored.arrays["weights"], stored.arrays["bias"], stored.settings)


def _working_bytes(features: Features, bundles: int, squares: bool) -> int:
    """The memory that training takes apart from the rows: the solvers, and any Gram matrix."""
    rows, columns = len(features), features.layout.size
    pair = 44 if squares else 28 if rows <= FEW_ROWS else 0
    gram = rows * (rows * pair + 8 * SLAB * thread_count()) if pair else 0
    return 4 * bundles * 4 * GROUP * (columns + 2 * rows) + gram
