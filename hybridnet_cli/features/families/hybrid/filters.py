"""PCA filters and tensor filters, which both come from the mean and second moment of patches."""

from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.runtime.arrays import Array

PAPER_RANK = 3  # This is the rank of each mode in the paper.
MAX_ROUNDS = 10  # LoMOI stops after this many rounds,
TOLERANCE = 1e-6  # or as soon as a round changes its relative error by less than this.


@dataclass(frozen=True)
class Moments:
    """The mean and second moment of flattened patches of shape C×h×w."""

    shape: tuple[int, ...]
    mean: Array
    second: Array

    @property
    def covariance(self) -> Array:
        """The second moment of patches from which the mean patch has been subtracted."""
        return self.second - np.outer(self.mean, self.mean)


def leading_eigenvectors(matrix: Array, count: int) -> Array:
    """Return the leading eigenvectors as columns, each with its largest element positive.

    An antisymmetric filter has two largest elements that only rounding tells apart. The first of
    those counts.
    """
    _, ascending = np.linalg.eigh(matrix)
    vectors = ascending[:, ::-1][:, :count]
    magnitudes = np.abs(vectors)
    largest = np.argmax(magnitudes >= magnitudes.max(axis=0) * (1 - 1e-9), axis=0)
    return vectors * np.sign(vectors[largest, np.arange(count)])


def pca_filters(moments: Moments, count: int) -> Layer:
    """Return the principal directions of patches that have each lost their mean, per channel."""
    channels = moments.shape[0]
    area = prod(moments.shape[1:])
    averaging = np.kron(np.eye(channels), np.full((area, area), 1 / area))
    centring = np.eye(len(averaging)) - averaging
    centred_moment = centring @ moments.second @ centring

    # This ranks the constant directions last, even where the images lack variety.
    penalty = averaging * (np.trace(moments.second) or 1)
    weights = leading_eigenvectors(centred_moment - penalty, count).T
    return Layer(weights.reshape(count, *moments.shape), np.zeros(count))


def tensor_filters(moments: Moments, count: int) -> Layer:
    """Return the outer products of LoMOI's factors that carry the most energy."""
    covariance = moments.covariance
    factors = lomoi(covariance, moments.shape, tensor_ranks(moments.shape, count))
    candidates = reduce(np.kron, factors).T
    energy = np.einsum("li,ij,lj->l", candidates, covariance, candidates)
    weights = candidates[np.argsort(-energy, kind="stable")[:count]]
    return Layer(weights.reshape(count, *moments.shape), -weights @ moments.mean)


def tensor_ranks(shape: tuple[int, ...], count: int) -> list[int]:
    """Return the paper's rank in each mode, raised in turn until there are `count` candidates."""
    ranks = [min(PAPER_RANK, side) for side in shape]
    while prod(ranks) < count:
        open_modes = [mode for mode, side in enumerate(shape) if ranks[mode] < side]
        lowest_mode = min(open_modes, key=lambda mode: ranks[mode])
        ranks[lowest_mode] += 1
    return ranks


def lomoi(covariance: Array, shape: tuple[int, ...], ranks: list[int]) -> list[Array]:
    """Return the Tucker factors, each side × rank, of the patch tensor without its sample mode.

    This is higher-order orthogonal iteration from an HOSVD start. It needs only the covariance.
    """
    identities = [np.eye(side) for side in shape]
    factors = [
        leading_eigenvectors(_mode_gram(covariance, identities, mode), rank)
        for mode, rank in enumerate(ranks)
    ]

    previous_error = np.inf
    for _ in range(MAX_ROUNDS):
        for mode, rank in enumerate(ranks):
            factors[mode] = leading_eigenvectors(_mode_gram(covariance, factors, mode), rank)

        basis = reduce(np.kron, factors)
        energy_kept = np.trace(basis.T @ covariance @ basis) / (np.trace(covariance) or 1)
        error = np.sqrt(abs(1 - energy_kept))
        if abs(previous_error - error) < TOLERANCE:
            break
        previous_error = error
    return factors


def _mode_gram(covariance: Array, factors: list[Array], mode: int) -> Array:
    """Return a mode's Gram matrix: the covariance contracted with the other modes' projectors."""
    projections = list(factors)
    projections[mode] = np.eye(len(factors[mode]))
    basis = reduce(np.kron, projections)
    sides = [projection.shape[1] for projection in projections]
    projected = (basis.T @ covariance @ basis).reshape(sides + sides)

    # Every other mode has the same label on both sides of the matrix, and so is summed over.
    new_label = len(factors)
    row_labels = list(range(len(factors)))
    column_labels = [new_label if label == mode else label for label in row_labels]
    return np.einsum(projected, row_labels + column_labels, [mode, new_label])


LEARNERS = {"pca": pca_filters, "tensor": tensor_filters}  # by view
