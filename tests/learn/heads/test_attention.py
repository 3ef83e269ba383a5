import json
import shutil

import h5py
import numpy as np
import pytest
from scipy.special import softmax

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.support import SMALL, dataset, flags, hybridnet, stripes, write_npz


@pytest.fixture
def reduced(made):
    filters = api.learn_filters(made.folder, "f.h5", **SMALL, reduce=5)
    return api.extract(made.folder, filters, "reduced.h5")


@pytest.mark.parametrize(("fusion", "cells"), [("cells", 9), ("mean", 9), ("paper", 1)])
def test_each_fusion_learns_from_counts_and_gives_its_weights(made, fusion, cells):
    model = api.train_attn(made.store, "m.h5", fusion=fusion, dim=7)
    found = api.classify(made.test, model, "p.h5", attention=True)
    # The paper's fusion is nearly linear, and misses one image on some CPUs.
    assert np.sum(np.array(found.labels) != found.truth) <= (1 if fusion == "paper" else 0)
    np.testing.assert_allclose(found.scores.sum(axis=1), 1, rtol=1e-5)
    weights = np.stack([dataset("p.h5", f"attention/{view}") for view in ("pca", "tensor")], 1)
    assert weights.shape == (15, 2, cells)
    np.testing.assert_allclose(weights.sum(axis=(1, 2)), 1, rtol=1e-5)
    assert (np.ptp(weights) == 0) == (fusion == "mean")
    assert api.info(model)["head"]["validation_accuracy"] == 1


def test_the_papers_fusion_is_algorithm_3(reduced):
    model = api.train_attn(reduced, "m.h5", fusion="paper", dim=7)

    def head(name):
        return dataset(model, f"head/{name}")

    rows = (dataset(reduced, "features") - head("standardise/mean")) * head("standardise/scale")
    f = rows.reshape(len(rows), 2, -1)
    alpha = softmax(np.tanh(f @ head("body/W/weight").T) @ head("body/w/weight").T, 1)
    logits = (f * alpha).sum(axis=1) @ head("body/classify/weight").T + head("body/classify/bias")
    assert head("body/w/weight").shape == (1, 7)
    np.testing.assert_allclose(api.classify(reduced, model).scores, softmax(logits, 1), atol=1e-5)


def test_a_seed_repeats_the_model(made):
    models = [
        api.train_attn(made.store, f"{number}.h5", seed=seed, epochs=5)
        for number, seed in enumerate([3, 3, 4])
    ]
    first, same, other = (api.info(model)["fingerprint"] for model in models)
    assert first == same != other


def test_the_commands(made):
    assert "validation accuracy" in hybridnet("train-attn", made.store, "-o", "m.h5").stderr
    header, row, *_ = hybridnet("classify", made.test, "-m", "m.h5", "--attention").stdout.split(
        "\n"
    )
    assert header.split("\t")[3::9] == ["attention_pca_0", "attention_tensor_0"]
    assert sum(map(float, row.split("\t")[3:])) == pytest.approx(1, abs=1e-3)


def test_trials_learn_from_their_own_training_part_alone():
    images, labels = stripes()
    source = write_npz("x.npz", images, labels)
    command = "run", source, "--train-per-class=3", "--trials=2", "--json", *flags(SMALL)
    scores = json.loads(hybridnet(*command).stdout)
    errors = [trial["error"] for trial in scores["trials"]]
    assert (scores["error"], scores["deviation"]) == (np.mean(errors), np.std(errors, ddof=1))
    parts = []
    for folder in ("hybridnet-run/trial-1", "hybridnet-run/trial-2"):
        train, test = (dataset(f"{folder}/{name}.h5", "ids") for name in ("train", "test"))
        rows = [int(name.split(":")[1]) for name in train]
        assert np.bincount(labels[rows]).tolist() == [3, 3, 3]
        assert len({*train, *test}) == len(train) + len(test) == 24
        alone = api.learn_filters(write_npz("t.npz", images[rows]), "f.h5", **SMALL, force=True)
        assert api.info(alone)["fingerprint"] == api.info(f"{folder}/filters.h5")["fingerprint"]
        parts.append(rows)
    assert parts[0] != parts[1]


def test_unfit_stores_are_refused(made, reduced, tmp_path):
    images, labels = stripes()
    bare = api.extract(write_npz("bare.npz", images), made.filters, "bare.h5")
    lone = api.extract(write_npz("lone.npz", images[:17], labels[:17]), made.filters, "lone.h5")
    with h5py.File(shutil.copy(reduced, "nan.h5"), "r+") as file:
        file["features"][4, 2] = np.nan
    cases = {bare: "no label", lone: "class '2' has only one image", "nan.h5": "row 4 .*NaN"}
    for store, message in cases.items():
        with pytest.raises(HybridNetError, match=f"{store}: .*{message}"):
            api.train_attn(store, "m.h5")
    with pytest.raises(HybridNetError, match="--device cuda:99"):
        api.train_attn(reduced, "m.h5", device="cuda:99")
    with pytest.raises(HybridNetError, match="needs a model from train-attn"):
        api.classify(made.test, made.model, attention=True)
    assert not (tmp_path / "m.h5").exists()
