"""Scoring predictions fairly, whatever their task."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from hybridnet_cli.data.grouping import COPIES, describe_groups
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.tasks.base import Predictions, Task
from hybridnet_cli.validation.results import Scores


def score(name: str, predictions: Predictions, top: int | None = None) -> Scores:
    """Compute the task's metrics, and warn of whatever could not be scored.

    `name` is that of the images, for messages. `top` is the k of the top-k accuracy.
    """
    task = predictions.task
    scores = Scores(task=task.name) | task.metrics(predictions, top)
    if scores["unlabelled"]:
        note(f"{name}: {scores['unlabelled']:,} images have no label and are not scored")
    for warning in task.warnings(scores):
        note(f"{name}: {warning}")
    return scores


def no_scores(task: Task) -> Scores:
    """Return the keys that `score` gives, for a model that was scored on no image."""
    return score("", Predictions([], task, np.empty((0, len(task.classes)), np.float32), []))


def over_trials(task: Task, trials: list[Scores]) -> Scores:
    """Average the scores of several trials. A single trial keeps all its figures."""
    for trial in trials:
        if not trial["count"]:
            return trial | {"deviation": None, "trials": trials}
    summary = trials[0]
    if len(trials) > 1:
        summary = Scores(task=task.name, count=summary["count"], left_out=summary["left_out"])
    return summary | task.mean_metrics(trials) | {"trials": trials}


def require_labels(name: str, labels: Any) -> None:
    """Refuse to score images of which none has a label."""
    if not any(labels):
        raise HybridNetError(
            f"{name}: the images have no labels to score against; use class folders or --labels"
        )


def unseen_indices(
    name: str,
    ids: Sequence[str],
    trained_on: Array,
    groups: Sequence[str] | Array | None,
    training_groups: Collection[str],
    ignore_groups: bool,
) -> Array:
    """Return the indices of the test images that were not trained on, nor any of their group.

    With `ignore_groups`, every image is scored, with a warning if that flatters the score.
    """
    if ignore_groups:
        if trained_on.any():
            note(
                f"{name}: {trained_on.sum():,} of its {len(ids):,} images were trained on, and "
                "--groups none scores them too, which makes the result too good"
            )
        return np.arange(len(ids))

    is_seen = trained_on.copy()
    if groups is not None:
        named_groups = set(training_groups) - {""}
        is_seen |= np.array([group in named_groups for group in groups], bool)
    if is_seen.all():
        raise HybridNetError(
            f"{name}: nothing is left to score, as each of its images was trained on or is of a "
            "group that was; give new images, or --groups none to score these all the same"
        )
    if is_seen.any():
        note(
            f"{name}: left out {is_seen.sum():,} of its {len(ids):,} images, such as "
            f"{ids[int(is_seen.argmax())]}, because they or their group were trained on"
        )
    return np.flatnonzero(~is_seen)


class TestSet(NamedTuple):
    """The predictions that count, without those of images that the model has seen."""

    predictions: Predictions
    facts: Scores  # how the images were grouped, and how many were left out

    @classmethod
    def of(
        cls, name: str, predictions: Predictions, grouped_by: tuple[str, ...], ignore_groups: bool
    ) -> "TestSet":
        """Leave out the images that `predictions.trained_on` marks, and their whole groups."""
        require_labels(name, predictions.truth)
        kept = predictions
        if predictions.trained_on is not None:
            seen = predictions.select(np.flatnonzero(predictions.trained_on))
            indices = unseen_indices(
                name,
                predictions.ids,
                predictions.trained_on,
                predictions.groups,
                seen.groups or (),
                ignore_groups,
            )
            kept = predictions.select(indices)

        facts: Scores = {"left_out": len(predictions.ids) - len(kept.ids)}
        if kept.groups is not None:
            grouped_by = grouped_by or ("what the file keeps", COPIES)
            facts["about"] = {"grouped": describe_groups(kept.groups, grouped_by)}
        return cls(kept, facts)


def mean_if_known(values: list[Any]) -> Any:
    """Average numbers, or lists of numbers. The result is None if any of them is."""
    return None if None in values else np.mean(values, axis=0).tolist()


def means_of(trials: list[Scores], keys: Iterable[str]) -> Scores:
    """Average those of these keys that the first trial has."""
    tables = cast(list[dict[str, Any]], trials)
    means = {
        key: mean_if_known([table.get(key) for table in tables]) for key in keys if key in tables[0]
    }
    return cast(Scores, means)
