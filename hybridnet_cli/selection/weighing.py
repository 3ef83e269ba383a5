"""Choosing and weighing a few candidates, from their Gram matrices.

With few images, the blend that validates best is mostly the luckiest. So each candidate is judged
alone, and the blend is of good candidates that are unlike each other.
"""

import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.selection.folds import Folds
from hybridnet_cli.selection.heldout import HeldOutScores
from hybridnet_cli.selection.ridge import leave_one_out, ridge_unit

STEEPNESS = float(
    os.environ.get("STEEP", 5)
)  # A candidate's merit is (the least loss / its loss) to this power.


class Ranked(NamedTuple):
    name: str
    scores: HeldOutScores  # of the candidate alone
    merit: float  # 1 for the best
    variance: float  # of its features


def ranked(grams: Mapping[str, Array], folds: Folds) -> list[Ranked]:
    """The best first. Each next has the most merit, discounted by its likeness to any before."""
    names, matrices = list(grams), list(grams.values())
    scores = list(in_threads(lambda gram: leave_one_out(gram, folds), matrices))
    losses = np.array([each.loss for each in scores]).clip(1e-6)
    merits = (losses.min() / losses) ** STEEPNESS
    patterns = np.stack([_pattern(gram) for gram in matrices])
    unlike, worth, order = 1 - np.square(patterns @ patterns.T).clip(0, 1), merits, list[int]()
    for _ in names:
        order.append(best := int(worth.argmax()))
        worth = np.minimum(worth, merits * unlike[best])
        worth[best] = -1
    return [Ranked(names[n], scores[n], merits[n], ridge_unit(matrices[n], 1)) for n in order]


def weights_of(members: list[Ranked]) -> dict[str, float]:
    """Factors that give each member a share of the variance in proportion to its merit."""
    factors = np.sqrt([member.merit / member.variance for member in members])
    return {m.name: float(f"{f / factors[0]:.2g}") for m, f in zip(members, factors, strict=True)}


def _pattern(gram: Array) -> Array:
    """Which pairs of different images a Gram matrix finds alike, as a unit vector."""
    means = gram.mean(axis=0)
    pairs = (gram - means - means[:, None] + means.mean())[np.triu_indices(len(gram), 1)]
    return (pairs / (np.linalg.norm(pairs) or 1)).astype(np.float32)
