"""The table of what other values of --threshold would have done to the scored images."""

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.pass_fail_rule import REJECTED_SCORE
from hybridnet_cli.validation.results import ThresholdScores

# Beside 1, the table has the thresholds that pass these shares of the good images,
PASSED_SHARES = 0.8, 0.9, 0.95, 1
# and those that find these shares of the faults.
FOUND_SHARES = 1, 0.9, 0.5


def threshold_table(predictions: Predictions, is_faulty: Array) -> list[ThresholdScores]:
    """Score some useful thresholds, in rising order. It is empty if there are no fault scores."""
    if predictions.fault_scores is None:
        return []
    scores = predictions.fault_scores
    good = scores[~is_faulty]
    faulty = scores[is_faulty]

    hundredths = [100.0]
    if len(good):
        passing = np.quantile(good, PASSED_SHARES, method="inverted_cdf")
        hundredths += np.ceil(100 * passing.astype(float)).tolist()
    if len(faulty):
        failing = -np.quantile(-faulty, FOUND_SHARES, method="inverted_cdf")
        hundredths += (np.ceil(100 * failing.astype(float)) - 1).tolist()

    # No threshold passes a rejected image, so its score suggests none.
    highest = 100 * (REJECTED_SCORE - 1)
    thresholds = [value / 100 for value in sorted(set(hundredths)) if 0 < value < highest]
    return [
        {
            "threshold": threshold,
            "recall": _share_above(faulty, threshold),
            "false_alarms": _share_above(good, threshold),
        }
        for threshold in thresholds
    ]


def _share_above(scores: Array, threshold: float) -> float | None:
    return float(np.mean(scores > threshold)) if len(scores) else None
