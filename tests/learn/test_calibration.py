"""Probabilities and rejection."""

import json

import numpy as np
import pytest
from scipy.special import softmax

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.tasks.calibration import Calibration
from hybridnet_cli.validation.held_out import HeldOutScores
from tests.support import ROOT, SAMPLE, SMALL, dataset, hybridnet, sample_images, stripes, write_npz


def test_the_temperature_that_made_the_labels_is_found():
    random = np.random.default_rng(0)
    scores = random.normal(size=(5000, 4))
    labels = (softmax(3 * scores, 1).cumsum(1) < random.random((5000, 1))).sum(1)
    assert Calibration.fit(
        HeldOutScores(labels, scores, labels)
    ).inverse_temperature == pytest.approx(3, 0.05)
    flat = Calibration.fit(HeldOutScores(labels, softmax(scores, 1), labels), logarithmic=True)
    assert flat.inverse_temperature == pytest.approx(3, 0.05)


def test_a_few_right_answers_give_no_certainty():
    held_out = HeldOutScores(np.arange(8), np.eye(2)[[0, 1] * 4], np.arange(8) % 2)
    assert Calibration.fit(held_out).probabilities(np.eye(2))[0, 0] == pytest.approx(0.9, 1e-3)


@pytest.fixture(scope="module")
def fashion(tmp_path_factory):
    home = tmp_path_factory.mktemp("fashion")
    filters = api.learn_filters(SAMPLE / "train", home / "f.h5", **SMALL | dict(block=14))
    return [api.extract(SAMPLE / part, filters, home / f"{part}.h5") for part in ("train", "test")]


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("svm", {}),
        ("svm", dict(c=1)),
        ("svm", dict(loss="squares")),
        ("knn", {}),
        ("mlp", dict(epochs=20)),
        ("attn", {}),
    ],
)
def test_probabilities_are_near_the_accuracy(fashion, head, settings):
    model = getattr(api, f"train_{head}")(fashion[0], "m.h5", **settings)
    found = api.classify(fashion[1], model)
    accuracy = np.mean(np.array(found.labels) == found.truth)
    assert abs(found.probabilities.max(axis=1).mean() - accuracy) < 0.1
    assert (found.probabilities.argmax(axis=1) == found.scores.argmax(axis=1)).all()
    loaded = api.load(model)
    np.testing.assert_allclose(
        loaded.predict_proba(api.load(fashion[1])), found.probabilities, atol=1e-4
    )


@pytest.fixture
def mixed(fashion):
    """A model, and 150 images of its own kind before 15 of another."""
    images, labels = sample_images("test")
    source = write_npz("x.npz", np.r_[images, stripes(5, (28, 28))[0]], [*labels, *["bag"] * 15])
    return source, api.train_svm(fashion[0], "m.h5")


def test_foreign_and_unsure_images_are_rejected(mixed):
    found = api.classify(*mixed, "p.h5", reject=True, min_probability=0.5)
    assert found.reasons[150:] == ["unfamiliar"] * 15
    assert found.reasons[:150].count("unfamiliar") <= 15
    unsure = np.array(found.reasons) == "unsure"
    assert unsure.any()
    assert (
        found.probabilities[unsure].max() < 0.5 <= found.probabilities[found.answered].max(1).min()
    )
    assert [not label for label in found.labels] == [*map(bool, dataset("p.h5", "reasons"))]
    scores = api.evaluate("p.h5", groups="none")
    assert (scores["answered"], scores["count"]) == (found.answered.mean(), found.answered.sum())
    direct = api.evaluate(*mixed, reject=True, min_probability=0.5, groups="none")
    assert scores | {"notes": direct["notes"]} == direct
    assert scores["accuracy"] > api.evaluate(*mixed)["accuracy"]


def test_the_columns(mixed):
    def table(*flags):
        text = hybridnet("classify", mixed[0], "-m", mixed[1], *flags).stdout
        return text, *(line.split("\t") for line in text.splitlines()[::165])

    assert table("--probabilities")[1] == ["id", "label", "score", "probability"]
    text, header, last = table("--reject")
    assert (header[3:], last[1], last[3]) == (["reason"], "", "unfamiliar")
    piped = json.loads(hybridnet("evaluate", "-", "--json", input=text).stdout)
    direct = api.evaluate(*mixed, reject=True)
    assert (piped["answered"], piped["accuracy"]) == (direct["answered"], direct["accuracy"])
    last = table("--reject", "--top=2")[2]
    assert all(last) and last[-1] == "unfamiliar"


@pytest.mark.parametrize(
    "settings", [dict(probabilities=True), dict(min_probability=0.5), dict(reject=True)]
)
def test_a_version_1_model_says_what_to_do(settings):
    old = ROOT / "tests/released/v1"
    with pytest.raises(HybridNetError, match=r"svm.h5: .*train it again"):
        api.classify(old / "images.npz", old / "svm.h5", **settings)
    images = np.load(old / "images.npz")["images"]
    np.testing.assert_allclose(api.load(old / "mlp.h5").predict_proba(images).sum(1), 1, 1e-5)
