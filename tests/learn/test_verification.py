"""Verification scores pairs of images, of classes that were not trained on."""

import json
from itertools import combinations

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli.learn.verification import score_pairs
from tests.support import hybridnet, stripes, write_npz


def cosines_of_pairs(features, labels):
    """Return the cosines of the pairs that share a label, and of those that do not."""
    units = features / np.linalg.norm(features, axis=1, keepdims=True)
    matching = []
    different = []
    for first, second in combinations(range(len(labels)), 2):
        cosines = matching if labels[first] == labels[second] else different
        cosines.append(units[first] @ units[second])
    return np.array(matching), np.array(different)


@pytest.mark.parametrize("seed", range(5))
def test_the_metrics_follow_their_definitions(seed):
    random = np.random.default_rng(seed)
    labels = np.repeat(range(5), 6)
    features = random.normal(size=(5, 8))[labels] + random.normal(size=(30, 8))
    matching, different = cosines_of_pairs(features, labels)

    scores = score_pairs(features @ features.T, labels)
    assert scores["pairs"] == 435
    assert scores["matching_pairs"] == 75
    assert scores["auc"] == pytest.approx(np.mean(matching[:, None] > different))

    false_accept_rate = np.mean(different >= scores["threshold"])
    false_reject_rate = np.mean(matching < scores["threshold"])
    assert scores["equal_error_rate"] == pytest.approx(false_accept_rate, abs=0.04)
    assert scores["equal_error_rate"] == pytest.approx(false_reject_rate, abs=0.04)

    roc = scores["roc"]
    assert np.mean(different >= roc["thresholds"][9] - 1e-12) == roc["false_accepts"][9]


def test_classes_seen_in_training_are_left_out(made):
    source = write_npz("six.npz", *stripes(4, classes=6))
    result = hybridnet("evaluate", source, "--model", made.model, "--verification", "--json")
    assert "left out 3 classes seen in training: 0, 1, 2" in result.stderr
    scores = json.loads(result.stdout)
    assert scores["count"] == 12
    assert scores["pairs"] == 66

    # A discriminative encoder has seen labels too, but filters have not.
    encoder = api.train_encoder(made.folder, "encoder.h5", layers=4, epochs=1)
    assert api.evaluate(api.extract(source, encoder, "x.h5"), verification=True)["count"] == 12
    assert api.evaluate(source, made.filters, verification=True)["count"] == 24

    with pytest.raises(api.HybridNetError, match="in classes that were not trained on"):
        api.evaluate(made.test, made.model, verification=True)


def test_the_plot_leaves_out_the_classes_of_a_models_encoder(made):
    encoder = api.train_encoder(made.folder, "encoder.h5", layers=4, epochs=1)
    two_classes = write_npz("two.npz", *stripes(4, classes=2))
    model = api.train_knn(api.extract(two_classes, encoder, "two.h5"), "model.h5")
    source = write_npz("six.npz", *stripes(4, classes=6))

    scores = api.evaluate(source, model, verification=True)
    curve = api.plot("roc", model, images=source).axes[0].lines[0]
    assert scores["count"] == 12
    assert list(curve.get_xdata()) == scores["roc"]["false_accepts"]


def test_images_and_their_store_score_alike(made):
    scores = api.evaluate(made.store, verification=True)
    assert scores == api.evaluate(made.folder, made.filters, verification=True)
    assert scores["auc"] > 0.99
    assert "equal error rate" in hybridnet("evaluate", made.store, "--verification").stdout
