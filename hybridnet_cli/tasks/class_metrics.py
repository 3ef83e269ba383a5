"""The metrics of classification. Predicted and true labels are matched by name."""

from typing import NamedTuple, cast

import numpy as np

from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.scored import scored_part
from hybridnet_cli.validation.results import ClassScores, Scores
from hybridnet_cli.validation.statistics import Z95, effective_count, roc_auc, wilson_interval

DEFAULT_TOP = 5
RELIABILITY_BINS = 10
MIN_IMAGES_TO_JUDGE = 3  # A class needs this many scored images for its recall to mean anything.
USEFUL_AUC = 0.8  # A model above this ranks the images well, whatever its accuracy.
# The keys that are None where no image was scored.
MEASURES = (
    "accuracy error accuracy_interval balanced_accuracy top_k per_class confusion baseline auc "
    "calibration_error"
).split()


def class_metrics(predictions: Predictions, top: int | None = None) -> Scores:
    """Score the labelled images, except those that the user asked to have rejected.

    An image that got no label for another reason is a mistake, as is a class that the model lacks.
    """
    scored, scores = scored_part(predictions)
    true_classes = encode_labels(predictions.truth)[1]
    unknown = [name for name in true_classes if name not in predictions.classes]
    classes = predictions.classes + unknown
    if not scored.ids:
        scores |= {"count": 0, "classes": classes, "unknown_classes": []}
        return scores | cast(Scores, dict.fromkeys(MEASURES))
    return scores | _measures(scored, classes, top) | {"unknown_classes": unknown}


def _measures(predictions: Predictions, classes: list[str], top: int | None) -> Scores:
    truth = encode_labels(predictions.truth, classes)[0]
    answered = predictions.answered
    top = min(top or DEFAULT_TOP, len(predictions.classes))
    ranking = predictions.ranking(top)
    is_hit = (ranking == truth[:, None]) & answered[:, None]

    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (truth[answered], ranking[answered, 0]), 1)
    class_sizes = np.bincount(truth, minlength=len(classes))
    is_present = class_sizes > 0
    recalls = confusion.diagonal()[is_present] / class_sizes[is_present]

    count = len(truth)
    correct = int(confusion.trace())
    independent = effective_count(predictions.groups, count)
    is_calibrated = predictions.probabilities is not None and answered.any()
    return {
        "count": count,
        "accuracy": correct / count,
        "error": (count - correct) / count,
        "accuracy_interval": wilson_interval(correct / count, independent),
        "balanced_accuracy": float(recalls.mean()),
        "top_k": {str(k): float(is_hit[:, :k].any(axis=1).mean()) for k in sorted({1, top})},
        "classes": classes,
        "per_class": _per_class(classes, confusion, class_sizes),
        "confusion": confusion.tolist(),
        "baseline": float(class_sizes.max() / count),
        "auc": _mean_auc(predictions, truth),
        "calibration_error": reliability(predictions).error if is_calibrated else None,
    }


def _per_class(classes: list[str], confusion: Array, class_sizes: Array) -> list[ClassScores]:
    predicted_counts = confusion.sum(axis=0).tolist()
    total = int(class_sizes.sum())
    rows: list[ClassScores] = []
    for index, name in enumerate(classes):
        size = int(class_sizes[index])
        correct = int(confusion[index, index])
        predicted = predicted_counts[index]
        others = total - size
        rows.append(
            {
                "label": name,
                "count": size,
                "precision": correct / predicted if predicted else None,
                "recall": correct / size if size else None,
                "specificity": 1 - (predicted - correct) / others if others else None,
            }
        )
    return rows


def _mean_auc(predictions: Predictions, truth: Array) -> float | None:
    """Average the AUC of each class against the rest, over the classes that have images."""
    evidence = (
        predictions.scores if predictions.probabilities is None else predictions.probabilities
    )
    present = np.unique(truth[truth < evidence.shape[1]])
    areas = [roc_auc(evidence[:, index], truth == index) for index in present]
    measured = [area for area in areas if area is not None]
    return float(np.mean(measured)) if measured else None


class Reliability(NamedTuple):
    """The points of a reliability diagram: one for each bin of images of similar confidence."""

    confidence: Array  # the mean probability of the bin's labels
    accuracy: Array
    counts: Array

    @property
    def error(self) -> float:
        """The expected calibration error: the mean gap between confidence and accuracy."""
        return float(np.average(abs(self.confidence - self.accuracy), weights=self.counts))


def reliability(predictions: Predictions) -> Reliability:
    """Compare the probability of each labelled image's label with whether that is right."""
    indices = np.flatnonzero(predictions.has_truth & predictions.answered)
    is_right = np.array(predictions.labels, object) == np.array(predictions.truth, object)
    return binned_reliability(predictions.confidence[indices], is_right[indices])


def binned_reliability(confidence: Array, is_right: Array) -> Reliability:
    """Sort answers by their confidence, into bins of equal size."""
    # Ties are shuffled, because the images often come class by class.
    indices = np.random.default_rng(0).permutation(len(confidence))
    indices = indices[np.argsort(confidence[indices], kind="stable")]
    bins = np.array_split(indices, min(RELIABILITY_BINS, len(indices)))
    return Reliability(
        confidence=np.array([confidence[members].mean() for members in bins], float),
        accuracy=np.array([is_right[members].mean() for members in bins]),
        counts=np.array([len(members) for members in bins]),
    )


def is_guessing(scores: Scores) -> bool:
    """Tell whether guessing could have given the accuracy, the balanced accuracy and the AUC.

    All three are needed. Where a class is rare, a useful model may be no more accurate than the
    baseline. And a threshold may cost all the accuracy of a model that ranks the images well.
    """
    present = [row for row in scores["per_class"] if row["count"]]
    if len(present) < 2:
        return False
    low, high = scores["accuracy_interval"]
    chance = 1 / len(present)
    inverse_sizes = sum(1 / row["count"] for row in present)
    # The width of the 95% interval of a guesser's balanced accuracy, and its AUC's reach above 0.5.
    recall_width = 2 * Z95 * chance * (chance * (1 - chance) * inverse_sizes) ** 0.5
    auc_reach = Z95 * (inverse_sizes / 3) ** 0.5 / len(present)
    return (
        low <= scores["baseline"]
        and scores["balanced_accuracy"] <= chance + max(high - low, recall_width) / 2
        and (scores["auc"] or 0) <= min(USEFUL_AUC, 0.5 + auc_reach)
    )


def missed_classes(scores: Scores) -> list[ClassScores]:
    """Return the classes of which less than half is found, the worst first."""
    judged = [row for row in scores["per_class"] if row["count"] >= MIN_IMAGES_TO_JUDGE]
    missed = [row for row in judged if (row["recall"] or 0) < 0.5]
    return sorted(missed, key=lambda row: row["recall"] or 0)
