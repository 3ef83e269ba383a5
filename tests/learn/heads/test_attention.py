"""The attention head learns with each fusion, and gives its weights."""

import shutil
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
from scipy.special import softmax

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.learn.heads import neural
from tests.support import SMALL, dataset, hybridnet, stripes, write_npz


@pytest.fixture
def reduced(made):
    """A store of principal components, which a head takes as they are."""
    filters = api.learn_filters(made.folder, "f.h5", **SMALL, reduce=5)
    return api.extract(made.folder, filters, "reduced.h5")


@pytest.mark.parametrize(("fusion", "cells"), [("cells", 9), ("mean", 9), ("paper", 1)])
def test_each_fusion_learns_from_counts_and_gives_its_weights(made, fusion, cells):
    model = api.train_attn(made.store, "m.h5", fusion=fusion, dim=7)
    assert api.info(model)["head"]["validation_accuracy"] == 1

    predictions = api.classify(made.test, model, "p.h5", attention=True)
    # The paper's fusion is nearly linear, and misses one image on some CPUs.
    max_mistakes = 1 if fusion == "paper" else 0
    assert np.sum(np.array(predictions.labels) != predictions.truth) <= max_mistakes
    np.testing.assert_allclose(predictions.scores.sum(axis=1), 1, rtol=1e-5)

    weights = np.stack([dataset("p.h5", f"attention/{view}") for view in ("pca", "tensor")], 1)
    assert weights.shape == (15, 2, cells)
    np.testing.assert_allclose(weights.sum(axis=(1, 2)), 1, rtol=1e-5)
    are_uniform = np.ptp(weights) == 0
    assert are_uniform == (fusion == "mean")


def test_the_papers_fusion_is_algorithm_3(reduced):
    model = api.train_attn(reduced, "m.h5", fusion="paper", dim=7)

    def stored(name):
        return dataset(model, f"head/{name}")

    features = dataset(reduced, "features")
    standardised = (features - stored("standardise/mean")) * stored("standardise/scale")
    views = standardised.reshape(len(features), 2, -1)
    hidden = np.tanh(views @ stored("body/W/weight").T)
    alpha = softmax(hidden @ stored("body/w/weight").T, axis=1)
    fused = (views * alpha).sum(axis=1)
    logits = fused @ stored("body/classify/weight").T + stored("body/classify/bias")

    assert stored("body/w/weight").shape == (1, 7)
    scores = api.classify(reduced, model).scores
    np.testing.assert_allclose(scores, softmax(logits, axis=1), atol=1e-5)


def test_a_seed_repeats_the_model(made):
    def fingerprint(name, seed):
        model = api.train_attn(made.store, name, seed=seed, epochs=5)
        return api.info(model)["fingerprint"]

    first = fingerprint("first.h5", seed=3)
    assert fingerprint("again.h5", seed=3) == first
    assert fingerprint("other.h5", seed=4) != first


def test_the_commands_print_the_accuracy_and_the_attention_weights(made):
    assert "validation accuracy" in hybridnet("train-attn", made.store, "-o", "m.h5").stderr

    lines = hybridnet("classify", made.test, "-m", "m.h5", "--attention").stdout.splitlines()
    titles = lines[0].split("\t")[3:]
    weights = lines[1].split("\t")[3:]
    assert titles[::9] == ["attention_pca_0", "attention_tensor_0"]
    assert sum(map(float, weights)) == pytest.approx(1, abs=1e-3)


def test_unfit_stores_are_refused(made, reduced, tmp_path):
    images, labels = stripes()
    bare = api.extract(write_npz("bare.npz", images), made.filters, "bare.h5")
    lone = api.extract(write_npz("lone.npz", images[:17], labels[:17]), made.filters, "lone.h5")
    with h5py.File(shutil.copy(reduced, "nan.h5"), "r+") as file:
        file["features"][4, 2] = np.nan

    messages = {bare: "no label", lone: "class '2' has only one image", "nan.h5": "row 4 .*NaN"}
    for store, message in messages.items():
        with pytest.raises(HybridNetError, match=f"{store}: .*{message}"):
            api.train_attn(store, "m.h5")
    assert not (tmp_path / "m.h5").exists()


def test_an_absent_device_is_refused(reduced, tmp_path):
    with pytest.raises(HybridNetError, match="--device cuda:99"):
        api.train_attn(reduced, "m.h5", device="cuda:99")
    assert not (tmp_path / "m.h5").exists()


def test_another_head_gives_no_attention_weights(made):
    with pytest.raises(HybridNetError, match="needs a model from train-attn"):
        api.classify(made.test, made.model, attention=True)


def test_with_many_images_the_validated_head_goes_on_to_learn_from_all_of_them(monkeypatch):
    images, labels = stripes(20)
    source = write_npz("x.npz", images, labels)
    store = api.extract(source, api.learn_filters(source, "f.h5", **SMALL), "s.h5")
    spy = Mock(wraps=neural.train_network)
    monkeypatch.setattr(neural, "train_network", spy)

    model = api.train_attn(store, "m.h5", components=5, epochs=16, validation=0.2, groups="none")

    image_counts = [call.args[3] for call in spy.call_args_list]
    assert image_counts == [48, 60]
    head = api.info(model)["head"]
    assert head["validation_accuracy"] == 1
    assert len(head["losses"]) == 16 + 2
    assert head["losses"][16] < head["losses"][0] / 2
