"""Whether a new model is better than an old one, from their answers for the same images."""

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.validation.predictions import Predictions
from hybridnet_cli.validation.results import Comparison


def compare(old: Predictions, new: Predictions) -> Comparison:
    """No answer is a wrong answer. The interval takes a group for one piece of evidence."""
    from scipy.special import stdtrit

    gains, ids = _right(new).astype(int) - _right(old), np.array(new.ids, object)
    groups = np.unique(group_numbers(new.groups or [""] * len(ids)), return_inverse=True)[1]
    sizes, difference = np.bincount(groups), float(gains.mean())
    half = np.inf
    if len(sizes) > 1:
        deviations = np.bincount(groups, gains) - difference * sizes
        # One more group could have differed, so a few agreeing images give no certainty.
        squares = np.square(deviations).sum() * len(sizes) / (len(sizes) - 1)
        squares += np.square(sizes).mean()
        half = stdtrit(len(sizes) - 1, 0.975) * squares**0.5 / len(ids)
    verdict = "The difference could be luck: these images cannot tell the models apart."
    if abs(difference) > half:
        verdict = f"The new model is {'better' if difference > 0 else 'worse'}, by more than luck."
    return {
        "count": len(ids),
        "fixed": ids[gains > 0].tolist(),
        "broken": ids[gains < 0].tolist(),
        "difference": difference,
        "difference_interval": np.clip([difference - half, difference + half], -1, 1).tolist(),
        "verdict": verdict,
    }


def _right(predictions: Predictions) -> Array:
    return np.array(predictions.labels, object) == predictions.with_unknown_as_anomaly().truth
