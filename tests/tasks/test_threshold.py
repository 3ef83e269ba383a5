"""--min-recall sets a threshold that keeps a class's recall on new images."""

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.tasks.threshold import Threshold
from hybridnet_cli.validation.held_out import HeldOutScores
from tests.support import hybridnet, write_npz

PIXELS = {"net": "pixels", "contrast": "none", "groups": "none"}


def write_overlapping_classes(name, count, seed):
    """Save images of which a fifth are of the rare class `9`, which is only a little brighter."""
    is_rare = np.arange(count) % 5 == 0
    images = np.random.default_rng(seed).normal(0.5, 0.1, (count, 3, 3)).astype("f4")
    images[is_rare] += np.float32(0.04)
    return write_npz(name, images, np.where(is_rare, "9", "10"))


@pytest.mark.parametrize(("count", "recall"), [(19, 0.95), (40, 0.8), (9, 0.5)])
def test_a_threshold_keeps_its_recall_on_new_images(count, recall):
    random = np.random.default_rng(0)
    recalls = []
    for _ in range(1500):
        scores = random.normal([0, -3, 0], 1, (count + 20, 3))
        held_out = HeldOutScores(np.arange(count), scores[:count], np.ones(count, int))
        threshold = Threshold.fit(held_out, ["a", "b", "c"], "b", recall)
        new_scores = threshold.apply(scores[count:])
        recalls.append(np.mean(new_scores.argmax(axis=1) == 1))
    assert recall - 0.01 < np.mean(recalls) < recall + 1 / count


@pytest.mark.parametrize("head", [{"head": "svm"}, {"head": "mlp", "validation": 0.4}])
def test_the_model_keeps_the_threshold_and_its_probabilities(head):
    train = write_overlapping_classes("train.npz", 1000, seed=0)
    test = write_overlapping_classes("test.npz", 1000, seed=1)
    plain = api.run(train, test, workdir="plain", balance=False, **PIXELS, **head)
    assert plain["per_class"][0]["recall"] < 0.5
    advice = " ".join(plain["advice"])
    assert "--balance" in advice
    assert "--min-recall 9=0.9" in advice

    thresholded = api.run(train, test, min_recall="9=0.9", **PIXELS, **head)
    assert thresholded["per_class"][0]["recall"] == pytest.approx(0.9, abs=0.07)
    false_alarms = thresholded["confusion"][1][0]
    assert f"costs {false_alarms} false alarms among the 800" in thresholded["advice"][0]

    before = api.classify(test, plain["model"])
    after = api.classify(test, thresholded["model"])
    np.testing.assert_allclose(after.probabilities, before.probabilities, atol=1e-4)
    assert after.labels.count("9") == np.sum(thresholded["confusion"], axis=0)[0]
    confident = api.classify(test, thresholded["model"], min_probability=0.5)
    assert confident.labels.count("9") == before.labels.count("9")

    loaded = api.load(thresholded["model"])
    images = np.load(test)["images"]
    assert loaded.predict(images).tolist() == after.labels
    assert tuple(loaded.min_recall) == ("9", 0.9)
    # The estimator sorts its classes as text, so `10` comes first.
    expected_probabilities = after.probabilities[:, ::-1]
    np.testing.assert_allclose(loaded.predict_proba(images), expected_probabilities, atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{"net": "colour", "groups": "none"}, PIXELS | {"balance": True}]
)
def test_each_fold_sets_its_own_threshold(settings):
    source = write_overlapping_classes("x.npz", 300, seed=0)
    scores = api.run(source, folds=3, min_recall=("9", 0.9), **settings)
    assert 0.8 <= scores["per_class"][0]["recall"] < 1


def test_too_few_images_for_the_recall_get_a_warning():
    source = write_overlapping_classes("x.npz", 40, seed=0)
    result = hybridnet("run", source, "--net=pixels", "--holdout=0", "--min-recall=9=0.99")
    assert "8 held-out images of '9' can assure a recall of only about 88.9%" in result.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_recall": "crack=0.9"}, "has no class 'crack'; its classes are '9', '10'"),
        ({"min_recall": "9=95"}, "or crack=0.95"),
        ({"min_recall": "9"}, "or crack=0.95"),
        ({"min_recall": "9=0.9", "net": "discriminative"}, "has seen every label"),
        ({"min_recall": "9=0.9", "head": "mlp", "validation": 0}, "could be held out"),
    ],
)
def test_a_recall_that_cannot_be_promised_is_refused(settings, message):
    source = write_overlapping_classes("x.npz", 40, seed=0)
    with pytest.raises(HybridNetError, match=message):
        api.run(source, **PIXELS | settings)
