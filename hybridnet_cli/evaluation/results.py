"""The dictionaries that `run` and `evaluate` return, and that --json prints."""

from typing import Any, TypeAlias, TypedDict

Share: TypeAlias = float | Any  # None only after `run --holdout 0`, which scores nothing


class ClassScores(TypedDict):
    label: str
    count: int
    precision: float | None
    recall: float | None


class Scores(TypedDict, total=False):
    count: int
    unlabelled: int
    accuracy: Share
    error: Share
    accuracy_interval: list[float]
    balanced_accuracy: Share
    top_k: dict[str, float]
    classes: list[str]
    unknown_classes: list[str]
    per_class: list[ClassScores]
    confusion: list[list[int]]
    # From `run`. With several trials, only the count and the means stand beside `trials`.
    train_count: int
    model: str
    deviation: float | None
    trials: list["Scores"]
    # From `evaluate --verification`, with `count`.
    class_count: int
    pairs: int
    matching_pairs: int
    auc: Share
    equal_error_rate: float
    threshold: float
    roc: dict[str, list[float]]
