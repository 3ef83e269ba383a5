"""The task of classification, apart from any images."""

import numpy as np
import pytest

from hybridnet_cli import HybridNetError, Predictions
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.settings.heads import MlpSettings, SvmSettings
from hybridnet_cli.settings.results import ColumnSettings
from hybridnet_cli.tasks.base import DecisionInputs
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import Folds

TASK = Classes(["a", "b", "c"])


def texts(letters):
    return np.array([letter.strip() for letter in letters], object)


def held_out(seed, handicap=0):
    """Noisy scores of 300 images, in which class `c` scores too low by `handicap`."""
    labels = np.arange(300) % 3
    scores = 2 * np.eye(3)[labels] + np.random.default_rng(seed).normal(size=(300, 3))
    return HeldOutScores(np.arange(300), scores - [0, 0, handicap], labels)


def validation(held_out, **others):
    return DecisionInputs(texts("abc" * 100), Folds(held_out.labels), held_out, **others)


def test_labels_are_encoded_as_signs_and_stratified_by_class():
    assert TASK.strata(texts("ca b")).tolist() == [2, 0, -1, 1]
    assert TASK.encode(texts("ca")).tolist() == [[-1, -1, 1], [1, -1, -1]]


def test_the_loss_counts_a_rare_class_as_much_as_a_common_one():
    encoded = TASK.encode(texts("a" * 18 + "bb"))
    misses_rare = np.tile(encoded[0], (20, 1))
    misses_some_common = np.concatenate([-encoded[:2], encoded[2:]])
    assert TASK.accuracy(misses_rare, encoded) == TASK.accuracy(misses_some_common, encoded) == 0.9
    assert TASK.loss(misses_rare, encoded) == pytest.approx(0.5)
    assert TASK.loss(misses_some_common, encoded) < 0.2
    assert TASK.loss(5 * encoded, encoded) < 0.05


def test_the_probabilities_hold_on_new_images():
    decision = TASK.fit_decision(validation(held_out(0)))
    new = held_out(1)
    probabilities = decision.probabilities(decision.scores(new.scores))
    accuracy = np.mean(probabilities.argmax(axis=1) == new.labels)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)


def test_a_threshold_is_set_on_unbiased_scores_and_moves_no_probability():
    task = Classes(TASK.classes, min_recall=("c", 0.9))
    optimistic = validation(held_out(0), is_optimistic=True, cross_validate=lambda: held_out(1, 3))
    decision = task.fit_decision(optimistic)
    new = held_out(2, 3)
    scores = decision.scores(new.scores)
    assert np.mean(scores[new.labels == 2].argmax(axis=1) == 2) == pytest.approx(0.9, abs=0.07)

    plain = TASK.fit_decision(optimistic)
    np.testing.assert_allclose(decision.probabilities(scores), plain.probabilities(new.scores))
    assert Classes.restore(task.classes, decision.describe())[1] == decision


def test_the_columns_rank_the_classes():
    scores = np.array([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]])
    predictions = Predictions(["x", "y"], TASK, scores, ["", ""], reasons=["", "blank"])
    columns = TASK.columns(predictions, ColumnSettings(top=2))
    assert list(columns) == ["label", "score", "label_2", "score_2"]
    assert (columns["label"], columns["label_2"]) == (["b", ""], ["c", "c"])
    assert columns["score_2"].tolist() == [0.2, 0.3]


@pytest.mark.parametrize(
    ("letters", "task", "head", "message"),
    [
        ("aab ", TASK, SvmSettings(), "1 of its 4 images have no label"),
        ("aaaa", TASK, SvmSettings(), "all its images are of one class"),
        ("aaab", TASK, MlpSettings(), "'b' has only one image"),
        ("aabb", Classes(["a", "b"], min_recall=("z", 0.9)), SvmSettings(), "no class 'z'"),
    ],
)
def test_labels_that_cannot_be_trained_on_are_refused(letters, task, head, message):
    samples = Samples(name="photos", labels=texts(letters), known_ids=texts("1234"))
    with pytest.raises(HybridNetError, match=message):
        task.check(samples, Folds(task.strata(samples.labels)), head, saw_labels=False)
