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
