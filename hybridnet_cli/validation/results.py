"""The dictionaries that `run` and `evaluate` return, and that --json prints."""

from typing import Any, TypeAlias, TypedDict

Share: TypeAlias = float | Any  # None only after `run --holdout 0`, which scores nothing


class ClassScores(TypedDict):
    label: str
    count: int
    precision: float | None
    recall: float | None
    specificity: float | None


class PassFailScores(TypedDict):
    """Any class but the good one is a fault, and any label but the good one a fail."""

    normal: str
    faulty: int
    good: int
    auc: Share  # These are None where there are no such images.
    recall: Share
    recall_interval: list[float] | None
    false_alarms: Share
    false_alarms_interval: list[float] | None
    failed_by_class: dict[str, float]


class Comparison(TypedDict):
    """Of a new model with an old one, on the same images."""

    count: int
    fixed: list[str]  # the ids that only the new one gets right
    broken: list[str]
    difference: float  # in accuracy, new less old
    difference_interval: list[float]
    verdict: str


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
    baseline: Share  # the accuracy of always naming the commonest class
    auc: Share  # each class against the rest, averaged; None for a table, which lacks the scores
    calibration_error: Share  # None without probabilities
    pass_fail: PassFailScores  # if there is a good class
    group_count: int  # where the images have groups
    left_out: int  # images that were not scored, because they or their group were trained on
    answered: float  # the share that got a label, where images could be turned away
    turned_away: int  # images for which a label would be a guess; they count as mistakes
    notes: list[str]  # the text of every warning
    # From `run`. With several trials, only the count and the means stand beside `trials`.
    train_count: int
    model: str
    near_duplicates: int | None  # None if they were not looked for
    about: dict[str, str]  # what was read, how it was prepared and how it was measured
    advice: list[str]
    deviation: float | None
    trials: list["Scores"]
    # From `evaluate` with two models.
    models: list["Scores"]
    comparison: Comparison
    # From `evaluate --verification`, with `count` and `auc`.
    class_count: int
    pairs: int
    matching_pairs: int
    equal_error_rate: float
    threshold: float
    roc: dict[str, list[float]]
