"""Verification: how well the similarity of two images tells whether they are of one class."""

import numpy as np
from sklearn.metrics import auc, roc_curve

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.validation.results import Scores

ROC_POINTS = 200


def score_pairs(gram: Array, labels: Array) -> Scores:
    """Score every pair by its cosine. Some pairs, but not all, must share their label."""
    lengths = np.sqrt(gram.diagonal()).clip(1e-20)
    first, second = np.triu_indices(len(labels), 1)
    same = labels[first] == labels[second]
    cosines = gram[first, second] / (lengths[first] * lengths[second])
    false, true, thresholds = roc_curve(same, cosines)
    thresholds[0], gap = np.nextafter(thresholds[1], 2), false - (1 - true)
    # Rare false accepts matter most, so the points that are kept crowd there.
    kept = np.searchsorted(false, np.geomspace(1 / len(same), 1, ROC_POINTS), "right") - 1
    kept = np.union1d(0, kept)
    curve = {"false_accepts": false, "true_accepts": true, "thresholds": thresholds}
    return {
        "count": len(labels),
        "class_count": len(np.unique(labels)),
        "pairs": len(same),
        "matching_pairs": int(same.sum()),
        "auc": float(auc(false, true)),
        "equal_error_rate": float(np.interp(0, gap, false)),
        "threshold": float(np.interp(0, gap, thresholds)),
        "roc": {name: values[kept].tolist() for name, values in curve.items()},
    }
