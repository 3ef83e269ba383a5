"""PCA filters and tensor filters, both from the mean and second moment of the patches."""

from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.runtime.arrays import Array

PAPER_RANK = 3
MOST_ROUNDS = 10
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Moments:
    """The mean and second moment of flattened patches of shape C×h×w."""

    shape: tuple[int, ...]
    mean: Array
    second: Array

    @property
    def covariance(self) -> Array:
        return self.second - np.outer(self.mean, self.mean)


def leading_eigenvectors(matrix: Array, count: int) -> Array:
    """The leading eigenvectors as columns, each with its largest element positive.

    Odd filters have two largest elements that only rounding tells apart: the first one counts.
    """
    vectors = np.linalg.eigh(matrix)[1][:, ::-1][:, :count]
    sizes = np.abs(vectors)
    largest = np.argmax(sizes >= sizes.max(axis=0) * (1 - 1e-9), axis=0)
    return vectors * np.sign(vectors[largest, np.arange(count)])


def pca_filters(moments: Moments, count: int) -> Layer:
    """The principal directions of patches that have each lost their own mean, per channel."""
    channels, area = moments.shape[0], prod(moments.shape[1:])
    means = np.kron(np.eye(channels), np.full((area, area), 1 / area))
    centring = np.eye(len(means)) - means
    # Subtracting `means` ranks the constant directions last even where the images lack variety.
    spread = centring @ moments.second @ centring - means * (np.trace(moments.second) or 1)
    weights = leading_eigenvectors(spread, count).T
    return Layer(weights.reshape(count, *moments.shape), np.zeros(count))


def tensor_filters(moments: Moments, count: int) -> Layer:
    """The outer products of LoMOI's factors that carry most energy."""
    covariance = moments.covariance
    factors = lomoi(covariance, moments.shape, tensor_ranks(moments.shape, count))
    candidates = reduce(np.kron, factors).T
    energy = np.einsum("li,ij,lj->l", candidates, covariance, candidates)
    weights = candidates[np.argsort(-energy, kind="stable")[:count]]
    return Layer(weights.reshape(count, *moments.shape), -weights @ moments.mean)


def tensor_ranks(shape: tuple[int, ...], count: int) -> list[int]:
    """The paper's rank in each mode, raised in turn until there are `count` candidates."""
    ranks = [min(PAPER_RANK, side) for side in shape]
    while prod(ranks) < count:
        open_modes = [mode for mode, side in enumerate(shape) if ranks[mode] < side]
        ranks[min(open_modes, key=ranks.__getitem__)] += 1
    return ranks


def lomoi(covariance: Array, shape: tuple[int, ...], ranks: list[int]) -> list[Array]:
    """Tucker factors, side × rank, of the patch tensor with the sample mode left out.

    This is higher-order orthogonal iteration from an HOSVD start. It needs only the covariance:
    a mode's Gram matrix is the covariance contracted with the other modes' projectors.
    """
    modes = range(len(shape))

    def leading(mode: int, factors: list[Array]) -> Array:
        others = [np.eye(shape[m]) if m == mode else factors[m] for m in modes]
        basis, sides = reduce(np.kron, others), [factor.shape[1] for factor in others]
        projected = (basis.T @ covariance @ basis).reshape(sides * 2)
        paired = [len(shape) if m == mode else m for m in modes]
        gram = np.einsum(projected, [*modes, *paired], [mode, len(shape)])
        return leading_eigenvectors(gram, ranks[mode])

    factors = [leading(mode, [np.eye(side) for side in shape]) for mode in modes]
    error = np.inf
    for _ in range(MOST_ROUNDS):
        for mode in modes:
            factors[mode] = leading(mode, factors)
        basis = reduce(np.kron, factors)
        kept = np.trace(basis.T @ covariance @ basis) / (np.trace(covariance) or 1)
        before, error = error, np.sqrt(abs(1 - kept))
        if abs(before - error) < TOLERANCE:
            break
    return factors


LEARNERS = {"pca": pca_filters, "tensor": tensor_filters}
