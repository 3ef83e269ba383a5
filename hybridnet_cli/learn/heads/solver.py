"""One-against-the-rest linear SVMs with squared hinge loss, solved in the dual.

The objective is liblinear's on centred rows, in which the bias is the weight of a constant feature:
1, or the rows' deviation if that is more. What all rows share would shorten every step. The rows
themselves stay sparse.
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

LEAST_VARIANCE = 1e-3  # of the squared length. Below it, centring would leave mostly rounding.
STAGE = 0.25  # All rows are looked at again once the worst violation has fallen to this share.


def gram_rows(rows: PackedVectors) -> PackedVectors:
    """The Gram matrix in the place of the rows, for the solver to work on."""
    gram = gram_of_packed(rows).astype(np.float32)
    result = PackedVectors(ArrayFeatures(gram, Layout.plain("gram", len(rows))))
    result.packed.squares[:] = gram.diagonal()
    return result


class Centre(NamedTuple):
    """Two centred rows, with their constant feature, have the product x·y + 1 less both shifts."""

    mean: Array  # of the rows
    variance: float
    shifts: Array
    offset: float  # A row's shift is its product with the mean, less this.

    @classmethod
    def of(cls, rows: PackedVectors) -> "Centre":
        weights = zero_weights(rows.columns)
        weights[:, 0] = mean = rows.weighted_sums(np.full((len(rows), 1), 1 / len(rows)))[0]
        products = rows.products(np.arange(len(rows)), weights)[:, 0].astype(float)
        squares = float(rows.packed.squares.mean())
        if (variance := squares - products.mean()) <= LEAST_VARIANCE * squares:
            return cls(np.zeros(rows.columns), squares, np.zeros(len(rows)), 0)
        offset = (products.mean() + max(1, variance) - 1) / 2
        return cls(mean.astype(float), variance, products - offset, offset)


class Solver:
    """The SVMs of up to GROUP classes. Each `solve` starts from the last one's solution."""

    def __init__(
        self,
        rows: PackedVectors,
        gram: bool,
        centre: Centre,
        labels: Array,
        classes: slice,
        seed: int,
    ) -> None:
        self.rows, self.gram, self.size = rows, gram, classes.stop - classes.start
        self.centre = centre
        self.signs = np.zeros((len(rows), GROUP_SIZE), np.float32)
        members = labels[:, None] == np.arange(classes.start, classes.stop)
        self.signs[:, : self.size] = np.where(members, 1, -1)
        self.alpha = np.zeros_like(self.signs)
        self.weights, self.sums = zero_weights(rows.columns), np.zeros((2, GROUP_SIZE))
        self.violations = np.zeros(len(rows), np.float32)
        self.random = np.random.default_rng([seed, classes.start])

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.alpha, twin.sums = self.alpha.copy(), self.sums.copy()
        twin.weights = zero_weights(self.rows.columns)
        twin.weights[:] = self.weights
        return twin

    def solve(self, train: Array, c: Array, tolerance: float, passes: float) -> bool:
        """Fit the rows `train`, which include all earlier ones. False if it has not converged.

        `c` has a value for every row.
        A pass over all rows finds those that matter, and passes over these alone settle them.
        It has converged when no projected gradient exceeds `tolerance`. It gives up after the
        work of `passes` whole passes.
        """
        active, goal = train, tolerance
        problem = self.gram, self.centre.shifts, self.signs, c, tolerance
        while passes > 0:
            passes -= len(active) / len(train)
            state = self.alpha, self.weights, self.sums, self.violations
            for packed, order in self.rows.visit(self.random.permutation(active)):
                descend(packed, order, *problem, *state)
            worst = float(self.violations[active].max())
            if len(active) == len(train):
                if worst <= tolerance:
                    return True
                goal = max(tolerance, worst * STAGE)
            if worst > goal:
                active = active[self.alpha[active].any(axis=1) | (self.violations[active] > 0)]
            else:
                active = train
        return False

    def scores(self, which: Array) -> Array:
        """len(which) × classes."""
        products = self.weights[which] if self.gram else self.rows.products(which, self.weights)
        offsets = self.sums[0] * (1 - self.centre.shifts[which, None]) - self.sums[1]
        return (products + offsets).astype(np.float32)[:, : self.size]

    def solution(self, rows: PackedVectors) -> tuple[Array, Array]:
        """The weights, classes × columns of the original rows, and the biases."""
        (total, shifted), mean = self.sums[:, : self.size], self.centre.mean
        if self.gram:
            weights = rows.weighted_sums((self.alpha * self.signs)[:, : self.size])
        else:
            weights = self.weights[:, : self.size].T
        bias = total * (1 + self.centre.offset) - shifted
        return (weights - np.outer(total, mean)).astype(np.float32), bias.astype(np.float32)
