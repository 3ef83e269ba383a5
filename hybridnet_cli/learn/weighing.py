"""Choosing and weighing a few candidates, from their Gram matrices.

With few images, the blend that validates best is mostly the luckiest. So each candidate is judged
alone, and the blend is of good candidates that are unlike each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.ridge import leave_one_out, ridge_unit
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.validation.splits import Folds

# A candidate's merit is (the least loss / its loss) to the power of STEEPNESS · √images, because
# more images make a difference surer.
STEEPNESS = 0.7


@dataclass(frozen=True)
class Judged:
    """A candidate on its own."""

    name: str
    scores: HeldOutScores
    pattern: Array
    variance: float  # of its features
    factor: float = 1  # by which copies of the images change its loss

    @classmethod
    def of(cls, name: str, gram: Array, folds: Folds) -> Self:
        return cls(name, leave_one_out(gram, folds), _pattern(gram), ridge_unit(gram, 1))

    @property
    def loss(self) -> float:
        return max(1e-6, self.scores.loss * self.factor)


class Ranked(NamedTuple):
    name: str
    scores: HeldOutScores
    merit: float  # 1 for the best
    variance: float


def ranked(candidates: Sequence[Judged]) -> list[Ranked]:
    """The best first. Each next has the most merit, discounted by its likeness to any before."""
    losses = np.array([each.loss for each in candidates])
    merits = (losses.min() / losses) ** (STEEPNESS * len(candidates[0].scores.rows) ** 0.5)
    patterns = np.stack([each.pattern for each in candidates])
    unlike, worth, order = 1 - np.square(patterns @ patterns.T).clip(0, 1), merits, list[Ranked]()
    for _ in candidates:
        each = candidates[best := int(worth.argmax())]
        order.append(Ranked(each.name, each.scores, merits[best], each.variance))
        worth = np.minimum(worth, merits * unlike[best])
        worth[best] = -1
    return order


def weights_of(members: list[Ranked]) -> dict[str, float]:
    """Factors that give each member a share of the variance in proportion to its merit."""
    factors = np.sqrt([member.merit / member.variance for member in members])
    return {m.name: float(f"{f / factors[0]:.2g}") for m, f in zip(members, factors, strict=True)}


def _pattern(gram: Array) -> Array:
    """Which pairs of different images a Gram matrix finds alike, as a unit vector."""
    means = gram.mean(axis=0)
    pairs = (gram - means - means[:, None] + means.mean())[np.triu_indices(len(gram), 1)]
    return (pairs / (np.linalg.norm(pairs) or 1)).astype(np.float32)
