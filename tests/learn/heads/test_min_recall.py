"""--min-recall."""

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.tasks.threshold import Threshold
from hybridnet_cli.validation.held_out import HeldOutScores
from tests.support import hybridnet, write_npz

PIXELS = {"net": "pixels", "contrast": "none", "groups": "none"}


def overlapping(name, count, seed):
    """A fifth of the images are of a rare class that is only a little brighter."""
    labels = np.where(np.arange(count) % 5, "10", "9")
    images = np.random.default_rng(seed).normal(0.5, 0.1, (count, 3, 3)).astype("f4")
    return write_npz(name, images + np.float32(0.04) * (labels == "9")[:, None, None], labels)


@pytest.mark.parametrize(("images", "recall"), [(19, 0.95), (40, 0.8), (9, 0.5)])
def test_a_threshold_keeps_its_recall_on_new_images(images, recall):
    random, found = np.random.default_rng(0), []
    for _ in range(1500):
        scores = random.normal([0, -3, 0], 1, (images + 20, 3))
        held_out = HeldOutScores(np.arange(images), scores[:images], np.ones(images, int))
        moved = Threshold.fit(held_out, [*"abc"], "b", recall).apply(scores[images:])
        found.append(np.mean(moved.argmax(axis=1) == 1))
    assert recall - 0.01 < np.mean(found) < recall + 1 / images


@pytest.mark.parametrize("head", ["svm", "mlp"])
def test_the_model_keeps_the_threshold_and_its_probabilities(head):
    train, test = overlapping("train.npz", 1000, 0), overlapping("test.npz", 1000, 1)
    given = PIXELS | {"head": head} | ({"validation": 0.4} if head == "mlp" else {})
    plain = api.run(train, test, workdir="plain", **given)
    assert "--balance" in (advice := " ".join(plain["advice"]))
    assert "--min-recall 9=0.9" in advice
    moved = api.run(train, test, min_recall="9=0.9", **given)
    assert plain["per_class"][0]["recall"] < 0.5
    assert moved["per_class"][0]["recall"] == pytest.approx(0.9, abs=0.07)
    assert f"costs {moved['confusion'][1][0]} false alarms among the 800" in moved["advice"][0]

    before, after = (api.classify(test, each["model"]) for each in (plain, moved))
    np.testing.assert_allclose(after.probabilities, before.probabilities, atol=1e-4)
    assert after.labels.count("9") == np.sum(moved["confusion"], axis=0)[0]
    sure = api.classify(test, moved["model"], min_probability=0.5)
    assert sure.labels.count("9") == before.labels.count("9")
    loaded, images = api.load(moved["model"]), np.load(test)["images"]
    assert loaded.predict(images).tolist() == after.labels
    assert tuple(loaded.min_recall) == ("9", 0.9)
    np.testing.assert_allclose(
        loaded.predict_proba(images), after.probabilities[:, ::-1], atol=1e-5
    )


@pytest.mark.parametrize("flags", [{"net": "colour", "groups": "none"}, PIXELS | {"balance": True}])
def test_each_fold_sets_its_own_threshold(flags):
    scores = api.run(overlapping("x.npz", 300, 0), folds=3, min_recall=("9", 0.9), **flags)
    assert 0.8 <= scores["per_class"][0]["recall"] < 1


def test_what_cannot_be_promised_is_said():
    source = overlapping("x.npz", 40, 0)
    said = hybridnet("run", source, "--net=pixels", "--holdout=0", "--min-recall=9=0.99").stderr
    assert "8 held-out images of '9' can assure a recall of only about 88.9%" in said
    for flags, words in (
        ({"min_recall": "crack=0.9"}, "has no class 'crack'; its classes are '9', '10'"),
        ({"min_recall": "9=95"}, "or crack=0.95"),
        ({"min_recall": "9"}, "or crack=0.95"),
        ({"min_recall": "9=0.9", "net": "discriminative"}, "has seen every label"),
        ({"min_recall": "9=0.9", "head": "mlp", "validation": 0}, "could be held out"),
    ):
        with pytest.raises(HybridNetError, match=words):
            api.run(source, **PIXELS | flags)
