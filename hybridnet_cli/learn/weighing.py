"""Weighing views by their Gram matrices. docs/method.md has the rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.branches import branch_text
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.ridge import inverse, leave_one_out, variance_of
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.validation.splits import Folds

SAMPLE_IMAGES = 500  # The time of weighing grows with the cube of this.
VARIANCE_IMAGES = 64
STEPS, NOISE = 10, 0.1  # up the marginal likelihood
MOST_VIEWS, LEAST_SHARE = 12, 0.01  # Further views cost time and change little.


@dataclass(frozen=True)
class Weighing:
    plan: Plan  # with the branches that were kept, each with its weight
    reasons: list[str]


def weigh(bank: FeatureBank, folds: Folds, rows: Array) -> Weighing:
    """Weigh the bank's views by the labels of these rows alone. `folds` are of all its images."""
    shared, branches = folds.shared_sample(SAMPLE_IMAGES), bank.plan.branches
    places = np.flatnonzero(np.isin(shared, rows))
    if not (known := folds[shared[places]]).can_validate:
        return weigh_alike(bank, branches[:MOST_VIEWS])
    grams = [gram[np.ix_(places, places)] for gram in bank.grams(branches, shared)]
    kernels = np.stack(list(map(_standardised, grams)))
    alone = list(in_threads(lambda kernel: leave_one_out(kernel, known), kernels))
    shares = view_shares(kernels, alone, known)
    kept = _heaviest(branches, shares)
    shares /= shares[kept].sum()

    unit = "group" if known.grouped else "image"
    reasons = [
        f"views weighed: {len(branches)}, on {len(known):,} images, each {unit} left out in turn"
    ]
    for n in kept:
        reasons += [f"{branch_text(branches[n])}: {shares[n]:.0%} of the blend; alone, {alone[n]}"]
    chosen = tuple(_with_share(branches[n], shares[n], grams[n]) for n in kept)
    return Weighing(replace(bank.plan, branches=chosen), reasons)


def weigh_alike(bank: FeatureBank, branches: Sequence[Branch]) -> Weighing:
    """Give each of these views the same variance. It needs no labels."""
    rows = sample(len(bank.images), VARIANCE_IMAGES, bank.context.seed)
    grams = zip(branches, bank.grams(branches, rows), strict=True)
    chosen = tuple(_with_share(branch, 1 / len(branches), gram) for branch, gram in grams)
    reason = "the views weigh alike: weighing them needs two classes with two images or groups"
    return Weighing(replace(bank.plan, branches=chosen), [reason])


def view_shares(kernels: Array, alone: Sequence[HeldOutScores], folds: Folds) -> Array:
    """Each view's share of the blend, from views × N × N centred kernels of unit variance.

    A view's merit is how well it does alone. The marginal likelihood then favours views that
    complement each other. Each errs in its own way with few images, so the two are averaged.
    """
    losses = np.array([max(scores.loss, 1e-6) for scores in alone])
    merits = (losses.min() / losses) ** (len(folds) ** 0.5)  # More images make it surer.
    shares = merits = merits / merits.sum()
    kernels, targets = _by_group(kernels, folds)
    flat, count = kernels.reshape(len(kernels), -1), len(targets)
    for _ in range(STEPS):
        precision = inverse((shares.astype(np.float32) @ flat).reshape(count, count), NOISE)
        coefficients = precision @ targets
        fit = flat @ (coefficients @ coefficients.T).ravel().astype(np.float32)
        complexity = flat @ precision.ravel().astype(np.float32)
        shares = shares * fit.clip(1e-12) / complexity.clip(1e-6)
        shares /= shares.sum()
    return (merits + shares) / 2


def _with_share(branch: Branch, share: float, gram: Array) -> Branch:
    """The branch with the weight that brings its features to this variance."""
    return replace(branch, weight=float(f"{max(share / variance_of(gram), 1e-12) ** 0.5:.3g}"))


def _standardised(gram: Array) -> Array:
    means = gram.mean(axis=0, dtype=float).astype(np.float32)
    return (gram - means - (means - means.mean())[:, None]) / np.float32(variance_of(gram))


def _by_group(kernels: Array, folds: Folds) -> tuple[Array, Array]:
    """The kernels and centred targets of each group's mean image in each class.

    Else a view would be rewarded for knowing retakes.
    """
    labels = np.unique(folds.labels, return_inverse=True)[1]
    targets = np.eye(labels.max() + 1)[labels]
    if folds.grouped:
        members = np.unique(folds.group_numbers * len(folds) + labels, return_inverse=True)[1]
        means = np.eye(members.max() + 1, dtype=np.float32)[members].T
        means /= means.sum(axis=1, keepdims=True)
        kernels, targets = means @ kernels @ means.T, means @ targets
    return kernels, targets - targets.mean(axis=0)


def _heaviest(branches: Sequence[Branch], shares: Array) -> list[int]:
    """The views to keep. One at least tells the parts of an image apart, for heat maps."""
    order = np.argsort(-shares, kind="stable").tolist()
    kept = [number for number in order[:MOST_VIEWS] if shares[number] >= LEAST_SHARE]
    placed = [number for number in order if branches[number].has_places]
    return list(dict.fromkeys(kept + placed[:1]))
