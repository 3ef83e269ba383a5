"""Offsets for the scores of rare classes, which a classifier that counts only mistakes would miss.

This is logit adjustment (Menon and others, 2021): a rare class's offset is in proportion to the
logarithm of how much rarer it is than the commonest class. Held-out images set the factor.
"""

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.tasks.threshold import MARGIN, conformal_limit
from hybridnet_cli.validation.held_out import HeldOutScores

# A class is rare if the commonest has at least this many times its images. With a lower ratio, sets
# that are nearly balanced would also give up some accuracy.
MIN_RARITY = 3
# At most this share of the other classes' images may be given a rare class's label.
MAX_FALSE_ALARMS = 0.05
# The offsets must find this share of the rare images. Below it, they are little but false alarms.
MIN_RECALL = 0.25


def rare_classes(class_sizes: Array) -> Array:
    """Tell, for each class, whether it is rare."""
    return (class_sizes > 0) & (MIN_RARITY * class_sizes <= class_sizes.max())


def rare_class_offsets(held_out: HeldOutScores, class_sizes: Array) -> list[float] | None:
    """Return what to add to each class's score, or None if no class is to be favoured."""
    is_rare_class = rare_classes(class_sizes)
    is_rare = is_rare_class[held_out.labels]
    can_limit_false_alarms = MAX_FALSE_ALARMS * (np.count_nonzero(~is_rare) + 1) >= 1
    if not is_rare.any() or not can_limit_false_alarms:
        return None

    # For each image and rare class: the factor at which that class overtakes all the common ones.
    rarities = np.log(class_sizes.max() / class_sizes.clip(1)) * is_rare_class
    scores = held_out.scores.astype(float)
    gaps = scores[:, ~is_rare_class].max(axis=1, keepdims=True) - scores
    factors = np.divide(gaps, rarities, out=np.full_like(gaps, np.inf), where=is_rare_class)
    to_raise_alarm = factors[~is_rare].min(axis=1)
    to_find = factors[is_rare, held_out.labels[is_rare]]

    # If all the rare images are found well before the limit, the factor stops halfway to it.
    limit = -conformal_limit(-to_raise_alarm, MAX_FALSE_ALARMS) - MARGIN
    factor = min(limit, (limit + to_find.max()) / 2)
    if factor <= 0 or np.mean(to_find < factor) < MIN_RECALL:
        return None
    return (factor * rarities).round(6).tolist()
