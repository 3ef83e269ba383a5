"""Each class's share of a group of images, corrected for the pull towards the training mix.

The estimate is by EM (Saerens, Latinne and Decaestecker, 2002). The interval is from chains of a
Gibbs sampler, each with a calibration that is off by as much as so few training images allow.
"""

import os
from collections.abc import Iterator

import numpy as np

from hybridnet_cli.data.groups import LOOKALIKES
from hybridnet_cli.data.naming import ARRAY_ROW
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.learn.calibration import Calibration
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.validation.metrics import wilson_interval
from hybridnet_cli.validation.predictions import GroupShare, Predictions

EM_STEPS = 50
CHAINS, GIBBS_STEPS, MOST_IMAGES = 200, 40, 400
PRIOR_COUNT = 0.3  # of each class in a group. Below 1, it lets a class be absent.
# The doubt about a class's logit, and about the logarithm of the sharpness, times √images.
BIAS_DOUBT, SHARPNESS_DOUBT = 2, 2


def shares_by_group(
    predictions: Predictions, calibration: Calibration | None, seed: int
) -> Iterator[GroupShare]:
    """An image without a label may be of any class, so it raises every class's upper end."""
    numbers, names = encode_labels(_named_groups(predictions))
    order, labels = np.argsort(numbers, kind="stable"), np.array(predictions.labels, object)
    classes, members = predictions.classes, np.split(order, np.cumsum(np.bincount(numbers))[:-1])
    for name, rows in zip(names, members, strict=True):
        answered = rows[labels[rows] != ""]
        counts = [int(np.count_nonzero(labels[rows] == label)) for label in classes]
        if not (total := len(answered)):
            figures = np.zeros((3, len(counts)))
        elif calibration and predictions.probabilities is not None:
            figures = _estimated(predictions.probabilities[answered], calibration, seed)
        else:
            figures = np.array([[n / total, *wilson_interval(n, total)] for n in counts]).T
        missing = 1 - total / len(rows)
        figures = (1 - missing) * figures + [[0], [0], [missing]]
        for label, count, figure in zip(classes, counts, figures.T.tolist(), strict=True):
            yield GroupShare(name, label, count, *figure)
        if missing:
            yield GroupShare(name, "", len(rows) - total, missing, missing, missing)


def _named_groups(predictions: Predictions) -> list[str]:
    """An image that has no named group goes with its folder, or its file of arrays."""
    groups = list(predictions.groups or [""] * len(predictions.ids))
    for row, name in enumerate(predictions.ids):
        if not groups[row] or groups[row].startswith(LOOKALIKES):
            in_array = ARRAY_ROW.fullmatch(name)
            groups[row] = name.rpartition(":")[0] if in_array else os.path.dirname(name) or "."
    return groups


def _estimated(probabilities: Array, calibration: Calibration, seed: int) -> Array:
    """3 × classes: the shares, and the ends of their 95% intervals."""
    random, classes = np.random.default_rng(seed), probabilities.shape[1]
    likelihoods = probabilities.astype(float).clip(1e-9) / np.array(calibration.mix)
    shares = np.full(classes, 1 / classes)
    for _ in range(EM_STEPS):
        shares = _normalised(likelihoods * shares).mean(axis=0)

    sizes = np.array(calibration.class_sizes).clip(1)
    logits = np.log(likelihoods[sample(len(likelihoods), MOST_IMAGES, seed)])
    factors = np.exp(random.normal(0, SHARPNESS_DOUBT / sizes.sum() ** 0.5, (CHAINS, 1, 1)))
    logits = factors * logits + random.normal(0, BIAS_DOUBT / sizes**0.5, (CHAINS, 1, classes))
    varied = np.exp(logits - logits.max(axis=2, keepdims=True))
    weights = np.ones((CHAINS, classes))
    for _ in range(GIBBS_STEPS):
        cumulative = (varied * weights[:, None]).cumsum(axis=2)
        draws = random.random((*cumulative.shape[:2], 1)) * cumulative[..., -1:]
        counts = np.diff(np.count_nonzero(cumulative >= draws, axis=1), prepend=0)
        weights = random.gamma(counts + PRIOR_COUNT) + 1e-12
    # Of a sample of a larger group, the counts are only a draw from the shares.
    drawn = _normalised(counts if len(likelihoods) <= MOST_IMAGES else weights)
    low, high = np.quantile(drawn, [0.025, 0.975], axis=0)
    # The ends are whole images, and the interval has room for one at least.
    count = len(likelihoods)
    low = np.floor(low * count + 1e-9).clip(0, count - 1) / count
    high = np.ceil(high * count - 1e-9).clip(1, count) / count
    return np.array([shares, np.minimum(low, shares), np.maximum(high, shares)])


def _normalised(values: Array) -> Array:
    return values / values.sum(axis=-1, keepdims=True)
