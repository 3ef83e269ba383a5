"""The linear SVM head, and the choice of its C."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np

from hybridnet_cli.arrays import Array, Layout, Parameters, batches
from hybridnet_cli.features import Features
from hybridnet_cli.heads.rows import Rows
from hybridnet_cli.heads.solver import Solver, gram_rows
from hybridnet_cli.kernels.svm import GROUP, multiply, pack, zero_weights
from hybridnet_cli.parallel import in_threads
from hybridnet_cli.progress import log, progress
from hybridnet_cli.sampling import folds
from hybridnet_cli.settings.heads import SvmSettings

FEW_ROWS = 2500  # Up to here the Gram matrix pays, and every fold is tried, not just the first.
FOLDS = 5
TOLERANCE = 0.1  # Of the projected gradient, as in liblinear. Few rows can afford a tenth of it.
C_POWERS = 3  # C stays within this many powers of ten of 1 / (a row's squared length).
LEAST_GAIN = 0.02  # The search ends once a step lowers the validation loss by less than this.

Trial = tuple[list[Solver], Array, Array]  # a fold: its solvers, training rows and held-out rows


@dataclass(frozen=True)
class Svm:
    layout: Layout
    weights: Array  # float32 classes × D, over normalised features
    bias: Array
    notes: dict[str, Any]

    @classmethod
    def train(cls, features: Features, labels: Array, settings: SvmSettings, seed: int) -> Self:
        rows = Rows(features)
        few = len(rows) <= FEW_ROWS
        gram, tolerance = few and rows.stored > len(rows) ** 2, TOLERANCE / (10 if few else 1)
        problem = gram_rows(rows) if gram else rows

        def start() -> list[Solver]:
            count = int(labels.max()) + 1
            groups = batches(count, ceil(count / ceil(count / GROUP)))
            return [Solver(problem, gram, labels, classes, seed) for classes in groups]

        notes: dict[str, Any] = {"c": settings.c}
        solvers = start()
        if settings.c is None:
            splits = folds(labels, FOLDS, seed)[: FOLDS if few else 1]
            trials = [(start() if k else solvers, *split) for k, split in enumerate(splits)]
            notes = _choose_c(trials, labels, float(rows.packed.squares.mean()), 2 * tolerance)

        def finish(solver: Solver) -> Array:
            if not solver.solve(np.arange(len(rows)), notes["c"], tolerance):
                log.warning(
                    f"the SVM has not fully converged at C = {notes['c']:g}; try a lower --c"
                )
            return solver.weights_over(rows)

        weights = np.concatenate(list(in_threads(finish, solvers)))
        bias = np.concatenate([solver.bias[: solver.size] for solver in solvers])
        return cls(features.layout, weights, bias, notes)

    @cached_property
    def _grouped(self) -> list[Array]:
        grouped = []
        for classes in batches(len(self.bias), GROUP):
            grouped.append(zero_weights(self.layout.size))
            grouped[-1][:, : classes.stop - classes.start] = self.weights[classes].T
        return grouped

    def scores(self, features: Array) -> Array:
        """Decision values, N × classes."""
        rows = pack(features, len(self.layout.views))
        out = np.empty((len(self._grouped), len(features), GROUP), np.float32)
        for weights, products in zip(self._grouped, out, strict=True):
            multiply(rows, np.arange(len(features)), weights, products)
        return np.hstack(list(out))[:, : len(self.bias)] + self.bias

    def parameters(self) -> Parameters:
        return Parameters(self.notes, {"weights": self.weights, "bias": self.bias})

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        return cls(layout, stored.arrays["weights"], stored.arrays["bias"], stored.settings)


def _choose_c(
    trials: list[Trial], labels: Array, square: float, tolerance: float
) -> dict[str, Any]:
    """Move C by powers of ten, up or else down, while the held-out squared hinge loss falls.

    The loss moves with every row, so it is a steadier guide than the count of mistakes.
    """
    start = -round(np.log10(square or 1))
    if not trials:
        return {"c": 10.0 ** (start + 1)}
    truth = np.concatenate([labels[held] for _, _, held in trials])

    def validate(power: int) -> tuple[float, float]:
        """The loss and the accuracy."""

        def of_trial(trial: Trial) -> Array:
            def of_group(solver: Solver) -> Array:
                solver.solve(trial[1], 10.0**power, tolerance)
                return solver.scores(trial[2])

            return np.hstack(list(in_threads(of_group, trial[0])))

        scores = np.vstack(list(in_threads(of_trial, trials)))
        signs = np.where(truth[:, None] == np.arange(scores.shape[1]), 1, -1)
        advance()
        return np.square(np.maximum(0, 1 - signs * scores)).mean(), np.mean(
            scores.argmax(1) == truth
        )

    with progress("choosing C", None, "values") as advance:
        power, best = start, validate(start)
        for step in (1, -1):
            while abs(power - start) < C_POWERS:
                found = validate(power + step)
                if found[0] >= best[0] * (1 - LEAST_GAIN):
                    break
                power, best = power + step, found
            if power != start:
                break
    return {"c": 10.0**power, "validation_accuracy": float(best[1])}
