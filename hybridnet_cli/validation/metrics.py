"""Scores of predictions. Labels are matched by name."""

from dataclasses import replace
from statistics import fmean, stdev
from typing import Any, cast

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.validation.predictions import ANOMALY, ON_REQUEST, Predictions
from hybridnet_cli.validation.results import PassFailScores, Scores

Z95 = 1.959964
USUAL_TOP = 5
BINS = 10


def score(predictions: Predictions, top: int | None = None) -> Scores:
    """Score the labelled images, but for those that the user asked to have rejected.

    An image that got no label for another reason is a mistake, as is a class that the model lacks.
    """
    if predictions.normal:
        verdicts = pass_fail(predictions)
        scores = score(replace(predictions.with_unknown_as_anomaly(), normal=None), top)
        return scores | {"auc": verdicts["auc"], "pass_fail": verdicts}
    known = predictions.classes
    unknown = [name for name in encode_labels(predictions.truth)[1] if name not in known]
    truth, classes = encode_labels(predictions.truth, known + unknown)
    top = min(top or USUAL_TOP, len(known))
    reasons = np.array(predictions.reasons or [""] * len(truth), object)
    labelled, rejected = truth >= 0, np.isin(reasons, ON_REQUEST)
    rows = np.flatnonzero(labelled & ~rejected)
    answered = reasons[rows] == ""
    extra: Scores = {"unlabelled": int(np.count_nonzero(~labelled)), "left_out": 0}
    if predictions.reasons is not None:
        extra["answered"] = float(answered.sum() / labelled.sum())
        extra["turned_away"] = int(np.count_nonzero(~answered))
    if not len(rows):
        return no_scores(classes) | extra
    ranking, truth = predictions.ranking(top)[rows], truth[rows]
    probabilities, groups = predictions.probabilities, predictions.select(rows).groups
    evidence = predictions.scores if probabilities is None else probabilities
    calibrated = probabilities is not None and answered.any()
    independent = independent_count(groups, len(rows))
    if groups is not None:
        extra["group_count"] = len(np.unique(group_numbers(groups)))
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (truth[answered], ranking[answered, 0]), 1)
    right, claimed = confusion.diagonal(), confusion.sum(axis=0)
    actual, hits = np.bincount(truth, minlength=len(classes)), ranking == truth[:, None]
    count, correct = len(truth), int(right.sum())
    others = count - actual
    return extra | {
        "count": count,
        "accuracy": correct / count,
        "error": (count - correct) / count,
        "accuracy_interval": wilson_interval(correct / count * independent, independent),
        "balanced_accuracy": float(np.mean(right[actual > 0] / actual[actual > 0])),
        "top_k": {
            str(k): float(np.mean(hits[:, :k].any(axis=1) & answered)) for k in sorted({1, top})
        },
        "classes": classes,
        "unknown_classes": unknown,
        "per_class": [
            {
                "label": name,
                "count": int(actual[k]),
                "precision": float(right[k] / claimed[k]) if claimed[k] else None,
                "recall": float(right[k] / actual[k]) if actual[k] else None,
                "specificity": float(1 - (claimed - right)[k] / others[k]) if others[k] else None,
            }
            for k, name in enumerate(classes)
        ],
        "confusion": confusion.tolist(),
        "baseline": float(actual.max() / count),
        "auc": _mean_auc(evidence[rows], truth),
        "calibration_error": calibration_error(predictions) if calibrated else None,
    }


def pass_fail(predictions: Predictions) -> PassFailScores:
    """An image without a label fails."""
    predictions = predictions.select(np.flatnonzero(predictions.truth))
    truth, normal = np.array(predictions.truth, object), predictions.normal or ""
    faulty, failed = truth != normal, np.array(predictions.labels, object) != normal

    def share_failed(which: Array) -> tuple[float | None, list[float] | None]:
        if not len(rows := np.flatnonzero(which)):
            return None, None
        count = independent_count(predictions.select(rows).groups, len(rows))
        return float(failed[rows].mean()), wilson_interval(failed[rows].mean() * count, count)

    (recall, recall_interval), (alarms, alarms_interval) = map(share_failed, (faulty, ~faulty))
    leads = fault_leads(predictions)
    return {
        "normal": normal,
        "faulty": int(faulty.sum()),
        "good": int((~faulty).sum()),
        "auc": _mean_auc(np.c_[-leads, leads], faulty.astype(int)),
        "recall": recall,
        "recall_interval": recall_interval,
        "false_alarms": alarms,
        "false_alarms_interval": alarms_interval,
        "failed_by_class": {n: float(failed[truth == n].mean()) for n in encode_labels(truth)[1]},
    }


def fault_leads(predictions: Predictions) -> Array:
    """How far the best other class leads the good one. An image without a label leads most."""
    scores, normal = predictions.scores, predictions.classes.index(predictions.normal or "")
    leads = np.delete(scores, normal, axis=1).max(axis=1) - scores[:, normal]
    return np.where(predictions.answered, leads, abs(leads).max(initial=0) + 1)


def independent_count(groups: Any, count: int) -> float:
    """Kish's effective number of images, where those of a group are one piece of evidence."""
    sizes = np.ones(count) if groups is None else np.bincount(group_numbers(groups))
    return float(count**2 / np.square(sizes).sum())


def _mean_auc(scores: Array, truth: Array) -> float | None:
    """The mean, over the classes present, of the chance that a member outscores another image."""
    areas = []
    for label in np.unique(truth[truth < scores.shape[1]]):
        members, others = scores[truth == label, label], np.sort(scores[truth != label, label])
        if len(others):
            beaten = others.searchsorted(members, "left") + others.searchsorted(members, "right")
            areas.append(beaten.mean() / 2 / len(others))
    return float(np.mean(areas)) if areas else None


def reliability_bins(predictions: Predictions) -> tuple[Array, Array, Array]:
    """Over bins of equal count: the labels' mean probability, their accuracy, and their number."""
    rows = np.flatnonzero(np.array([*map(bool, predictions.truth)]) & predictions.answered)
    right = np.array(predictions.labels, object) == np.array(predictions.truth, object)
    sureness = predictions.sureness
    # Ties are mixed, since the rows often come class by class.
    rows = np.random.default_rng(0).permutation(rows)
    bins = np.array_split(rows[np.argsort(sureness[rows], kind="stable")], min(BINS, len(rows)))
    return tuple(np.array([(sureness[b].mean(), right[b].mean(), len(b)) for b in bins]).T)


def calibration_error(predictions: Predictions) -> float:
    sureness, accuracy, counts = reliability_bins(predictions)
    return float(np.average(abs(sureness - accuracy), weights=counts))


def no_scores(classes: list[str]) -> Scores:
    """The keys of `score`, where no image was scored."""
    figures = "accuracy error accuracy_interval balanced_accuracy top_k per_class confusion"
    figures += " baseline auc calibration_error"
    counts = {"count": 0, "unlabelled": 0, "left_out": 0, "classes": classes, "unknown_classes": []}
    return cast(Scores, counts | dict.fromkeys(figures.split()))


def scored(name: str, predictions: Predictions, top: int | None) -> Scores:
    """As `score`, with a warning about what could not be scored fairly."""
    require_labels(name, predictions.truth)
    scores = score(predictions, top)
    if scores["unlabelled"]:
        note(f"{name}: {scores['unlabelled']:,} images have no label and are not scored")
    if unknown := scores["unknown_classes"]:
        note(f"{name}: the model lacks the classes {unknown}; their images count as mistakes")
    per_class = [c for c in scores["per_class"] or () if c["label"] not in (*unknown, ANOMALY)]
    if never := [c["label"] for c in per_class if c["count"] > 2 and c["precision"] is None]:
        note(f"{name}: no image was taken for {some_of(never)}")
    return scores


def require_labels(name: str, labels: Any) -> None:
    if not any(labels):
        raise HybridNetError(
            f"{name}: the images have no labels to score against; use class folders or --labels"
        )


def wilson_interval(correct: float, count: float) -> list[float]:
    """The 95% Wilson score interval of a proportion."""
    centre = correct + Z95**2 / 2
    spread = Z95 * (correct * (count - correct) / count + Z95**2 / 4) ** 0.5
    return np.clip([(centre + side * spread) / (count + Z95**2) for side in (-1, 1)], 0, 1).tolist()


def over_trials(trials: list[Scores]) -> Scores:
    """Means over trials, with the sample standard deviation. One trial keeps all its figures."""
    if unscored := [trial for trial in trials if not trial["count"]]:
        return unscored[0] | {"deviation": None, "trials": trials}
    first, several = trials[0], len(trials) > 1
    summary = Scores(count=first["count"], left_out=first["left_out"]) if several else first
    if several and "pass_fail" in first:
        verdicts: list[Any] = [trial["pass_fail"] for trial in trials]
        figures = "auc", "recall", "recall_interval", "false_alarms", "false_alarms_interval"
        means = {key: _mean([verdict[key] for verdict in verdicts]) for key in figures}
        summary["pass_fail"] = verdicts[0] | means | {"failed_by_class": {}}
    return summary | {
        "accuracy": fmean(trial["accuracy"] for trial in trials),
        "error": fmean(trial["error"] for trial in trials),
        "balanced_accuracy": fmean(trial["balanced_accuracy"] for trial in trials),
        "baseline": fmean(trial["baseline"] for trial in trials),
        "auc": _mean([trial["auc"] for trial in trials]),
        "calibration_error": _mean([trial["calibration_error"] for trial in trials]),
        "deviation": stdev(trial["error"] for trial in trials) if several else None,
        "trials": trials,
    }


def _mean(values: list[Any]) -> Any:
    return None if None in values else np.mean(values, axis=0).tolist()
