"""The task of classification: each image is of exactly one class."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import stdev
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.names import encode_labels, unify_spelling
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.arrays import Array, constant_like
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step, some_of
from hybridnet_cli.runtime.text import percent, quoted
from hybridnet_cli.settings.heads import HeadSettings, NeuralSettings
from hybridnet_cli.settings.results import ColumnSettings
from hybridnet_cli.settings.tasks import CLASSES
from hybridnet_cli.tasks.base import (
    Decision,
    DecisionInputs,
    Predictions,
    Task,
    require_all_labelled,
)
from hybridnet_cli.tasks.calibration import Calibration
from hybridnet_cli.tasks.class_metrics import class_metrics, is_guessing, missed_classes
from hybridnet_cli.tasks.rare_classes import rare_class_offsets
from hybridnet_cli.tasks.scoring import means_of
from hybridnet_cli.tasks.threshold import Threshold
from hybridnet_cli.tasks.wording import accuracy_lines, accuracy_sentences, count_lines, list_missed
from hybridnet_cli.validation.results import Scores
from hybridnet_cli.validation.splits import Folds

# The inverse temperature of the loss that ranks the views. A higher one comes nearer to counting
# mistakes, which is noisy; a lower one favours smooth scores.
LOSS_INVERSE_TEMPERATURE = 2
# A class with fewer scored images may go unpredicted by chance, so that is not worth a warning.
MIN_IMAGES_TO_WARN = 3
AVERAGED = "accuracy error balanced_accuracy baseline auc calibration_error".split()


@dataclass(frozen=True)
class ClassDecision(Decision):
    """The calibration of a classifier, and any offsets that favour some of its classes."""

    calibration: Calibration | None = None
    threshold: Threshold | None = None  # of --min-recall
    rare_offsets: list[float] | None = None  # for each class, if there is no threshold

    def scores(self, head_scores: Any, anomaly_scores: Any = None) -> Any:
        if self.rare_offsets:
            return head_scores + constant_like(head_scores, np.array(self.rare_offsets))
        return self.threshold.apply(head_scores) if self.threshold else head_scores

    def _head_scores(self, scores: Any) -> Any:
        """Undo `scores`."""
        if self.rare_offsets:
            return scores - constant_like(scores, np.array(self.rare_offsets))
        return self.threshold.undo(scores) if self.threshold else scores

    def favoured_classes(self, classes: list[str]) -> list[str]:
        """Return the classes that may be the label where another is more probable."""
        if self.threshold:
            return [classes[self.threshold.index]]
        return [classes[index] for index in np.flatnonzero(self.rare_offsets or [])]

    @property
    def has_probabilities(self) -> bool:
        return self.calibration is not None

    def probabilities(self, scores: Array) -> Array | None:
        # An offset changes the label, but no probability.
        if not self.calibration:
            return None
        return self.calibration.probabilities(self._head_scores(scores))

    def exported_outputs(self, scores: Any, sum_to_one: bool) -> dict[str, Any]:
        # The highest of `probabilities` must be the label, so they include any offset.
        calibration = self.calibration or Calibration(1, logarithmic=sum_to_one)
        outputs = {"probabilities": calibration.probabilities(scores)}
        if self.threshold or self.rare_offsets:
            outputs["before_threshold"] = calibration.probabilities(self._head_scores(scores))
        return outputs

    @property
    def held_out_accuracy(self) -> float | None:
        return self.threshold.accuracy if self.threshold else None

    def announce(self, classes: list[str]) -> None:
        threshold = self.threshold
        if not threshold:
            return
        name = classes[threshold.index]
        report_step(
            f"threshold to find {threshold.recall:.0%} of {quoted(name)}: "
            f"{threshold.false_alarms:,} false alarms among {threshold.others:,} other held-out "
            f"images, where there were {threshold.false_alarms_before:,} without --min-recall"
        )
        if threshold.assured_recall < threshold.recall:
            note(
                f"--min-recall: {threshold.images:,} held-out images of {quoted(name)} can "
                f"assure a recall of only about {threshold.assured_recall:.1%}; label more of them"
            )

    def describe(self) -> dict[str, Any]:
        parts: dict[str, Any] = {}
        if self.calibration:
            parts["calibration"] = self.calibration.describe()
        if self.threshold:
            parts["threshold"] = asdict(self.threshold)
        if self.rare_offsets:
            parts["rare_offsets"] = self.rare_offsets
        return parts


@dataclass(frozen=True)
class Classes(Task):
    """Classification. A label is the name of a class, and the strata are the class indices."""

    name = CLASSES
    is_categorical = True

    min_recall: tuple[str, float] | None = None  # a class, and the share of it that must be found

    def check(self, samples: Samples, folds: Folds, head: HeadSettings, saw_labels: bool) -> None:
        require_trainable_classes(samples)
        if self.min_recall:
            self._check_recall(samples, self.min_recall[0], saw_labels)

        classes = samples.classes
        sizes = np.bincount(folds.labels)
        single = [classes[index] for index in np.flatnonzero(sizes == 1)]
        if single:
            message = (
                f"{samples.name}: class {quoted(single[0])} has only one image, so it cannot be "
                "validated"
            )
            if len(single) > 1:
                message += f"; the same holds for {some_of(list(map(quoted, single[1:])))}"
            if isinstance(head, NeuralSettings) and head.validation:
                raise HybridNetError(f"{message}; add images, use the SVM, or give --validation 0")
            note(message)

        has_one_group = (folds.groups_per_class == 1) & (sizes > 1)
        names = [quoted(classes[index]) for index in np.flatnonzero(has_one_group)]
        if names:
            note(
                f"{samples.name}: all training images of class {some_of(names)} are of one group, "
                "so it cannot be validated; add images of another group"
            )

    def _check_recall(self, samples: Samples, class_name: str, saw_labels: bool) -> None:
        if not class_name:
            raise SettingsError("--min-recall needs a class here, as in crack=0.95")
        if class_name not in samples.classes:
            raise SettingsError(
                f"--min-recall: {samples.name} has no class {quoted(class_name)}; its classes are "
                + some_of(list(map(quoted, samples.classes)))
            )
        if saw_labels:
            raise SettingsError(
                "--min-recall needs held-out scores, and a discriminative encoder has seen every "
                "label"
            )

    def encode(self, labels: Array) -> Array:
        # One column for each class: 1 for the image's own, and −1 for the others.
        strata = self.strata(labels)
        return np.where(strata[:, None] == np.arange(strata.max() + 1), 1.0, -1.0)

    def strata(self, labels: Array) -> Array:
        return encode_labels(labels, self.classes)[0]

    def loss(self, scores: Array, encoded: Array) -> float:
        """Return the mean of 1 minus the true class's softmax share of the standardised scores.

        Unlike the count of mistakes, this moves with every image. Unlike the squared error, it does
        not favour smooth scores. Every class has the same weight, and its share of the images is
        taken off its scores. Otherwise, missing all of a rare class would cost little.
        """
        class_indices = encoded.argmax(axis=1)
        sizes = np.bincount(class_indices, minlength=scores.shape[1])
        centred = scores / 2 - sizes / sizes.sum()
        centred -= centred.mean(axis=1, keepdims=True)
        behind_best = centred - centred.max(axis=1, keepdims=True)
        odds = np.exp(LOSS_INVERSE_TEMPERATURE * behind_best / (centred.std() or 1))
        true_shares = odds[range(len(odds)), class_indices] / odds.sum(axis=1)
        weights = sizes[sizes > 0].mean() / sizes[class_indices]
        return float(np.mean(weights * (1 - true_shares)))

    def accuracy(self, scores: Array, encoded: Array) -> float:
        return float(np.mean(scores.argmax(axis=1) == encoded.argmax(axis=1)))

    def fit_decision(self, validation: DecisionInputs) -> Decision:
        calibration = None
        if validation.held_out:
            calibration = Calibration.fit(validation.held_out, validation.are_probabilities)
        if self.min_recall:
            threshold = Threshold.fit(validation.unbiased(), self.classes, *self.min_recall)
            return ClassDecision(calibration, threshold)

        offsets = None
        if validation.held_out and validation.favours_rare_classes:
            class_count = validation.held_out.scores.shape[1]
            class_sizes = np.bincount(validation.folds.labels, minlength=class_count)
            offsets = rare_class_offsets(validation.held_out, class_sizes)
        return ClassDecision(calibration, rare_offsets=offsets)

    def settings(self) -> dict[str, Any]:
        return {"min_recall": self.min_recall}

    @classmethod
    def restore(cls, classes: list[str], stored: Mapping[str, Any]) -> tuple[Self, Decision]:
        calibration = (
            Calibration.restore(stored["calibration"]) if "calibration" in stored else None
        )
        threshold = Threshold(**stored["threshold"]) if "threshold" in stored else None
        return cls(classes), ClassDecision(calibration, threshold, stored.get("rare_offsets"))

    def labels(self, scores: Array) -> list[str]:
        return [self.classes[best] for best in scores.argmax(axis=1)]

    def columns(
        self, predictions: Predictions, settings: ColumnSettings, keep_rejected: bool = False
    ) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        images = np.arange(len(predictions.ids))
        # People read a score as a probability, so it is one wherever the model is calibrated.
        probabilities = predictions.probabilities
        scores = predictions.scores if probabilities is None else probabilities
        for rank, class_indices in enumerate(predictions.ranking(settings.top or 1).T, 1):
            suffix = f"_{rank}" if rank > 1 else ""
            if rank == 1 and not keep_rejected:
                columns["label"] = predictions.labels
            else:
                columns[f"label{suffix}"] = [self.classes[index] for index in class_indices]
            columns[f"score{suffix}"] = scores[images, class_indices]
            if settings.probabilities and probabilities is not None:
                columns[f"probability{suffix}"] = probabilities[images, class_indices]
        return columns

    def respell_labels(self, labels: Array) -> Array:
        return unify_spelling(labels, self.classes)

    def metrics(self, predictions: Predictions, top: int | None = None) -> Scores:
        return class_metrics(predictions, top)

    def warnings(self, scores: Scores) -> list[str]:
        warnings = []
        unknown = scores["unknown_classes"]
        if unknown:
            warnings.append(
                f"the model lacks the classes {unknown}; their images count as mistakes"
            )
        never_predicted = [
            row["label"]
            for row in scores["per_class"] or ()
            if row["precision"] is None
            and row["count"] >= MIN_IMAGES_TO_WARN
            and row["label"] not in (*unknown, self.fallback_label)
        ]
        if never_predicted:
            names = some_of(list(map(quoted, never_predicted)))
            warnings.append(f"the model never predicted class {names}")
        return warnings

    def mean_metrics(self, trials: list[Scores]) -> Scores:
        errors = [trial["error"] for trial in trials]
        deviation = stdev(errors) if len(trials) > 1 else None
        return means_of(trials, AVERAGED) | {"deviation": deviation}

    def mistakes(self, predictions: Predictions) -> Array:
        scores = predictions.scores
        truth = self.strata(np.array(predictions.expected, object))
        is_wrong = (scores.argmax(axis=1) != truth) & predictions.answered & predictions.has_truth
        wrong = np.flatnonzero(is_wrong)
        # A class that the model lacks counts as its lowest-scoring one.
        true_scores = np.where(truth < 0, scores.min(axis=1), scores[range(len(truth)), truth])
        margins = true_scores - scores.max(axis=1)
        return wrong[np.argsort(margins[wrong], kind="stable")]

    def memberships(self, labels: Array) -> tuple[list[str], Array]:
        class_indices, classes = encode_labels(labels)
        return classes, class_indices[:, None] == np.arange(len(classes))

    def describe_labels(self, labels: Array) -> str:
        sizes = Counter(labels)
        if len(sizes) == 1:
            return f"that all count as {quoted(labels[0])}"
        smallest = min(sizes.values())
        largest = max(sizes.values())
        span = f"{smallest:,} to {largest:,}" if largest > smallest else f"{smallest:,}"
        return f"in {len(sizes):,} classes of {span}"

    @staticmethod
    def brief(scores: Scores) -> str:
        phrases = [f"accuracy {percent(scores['accuracy'])}"]
        pass_fail = scores.get("pass_fail")
        if pass_fail:
            phrases.append(f"faults found {percent(pass_fail['recall'])}")
            phrases.append(f"false alarms {percent(pass_fail['false_alarms'])}")
        return ", ".join(phrases)

    @staticmethod
    def summary_lines(scores: Scores) -> dict[str, str]:
        return count_lines(scores) | accuracy_lines(scores)

    @staticmethod
    def summary_sentences(scores: Scores) -> list[str]:
        return accuracy_sentences(scores)

    @staticmethod
    def weakness(scores: Scores) -> str:
        if is_guessing(scores):
            return "This model is no better than guessing, so do not rely on it."
        missed = missed_classes(scores)
        return f"This model misses most images of {list_missed(missed)}." if missed else ""


def require_trainable_classes(samples: Samples) -> None:
    """Refuse to train unless every image has a label, and there are at least two classes."""
    if samples.label_kind != CLASSES:
        raise HybridNetError(
            f"{samples.name}: its labels are {samples.label_kind}, and this needs classes; "
            f"to train on {samples.label_kind}, use `run` or `train-svm`"
        )
    require_all_labelled(samples)
    classes = samples.classes
    if len(classes) < 2:
        raise HybridNetError(
            f"{samples.name}: all its images are of one class, {quoted(classes[0])}; training "
            "needs two or more. To learn from good images alone, use run"
        )
