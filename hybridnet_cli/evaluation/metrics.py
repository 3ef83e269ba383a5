"""Scores of predictions. Labels are matched by name."""

from statistics import fmean, stdev
from typing import Any, cast

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.evaluation.predictions import Predictions
from hybridnet_cli.evaluation.results import Scores
from hybridnet_cli.images.labels.names import encode_labels
from hybridnet_cli.runtime.progress import log, some_of

Z95 = 1.959964
USUAL_TOP = 5


def score(predictions: Predictions, top: int | None = None) -> Scores:
    """Score the labelled images. One whose class the model lacks counts as a mistake."""
    unknown = [
        name for name in encode_labels(predictions.truth)[1] if name not in predictions.classes
    ]
    truth, classes = encode_labels(predictions.truth, predictions.classes + unknown)
    top = min(top or USUAL_TOP, len(predictions.classes))
    ranking, truth = predictions.ranking(top)[truth >= 0], truth[truth >= 0]
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (truth, ranking[:, 0]), 1)
    right, actual, claimed = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    count, correct = len(truth), int(right.sum())
    return {
        "count": count,
        "unlabelled": len(predictions.truth) - count,
        "accuracy": correct / count,
        "error": (count - correct) / count,
        "accuracy_interval": wilson_interval(correct, count),
        "balanced_accuracy": float(np.mean(right[actual > 0] / actual[actual > 0])),
        "top_k": {
            str(k): float((ranking[:, :k] == truth[:, None]).any(1).mean()) for k in {1: 0, top: 0}
        },
        "classes": classes,
        "unknown_classes": unknown,
        "per_class": [
            {
                "label": name,
                "count": int(actual[k]),
                "precision": float(right[k] / claimed[k]) if claimed[k] else None,
                "recall": float(right[k] / actual[k]) if actual[k] else None,
            }
            for k, name in enumerate(classes)
        ],
        "confusion": confusion.tolist(),
    }


def no_scores(classes: list[str]) -> Scores:
    """The keys of `score`, for a model that no image was held out from."""
    figures = "accuracy error accuracy_interval balanced_accuracy top_k per_class confusion"
    counts = {"count": 0, "unlabelled": 0, "classes": classes, "unknown_classes": []}
    return cast(Scores, counts | dict.fromkeys(figures.split()))


def scored(name: str, predictions: Predictions, top: int | None) -> Scores:
    """As `score`, with a warning about what could not be scored fairly."""
    require_labels(name, predictions.truth)
    scores = score(predictions, top)
    if scores["unlabelled"]:
        log.warning(f"{name}: {scores['unlabelled']:,} images have no label and are not scored")
    if unknown := scores["unknown_classes"]:
        log.warning(
            f"{name}: the model lacks the classes {unknown}; their images count as mistakes"
        )
    never = [c["label"] for c in scores["per_class"] if c["count"] > 2 and c["precision"] is None]
    if never := [label for label in never if label not in unknown]:
        log.warning(
            f"{name}: no image was taken for {some_of(never)}; if rare, train with --balance"
        )
    return scores


def require_labels(name: str, labels: Any) -> None:
    if not any(labels):
        raise HybridNetError(
            f"{name}: the images have no labels to score against; use class folders or --labels"
        )


def wilson_interval(correct: int, count: int) -> list[float]:
    """The 95% Wilson score interval of a proportion."""
    centre = correct + Z95**2 / 2
    spread = Z95 * (correct * (count - correct) / count + Z95**2 / 4) ** 0.5
    return [min(1, max(0, (centre + side * spread) / (count + Z95**2))) for side in (-1, 1)]


def over_trials(trials: list[Scores]) -> Scores:
    """Means over trials, with the sample standard deviation. One trial keeps all its figures."""
    if not trials[0]["count"]:
        return trials[0] | {"deviation": None, "trials": trials}
    summary = trials[0] if len(trials) == 1 else Scores(count=trials[0]["count"])
    return summary | {
        "accuracy": fmean(trial["accuracy"] for trial in trials),
        "error": fmean(trial["error"] for trial in trials),
        "balanced_accuracy": fmean(trial["balanced_accuracy"] for trial in trials),
        "deviation": stdev(trial["error"] for trial in trials) if len(trials) > 1 else None,
        "trials": trials,
    }
