"""Fitting anomaly scores to a set of good images, some of which may be faulty after all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybridnet_cli.features.families.base import Family
from hybridnet_cli.features.families.windows.memory import WindowMemory
from hybridnet_cli.runtime.arrays import Array

# A few images may share a fault, and so look normal beside each other. Each image is therefore
# compared with several others: one for every so many images of the set, up to a limit.
IMAGES_PER_NEIGHBOUR = 8
MAX_NEIGHBOURS = 4

MIN_IMAGES_FOR_OUTLIERS = 10  # Fewer say too little about how much good images differ.
# An image looks faulty if the logarithm of its score is this many deviations above the median,
MIN_DEVIATIONS = 5
MIN_RATIO = 1.4  # and the score is at least this many times the median.
MAX_SUSPECT_SHARE = 0.15  # No more of the images are distrusted.
DEVIATION_PER_MAD = 1.4826  # for the median absolute deviation of a normal distribution


class AnomalyFit(NamedTuple):
    """The anomaly scores that one set of good images gives."""

    scores: Array  # of every image, against the trusted images of other groups
    suspects: Array  # the indices of the good images that look faulty, and so are not trusted
    family: Family  # It scores new images against all the trusted ones.


def fit_anomalies(
    memory: WindowMemory, good_sets: Sequence[Array], groups: Array
) -> list[AnomalyFit]:
    """Fit the scores to each set of good images, which is an array of indices.

    All the sets share one pass over the images, and a second one if any image looks faulty.
    """
    neighbour_count = min(MAX_NEIGHBOURS, 1 + min(map(len, good_sets)) // IMAGES_PER_NEIGHBOUR)
    held_out = memory.held_out_distances(good_sets, groups, neighbour_count)

    suspects_by_set = []
    for number, good in enumerate(good_sets):
        neighbourhood_scores = memory.reader.peaks(held_out.neighbourhood[good, number].T)
        suspects_by_set.append(good[_outliers(neighbourhood_scores)])
    trusted_sets = list(map(np.setdiff1d, good_sets, suspects_by_set))
    if any(map(len, suspects_by_set)):
        held_out = memory.held_out_distances(trusted_sets, groups, 1)

    fits = []
    for number, (trusted, suspects) in enumerate(zip(trusted_sets, suspects_by_set, strict=True)):
        # In a small fold, an image may have no other group to be compared with.
        greatest = np.nan_to_num(held_out.nearest[:, number], posinf=0)
        scores = memory.reader.peaks(greatest.T)
        score_as_one = memory.reader.peaks(greatest[trusted].reshape(-1, 1))[0]
        exponent = _growth_exponent(scores[trusted], score_as_one)

        family = memory.family_of(trusted)
        areas = memory.areas[trusted]
        typical_area = np.median(areas[areas > 0]) if areas.any() else 1
        growth = np.array([typical_area, exponent], np.float32)
        family = replace(family, arrays=family.arrays | {"windows/growth": growth})
        fits.append(AnomalyFit(scores.astype(np.float32), suspects, family))
    return fits


def _outliers(scores: Array) -> Array:
    """Return the sorted positions of the scores that are far above the rest."""
    if len(scores) < MIN_IMAGES_FOR_OUTLIERS:
        return np.empty(0, int)
    logarithms = np.log(scores.clip(1e-12, 1e12))
    excess = logarithms - np.median(logarithms)
    deviation = DEVIATION_PER_MAD * np.median(abs(excess))
    limit = max(MIN_DEVIATIONS * deviation, np.log(MIN_RATIO))
    highest = np.argsort(-excess)[: int(MAX_SUSPECT_SHARE * len(scores))]
    return np.sort(highest[excess[highest] > limit])


def _growth_exponent(scores: Array, score_as_one: float) -> float:
    """Return the power of the area by which a good image's score grows.

    `score_as_one` is what all these images would score as parts of one large image.
    """
    typical = np.median(scores)
    if len(scores) < 2 or typical <= 0:
        return 0
    return float(np.log(max(1, score_as_one / typical)) / np.log(len(scores)))
