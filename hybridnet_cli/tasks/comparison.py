"""Whether a new model is better than an old one, from their labels for the same images."""

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.validation.results import Comparison


def compare(old: Predictions, new: Predictions) -> Comparison:
    """Compare two models' accuracy, image by image. An image with no label is a mistake."""
    ids = np.array(new.ids, object)
    gains = _is_right(new).astype(int) - _is_right(old)
    difference = float(gains.mean())
    half_width = _half_interval(gains, group_numbers(new.groups or [""] * len(ids)))

    verdict = "The difference could be luck: these images cannot tell the models apart."
    if abs(difference) > half_width:
        verdict = f"The new model is {'better' if difference > 0 else 'worse'}, by more than luck."
    interval = np.clip([difference - half_width, difference + half_width], -1, 1)
    return {
        "count": len(ids),
        "fixed": ids[gains > 0].tolist(),
        "broken": ids[gains < 0].tolist(),
        "difference": difference,
        "difference_interval": interval.tolist(),
        "verdict": verdict,
    }


def _is_right(predictions: Predictions) -> Array:
    return np.array(predictions.labels, object) == predictions.expected


def _half_interval(gains: Array, groups: Array) -> float:
    """Return half the width of the 95% interval of the mean gain, counting each group once."""
    from scipy.special import stdtrit

    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    group_count = len(sizes)
    if group_count < 2:
        return np.inf
    deviations = np.bincount(groups, gains) - gains.mean() * sizes
    variance = np.square(deviations).sum() * group_count / (group_count - 1)
    # One more group could have differed, so a few images that agree give no certainty.
    variance += np.square(sizes).mean()
    return stdtrit(group_count - 1, 0.975) * variance**0.5 / len(gains)
