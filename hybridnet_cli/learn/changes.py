"""Whether a change to the images helps: cropping them, or adding copies.

Each function judges one blend for each training set, by that set's labels alone.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hybridnet_cli.features.augmentation import IDENTITY, augmentations_for
from hybridnet_cli.features.blend_grams import WantedGram
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.rows import rows_of_copies
from hybridnet_cli.learn.ridge import leave_one_out
from hybridnet_cli.learn.sample import ValidationSample
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.network import AUGMENTS
from hybridnet_cli.validation.splits import Folds

CROP_IMAGES, COPY_ROWS = 250, 540
LEAST_GAIN = 0.015  # A change must lower the loss by this share.
GAIN_A_ROW, MOST_ASKED = 4e-5, 0.06  # Many copies take long to train on, so they must gain more.

Weights = Mapping[Branch, float]


def cropping_gains(
    sample: ValidationSample, blends: Sequence[Weights], sets: Sequence[Array]
) -> list[float]:
    """By what share cropping lowers the loss from stretching, or 0 unless it does so clearly."""
    wanted, places = [WantedGram(own, [IDENTITY]) for own in blends], sample.places(CROP_IMAGES)
    stretched, cropped = (
        sample.grams(wanted, sample.pixels.fitted(fit).selected(places))
        for fit in ("stretch", "crop")
    )
    gains = []
    for rows, *grams in zip(sets, stretched, cropped, strict=True):
        own, folds = sample.own_part(places, rows)
        before, after = (gram[np.ix_(own, own)] for gram in grams)
        gains.append(_clear_gain(before, after, folds, errors=2))
    return gains


def helpful_copies(
    sample: ValidationSample,
    blends: Sequence[Weights],
    sets: Sequence[Array],
    most_copies: Sequence[int],
) -> list[dict[str, float]]:
    """The kinds of copy that help at least half as much as the best kind, and their gains."""
    gains: list[dict[str, float]] = [{} for _ in sets]
    for kind in AUGMENTS:
        copies = augmentations_for([kind])
        if not (able := [n for n, most in enumerate(most_copies) if len(copies) <= most]):
            continue
        places = sample.places(max(COPY_ROWS, len(sample)) // len(copies))
        wanted = [WantedGram(blends[n], copies) for n in able]
        for n, gram in zip(able, sample.grams(wanted, sample.pixels.selected(places)), strict=True):
            own, folds = sample.own_part(places, sets[n])
            plain, copied = own * len(copies), rows_of_copies(own, len(copies))
            parts = gram[np.ix_(plain, plain)], gram[np.ix_(copied, copied)]
            asked = min(MOST_ASKED, GAIN_A_ROW * len(sets[n]) * (len(copies) - 1))
            if (gain := _clear_gain(*parts, folds, errors=0.5)) > asked:
                gains[n][kind] = gain
    return list(map(_best_kinds, gains, most_copies))


def _clear_gain(before: Array, after: Array, folds: Folds, errors: float) -> float:
    """The share by which a Gram matrix lowers the loss, or 0 if not by so many standard errors."""
    if not len(folds) or not folds.testable.any():
        return 0
    plain, changed = (leave_one_out(gram.astype(float), folds) for gram in (before, after))
    gain = plain.losses - changed.losses
    clear = gain.mean() > max(LEAST_GAIN * plain.loss, errors * gain.std() / len(gain) ** 0.5)
    return gain.mean() / plain.loss if clear else 0


def _best_kinds(gains: dict[str, float], most_copies: int) -> dict[str, float]:
    chosen: dict[str, float] = {}
    for kind in sorted(gains, key=lambda kind: -gains[kind]):
        fits = len(augmentations_for([*chosen, kind])) <= most_copies
        if gains[kind] > max(gains.values()) / 2 and fits:
            chosen[kind] = gains[kind]
    return chosen
