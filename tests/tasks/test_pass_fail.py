"""The task of inspection, apart from any images."""

import numpy as np
import pytest

from hybridnet_cli import Predictions
from hybridnet_cli.tasks.base import DecisionInputs
from hybridnet_cli.tasks.pass_fail import PassFail
from hybridnet_cli.validation.held_out import HeldOutAnomalies, HeldOutScores
from hybridnet_cli.validation.splits import Folds

TASK = PassFail.for_training(["crack", "good"], "good")


def draw_part_scores(seed):
    """Return the labels, head scores and anomaly scores of 100 cracked and 400 good parts."""
    random = np.random.default_rng(seed)
    labels = np.repeat([0, 1], [100, 400])
    head_scores = 3 * np.eye(2)[labels] + random.normal(size=(500, 2))
    return labels, head_scores.astype("f4"), random.normal(10, 1, 500).astype("f4")


def fitted(task):
    labels, head_scores, anomaly_scores = draw_part_scores(0)
    validation = DecisionInputs(
        np.array(task.classes, object)[labels],
        Folds(labels),
        held_out=None,
        cross_validate=lambda: HeldOutScores(np.arange(500), head_scores, labels),
        anomalies=HeldOutAnomalies(anomaly_scores, np.arange(500), np.zeros(500, bool)),
    )
    return task.fit_decision(validation)


def shares_failed(task):
    labels, head_scores, anomaly_scores = draw_part_scores(1)
    has_failed = np.array(task.labels(fitted(task).scores(head_scores, anomaly_scores))) != "good"
    return has_failed[labels == 0].mean(), has_failed[labels == 1].mean()


def test_the_threshold_keeps_the_false_alarms_or_the_recall_that_was_asked_for():
    lenient = PassFail.for_training(["crack", "good"], "good", max_false_alarms=0.2)
    assert shares_failed(lenient)[1] == pytest.approx(0.2, abs=0.05)
    assert shares_failed(TASK)[1] == pytest.approx(0.05, abs=0.025)
    by_recall = PassFail.for_training(["crack", "good"], "good", min_recall=("", 0.7))
    assert shares_failed(by_recall)[0] == pytest.approx(0.7, abs=0.12)


def test_either_signal_fails_a_part_and_only_a_known_fault_is_named():
    decision = fitted(TASK)
    head_scores = np.array([[0, 3], [3, 0], [0, 3], [3, 0]], "f4")
    anomaly_scores = np.array([10, 10, 15, 50], "f4")
    labels = TASK.labels(decision.scores(head_scores, anomaly_scores))
    assert labels == ["good", "crack", "anomaly", "anomaly"]
    assert PassFail.restore(TASK.classes, decision.describe()) == (TASK, decision)


def test_a_foreign_frame_is_an_anomaly_and_a_blank_one_keeps_no_label():
    passing = np.tile([-1.0, 1, -1], (3, 1))
    predictions = Predictions(
        list("xyz"), TASK, passing, [""] * 3, reasons=["", "foreign", "blank"]
    )
    assert TASK.label_rejected(predictions).labels == ["good", "anomaly", ""]


def test_the_metrics_count_any_other_label_as_a_fail():
    truth = ["good", "good", "good", "good", "crack", "crack", "dent"]
    scores = np.eye(3)[[1, 1, 1, 2, 0, 1, 2]]
    reasons = ["", "", "blank", "", "", "", ""]
    metrics = TASK.metrics(Predictions(list("abcdefg"), TASK, scores, truth, reasons=reasons))
    assert metrics["pass_fail"]["false_alarms"] == 2 / 4
    assert metrics["pass_fail"]["failed_by_class"] == {"crack": 0.5, "dent": 1, "good": 0.5}
    assert metrics["accuracy"] == 4 / 7  # `anomaly` is the right label for the dent.


def test_another_word_for_good_is_the_good_class():
    labels = TASK.respell_labels(np.array(["OK", "Crack", "dent"], object))
    assert labels.tolist() == ["good", "crack", "dent"]
