"""Confidence intervals, and the area under the ROC curve."""

from collections.abc import Sequence

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.runtime.arrays import Array

# 95% of a normal distribution lies within this many standard deviations of its mean.
Z95 = 1.959964


def effective_count(groups: Sequence[str] | Array | None, count: int) -> float:
    """Return how many independent images `count` images are worth: Kish's effective sample size.

    Images of one group are alike, so together they tell little more than one of them does.
    """
    sizes = np.ones(count) if groups is None else np.bincount(group_numbers(groups))
    return float(count**2 / np.square(sizes).sum())


def wilson_interval(share: float, count: float) -> list[float]:
    """Return the 95% Wilson score interval of a share that was measured on `count` images."""
    centre = share * count + Z95**2 / 2
    spread = Z95 * (count * share * (1 - share) + Z95**2 / 4) ** 0.5
    ends = np.array([centre - spread, centre + spread]) / (count + Z95**2)
    return ends.clip(0, 1).tolist()


def half_width_of_mean(
    values: Array, groups: Sequence[str] | Array | None, unseen_change: float = 0
) -> float:
    """Return half the width of the 95% interval of a mean, counting each group once.

    It allows for one more group, whose values differ from the mean by `unseen_change`.
    """
    from scipy.special import stdtrit

    names = [""] * len(values) if groups is None else groups
    numbers = np.unique(group_numbers(names), return_inverse=True)[1]
    sizes = np.bincount(numbers)
    group_count = len(sizes)
    if group_count < 2:
        return np.inf
    deviations = np.bincount(numbers, values) - values.mean() * sizes
    variance = np.square(deviations).sum() * group_count / (group_count - 1)
    variance += np.square(unseen_change * sizes).mean()
    return float(stdtrit(group_count - 1, 0.975) * variance**0.5 / len(values))


def roc_auc(scores: Array, is_positive: Array) -> float | None:
    """Return the chance that a positive image outscores a negative one.

    The result is None if there are no positives, or no negatives. This is scikit-learn's
    `roc_auc_score`, whose import alone would add a seventh to a small run.
    """
    positives = scores[is_positive]
    negatives = np.sort(scores[~is_positive])
    if not len(positives) or not len(negatives):
        return None
    below = negatives.searchsorted(positives, "left")
    below_or_equal = negatives.searchsorted(positives, "right")
    return float((below + below_or_equal).mean() / 2 / len(negatives))
