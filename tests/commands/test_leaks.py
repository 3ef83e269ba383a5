"""Labels that say nothing of their images must score as chance, on every path through `run`.

A gross leak shows in the accuracy. A slight one, such as views that are weighed on all the labels,
drowns in the accuracy's noise. So the scores of a held-out group must also stay exactly as they are
when its labels change.
"""

from pathlib import Path

import numpy as np
import pytest

import hybridnet_cli as api
from tests.images import parts, unrelated
from tests.support import SMALL, dataset, write_npz

PREDICTIONS = "hybridnet-run/preds.h5"


def assert_chance(share, count):
    """Check that a share is within about three standard deviations of a half.

    Folds learn from each other's images, so a metric varies up to √2 times as much as the share of
    heads in `count` tosses of a coin.
    """
    assert share == pytest.approx(0.5, abs=2 / count**0.5)


def assert_no_leak(images, **settings):
    """Give each pair of images the labels 0 and 1 in random order, and return the run's scores.

    Each pair is a group, so swapping its two labels leaves the folds as they are. Where views are
    weighed on a sample, which is even by class, that must hold both images of the swapped pair.
    """
    pairs = np.arange(len(images)) // 2
    labels = np.random.default_rng(0).permuted(np.tile([0, 1], (len(images) // 2, 1)), axis=1)

    def run():
        np.savez("x.npz", images=images, labels=labels.ravel(), pair=pairs)
        return api.run("x.npz", groups="pair", **settings)

    scores = run()
    assert_chance(scores["auc"], scores["count"])
    assert_chance(scores["accuracy"], scores["count"])
    ids = dataset(PREDICTIONS, "ids")
    before = dataset(PREDICTIONS, "scores")

    last_scored = pairs[int(ids[-1].removeprefix("x.npz:"))]
    labels[last_scored] = 1 - labels[last_scored]
    run()
    assert dataset(PREDICTIONS, "ids") == ids
    after = dataset(PREDICTIONS, "scores")
    np.testing.assert_array_equal(after[-2:], before[-2:], "a pair's labels moved its own scores")
    return scores


def weighing_report():
    return Path("hybridnet-run/tuned.toml").read_text()


def test_no_labels_leak_with_more_images_than_the_views_are_weighed_on():
    assert assert_no_leak(unrelated(320, side=12)[0], effort=2, folds=2)["count"] == 320
    assert "on 300 images" in weighing_report()


@pytest.mark.parametrize(
    ("settings", "scored"), [({}, 800), pytest.param(dict(folds=2), 4000, marks=pytest.mark.slow)]
)
def test_no_labels_leak_with_a_large_set(settings, scored):
    scores = assert_no_leak(unrelated(4000, side=12)[0], net="contrast", effort=2, c=1, **settings)
    assert (scores["count"], scores["train_count"]) == (scored, 4000)
    assert "on 300 images" in weighing_report()


def test_no_labels_leak_with_windows():
    assert_no_leak(unrelated(48, side=32)[0], branch="net=windows:detectors=64", c=1000, folds=2)


def test_no_labels_leak_with_a_backbone(tiny_models):
    assert_no_leak(unrelated(32, side=12)[0], pretrained=tiny_models["resnet"], effort=1, folds=2)
    assert "net=backbone" in weighing_report()


@pytest.mark.parametrize("head", ["mlp", "attn"])
def test_no_labels_leak_with_a_neural_head(head):
    settings = SMALL | dict(block=12, head=head, epochs=15, validation=0.3)
    scores = assert_no_leak(unrelated(120, side=12)[0], **settings)
    assert scores["count"] == 24
    assert_chance(api.info(scores["model"])["head"]["validation_accuracy"], 36)


def test_no_labels_leak_with_a_threshold():
    # With one C, the scores of the folds that set the threshold are on the scale of the model's.
    images = unrelated(80, side=12)[0]
    scores = assert_no_leak(images, effort=2, c=1000, min_recall="1=0.8", folds=2)
    new = write_npz("new.npz", unrelated(200, side=12, seed=1)[0])
    new_labels = api.classify(new, scores["model"]).labels
    # To find 80% of a class that looks like the other, it must give its label to 80% of all images.
    assert new_labels.count("1") / 200 == pytest.approx(0.8, abs=0.15)


def test_no_labels_leak_with_a_good_class_beside_known_faults():
    images = unrelated(40, side=32)[0]
    verdicts = assert_no_leak(images, **SMALL, normal="0", folds=2)["pass_fail"]
    assert verdicts["recall"] < 0.3 and verdicts["false_alarms"] < 0.3


@pytest.mark.parametrize("shots", [1, 3])
def test_good_images_only(shots):
    """No good image may set the threshold by its distance from itself, or from its retakes."""
    images = unrelated(20, side=32)[0].repeat(shots, axis=0)
    grain = np.random.default_rng(0).normal(0, 1, images.shape)
    images = (images + grain).clip(0, 255).astype("u1")
    train = write_npz("train.npz", images, ["good"] * len(images))
    test = write_npz("test.npz", unrelated(60, side=32, seed=1)[0], ["good", "faulty"] * 30)
    verdicts = api.run(train, test)["pass_fail"]
    assert_chance(verdicts["auc"], 60)
    assert verdicts["recall"] < 0.3 and verdicts["false_alarms"] < 0.3


@pytest.mark.parametrize("settings", [dict(effort=3, c=1000), dict(SMALL, head="knn", k=1)])
def test_retakes_inflate_neither_the_accuracy_nor_the_probabilities(settings):
    images, labels, _ = parts(32, shots=4)
    scores = api.run(write_npz("x.npz", images, labels), folds=3, **settings)
    assert scores["group_count"] == 32
    assert_chance(scores["accuracy"], 32)
    new = api.classify(write_npz("new.npz", unrelated(40, side=24, seed=1)[0]), scores["model"])
    assert new.probabilities.max(axis=1).mean() < 0.7
