"""The dictionaries that `run` and `evaluate` return, and that --json prints."""

from typing import Any, TypeAlias, TypedDict

# A fraction from 0 to 1, or None if there were no images to measure it on.
Share: TypeAlias = float | Any


class ClassScores(TypedDict):
    """The scores of one class."""

    label: str
    count: int
    precision: float | None
    recall: float | None
    specificity: float | None


class TagScores(TypedDict):
    """The scores of one tag. Those that need an image with the tag are None without one."""

    label: str
    count: int
    precision: float | None
    recall: float | None
    f1: float | None
    auc: float | None


class ObjectScores(TypedDict):
    """How well the objects of one class are found."""

    label: str
    count: int  # of the true objects
    found: int  # of the objects that got this label, rightly or not
    precision: float | None
    recall: float | None
    f1: float | None
    count_error: float  # by how much the count of one image is off, on average


class FindingScores(TypedDict):
    """How well objects are found. The means are over the classes that are there, or were found."""

    f1: float
    f1_interval: list[float] | None
    precision: float
    recall: float
    per_class: list[ObjectScores]


class ThresholdScores(TypedDict):
    """What one value of --threshold would do."""

    threshold: float
    recall: Share
    false_alarms: Share


class PassFailScores(TypedDict):
    """The scores of passing and failing parts.

    An image of any class but the good one is faulty, and any label but the good one is a fail.
    """

    normal: str
    faulty: int
    good: int
    auc: Share
    recall: Share
    recall_interval: list[float] | None
    false_alarms: Share
    false_alarms_interval: list[float] | None
    failed_by_class: dict[str, float]
    poor: bool  # whether it misses most faults, or fails most good parts
    thresholds: list[ThresholdScores]


class Shortcut(TypedDict):
    """A trait of the files that tells some classes from the rest, whatever the images show."""

    trait: str  # `size`, `format`, `compression` or `border`
    classes: list[str]
    accuracy: float  # the balanced accuracy of the trait alone, for the class that it tells best


class Comparison(TypedDict):
    """How a new model differs from an old one on the same images."""

    count: int
    fixed: list[str]  # the ids of the images that only the new model gets right
    broken: list[str]  # the ids of those that only the old model gets right
    # The old model's mean error minus the new one's. For classes, that is the gain in accuracy.
    difference: float
    difference_interval: list[float]
    verdict: str


class Scores(TypedDict, total=False):
    """The result of `run` or `evaluate`."""

    task: str  # what is predicted: `classes`, `pass_fail`, `numbers`, `tags` or `objects`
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
    auc: Share  # of each class against the rest, averaged; None for a table, which lacks the scores
    calibration_error: Share  # None without probabilities
    pass_fail: PassFailScores  # if there is a good class
    group_count: int  # if the images have groups
    left_out: int  # images that were not scored, because they or their group were trained on
    answered: float  # the share that got a label, if images could be rejected
    turned_away: int  # images for which a label would be a guess; they count as mistakes
    shortcuts: list[Shortcut]  # if the images themselves were given
    notes: list[str]  # the text of every warning

    # Of numbers. Errors are in the units of the labels.
    mae: float | Any  # the mean absolute error
    mae_interval: list[float] | None
    rmse: float | Any
    r2: Share
    baseline_mae: float | Any  # the error of always giving the median
    coverage: Share  # of the 90% intervals
    within_one: Share  # if the labels are whole numbers
    kappa: Share  # likewise; with quadratic weights

    # Of tags. The means are over the tags that the model has learned, and that some image has.
    macro_f1: Share
    macro_f1_interval: list[float] | None
    macro_auc: Share
    baseline_f1: Share  # of always giving every tag
    per_tag: list[TagScores]
    unlearned_tags: list[str]

    # Of objects. `count` is that of the images, and `accuracy` that of naming the true boxes.
    object_count: int
    finding: FindingScores

    # From `run`. With several trials, only the count and the means stand beside `trials`.
    train_count: int
    model: str
    near_duplicates: int | None  # None if they were not looked for
    suspects: list[str]  # with a good class, the ids of the good images that look faulty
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


def first_trial(scores: Scores) -> Scores:
    """Return the scores of the first trial, or the scores themselves if they have no trials."""
    return scores.get("trials", [scores])[0]
