"""The interface of a task, and the predictions that it makes and scores."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from hybridnet_cli.data.groups import MIN_GROUPS, join_names
from hybridnet_cli.data.label_kinds import Images
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.text import html_table
from hybridnet_cli.settings.heads import HeadSettings
from hybridnet_cli.settings.results import ColumnSettings
from hybridnet_cli.settings.tasks import CLASSES
from hybridnet_cli.validation.held_out import HeldOutAnomalies, HeldOutScores
from hybridnet_cli.validation.results import Scores
from hybridnet_cli.validation.splits import Folds

# The fields of `Predictions` that have an entry for each image.
PER_IMAGE = (
    "ids scores truth probabilities reasons groups trained_on points fault_scores unfamiliar boxes"
).split()
BOX_COLUMNS = "x", "y", "width", "height"
NOTEBOOK_ROWS = 20
# With more groups than this, the few weights of the views cannot flatter held-out scores by much.
MAX_GROUPS_TO_REFIT = 150


@dataclass(frozen=True)
class DecisionInputs:
    """What a task's decision is fitted to: scores of the training images, and ways to get more."""

    labels: Array  # the true label of each training image, as text
    folds: Folds
    # The scores that the head held out while it was trained, if it has any.
    held_out: HeldOutScores | None
    are_probabilities: bool = False  # whether the head's scores are the output of a softmax
    # Whether the same images chose the weights of the views, which makes `held_out` too good.
    is_optimistic: bool = False
    favours_rare_classes: bool = False  # as is the default, unless --balance is on or off
    # Repeats all of the training in folds, which is unbiased but takes longer.
    cross_validate: Callable[[], HeldOutScores | None] = lambda: None
    # Scores every training image with the head that was trained on it.
    score_training_images: Callable[[], Array] | None = None
    anomalies: HeldOutAnomalies | None = None  # if there is a good class

    def unbiased(self) -> HeldOutScores | None:
        """Return held-out scores that are fit for setting a threshold."""
        return self.cross_validate() if self.is_optimistic else self.held_out

    def nearly_unbiased(self) -> HeldOutScores:
        """As `unbiased`, but take the time to train again only where the images are few."""
        is_small = self.folds.group_numbers.max() < MAX_GROUPS_TO_REFIT
        held_out = (self.unbiased() if is_small else None) or self.held_out
        assert held_out
        return held_out


class Decision(ABC):
    """What turns a head's scores into answers: a calibration, thresholds or intervals."""

    @abstractmethod
    def scores(self, head_scores: Any, anomaly_scores: Any = None) -> Any:
        """Return the final scores, images × outputs. It serves arrays and torch tensors alike."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the decision as plain data, which is saved among the head's settings."""

    @property
    def has_probabilities(self) -> bool:
        """Whether it gives calibrated probabilities."""
        return False

    def probabilities(self, scores: Array) -> Array | None:
        """Return calibrated probabilities, images × outputs, from the final scores."""
        return None

    def complete(self, predictions: "Predictions", threshold: float | None = None) -> "Predictions":
        """Add whatever else follows from the final scores, and apply any --threshold."""
        return predictions

    @abstractmethod
    def exported_outputs(self, scores: Any, sum_to_one: bool) -> dict[str, Any]:
        """Return the outputs of an ONNX graph by name, from arrays or tensors of final scores.

        `sum_to_one` says whether the head's scores sum to 1, as votes and probabilities do.
        """

    @property
    def output_unit(self) -> float:
        """How large a change in an exported output is, for a task that has no classes."""
        return 1

    @property
    def held_out_accuracy(self) -> float | None:
        """The accuracy that its threshold gave on the images that set it, if it has one."""
        return None

    def announce(self, classes: list[str]) -> None:  # noqa: B027
        """Tell the user what they should know about the decision."""

    def about(self, classes: list[str]) -> dict[str, str]:
        """Return any lines about the decision for the summary of a run, by name."""
        return {}


@dataclass(frozen=True)
class Task(ABC):
    """What is predicted. It owns the encoding, the decision, the metrics and the columns.

    Labels are always text, as they were read. A task says what that text means.
    """

    name: ClassVar[str]  # in files and in --json
    # Whether each stratum is a class. If not, only the least-squares SVM can learn the task.
    is_categorical: ClassVar[bool] = False

    classes: list[str]  # the name of each output: a column of the final scores
    # The label of good images. If it is set, the model also computes anomaly scores against those.
    normal: str | None = None

    @property
    def label_kind(self) -> str:
        """What its labels are: classes, numbers or tags."""
        return CLASSES if self.is_categorical else self.name

    def require_classes(self, needed_by: str) -> None:
        """Refuse a flag or a figure that has a meaning only for classes."""
        if not self.is_categorical:
            raise SettingsError(f"{needed_by} works only with classes, and not with {self.name}")

    # Training.

    @classmethod
    def for_labels(cls, samples: Images) -> tuple[Self, Images]:
        """Return the task of these training samples, and the samples with their labels respelt."""
        return cls(samples.classes), samples

    def check(self, samples: Samples, folds: Folds, head: HeadSettings, saw_labels: bool) -> None:
        """Refuse labels or settings that cannot be trained on, and warn of weak ones.

        `saw_labels` says whether the extractor learns from the labels too. This default suits a
        task without classes.
        """
        require_all_labelled(samples)
        self.require_enough(samples)
        if head.balance:
            self.require_classes("--balance")
        if saw_labels:
            self.require_classes("a discriminative encoder")
        if len(set(folds.group_numbers)) < MIN_GROUPS:
            unit = "groups of images" if folds.grouped else "images"
            raise HybridNetError(
                f"{samples.name}: learning {self.name} takes at least {MIN_GROUPS} {unit}; add more"
            )

    def require_enough(self, samples: Samples) -> None:  # noqa: B027
        """Refuse too few images. Unlike `check`, this is repeated for a part that is trained on."""

    @abstractmethod
    def encode(self, labels: Array) -> Array:
        """Return the float64 matrix that a head regresses on, images × columns."""

    @abstractmethod
    def strata(self, labels: Array) -> Array:
        """Return a whole number for each image, by which splits are stratified; −1 for no label."""

    @abstractmethod
    def loss(self, scores: Array, encoded: Array) -> float:
        """Measure how far held-out scores are from the encoded labels. It ranks the views."""

    def accuracy(self, scores: Array, encoded: Array) -> float | None:
        """Return the share of held-out scores that are right, if the task has such a measure."""
        return None

    @abstractmethod
    def fit_decision(self, validation: DecisionInputs) -> Decision:
        """Fit the calibration, thresholds or intervals to held-out scores."""

    @property
    def needs_head(self) -> bool:
        """Whether a head learns from the labels. Anomaly scores alone need none."""
        return True

    @property
    def balances_by_default(self) -> bool:
        """Whether all strata get the same weight, unless the user says otherwise."""
        return False

    # Saving.

    def settings(self) -> dict[str, Any]:
        """Return the user's settings of this task, as a model's file records them."""
        return {"task": self.name}

    @classmethod
    @abstractmethod
    def restore(cls, classes: list[str], stored: Mapping[str, Any]) -> tuple[Self, Decision]:
        """Rebuild the task and its decision from a saved head's settings."""

    # Predicting.

    @abstractmethod
    def labels(self, scores: Array) -> list[str]:
        """Return the answer for each image as text, from its final scores."""

    @abstractmethod
    def columns(
        self, predictions: "Predictions", settings: ColumnSettings, keep_rejected: bool = False
    ) -> dict[str, Any]:
        """Return its columns of `classify`'s table by title, as lists of text or arrays of floats.

        With `keep_rejected`, an image that got no label still shows its likeliest answers.
        """

    @abstractmethod
    def respell_labels(self, labels: Array) -> Array:
        """Respell the labels of new images to match those that were trained on."""

    def label_rejected(self, predictions: "Predictions") -> "Predictions":
        """Give an answer to any rejected images for which this task has one."""
        return predictions

    @property
    def fallback_label(self) -> str | None:
        """The label for a rejected image where one must be given. None means the likeliest."""
        return None

    # Heat maps.

    @property
    def explainable(self) -> list[str]:
        """The names of the head's outputs, for any of which the evidence can be shown."""
        return self.classes

    def to_explain(self, predictions: "Predictions") -> list[str]:
        """Return the output whose evidence is shown for each image, unless the user names one."""
        return [self.classes[best] for best in predictions.scores.argmax(axis=1)]

    def evidence_name(self, name: str) -> str:
        """Say what the evidence for one of `explainable` speaks for."""
        return name

    # Scoring.

    @abstractmethod
    def metrics(self, predictions: "Predictions", top: int | None = None) -> Scores:
        """Score the predictions of the labelled images. There may be none."""

    def warnings(self, scores: Scores) -> list[str]:
        """Return what the user should know about the result of `metrics`."""
        return []

    @abstractmethod
    def mean_metrics(self, trials: list[Scores]) -> Scores:
        """Average the main metrics of one or more trials, and give their `deviation`."""

    def may_be_trained_on(self, labels: Array) -> Array:
        """Tell, by its label, whether each image could be a copy of a training image."""
        return np.ones(len(labels), bool)

    def expected_labels(self, truth: list[str]) -> list[str]:
        """Return the label that counts as right for each of these true labels."""
        return truth

    def errors(self, predictions: "Predictions") -> Array:
        """Return how wrong each labelled image's answer is. Two models are compared by this."""
        return np.array(predictions.labels, object) != predictions.expected

    def doubts(self, predictions: "Predictions") -> Array:
        """Return how strongly the model contradicts each image's label: 0 if it does not."""
        return self.errors(predictions) * predictions.has_truth

    def mistakes(self, predictions: "Predictions") -> Array:
        """Return the indices of the wrong predictions, the worst first."""
        doubts = self.doubts(predictions) * predictions.answered
        return np.argsort(-doubts, kind="stable")[: np.count_nonzero(doubts)]

    @abstractmethod
    def memberships(self, labels: Array) -> tuple[list[str], Array]:
        """Name the sets of images that a shortcut could tell, and mark them as images × sets."""

    @abstractmethod
    def describe_labels(self, labels: Array) -> str:
        """Say what the training labels are, in words that can follow `300 images`."""

    # Summarising the scores of at least one image.

    @staticmethod
    @abstractmethod
    def summary_lines(scores: Scores) -> dict[str, str]:
        """Return the main scores as text, by the name of their line in the summary."""

    @staticmethod
    @abstractmethod
    def summary_sentences(scores: Scores) -> list[str]:
        """Say how good the model is, for the report. The first item is the verdict."""

    @staticmethod
    def weakness(scores: Scores) -> str:
        """Say why the model of one trial should not be relied on, or return the empty string."""
        return ""

    @staticmethod
    def detail_table(scores: Scores) -> list[list[str]]:
        """Return the header and rows of any table of its own, for the scores of one trial."""
        return []

    @staticmethod
    def advice(scores: Scores, is_pretrained: bool) -> list[str]:
        """Say what to try next, after one trial of a task without classes."""
        return []

    @staticmethod
    @abstractmethod
    def brief(scores: Scores) -> str:
        """Give the main score in a few words."""

    @staticmethod
    def describe_gain(gain: float, low: float, high: float) -> str:
        """Put into words by how much a new model lowers the mean of `errors`, with its interval."""
        return f"{100 * gain:+.2f} points (95% interval {100 * low:+.2f} to {100 * high:+.2f})"


@dataclass(frozen=True)
class GroupShare:
    """How much of one group is of one class."""

    group: str
    label: str  # empty for the images that got no label
    count: int  # of the images that got this label
    share: float  # the estimate of the class's true share
    low: float  # the ends of its 95% interval
    high: float


@dataclass(frozen=True, repr=False)
class Predictions:
    """What a model says about some images.

    Attributes:
        ids: The name of each image.
        task: What was predicted.
        scores: An array of images × classes, in which the highest score gives the label.
        truth: The label that each image came with, or an empty string.
        attention: If it was asked for, the weights images × cells under each view's name.
        probabilities: Calibrated probabilities, images × classes, if the model has any.
        reasons: Why each image got no label, or an empty string. None if nothing was rejected.
        groups: The group of each image, if they have groups.
        trained_on: Whether the model was trained on each image, if that was looked up.
        notes: The text of every warning.
        points: If they were asked for, x and y of each image's strongest evidence, or −1.
        shares: If they were asked for, the share of each class in each group.
        fault_scores: With a good class, the score of each image, by which it fails above 1.
        unfamiliar: Whether each image is less like the training images than most of those are.
        boxes: Where each row is an object or a tile, its x, y, width and height in pixels.
    """

    ids: list[str]
    task: Task
    scores: Array
    truth: list[str]
    attention: dict[str, Array] = field(default_factory=dict)
    probabilities: Array | None = None
    reasons: list[str] | None = None
    groups: list[str] | None = None
    trained_on: Array | None = None
    notes: list[str] = field(default_factory=list)
    points: Array | None = None
    shares: list[GroupShare] | None = None
    fault_scores: Array | None = None
    unfamiliar: Array | None = None
    boxes: Array | None = None

    @classmethod
    def of(
        cls, samples: Samples, task: Task, scores: Array, probabilities: Array | None = None
    ) -> Self:
        """Make the predictions of these samples."""
        return cls(
            samples.ids(),
            task,
            scores.astype(np.float32, copy=False),
            samples.labels.tolist(),
            probabilities=None if probabilities is None else probabilities.astype(np.float32),
            groups=None if samples.groups is None else samples.groups.tolist(),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Make several predictions of one model into one."""
        parts = [part for part in parts if part.ids] or parts
        counts = [len(part.ids) for part in parts]

        def joined(name: str) -> Any:
            values = [getattr(part, name) for part in parts]
            if any(isinstance(value, list) for value in values):
                return np.asarray(join_names(values, counts)).tolist()
            if any(value is None for value in values):
                return None
            return np.concatenate(values)

        attention = {
            view: np.concatenate([part.attention[view] for part in parts])
            for view in parts[0].attention
            if all(view in part.attention for part in parts)
        }
        return replace(parts[0], attention=attention, **{name: joined(name) for name in PER_IMAGE})

    def select(self, indices: Array) -> Self:
        """Return the predictions of some of the images."""

        def selected(values: Any) -> Any:
            if isinstance(values, list):
                return [values[index] for index in indices]
            return None if values is None else values[indices]

        attention = {view: selected(weights) for view, weights in self.attention.items()}
        columns = {name: selected(getattr(self, name)) for name in PER_IMAGE}
        return replace(self, attention=attention, **columns)

    def labelled(self) -> Self:
        """Return the predictions of the images that have a true label."""
        return self.select(np.flatnonzero(self.has_truth))

    @property
    def classes(self) -> list[str]:
        """The name of each column of `scores` and `probabilities`."""
        return self.task.classes

    @property
    def normal(self) -> str | None:
        """The good class, if the model has one."""
        return self.task.normal

    @property
    def labels(self) -> list[str]:
        """The predicted label of each image, or an empty string if the image was rejected."""
        pairs = zip(self.task.labels(self.scores), self.answered, strict=True)
        return [label if is_answered else "" for label, is_answered in pairs]

    @property
    def expected(self) -> list[str]:
        """The label that counts as right for each image."""
        return self.task.expected_labels(self.truth)

    @property
    def answered(self) -> Array:
        """Whether each image got a label."""
        if self.reasons is None:
            return np.ones(len(self.ids), bool)
        return np.array([not reason for reason in self.reasons], bool)

    @property
    def has_truth(self) -> Array:
        """Whether each image came with a label."""
        return np.array([bool(label) for label in self.truth], bool)

    @property
    def confidence(self) -> Array:
        """The probability of each image's best-scoring class.

        With a threshold, another class may be more probable.
        """
        assert self.probabilities is not None
        return self.probabilities[range(len(self.ids)), self.scores.argmax(axis=1)]

    def ranking(self, top: int) -> Array:
        """Return the indices of each image's `top` best classes."""
        return np.argsort(-self.scores, axis=1, kind="stable")[:, :top]

    def mistakes(self) -> Array:
        """Return the indices of the wrong predictions, the most confident first."""
        return self.task.mistakes(self)

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each image, or for each share. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.shares or self._columns())

    def __repr__(self) -> str:
        content = dict(Counter(self.labels)) if self.task.is_categorical else self.task.name
        rows = "images" if self.boxes is None else "boxes"
        return f"<Predictions of {len(self.ids):,} {rows}: {content}>"

    def _repr_html_(self) -> str:
        columns = self.select(np.arange(min(len(self.ids), NOTEBOOK_ROWS)))._columns()
        caption = f"{len(self.ids):,} images"
        if len(self.ids) > NOTEBOOK_ROWS:
            caption += f", the first {NOTEBOOK_ROWS}"
        rows = zip(*columns.values(), strict=True)
        return html_table([list(columns), *rows], caption)

    def _columns(self) -> dict[str, Any]:
        columns = {"id": self.ids} | self.task.columns(self, ColumnSettings())
        optional = {"truth": self.truth, "reason": self.reasons, "group": self.groups}
        columns |= {title: texts for title, texts in optional.items() if texts and any(texts)}
        if self.boxes is not None:
            columns |= dict(zip(BOX_COLUMNS, self.boxes.T, strict=True))
        if self.points is not None:
            columns |= dict(zip("xy", self.points.T, strict=True))
        if self.probabilities is not None and self.task.is_categorical:
            titles = [f"p({name})" for name in self.classes]
            columns |= dict(zip(titles, self.probabilities.T, strict=True))
        return columns


def require_all_labelled(samples: Samples) -> None:
    """Refuse to train unless every image has a label."""
    unlabelled = np.count_nonzero(samples.labels == "")
    if unlabelled:
        advice = "put each image in its class's folder, or give --labels with the images"
        if samples.label_kind != CLASSES:
            advice = "give every image one, or leave those images out"
        raise HybridNetError(
            f"{samples.name}: {unlabelled:,} of its {len(samples):,} images have no label, such as "
            f"{samples[samples.labels == ''][:1].ids()[0]}; {advice}"
        )
