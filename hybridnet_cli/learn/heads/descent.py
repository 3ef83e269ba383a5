"""This module trains the SVM by coordinate descent, and chooses its C."""

from dataclasses import dataclass, replace

import numpy as np

from hybridnet_cli.features.packed import PackedVectors
from hybridnet_cli.features.vectors import Copies
from hybridnet_cli.learn.heads.solver import Centring, Solver, packed_gram
from hybridnet_cli.learn.ridge import MAX_GRAM_SIZE
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import Split, class_weights

# The number of folds for validating C. Above MAX_GRAM_SIZE vectors, only the first is used.
FOLDS = 5
# The solver stops once no projected gradient exceeds this, as in liblinear, or else after this many
# passes. With few vectors it can afford a tenth of the tolerance.
TOLERANCE = 0.1
MAX_PASSES = 1000
# A trial of one C may make this many passes, or more while it visits no more values than this.
MIN_TRIAL_PASSES = 12
TRIAL_VALUE_BUDGET = 1e9
# C stays within this many powers of ten of 1 / (the variance of the vectors).
MAX_C_STEPS = 3
# The search ends once a step lowers the validation loss by less than this share. Smaller gains
# would cost more trials, and may be noise.
MIN_GAIN = 0.02


def fit_by_descent(
    features: Copies,
    vectors: PackedVectors,
    targets: Targets,
    output_groups: list[slice],
    settings: SvmSettings,
) -> tuple[Array, Array, float, HeldOutScores | None]:
    """Train an SVM for each output, on features of which `vectors` is the packed form.

    Each of the `output_groups` is some outputs that are solved at once. Returns the weights, the
    biases, C, and the held-out scores if any class can spare an image.
    """
    folds = targets.folds
    labels = folds.labels.repeat(features.per_image)
    is_hinge = settings.loss != "squares"
    encoded, offsets = targets.centred()
    # The solver's tolerance suits targets of about 1.
    scales = np.ones(len(offsets)) if is_hinge else encoded.std(axis=0).clip(1e-30)
    wanted = (encoded / scales).astype(np.float32).repeat(features.per_image, axis=0)
    sample_weights = class_weights(labels, bool(settings.balance))[labels].astype(float)
    has_few_vectors = len(vectors) <= MAX_GRAM_SIZE
    tolerance = TOLERANCE / 10 if has_few_vectors else TOLERANCE

    # The solver works on the Gram matrix where that has fewer values than the vectors have.
    uses_gram = has_few_vectors and vectors.value_count > len(vectors) ** 2
    matrix = packed_gram(vectors) if uses_gram else vectors
    centring = Centring.of(vectors)

    def new_solvers() -> list[Solver]:
        return [
            Solver(matrix, uses_gram, centring, wanted, is_hinge, outputs, folds.seed)
            for outputs in output_groups
        ]

    start_exponent = -round(np.log10(centring.variance or 1))
    c = settings.c or 10.0 ** (start_exponent + 1)
    solvers = new_solvers()
    held_out = None

    splits = folds.k_fold(FOLDS)
    if not has_few_vectors:
        splits = splits[:1]
    if splits:
        validation = _Validation(
            features, splits, labels, wanted, is_hinge, sample_weights, 2 * tolerance
        )
        solvers_by_split = [new_solvers() for _ in splits]
        if settings.c:
            best = validation.try_c(c, solvers_by_split)
        else:
            best = validation.choose_c(start_exponent, solvers_by_split)
        c = best.c
        held_out = replace(best.held_out, scores=best.held_out.scores * scales + offsets)
        # Starting from a fold's solution saves most of the work, where there is much.
        if not settings.c or not has_few_vectors:
            solvers = best.solvers_by_split[0]

    def solve_on_all(solver: Solver) -> tuple[Array, Array]:
        if not solver.solve(np.arange(len(vectors)), c * sample_weights, tolerance, MAX_PASSES):
            note(f"the SVM has not fully converged at C = {c:g}; try a lower --c")
        return solver.solution(vectors)

    solutions = list(in_threads(solve_on_all, solvers))
    all_weights = np.concatenate([weights for weights, _ in solutions])
    all_biases = np.concatenate([biases for _, biases in solutions])
    all_weights *= scales[:, None]
    return all_weights, (all_biases * scales + offsets).astype(np.float32), c, held_out


@dataclass(frozen=True)
class _Trial:
    """The result of validating one value of C."""

    c: float
    solvers_by_split: list[list[Solver]]  # within a split, one for each group of classes
    loss: float
    held_out: HeldOutScores


@dataclass(frozen=True)
class _Validation:
    """The splits on which values of C are tried."""

    features: Copies
    splits: list[Split]
    labels: Array  # one for each vector, as are the targets and the sample weights
    targets: Array
    is_hinge: bool
    sample_weights: Array
    tolerance: float

    def choose_c(self, start_exponent: int, solvers_by_split: list[list[Solver]]) -> _Trial:
        """Move C by powers of ten, up or else down, while the held-out loss falls.

        The loss moves with every vector, so it is a steadier guide than the count of mistakes.
        """
        with progress("choosing C", None, "values") as advance:
            exponent = start_exponent
            best = self.try_c(10.0**exponent, solvers_by_split)
            for step in (1, -1):
                while abs(exponent - start_exponent) < MAX_C_STEPS:
                    advance()
                    trial = self.try_c(10.0 ** (exponent + step), best.solvers_by_split)
                    if trial.loss >= best.loss * (1 - MIN_GAIN):
                        break
                    best = trial
                    exponent += step
                if exponent != start_exponent:  # A larger C was better, so none smaller is tried.
                    break
        return best

    def try_c(self, c: float, warm_starts: list[list[Solver]]) -> _Trial:
        """Validate one C, starting from copies of these solvers.

        The number of passes is bounded, because a C that needs more is fitting noise.
        """
        solvers_by_split = []
        for solvers in warm_starts:
            solvers_by_split.append([solver.copy() for solver in solvers])

        values_per_pass = max(1, solvers_by_split[0][0].matrix.value_count)
        passes = min(MAX_PASSES, max(MIN_TRIAL_PASSES, TRIAL_VALUE_BUDGET / values_per_pass))

        def score_split(number: int) -> Array:
            return self._solve_and_score(self.splits[number], solvers_by_split[number], c, passes)

        scores = np.vstack(list(in_threads(score_split, range(len(self.splits)))))
        tested_images = np.concatenate([split.test for split in self.splits])
        tested = self.features.indices_of(tested_images)
        loss = _losses(scores, self.targets[tested], self.is_hinge) @ self.sample_weights[tested]

        image_labels = self.labels[tested][:: self.features.per_image]
        held_out = HeldOutScores.of_copies(tested_images, scores, image_labels)
        return _Trial(c, solvers_by_split, float(loss), held_out)

    def _solve_and_score(
        self, split: Split, solvers: list[Solver], c: float, passes: float
    ) -> Array:
        """Fit solvers to a split's training images, and score each copy of its test images."""
        train = self.features.indices_of(split.train)
        test = self.features.indices_of(split.test)

        def score_output_group(solver: Solver) -> Array:
            solver.solve(train, c * self.sample_weights, self.tolerance, passes)
            return solver.scores(test)

        return np.hstack(list(in_threads(score_output_group, solvers)))


def _losses(scores: Array, targets: Array, is_hinge: bool) -> Array:
    """Return each vector's squared loss, as the mean over the outputs."""
    errors = np.maximum(0, 1 - targets * scores) if is_hinge else scores - targets
    return np.square(errors).mean(axis=1)
