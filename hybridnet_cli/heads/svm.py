"""The linear SVM head, and the choice of its C."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np

from hybridnet_cli.arrays import Array, Layout, Parameters, batches
from hybridnet_cli.context import Context
from hybridnet_cli.features import Copies, Features
from hybridnet_cli.heads import ridge
from hybridnet_cli.heads.rows import Rows
from hybridnet_cli.heads.solver import Solver, combined, gram_matrix, gram_rows
from hybridnet_cli.kernels.svm import GROUP, SLAB, multiply, pack, zero_weights
from hybridnet_cli.memory import room
from hybridnet_cli.parallel import in_threads
from hybridnet_cli.progress import log, progress
from hybridnet_cli.sampling import class_weights, folds
from hybridnet_cli.settings.heads import SvmSettings

FEW_ROWS = 2500  # Up to here the Gram matrix pays, and every fold is tried, not just the first.
FOLDS = 5
TOLERANCE = 0.1  # Of the projected gradient, as in liblinear. Few rows can afford a tenth of it.
MOST_PASSES = 1000
TRIAL_PASSES, TRIAL_WORK = 12, 1e9  # A candidate C gets this many passes, or values, if more.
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
    def train(
        cls, features: Copies, labels: Array, settings: SvmSettings, context: Context
    ) -> Self:
        count = int(labels.max()) + 1
        groups = batches(count, ceil(count / ceil(count / GROUP)))
        squares = settings.loss == "squares"
        free = room(context.memory, _working_bytes(features, len(groups), squares))
        # The Gram matrix is made by slabs. Descent on the rows themselves is quicker without.
        rows = Rows(
            features, free, SLAB if squares or len(features) <= FEW_ROWS else features.layout.size
        )
        shares = class_weights(labels, settings.balance)[labels].astype(float)
        if not squares:
            found = _by_hinge(features, rows, labels, shares, groups, settings.c, context.seed)
            return cls(features.layout, *found)
        factors, notes = ridge.fit(gram_matrix(rows), labels, shares, features.each, settings.c)
        weights = np.concatenate(list(in_threads(lambda g: combined(rows, factors[:, g]), groups)))
        return cls(features.layout, weights, factors.sum(axis=0).astype(np.float32), notes)

    @cached_property
    def _grouped(self) -> list[Array]:
        grouped = []
        for classes in batches(len(self.bias), GROUP):
            grouped.append(zero_weights(self.layout.size))
            grouped[-1][:, : classes.stop - classes.start] = self.weights[classes].T
        return grouped

    def scores(self, features: Array) -> Array:
        """Decision values, N × classes."""
        rows = pack(features, self.layout, SLAB)
        out = np.empty((len(self._grouped), len(features), GROUP), np.float32)
        for weights, products in zip(self._grouped, out, strict=True):
            multiply(rows, np.arange(len(features)), weights, products)
        return np.hstack(list(out))[:, : len(self.bias)] + self.bias

    def parameters(self) -> Parameters:
        return Parameters(self.notes, {"weights": self.weights, "bias": self.bias})

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        return cls(layout, stored.arrays["weights"], stored.arrays["bias"], stored.settings)


def _working_bytes(features: Features, groups: int, squares: bool) -> int:
    """What training takes beside the rows: a few copies of the solvers, and any Gram matrix."""
    rows, columns = len(features), features.layout.size
    pair = 44 if squares else 9 if rows <= FEW_ROWS else 0
    gram = rows * (rows * pair + 4 * SLAB) if pair else 0
    return 4 * groups * 4 * GROUP * (columns + 2 * rows) + gram


def _by_hinge(
    features: Copies,
    rows: Rows,
    labels: Array,
    shares: Array,
    groups: list[slice],
    c: float | None,
    seed: int,
) -> tuple[Array, Array, dict[str, Any]]:
    """Weights, biases and notes."""
    few = len(rows) <= FEW_ROWS
    gram, tolerance = few and rows.stored > len(rows) ** 2, TOLERANCE / (10 if few else 1)
    problem = gram_rows(rows) if gram else rows

    def start() -> list[Solver]:
        return [Solver(problem, gram, labels, classes, seed) for classes in groups]

    power = -round(np.log10(rows.packed.squares.mean() or 1))
    notes: dict[str, Any] = {"c": c or 10.0 ** (power + 1)}
    solvers = start()
    splits = folds(labels[:: features.each], FOLDS, seed)[: FOLDS if few else 1]
    if c is None and splits:
        trials = [(start(), features.of(kept), features.of(held)) for kept, held in splits]
        best = _choose_c(trials, labels, shares, features.each, power, 2 * tolerance)
        notes = {"c": 10.0**best.power, "validation_accuracy": best.accuracy}
        solvers = best.trials[0][0]

    def finish(solver: Solver) -> Array:
        if not solver.solve(np.arange(len(rows)), notes["c"] * shares, tolerance, MOST_PASSES):
            log.warning(f"the SVM has not fully converged at C = {notes['c']:g}; try a lower --c")
        return solver.weights_over(rows)

    weights = np.concatenate(list(in_threads(finish, solvers)))
    bias = np.concatenate([solver.bias[: solver.size] for solver in solvers])
    return weights, bias, notes


@dataclass(frozen=True)
class _Candidate:
    power: int  # C is ten to this power
    trials: list[Trial]
    loss: float
    accuracy: float


def _choose_c(
    trials: list[Trial], labels: Array, shares: Array, copies: int, start: int, tolerance: float
) -> _Candidate:
    """Move C by powers of ten, up or else down, while the held-out squared hinge loss falls.

    The loss moves with every row, so it is a steadier guide than the count of mistakes. Each
    candidate has a bounded number of passes: one that needs more is fitting noise.
    """
    tested = np.concatenate([held for _, _, held in trials])
    truth = labels[tested]
    passes = min(MOST_PASSES, max(TRIAL_PASSES, TRIAL_WORK / max(1, trials[0][0][0].rows.stored)))

    def validate(power: int, begun: list[Trial]) -> _Candidate:
        def of_trial(trial: Trial) -> Array:
            def of_group(solver: Solver) -> Array:
                solver.solve(trial[1], 10.0**power * shares, tolerance, passes)
                return solver.scores(trial[2])

            return np.hstack(list(in_threads(of_group, trial[0])))

        own = [([each.copy() for each in solvers], kept, held) for solvers, kept, held in begun]
        scores = np.vstack(list(in_threads(of_trial, own)))
        signs = np.where(truth[:, None] == np.arange(scores.shape[1]), 1, -1)
        loss = np.square(np.maximum(0, 1 - signs * scores)).mean(axis=1) @ shares[tested]
        guesses = scores.reshape(-1, copies, scores.shape[1]).mean(axis=1).argmax(axis=1)
        advance()
        return _Candidate(power, own, loss, float(np.mean(guesses == truth[::copies])))

    with progress("choosing C", None, "values") as advance:
        best = validate(start, trials)
        for step in (1, -1):
            while abs(best.power - start) < C_POWERS:
                found = validate(best.power + step, best.trials)
                if found.loss >= best.loss * (1 - LEAST_GAIN):
                    break
                best = found
            if best.power != start:
                break
    return best
