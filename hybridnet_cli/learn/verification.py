"""Verification: how well the similarity of two images' features tells if they share a class."""

from collections.abc import Collection

import numpy as np
from sklearn.metrics import auc, roc_curve

from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.extractor import FeatureTable
from hybridnet_cli.features.gram import gram_matrix
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log, some_of
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.validation.results import Scores
from hybridnet_cli.validation.splits import Folds

# The number of pairs grows with the square of the number of images.
DEFAULT_IMAGES = 3000
ROC_POINTS = 200


def verification_scores(
    table: FeatureTable, trained_classes: Collection[str], limit: int | None, seed: int
) -> Scores:
    """Score all the pairs of a sample of the images, without the classes that were trained on."""
    name = table.samples.name
    labels = table.samples.labels
    seen = sorted(set(trained_classes).intersection(labels))
    if seen:
        note(f"{name}: left out {len(seen)} classes seen in training: {some_of(seen)}")
    left_out = {"", *seen}
    indices = np.flatnonzero([label not in left_out for label in labels])

    class_indices = encode_labels(labels[indices])[0]
    sampled = Folds(class_indices, seed=seed).validation_sample(limit or DEFAULT_IMAGES)
    if not 2 <= len(set(class_indices[sampled])) < len(sampled):
        raise HybridNetError(
            f"{name}: verification needs two labelled images of one class and one of "
            f"another{', in classes that were not trained on' if seen else ''}"
        )
    if len(sampled) < len(indices):
        log.info(f"{name}: pairing a sample of {len(sampled):,} images; --limit changes it")

    features = collect(table.features.read, indices[sampled], table.batch, "reading features")
    return score_pairs(gram_matrix(features, table.features.layout), class_indices[sampled])


def score_pairs(gram: Array, labels: Array) -> Scores:
    """Score every pair by its cosine. Some of the pairs, but not all, must share their label."""
    lengths = np.sqrt(gram.diagonal()).clip(1e-20)
    first, second = np.triu_indices(len(labels), 1)
    is_match = labels[first] == labels[second]
    cosines = gram[first, second] / (lengths[first] * lengths[second])

    false_accepts, true_accepts, thresholds = roc_curve(is_match, cosines)
    thresholds[0] = np.nextafter(thresholds[1], 2)  # It was infinite, which JSON cannot hold.
    error_gap = false_accepts - (1 - true_accepts)  # This is 0 at the equal error rate.

    # Rare false accepts matter most, so the points of the curve that are kept crowd there.
    wanted_rates = np.geomspace(1 / len(is_match), 1, ROC_POINTS)
    kept = np.union1d(0, np.searchsorted(false_accepts, wanted_rates, "right") - 1)
    curve = {"false_accepts": false_accepts, "true_accepts": true_accepts, "thresholds": thresholds}
    return {
        "count": len(labels),
        "class_count": len(np.unique(labels)),
        "pairs": len(is_match),
        "matching_pairs": int(is_match.sum()),
        "auc": float(auc(false_accepts, true_accepts)),
        "equal_error_rate": float(np.interp(0, error_gap, false_accepts)),
        "threshold": float(np.interp(0, error_gap, thresholds)),
        "roc": {name: values[kept].tolist() for name, values in curve.items()},
    }
