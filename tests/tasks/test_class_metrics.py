"""The metrics of a classification agree with scikit-learn, SciPy and their definitions."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from hybridnet_cli import Predictions
from hybridnet_cli.tasks.class_metrics import class_metrics
from hybridnet_cli.tasks.classes import Classes


def predictions_of(classes, scores, truth, **others):
    return Predictions([""] * len(truth), Classes(classes), scores, truth, **others)


def wilson_interval(successes, count):
    return list(binomtest(successes, count).proportion_ci(method="wilson"))


def test_metrics_match_scikit_learn():
    classes = ["a", "b", "c", "d"]
    random = np.random.default_rng(0)
    truth = random.choice(classes, 200, p=[0.5, 0.3, 0.15, 0.05])
    one_hot = truth[:, None] == classes
    scores = random.random((200, 4)) + np.where(one_hot, 0.4, 0)
    predictions = predictions_of(classes, scores, truth.tolist())
    labels = np.array(predictions.labels)
    our_metrics = class_metrics(predictions, 2)

    correct_count = np.count_nonzero(truth == labels)
    assert our_metrics["accuracy"] == pytest.approx(metrics.accuracy_score(truth, labels))
    assert our_metrics["accuracy_interval"] == pytest.approx(wilson_interval(correct_count, 200))
    balanced_accuracy = metrics.balanced_accuracy_score(truth, labels)
    assert our_metrics["balanced_accuracy"] == pytest.approx(balanced_accuracy)
    assert our_metrics["top_k"]["2"] == pytest.approx(
        metrics.top_k_accuracy_score(truth, scores, k=2)
    )
    assert our_metrics["baseline"] == np.mean(truth == "a")
    assert our_metrics["auc"] == pytest.approx(metrics.roc_auc_score(one_hot, scores))
    assert our_metrics["confusion"] == metrics.confusion_matrix(truth, labels).tolist()

    precision, recall, _, _ = metrics.precision_recall_fscore_support(truth, labels)
    specificity = [metrics.recall_score(truth != name, labels != name) for name in classes]
    assert [row["precision"] for row in our_metrics["per_class"]] == pytest.approx(precision)
    assert [row["recall"] for row in our_metrics["per_class"]] == pytest.approx(recall)
    assert [row["specificity"] for row in our_metrics["per_class"]] == pytest.approx(specificity)


def test_labels_are_matched_by_name():
    scores = np.eye(3)[[2, 2, 0, 1]]
    our_metrics = class_metrics(predictions_of(["a", "b", "c"], scores, ["c", "c", "new", ""]))
    assert our_metrics["count"] == 3
    assert our_metrics["unlabelled"] == 1
    assert our_metrics["unknown_classes"] == ["new"]
    assert our_metrics["accuracy"] == 2 / 3
    assert our_metrics["balanced_accuracy"] == 0.5


def test_the_interval_counts_groups():
    """Of ten groups of six images, eight are all right and two are all wrong."""
    scores = np.eye(2)[[0] * 48 + [1] * 12]
    groups = [str(index // 6) for index in range(60)]
    our_metrics = class_metrics(predictions_of(["a", "b"], scores, ["a"] * 60, groups=groups))
    assert our_metrics["accuracy_interval"] == pytest.approx(wilson_interval(8, 10))


def test_the_calibration_error_is_the_mean_gap_over_ten_bins():
    confidence = np.linspace(0.55, 1, 10).repeat(10)
    probabilities = np.column_stack([confidence, 1 - confidence])
    truth = (["a"] * 7 + ["b"] * 3) * 10  # At each confidence, the accuracy is 0.7.
    predictions = predictions_of(["a", "b"], probabilities, truth, probabilities=probabilities)
    our_metrics = class_metrics(predictions)
    assert our_metrics["calibration_error"] == pytest.approx(abs(confidence - 0.7).mean())
