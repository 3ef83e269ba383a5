import json
from itertools import combinations

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli.learn.verification import score_pairs
from tests.support import hybridnet, stripes, write_npz


@pytest.mark.parametrize("seed", range(5))
def test_the_figures_follow_their_definitions(seed):
    random, labels = np.random.default_rng(seed), np.repeat(range(5), 6)
    rows = random.normal(size=(5, 8))[labels] + random.normal(size=(30, 8))
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    pairs = list(combinations(range(30), 2))
    same, other = (
        np.array([units[a] @ units[b] for a, b in pairs if (labels[a] == labels[b]) == match])
        for match in (True, False)
    )
    scores = score_pairs(rows @ rows.T, labels)
    assert (scores["pairs"], scores["matching_pairs"]) == (435, 75)
    assert scores["auc"] == pytest.approx((same[:, None] > other).mean())
    for rate in (other >= scores["threshold"]).mean(), (same < scores["threshold"]).mean():
        assert scores["equal_error_rate"] == pytest.approx(rate, abs=0.04)
    assert (
        np.mean(other >= scores["roc"]["thresholds"][9] - 1e-12)
        == scores["roc"]["false_accepts"][9]
    )


def test_classes_seen_in_training_are_left_out(made):
    source = write_npz("six.npz", *stripes(4, classes=6))
    done = hybridnet("evaluate", source, "--model", made.model, "--verification", "--json")
    assert "left out 3 classes seen in training: 0, 1, 2" in done.stderr
    assert (json.loads(done.stdout)["count"], json.loads(done.stdout)["pairs"]) == (12, 66)
    encoder = api.train_encoder(made.folder, "encoder.h5", layers=4, epochs=1)
    assert api.evaluate(api.extract(source, encoder, "x.h5"), verification=True)["count"] == 12
    assert api.evaluate(source, made.filters, verification=True)["count"] == 24
    with pytest.raises(api.HybridNetError, match="in classes that were not trained on"):
        api.evaluate(made.test, made.model, verification=True)


def test_images_and_their_store_score_alike(made):
    scores = api.evaluate(made.store, verification=True)
    assert scores == api.evaluate(made.folder, made.filters, verification=True)
    assert scores["auc"] > 0.99
    assert "equal error rate" in hybridnet("evaluate", made.store, "--verification").stdout
