"""This solver fits linear SVMs in the dual, with the squared hinge loss or the squared error.

The objective is liblinear's, on centred vectors, because a part that all the vectors share would
shorten every step. The centring is implicit, so the vectors themselves stay sparse. The bias is the
weight of a constant feature, which is 1, or the vectors' standard deviation if that is more.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from hybridnet_cli.features.gram import gram_of_packed
from hybridnet_cli.features.packed import PackedVectors
from hybridnet_cli.features.vectors import ArrayFeatures
from hybridnet_cli.features.views import Layout
from hybridnet_cli.kernels.svm import descend, zero_weights
from hybridnet_cli.kernels.vectors import GROUP_SIZE
from hybridnet_cli.runtime.arrays import Array

# Vectors are not centred if their variance is below this share of their squared length, because
# little but rounding errors would be left.
MIN_VARIANCE_SHARE = 1e-3
# All the vectors are looked at again once the worst violation among the active ones has fallen to
# this share. A lower one saves whole passes, but may polish an active set that is wrong.
RECHECK_SHARE = 0.25


def packed_gram(vectors: PackedVectors) -> PackedVectors:
    """Return the vectors' Gram matrix, packed so that the solver can work on it in their place."""
    gram = gram_of_packed(vectors).astype(np.float32)
    gram_rows = PackedVectors(ArrayFeatures(gram, Layout.plain("gram", len(vectors))))
    gram_rows.packed.squares[:] = gram.diagonal()  # The solver needs the vectors' own lengths.
    return gram_rows


class Centring(NamedTuple):
    """What the solver needs to centre vectors without changing them.

    Once two vectors x and y are centred and have their constant feature, their product is
    x·y + 1 − shift(x) − shift(y).
    """

    mean: Array  # of the vectors
    variance: float
    shifts: Array  # for each vector, its product with the mean, less `offset`
    offset: float

    @classmethod
    def of(cls, vectors: PackedVectors) -> "Centring":
        """Measure these vectors. If they hardly vary, the result leaves them uncentred."""
        count = len(vectors)
        [mean] = vectors.weighted_sums(np.full((count, 1), 1 / count))
        mean_as_weights = zero_weights(vectors.columns)
        mean_as_weights[:, 0] = mean
        products = vectors.products(np.arange(count), mean_as_weights)[:, 0].astype(float)

        mean_squared_length = float(vectors.packed.squares.mean())
        variance = mean_squared_length - products.mean()
        if variance <= MIN_VARIANCE_SHARE * mean_squared_length:
            return cls(np.zeros(vectors.columns), mean_squared_length, np.zeros(count), offset=0)

        squared_constant = max(1, variance)
        offset = (products.mean() + squared_constant - 1) / 2
        return cls(mean.astype(float), variance, products - offset, offset)


class Solver:
    """The SVMs of up to GROUP_SIZE outputs. Each `solve` starts from the last one's solution.

    `matrix` holds the feature vectors, or if `is_gram` their Gram matrix. `kernels.svm.descend`
    describes the arrays of the state.
    """

    def __init__(
        self,
        matrix: PackedVectors,
        is_gram: bool,
        centring: Centring,
        targets: Array,
        is_hinge: bool,
        outputs: slice,
        seed: int,
    ) -> None:
        self.matrix = matrix
        self.is_gram = is_gram
        self.centring = centring
        self.output_count = outputs.stop - outputs.start
        self.random = np.random.default_rng([seed, outputs.start])

        self.is_hinge = is_hinge
        self.targets = np.zeros((len(matrix), GROUP_SIZE), np.float32)
        self.targets[:, : self.output_count] = targets[:, outputs]

        self.alpha = np.zeros_like(self.targets)
        self.weights = zero_weights(matrix.columns)
        self.sums = np.zeros((2, GROUP_SIZE))
        self.violations = np.zeros(len(matrix), np.float32)

    def copy(self) -> Self:
        """Return a solver with its own copy of the solution. The two share everything else."""
        twin = copy.copy(self)
        twin.alpha = self.alpha.copy()
        twin.sums = self.sums.copy()
        twin.weights = zero_weights(self.matrix.columns)  # A plain copy might not be aligned.
        twin.weights[:] = self.weights
        return twin

    def solve(self, train: Array, c: Array, tolerance: float, passes: float) -> bool:
        """Fit the vectors with the indices `train`, and tell whether that has converged.

        `train` must include all the vectors of earlier calls, and `c` has a value for every vector.
        A pass over all of them finds the active ones, and passes over those alone settle them. It
        has converged when no projected gradient exceeds `tolerance`. It gives up after the work of
        `passes` whole passes.
        """
        active = train
        goal = tolerance
        while passes > 0:
            passes -= len(active) / len(train)
            self._make_pass(active, c, tolerance)

            worst_violation = float(self.violations[active].max())
            if len(active) == len(train):
                if worst_violation <= tolerance:
                    return True
                goal = max(tolerance, worst_violation * RECHECK_SHARE)

            if worst_violation > goal:
                is_support_vector = self.alpha[active].any(axis=1)
                active = active[is_support_vector | (self.violations[active] > 0)]
            else:
                active = train
        return False

    def _make_pass(self, indices: Array, c: Array, tolerance: float) -> None:
        """Take a step of coordinate descent for each of these vectors, in a random order."""
        for packed, run in self.matrix.visit(self.random.permutation(indices)):
            descend(
                packed,
                run,
                self.is_gram,
                self.centring.shifts,
                self.targets,
                self.is_hinge,
                c,
                tolerance,
                self.alpha,
                self.weights,
                self.sums,
                self.violations,
            )

    def scores(self, indices: Array) -> Array:
        """Return the decision values of these vectors, as N × outputs."""
        if self.is_gram:
            products = self.weights[indices]
        else:
            products = self.matrix.products(indices, self.weights)
        alpha_sums, shifted_sums = self.sums
        offsets = alpha_sums * (1 - self.centring.shifts[indices, None]) - shifted_sums
        return (products + offsets).astype(np.float32)[:, : self.output_count]

    def solution(self, vectors: PackedVectors) -> tuple[Array, Array]:
        """Return the weights, outputs × D, and the biases, for the uncentred feature vectors."""
        if self.is_gram:
            signs = self.targets if self.is_hinge else 1
            signed_alpha = (self.alpha * signs)[:, : self.output_count]
            weights = vectors.weighted_sums(signed_alpha)
        else:
            weights = self.weights[:, : self.output_count].T

        alpha_sums, shifted_sums = self.sums[:, : self.output_count]
        biases = alpha_sums * (1 + self.centring.offset) - shifted_sums
        weights = weights - np.outer(alpha_sums, self.centring.mean)
        return weights.astype(np.float32), biases.astype(np.float32)
