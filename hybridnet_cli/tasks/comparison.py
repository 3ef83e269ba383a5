"""Whether a new model is better than an old one, from their answers for the same images."""

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.validation.results import Comparison
from hybridnet_cli.validation.statistics import half_width_of_mean


def compare(old: Predictions, new: Predictions) -> Comparison:
    """Compare two models' errors, image by image."""
    old_errors = old.task.errors(old).astype(float)
    new_errors = new.task.errors(new).astype(float)
    gains = old_errors - new_errors
    difference = float(gains.mean())
    # One more group could have differed, so a few images that agree give no certainty.
    typical_error = np.mean([error for error in (*old_errors, *new_errors) if error] or [1])
    half_width = half_width_of_mean(gains, new.groups, unseen_change=float(typical_error))

    verdict = "The difference could be luck: these images cannot tell the models apart."
    if abs(difference) > half_width:
        verdict = f"The new model is {'better' if difference > 0 else 'worse'}, by more than luck."
    largest = max(old_errors.max(), new_errors.max(), typical_error)
    interval = np.clip([difference - half_width, difference + half_width], -largest, largest)

    ids = np.array(new.ids, object)
    was_wrong = _is_wrong(old)
    is_wrong = _is_wrong(new)
    return {
        "count": len(ids),
        "fixed": ids[was_wrong & ~is_wrong & (gains > 0)].tolist(),
        "broken": ids[is_wrong & ~was_wrong & (gains < 0)].tolist(),
        "difference": difference,
        "difference_interval": interval.tolist(),
        "verdict": verdict,
    }


def _is_wrong(predictions: Predictions) -> Array:
    """Tell which images are mistakes, or got no answer."""
    is_wrong = ~predictions.answered
    is_wrong[predictions.mistakes()] = True
    return is_wrong
