"""The task of inspection: a part passes if it is of the good class, and otherwise fails."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.naming import GOOD_CLASS
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.arrays import Array, constant_like, namespace
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.heads import HeadSettings
from hybridnet_cli.settings.results import ColumnSettings
from hybridnet_cli.settings.tasks import DEFAULT_FALSE_ALARMS
from hybridnet_cli.tasks import wording
from hybridnet_cli.tasks.base import Decision, DecisionInputs, Predictions, require_all_labelled
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.tasks.pass_fail_rule import PassFailRule
from hybridnet_cli.tasks.reasons import FOREIGN, NOISE
from hybridnet_cli.tasks.scoring import mean_if_known
from hybridnet_cli.tasks.threshold import MARGIN
from hybridnet_cli.tasks.threshold_table import threshold_table
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.results import PassFailScores, Scores, first_trial
from hybridnet_cli.validation.splits import Folds
from hybridnet_cli.validation.statistics import effective_count, roc_auc, wilson_interval

ANOMALY = "anomaly"  # the label of an unusual image that is of no known kind of fault
# A frame with one of these reasons gets that label instead. Fine texture can seem to be noise.
ANOMALY_REASONS = NOISE, FOREIGN
MIN_GOOD_IMAGES = 4
AVERAGED = "auc", "recall", "recall_interval", "false_alarms", "false_alarms_interval"


@dataclass(frozen=True)
class PassFail(Classes):
    """Inspection. Its classes are the good one, any known kinds of fault, and `anomaly`.

    A head is trained only if there are known faults. In `min_recall`, an empty class name stands
    for all the faults together.
    """

    name = "pass_fail"

    max_false_alarms: float = DEFAULT_FALSE_ALARMS
    has_known_faults: bool = False
    # Whether a known fault may look foreign, as the input checks have seen only good images.
    checks_know_only_good: bool = True

    @classmethod
    def for_training(
        cls,
        classes: list[str],
        normal: str,
        max_false_alarms: float | None = None,
        min_recall: tuple[str, float] | None = None,
    ) -> Self:
        """Make the task for training images of these classes, of which `normal` is the good one."""
        return cls(
            classes if ANOMALY in classes else [*classes, ANOMALY],
            normal,
            min_recall,
            DEFAULT_FALSE_ALARMS if max_false_alarms is None else max_false_alarms,
            has_known_faults=len(classes) > 1,
        )

    @property
    def needs_head(self) -> bool:
        return self.has_known_faults

    @property
    def balances_by_default(self) -> bool:
        return self.has_known_faults  # Faults are rare, and must not be outvoted.

    @property
    def _normal_index(self) -> int:
        return self.classes.index(self.normal or "")

    def require_enough(self, samples: Samples) -> None:
        distinct = np.unique(samples.digests()[samples.labels == self.normal], axis=0)
        if len(distinct) < MIN_GOOD_IMAGES:
            raise HybridNetError(
                f"{samples.name}: setting a threshold takes at least {MIN_GOOD_IMAGES} good "
                "images that differ, and 20 are better; add more of them"
            )

    def check(self, samples: Samples, folds: Folds, head: HeadSettings, saw_labels: bool) -> None:
        require_all_labelled(samples)
        self.require_enough(samples)
        if self.has_known_faults:
            names_class = self.min_recall and self.min_recall[0]
            classifier = Classes(self.classes, min_recall=self.min_recall if names_class else None)
            classifier.check(samples, folds, head, saw_labels)
        elif self.min_recall:
            raise SettingsError("--min-recall needs faulty images; give --max-false-alarms")

    def fit_decision(self, validation: DecisionInputs) -> Decision:
        anomalies = validation.anomalies
        assert anomalies is not None
        normal = self._normal_index
        is_good = validation.labels == self.normal
        held_out = validation.cross_validate() if self.has_known_faults else None
        if not held_out or not (is_good & ~anomalies.is_suspect)[held_out.indices].any():
            assert validation.score_training_images
            labels = validation.folds.labels
            scores = validation.score_training_images()
            held_out = HeldOutScores(np.arange(len(labels)), scores, labels)

        anomaly = self.classes.index(ANOMALY)
        rule = PassFailRule.fit(
            held_out, anomalies, is_good, normal, anomaly, self.max_false_alarms
        )
        if not self.min_recall:
            return rule

        fault, recall = self.min_recall
        if fault:
            is_fault = held_out.labels == self.classes.index(fault)
        else:
            is_fault = held_out.labels != normal
        return rule.with_recall(held_out, anomalies.scores[held_out.indices], is_fault, recall)

    def settings(self) -> dict[str, Any]:
        threshold = {"max_false_alarms": self.max_false_alarms, "min_recall": self.min_recall}
        return {"normal": self.normal} | threshold

    @classmethod
    def restore(cls, classes: list[str], stored: Mapping[str, Any]) -> tuple[Self, Decision]:
        rule = PassFailRule(**stored["pass_fail"])
        has_known_faults = len(rule.centres) > 1
        task = cls(classes, classes[rule.normal], has_known_faults=has_known_faults)
        is_from_version_3 = "suspects" not in stored["pass_fail"]
        return replace(task, checks_know_only_good=not is_from_version_3), rule

    def respell_labels(self, labels: Array) -> Array:
        # A folder `ok` is also the good class of a model that calls it `good`.
        labels = super().respell_labels(labels)
        synonyms = set(filter(GOOD_CLASS.fullmatch, set(labels))) - set(self.classes)
        if len(synonyms) == 1 and self.normal not in labels:
            labels[labels == synonyms.pop()] = self.normal
        return labels

    def label_rejected(self, predictions: Predictions) -> Predictions:
        """Label a readable frame that is very unlike the training images as an anomaly."""
        if predictions.reasons is None:
            return predictions
        is_unusual = np.isin(predictions.reasons, ANOMALY_REASONS)
        reasons = np.where(is_unusual, "", predictions.reasons).tolist()
        scores = self.favour_anomaly(predictions.scores, is_unusual)
        return replace(predictions, scores=scores, reasons=reasons)

    def favour_anomaly(self, scores: Any, is_unusual: Any) -> Any:
        """Make `anomaly` the best label of the marked images, in an array or a tensor."""
        xp = namespace(scores)
        anomaly = self.classes.index(ANOMALY)
        is_anomaly_column = constant_like(scores, np.arange(len(self.classes))) == anomaly
        best = scores.argmax(axis=1)
        to_change = is_unusual & (best != anomaly)
        if self.checks_know_only_good:
            to_change = to_change & (best == self._normal_index)
        raised = xp.amax(scores, axis=1, keepdims=True) + MARGIN
        return xp.where(to_change[:, None] & is_anomaly_column, raised, scores)

    def columns(
        self, predictions: Predictions, settings: ColumnSettings, keep_rejected: bool = False
    ) -> dict[str, Any]:
        columns = super().columns(predictions, settings, keep_rejected)
        if predictions.fault_scores is not None:
            return columns | {"score": predictions.fault_scores}
        note(
            "these predictions are from an earlier release. A part fails if its score is above 1, "
            "but to choose a --threshold, classify the images again"
        )
        return columns | {"score": 1 - predictions.scores[:, self._normal_index]}

    @property
    def fallback_label(self) -> str:
        return ANOMALY  # An image that cannot be judged must never pass.

    def may_be_trained_on(self, labels: Array) -> Array:
        # A part with a small fault can look just like a good training image.
        trained_labels = {"", *self.classes} - {ANOMALY}
        return np.array([label in trained_labels for label in self.respell_labels(labels)], bool)

    def expected_labels(self, truth: list[str]) -> list[str]:
        # `anomaly` is the right label for a kind of fault that the model lacks.
        known_labels = {"", *self.classes}
        return [label if label in known_labels else ANOMALY for label in truth]

    def metrics(self, predictions: Predictions, top: int | None = None) -> Scores:
        scores = super().metrics(replace(predictions, truth=predictions.expected), top)
        if not predictions.has_truth.any():
            return scores
        pass_fail = pass_fail_metrics(predictions)
        return scores | {"auc": pass_fail["auc"], "pass_fail": pass_fail}

    def warnings(self, scores: Scores) -> list[str]:
        warnings = super().warnings(scores)
        if "pass_fail" in scores and scores["pass_fail"]["poor"]:
            warnings.append(f"the model is {wording.poor_verdict(scores['pass_fail'])}")
        return warnings

    def mean_metrics(self, trials: list[Scores]) -> Scores:
        means = super().mean_metrics(trials)
        if len(trials) > 1:
            results: list[Any] = [trial["pass_fail"] for trial in trials]
            averaged = {key: mean_if_known([result[key] for result in results]) for key in AVERAGED}
            means["pass_fail"] = results[0] | averaged | {"failed_by_class": {}}
            means["pass_fail"]["poor"] = _is_poor(averaged["recall"], averaged["false_alarms"])
        return means

    @staticmethod
    def summary_lines(scores: Scores) -> dict[str, str]:
        lines = wording.pass_fail_lines(scores["pass_fail"]) | wording.count_lines(scores)
        if only_passes_or_fails(first_trial(scores)):
            return lines  # The accuracy would add nothing.
        return lines | wording.accuracy_lines(scores)

    @staticmethod
    def summary_sentences(scores: Scores) -> list[str]:
        return wording.pass_fail_sentences(scores["pass_fail"])

    @staticmethod
    def weakness(scores: Scores) -> str:
        if not scores["pass_fail"]["poor"]:
            return ""
        return f"The model is {wording.poor_verdict(scores['pass_fail'])}."


def only_passes_or_fails(scores: Scores) -> bool:
    """Tell whether one trial's scores are of a model with a good class, but no known faults."""
    return "pass_fail" in scores and scores["classes"][1:] == [ANOMALY]


def pass_fail_metrics(predictions: Predictions) -> PassFailScores:
    """Count the faults that were found and the false alarms. An image with no label fails."""
    predictions = predictions.labelled()
    normal = predictions.normal or ""
    truth = np.array(predictions.truth, object)
    is_faulty = truth != normal
    has_failed = np.array(predictions.labels, object) != normal

    def share_failed(is_member: Array) -> tuple[float | None, list[float] | None]:
        members = np.flatnonzero(is_member)
        if not len(members):
            return None, None
        share = float(has_failed[members].mean())
        count = effective_count(predictions.select(members).groups, len(members))
        return share, wilson_interval(share, count)

    recall, recall_interval = share_failed(is_faulty)
    false_alarms, false_alarms_interval = share_failed(~is_faulty)
    true_classes = encode_labels(truth)[1]
    return {
        "normal": normal,
        "faulty": int(is_faulty.sum()),
        "good": int((~is_faulty).sum()),
        "auc": roc_auc(fault_margins(predictions), is_faulty),
        "recall": recall,
        "recall_interval": recall_interval,
        "false_alarms": false_alarms,
        "false_alarms_interval": false_alarms_interval,
        "failed_by_class": {name: float(has_failed[truth == name].mean()) for name in true_classes},
        "poor": _is_poor(recall, false_alarms),
        "thresholds": threshold_table(predictions, is_faulty),
    }


def _is_poor(recall: float | None, false_alarms: float | None) -> bool:
    """Tell whether a model misses most faults, or fails most good parts."""
    misses_most = recall is not None and recall < 0.5
    fails_most = false_alarms is not None and false_alarms > 0.5
    return misses_most or fails_most


def fault_margins(predictions: Predictions) -> Array:
    """Return how far each image's best other label outscores the good one.

    An image that got no label fails, so it gets a higher margin than all the others.
    """
    scores = predictions.scores
    normal = predictions.classes.index(predictions.normal or "")
    margins = np.delete(scores, normal, axis=1).max(axis=1) - scores[:, normal]
    return np.where(predictions.answered, margins, abs(margins).max(initial=0) + 1)
