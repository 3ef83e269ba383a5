"""A model's probabilities match its accuracy, and it can reject unsure and unfamiliar images."""

import json

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.support import (
    RELEASED,
    SAMPLE,
    SMALL,
    dataset,
    hybridnet,
    sample_images,
    stripes,
    write_npz,
)

VERSION_1 = RELEASED / "v1"


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """The stores of the sample data, by the name of their part."""
    home = tmp_path_factory.mktemp("stores")
    filters = api.learn_filters(SAMPLE / "train", home / "f.h5", **SMALL | dict(block=14))
    return {
        part: api.extract(SAMPLE / part, filters, home / f"{part}.h5") for part in ("train", "test")
    }


@pytest.fixture
def model(stores):
    return api.train_svm(stores["train"], "m.h5")


@pytest.fixture
def mixed_images():
    """A source of 150 images of the model's kind, followed by 15 of another."""
    images, labels = sample_images("test")
    foreign_images, _ = stripes(5, (28, 28))
    all_labels = labels.tolist() + ["bag"] * 15
    return write_npz("x.npz", np.concatenate([images, foreign_images]), all_labels)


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
def test_probabilities_are_near_the_accuracy(stores, head, settings):
    train = getattr(api, f"train_{head}")
    model = train(stores["train"], "m.h5", **settings)
    predictions = api.classify(stores["test"], model)
    probabilities = predictions.probabilities

    accuracy = np.mean(np.array(predictions.labels) == predictions.truth)
    assert abs(probabilities.max(axis=1).mean() - accuracy) < 0.1
    assert (probabilities.argmax(axis=1) == predictions.scores.argmax(axis=1)).all()

    from_estimator = api.load(model).predict_proba(api.load(stores["test"]))
    np.testing.assert_allclose(from_estimator, probabilities, atol=1e-4)


def test_foreign_and_unsure_images_are_rejected(mixed_images, model):
    rejection = dict(reject=True, min_probability=0.5)
    predictions = api.classify(mixed_images, model, "p.h5", **rejection)
    assert predictions.reasons[150:] == ["unfamiliar"] * 15
    assert predictions.reasons[:150].count("unfamiliar") <= 15

    confidence = predictions.probabilities.max(axis=1)
    is_unsure = np.array(predictions.reasons) == "unsure"
    assert is_unsure.any()
    assert confidence[is_unsure].max() < 0.5 <= confidence[predictions.answered].min()

    has_reason = [reason != "" for reason in dataset("p.h5", "reasons")]
    assert [not label for label in predictions.labels] == has_reason

    scores = api.evaluate("p.h5", groups="none")
    assert scores["answered"] == predictions.answered.mean()
    assert scores["count"] == predictions.answered.sum()
    direct = api.evaluate(mixed_images, model, groups="none", **rejection)
    assert scores | {"notes": direct["notes"], "shortcuts": []} == direct
    assert scores["accuracy"] > api.evaluate(mixed_images, model)["accuracy"]


def test_the_table_has_columns_for_probabilities_and_reasons(mixed_images, model):
    def classify(*flags):
        return hybridnet("classify", mixed_images, "-m", model, *flags).stdout

    def cells(table, line_number):
        return table.splitlines()[line_number].split("\t")

    assert cells(classify("--probabilities"), 0) == ["id", "label", "score", "probability"]

    table = classify("--reject")
    assert cells(table, 0)[3:] == ["reason"]
    _, label, _, reason = cells(table, -1)
    assert label == ""
    assert reason == "unfamiliar"

    piped = json.loads(hybridnet("evaluate", "-", "--json", input=table).stdout)
    direct = api.evaluate(mixed_images, model, reject=True)
    assert piped["answered"] == direct["answered"]
    assert piped["accuracy"] == direct["accuracy"]

    last_row = cells(classify("--reject", "--top=2"), -1)
    assert "" not in last_row
    assert last_row[-1] == "unfamiliar"


@pytest.mark.parametrize(
    "settings", [dict(probabilities=True), dict(min_probability=0.5), dict(reject=True)]
)
def test_a_version_1_model_says_what_to_do(settings):
    with pytest.raises(HybridNetError, match=r"svm.h5: .*train it again"):
        api.classify(VERSION_1 / "images.npz", VERSION_1 / "svm.h5", **settings)


def test_a_version_1_neural_head_has_probabilities_of_its_own():
    images = np.load(VERSION_1 / "images.npz")["images"]
    probabilities = api.load(VERSION_1 / "mlp.h5").predict_proba(images)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
