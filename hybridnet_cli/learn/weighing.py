"""Choosing and weighing views, from their Gram matrices. docs/method.md explains the rule."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.branches import branch_text
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.ridge import inverse, solve, variance_of
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.validation.splits import Folds

# Views are weighed on at most this many images, and the other images pass only through the views
# that are kept. A larger sample takes longer, and did not lower the error.
SAMPLE_IMAGES = 300
# Without labels, a view's variance is measured on this many images.
VARIANCE_IMAGES = 64
# The ridge penalty with which each view is scored alone, in units of its variance.
SINGLE_VIEW_PENALTY = 0.03
# The number of steps up the marginal likelihood, and the noise variance that it assumes.
LIKELIHOOD_STEPS = 10
LIKELIHOOD_NOISE = 0.1
# At most this many views are kept, each with at least this share of the weight. Any others would
# cost time, and change little.
MAX_VIEWS = 12
MIN_SHARE = 0.01


@dataclass(frozen=True)
class WeightedView:
    """One of the candidate views that were kept."""

    index: int  # among the candidates
    weight: float  # the factor for its features
    share: float  # of the variance of all the kept views
    # How the view did alone, on held-out images.
    loss: float | None = None
    accuracy: float | None = None


@dataclass(frozen=True)
class Weighing:
    """The views that were chosen from a plan's candidates, and why."""

    candidates: Plan
    views: tuple[WeightedView, ...]
    image_count: int = 0  # how many labelled images chose them; 0 if they are weighed equally
    grouped: bool = False  # whether those images had groups

    @property
    def plan(self) -> Plan:
        """The plan of the kept branches, each with its weight."""
        candidates = self.candidates.branches
        branches = [replace(candidates[view.index], weight=view.weight) for view in self.views]
        return replace(self.candidates, branches=tuple(branches))

    @property
    def reasons(self) -> list[str]:
        """Lines that explain the choice to a user."""
        if not self.image_count:
            return [
                "the views weigh alike: weighing them needs two classes with two images or groups"
            ]
        candidates = self.candidates.branches
        unit = "group" if self.grouped else "image"
        lines = [
            f"views weighed: {len(candidates)}, on {self.image_count:,} images, each {unit} left "
            "out in turn"
        ]
        for view in self.views:
            line = f"{branch_text(candidates[view.index])}: {view.share:.0%} of the blend"
            line += f"; alone, loss {view.loss:.3f}"
            lines.append(
                line if view.accuracy is None else f"{line}, error {1 - view.accuracy:.1%}"
            )
        return lines

    def describe(self) -> dict[str, Any]:
        """Return the choice as plain data, without the candidates."""
        views = list(map(asdict, self.views))
        return {"views": views, "image_count": self.image_count, "grouped": self.grouped}

    @classmethod
    def restore(cls, candidates: Plan, stored: Mapping[str, Any]) -> Self:
        """Rebuild a weighing from the result of `describe`, and the same candidates."""
        views = tuple(WeightedView(**view) for view in stored["views"])
        return cls(candidates, views, stored["image_count"], stored["grouped"])


def weigh(bank: FeatureBank, targets: Targets, indices: Array | None = None) -> Weighing:
    """Weigh the bank's views by the labels of these images alone: by default, all that have one."""
    branches = bank.plan.branches
    # Every fold takes its part of one shared sample, so that the Gram matrices are computed once.
    shared = targets.folds.shared_sample(SAMPLE_IMAGES)
    positions = np.flatnonzero(np.isin(shared, targets.labelled if indices is None else indices))
    sampled = targets[shared[positions]]
    if not sampled.folds.can_validate or not np.ptp(sampled.encoded(), axis=0).any():
        return _weigh_equally(bank)

    grams = [gram[positions].take(positions, axis=1) for gram in bank.grams(branches, shared)]
    shares, results = score_views(grams, sampled)
    kept = _views_to_keep(branches, shares)
    shares /= shares[kept].sum()

    views = []
    for index in kept:
        share = float(shares[index])
        views.append(WeightedView(index, _weight(share, grams[index]), share, *results[index]))
    return Weighing(bank.plan, tuple(views), len(sampled), sampled.folds.grouped)


def score_views(
    grams: Sequence[Array], sampled: Targets
) -> tuple[Array, list[tuple[float, float | None]]]:
    """Return each view's share of the blend, and the loss and accuracy that it has alone."""
    kernels = np.stack([_standardised(gram) for gram in grams])
    encoded, _ = sampled.centred()
    encoded = encoded[:, np.ptp(encoded, axis=0) > 0]  # The sample may lack some classes.

    def score_alone(kernel: Array) -> tuple[float, float | None]:
        penalty = SINGLE_VIEW_PENALTY * variance_of(kernel)
        held_out = solve(kernel, penalty, encoded, sampled.folds)[1]
        truth = encoded[held_out.indices]
        task = sampled.task
        return task.loss(held_out.scores, truth), task.accuracy(held_out.scores, truth)

    results = list(in_threads(score_alone, kernels))
    losses = np.array([loss for loss, _ in results])
    return view_shares(kernels, losses, encoded, sampled.folds), results


def _weigh_equally(bank: FeatureBank) -> Weighing:
    """Give the first of the bank's views the same variance. It needs no labels."""
    branches = bank.plan.branches[:MAX_VIEWS]
    grams = bank.grams(branches, sample(len(bank), VARIANCE_IMAGES, bank.context.seed))
    share = 1 / len(branches)
    views = [WeightedView(index, _weight(share, gram), share) for index, gram in enumerate(grams)]
    return Weighing(bank.plan, tuple(views))


def view_shares(kernels: Array, losses: Array, encoded: Array, folds: Folds) -> Array:
    """Return each view's share of the blend.

    `kernels` is views × N × N, each centred and of unit variance, and `losses` says how each view
    did alone. The first estimate of the shares follows those losses. The second maximises the
    marginal likelihood of a Gaussian process, which favours views that complement each other. With
    few images each errs in its own way, so the two are averaged.
    """
    losses = losses.clip(1e-6)
    # With more images, a lead in loss is less likely to be luck.
    by_loss = (losses.min() / losses) ** (len(folds) ** 0.5)
    by_loss /= by_loss.sum()

    kernels, encoded = _group_means(kernels, encoded, folds)
    centred = encoded - encoded.mean(axis=0)
    count = len(centred)
    flat = kernels.reshape(len(kernels), -1)
    by_likelihood = by_loss
    for _ in range(LIKELIHOOD_STEPS):
        blended = (by_likelihood.astype(np.float32) @ flat).reshape(count, count)
        precision = inverse(blended, LIKELIHOOD_NOISE)
        coefficients = precision @ centred
        data_fit = flat @ (coefficients @ coefficients.T).ravel().astype(np.float32)
        complexity = flat @ precision.ravel().astype(np.float32)
        by_likelihood = by_likelihood * data_fit.clip(1e-12) / complexity.clip(1e-6)
        by_likelihood /= by_likelihood.sum()
    return (by_loss + by_likelihood) / 2


def _weight(share: float, gram: Array) -> float:
    """Return the factor that gives features with this Gram matrix this much variance."""
    return float(f"{max(share / variance_of(gram), 1e-12) ** 0.5:.3g}")


def _standardised(gram: Array) -> Array:
    """Return the Gram matrix of the same features, centred and scaled to unit variance."""
    means = gram.mean(axis=0, dtype=float).astype(np.float32)
    return (gram - means - (means - means.mean())[:, None]) / np.float32(variance_of(gram))


def _group_means(kernels: Array, encoded: Array, folds: Folds) -> tuple[Array, Array]:
    """Replace the images of each group and stratum by their mean.

    Otherwise a view would be rewarded for recognising retakes.
    """
    if not folds.grouped:
        return kernels, encoded
    strata = np.unique(folds.labels, return_inverse=True)[1]
    sets_by_size = replace(folds, groups=folds.group_numbers * len(folds) + strata).groups_by_size()

    def mean_rows(matrix: Array) -> Array:
        return np.concatenate([matrix[sets].mean(axis=1) for sets in sets_by_size])

    means = in_threads(lambda kernel: mean_rows(mean_rows(kernel).T), kernels)
    return np.stack(list(means)), mean_rows(encoded)


def _views_to_keep(branches: Sequence[Branch], shares: Array) -> list[int]:
    """Return the heaviest views, and at least one that can give a heat map."""
    heaviest_first = np.argsort(-shares, kind="stable").tolist()
    kept = [index for index in heaviest_first[:MAX_VIEWS] if shares[index] >= MIN_SHARE]
    localised = [index for index in heaviest_first if branches[index].is_spatial]
    return list(dict.fromkeys(kept + localised[:1]))
