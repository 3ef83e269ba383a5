"""By default a rare class is found, at the cost of at most one false alarm in twenty."""

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli.tasks.rare_classes import rare_class_offsets
from hybridnet_cli.validation.held_out import HeldOutScores
from tests.support import write_npz

PIXELS = {"net": "pixels", "contrast": "none", "groups": "none", "loss": "squares"}


def draw_scores(random, sizes, separation):
    """Return scores that rank each class well but lean to the common ones, and their labels."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    scores = random.normal(size=(len(labels), len(sizes))) + 3 * np.log(sizes)
    scores[range(len(labels)), labels] += separation
    return scores, labels


def offsets_for(random, sizes, separation):
    scores, labels = draw_scores(random, sizes, separation)
    return rare_class_offsets(HeldOutScores(np.arange(len(labels)), scores, labels), sizes)


@pytest.mark.parametrize("sizes", [(120, 5), (100, 100, 20, 4), (30, 3)])
def test_new_images_of_every_rare_class_are_found_within_the_limit(sizes):
    random = np.random.default_rng(0)
    sizes = np.array(sizes)
    recalls = []
    false_alarms = []
    for _ in range(200):
        offsets = offsets_for(random, sizes, separation=5) or 0
        scores, labels = draw_scores(random, sizes, separation=5)
        predicted = (scores + offsets).argmax(axis=1)
        is_rare = sizes < 30
        recalls.append([np.mean(predicted[labels == k] == k) for k in np.flatnonzero(is_rare)])
        false_alarms.append(is_rare[predicted[~is_rare[labels]]].mean())
    assert np.mean(recalls, axis=0).min() > 0.7
    assert np.mean(false_alarms) <= 0.05


def test_scores_get_no_offsets_unless_a_class_is_rare_and_would_gain():
    random = np.random.default_rng(0)
    assert offsets_for(random, np.array([100, 40]), separation=3) is None
    assert offsets_for(random, np.array([12, 2]), separation=3) is None
    assert offsets_for(random, np.array([200, 40]), separation=0) is None


def write_good_and_bad(name, good, bad, seed):
    images = np.random.default_rng(seed).normal(0.5, 0.1, (good + bad, 3, 3)).astype("f4")
    images[good:] += np.float32(0.1)
    return write_npz(name, images, ["good"] * good + ["bad"] * bad)


def test_the_default_model_finds_them_and_keeps_its_probabilities():
    train = write_good_and_bad("train.npz", 120, 5, seed=0)
    test = write_good_and_bad("test.npz", 1000, 100, seed=1)
    default = api.run(train, test, **PIXELS)
    plain = api.run(train, test, balance=False, workdir="plain", **PIXELS)
    assert plain["per_class"][0]["recall"] < 0.3
    assert default["per_class"][0]["recall"] > 0.6
    assert default["per_class"][0]["specificity"] > 0.92
    assert "'bad'" in default["about"]["rare classes"]
    assert "rare classes" not in plain["about"]

    favouring, neutral = (
        api.classify(test, scores["model"], per_group=True) for scores in (default, plain)
    )
    assert favouring.labels.count("bad") == np.sum(default["confusion"], axis=0)[0]
    np.testing.assert_allclose(favouring.probabilities, neutral.probabilities, atol=1e-5)
    assert favouring.shares[0].share == pytest.approx(neutral.shares[0].share, abs=1e-4)
    # The work folder does not take one for the other.
    assert api.run(train, test, balance=False, **PIXELS)["confusion"] == plain["confusion"]
