"""Training the SVM with the squared hinge loss, and choosing its C."""

from dataclasses import dataclass

import numpy as np

from hybridnet_cli.features.packed import PackedVectors
from hybridnet_cli.features.vectors import Copies
from hybridnet_cli.learn.heads.solver import Centre, Solver, gram_rows
from hybridnet_cli.learn.ridge import MAX_GRAM_SIZE
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import Folds, Split, class_weights

FOLDS = 5  # All are used up to MAX_GRAM_SIZE rows, and above that only the first.
TOLERANCE = 0.1  # Of the projected gradient, as in liblinear. Few rows can afford a tenth of it.
MOST_PASSES = 1000
TRIAL_PASSES, TRIAL_WORK = 12, 1e9  # A trial of C gets this many passes or values visited.
C_POWERS = 3  # C stays within this many powers of ten of 1 / (the rows' variance).
LEAST_GAIN = 0.02  # The search ends once a step lowers the validation loss by less than this.


def fit_hinge(
    features: Copies, rows: PackedVectors, folds: Folds, bundles: list[slice], settings: SvmSettings
) -> tuple[Array, Array, float, HeldOutScores | None]:
    """The weights, the biases, C, and the held-out scores if any class can spare an image."""
    labels, few = folds.labels.repeat(features.per_image), len(rows) <= MAX_GRAM_SIZE
    weights = class_weights(labels, bool(settings.balance))[labels].astype(float)
    gram, tolerance = few and rows.value_count > len(rows) ** 2, TOLERANCE / (10 if few else 1)
    problem, centre = gram_rows(rows) if gram else rows, Centre.of(rows)

    def start() -> list[Solver]:
        return [Solver(problem, gram, centre, labels, classes, folds.seed) for classes in bundles]

    power = -round(np.log10(centre.variance or 1))
    c, solvers, held_out = settings.c or 10.0 ** (power + 1), start(), None
    if splits := folds.k_fold(FOLDS)[: FOLDS if few else 1]:
        validation = _Validation(features, splits, labels, weights, 2 * tolerance)
        begun = [start() for _ in splits]
        best = validation.attempt(c, begun) if settings.c else validation.choose_c(begun, power)
        c, held_out = best.c, best.held_out
        # Starting from a fold's solution saves most of the work, where there is much.
        solvers = solvers if settings.c and few else best.solvers[0]

    def finish(solver: Solver) -> tuple[Array, Array]:
        if not solver.solve(np.arange(len(rows)), c * weights, tolerance, MOST_PASSES):
            note(f"the SVM has not fully converged at C = {c:g}; try a lower --c")
        return solver.solution(rows)

    solution, bias = map(np.concatenate, zip(*in_threads(finish, solvers), strict=True))
    return solution, bias, c, held_out


@dataclass(frozen=True)
class _Trial:
    c: float
    solvers: list[list[Solver]]  # by split, then by bundle of classes
    loss: float
    held_out: HeldOutScores


@dataclass(frozen=True)
class _Validation:
    features: Copies
    splits: list[Split]
    labels: Array  # one for each row, as are the weights
    weights: Array
    tolerance: float

    def choose_c(self, solvers: list[list[Solver]], start: int) -> _Trial:
        """Move C by powers of ten, up or else down, while the held-out squared hinge loss falls.

        The loss moves with every row, so it is a steadier guide than the count of mistakes.
        """
        with progress("choosing C", None, "values") as advance:
            best, power = self.attempt(10.0**start, solvers), start
            for step in (1, -1):
                while abs(power - start) < C_POWERS:
                    advance()
                    found = self.attempt(10.0 ** (power + step), best.solvers)
                    if found.loss >= best.loss * (1 - LEAST_GAIN):
                        break
                    best, power = found, power + step
                if power != start:
                    break
        return best

    def attempt(self, c: float, warm_start: list[list[Solver]]) -> _Trial:
        """Validate one C, in a bounded number of passes: one that needs more is fitting noise."""
        solvers = [[each.copy() for each in own] for own in warm_start]
        affordable = TRIAL_WORK / max(1, solvers[0][0].rows.value_count)
        passes = min(MOST_PASSES, max(TRIAL_PASSES, affordable))

        def of_split(number: int) -> Array:
            train, test = map(self.features.indices_of, self.splits[number])

            def of_bundle(solver: Solver) -> Array:
                solver.solve(train, c * self.weights, self.tolerance, passes)
                return solver.scores(test)

            return np.hstack(list(in_threads(of_bundle, solvers[number])))

        scores = np.vstack(list(in_threads(of_split, range(len(self.splits)))))
        images = np.concatenate([split.test for split in self.splits])
        tested = self.features.indices_of(images)
        truth = self.labels[tested]
        signs = np.where(truth[:, None] == np.arange(scores.shape[1]), 1, -1)
        loss = np.square(np.maximum(0, 1 - signs * scores)).mean(axis=1) @ self.weights[tested]
        held_out = HeldOutScores.of_copies(images, scores, truth[:: self.features.per_image])
        return _Trial(c, solvers, loss, held_out)
