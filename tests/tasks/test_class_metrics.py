import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from hybridnet_cli import Predictions
from hybridnet_cli.tasks.class_metrics import class_metrics
from hybridnet_cli.tasks.classes import Classes


def test_figures_match_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.choice(list("abcd"), 200, p=[0.5, 0.3, 0.15, 0.05])
    scores = random.random((200, 4)) + 0.4 * (truth[:, None] == list("abcd"))
    predictions = Predictions([""] * 200, Classes(list("abcd")), scores, truth.tolist())
    ours = class_metrics(predictions, 2)
    guess = predictions.labels
    precision, recall, _, _ = metrics.precision_recall_fscore_support(truth, guess)
    interval = binomtest(int((truth == guess).sum()), 200).proportion_ci(method="wilson")
    assert ours["accuracy"] == pytest.approx(metrics.accuracy_score(truth, guess))
    assert ours["accuracy_interval"] == pytest.approx(list(interval))
    assert ours["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, guess))
    assert ours["top_k"]["2"] == pytest.approx(metrics.top_k_accuracy_score(truth, scores, k=2))
    assert [each["precision"] for each in ours["per_class"]] == pytest.approx(precision)
    assert [each["recall"] for each in ours["per_class"]] == pytest.approx(recall)
    assert ours["baseline"] == np.mean(truth == "a")
    assert ours["auc"] == pytest.approx(
        metrics.roc_auc_score(truth[:, None] == list("abcd"), scores)
    )
    specificity = [metrics.recall_score(truth != k, np.array(guess) != k) for k in "abcd"]
    assert [each["specificity"] for each in ours["per_class"]] == pytest.approx(specificity)
    assert ours["confusion"] == metrics.confusion_matrix(truth, guess).tolist()


def test_labels_are_matched_by_name():
    scores = np.eye(3)[[2, 2, 0, 1]]
    ours = class_metrics(
        Predictions([""] * 4, Classes(["a", "b", "c"]), scores, ["c", "c", "new", ""])
    )
    assert (ours["count"], ours["unlabelled"], ours["unknown_classes"]) == (3, 1, ["new"])
    assert (ours["accuracy"], ours["balanced_accuracy"]) == (2 / 3, 0.5)


def test_the_interval_counts_groups():
    truth, scores = ["a"] * 60, np.eye(2)[[0] * 48 + [1] * 12]
    ours = class_metrics(
        Predictions(
            [""] * 60, Classes(["a", "b"]), scores, truth, groups=[str(n // 6) for n in range(60)]
        )
    )
    assert ours["accuracy_interval"] == pytest.approx(
        list(binomtest(8, 10).proportion_ci(method="wilson"))
    )


def test_the_calibration_error_is_the_mean_gap_over_ten_bins():
    confidence = np.linspace(0.55, 1, 10).repeat(10)
    right = np.tile(np.arange(10) < 7, 10)
    shares = np.c_[confidence, 1 - confidence]
    ours = class_metrics(
        Predictions(
            [""] * 100,
            Classes(["a", "b"]),
            shares,
            np.where(right, "a", "b").tolist(),
            probabilities=shares,
        )
    )
    assert ours["calibration_error"] == pytest.approx(abs(confidence - 0.7).mean())
