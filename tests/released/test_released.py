"""Every file that a release wrote must open, whole, and mean the same."""

import csv
import json
import logging
import re
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli.store.files import FORMAT_VERSION, KINDS
from tests.released.make_families import BRANCHES, VERSION_2_BRANCHES
from tests.released.make_runs import MODELS
from tests.released.make_tasks import NEW_IMAGES
from tests.support import dataset


@pytest.fixture(autouse=True, params=range(1, FORMAT_VERSION + 1))
def version(request, in_scratch_folder):
    shutil.copytree(Path(__file__).parent / f"v{request.param}", ".", dirs_exist_ok=True)
    return request.param


def test_every_kind_opens_and_verifies(version):
    index = json.loads(Path("index.json").read_text())
    expected_kinds = set(KINDS)
    if version < 4:
        expected_kinds.remove("groups")
    if version < 3:
        expected_kinds.remove("survey")
    assert {kind for kind, _ in index.values()} == expected_kinds
    for name, wanted in index.items():
        facts = api.info(name, verify=True)
        assert [facts["kind"], facts["fingerprint"]] == wanted


@pytest.mark.parametrize(
    "name", ["plain", "wide", "blend", "discriminative", "autoencoder", "pca", "pixels"]
)
def test_extractors_give_the_features_that_they_gave(name):
    now = dataset(api.extract("images.npz", f"{name}.h5", "now.h5"), "features")
    then = api.FeatureStore(f"{name}-features.h5", normalize=False)[:].astype(float)
    assert np.abs(now - then).sum() <= 0.01 * np.abs(then).sum()  # CPUs round differently.


@pytest.mark.parametrize("name", ["svm", "knn", "mlp", "cells", "mean", "paper"])
def test_models_give_the_scores_that_they_gave(name):
    now = api.classify("images.npz", f"{name}.h5")
    assert now.classes == dataset(f"{name}-preds.h5", "classes")
    np.testing.assert_allclose(now.scores, dataset(f"{name}-preds.h5", "scores"), atol=0.01)
    assert api.evaluate(f"{name}-preds.h5", groups="none")["count"] == 9


def test_shards_merge_settings_load_and_unfinished_work_goes_on(caplog, version):
    merged = api.info(api.merge(["shard-0.h5", "shard-1.h5"], "m.h5"))
    assert merged == api.info("plain-features.h5") | {"format_version": FORMAT_VERSION}

    filters = api.learn_filters("images.npz", "f.h5", config="tuned.toml")
    assert api.info(filters)["kind"] == "filters"

    with caplog.at_level(logging.INFO, "hybridnet"):
        api.extract("images.npz", "plain.h5", "unfinished.h5")
        api.train_mlp(
            "pca-features.h5", "untrained.h5", hidden=2, components=2, epochs=3, validation=0
        )
    # Work that other algorithms left unfinished is done again.
    assert ("reused the features of 5 images" in caplog.text) == (version >= 3)
    assert ("resuming after epoch" in caplog.text) == (version >= 3)
    assert api.info("unfinished.h5", verify=True) == merged | {"verified": True}


@pytest.mark.parametrize(
    ("version", "name"),
    [(2, name) for name in VERSION_2_BRANCHES] + list(product([3, 4], BRANCHES)),
    indirect=["version"],
)
def test_every_family_verifies_and_predicts_what_it_did(name):
    for file, wanted in json.loads(Path("families.json").read_text()).items():
        if file.startswith(name):
            facts = api.info(file, verify=True)
            assert [facts["kind"], facts["fingerprint"]] == wanted
    for source in "tinted.npz", f"{name}-features.h5":
        now = api.classify(source, f"{name}.h5", reject=True)
        np.testing.assert_allclose(now.scores, dataset(f"{name}-preds.h5", "scores"), atol=0.02)
    assert now.reasons == dataset(f"{name}-preds.h5", "reasons")


@pytest.mark.parametrize("name", ["plain", "blend"])
def test_an_estimator_on_an_old_store_makes_a_model_that_takes_it(name):
    store = api.FeatureStore(f"{name}-features.h5")
    model = api.SvmClassifier().fit(store).save("new.h5")
    assert api.classify(f"{name}-features.h5", model).labels == store.labels.tolist()


@pytest.mark.parametrize("version", [3, 4], indirect=True)
def test_every_file_of_run_and_the_estimators_verifies():
    for name, fingerprint in json.loads(Path("runs/index.json").read_text()).items():
        assert api.info(f"runs/{name}", verify=True)["fingerprint"] == fingerprint


@pytest.mark.parametrize("version", [3, 4], indirect=True)
@pytest.mark.parametrize("name", MODELS)
def test_every_model_of_run_and_the_estimators_answers_as_it_did(name):
    saved = f"runs/{name}-preds.h5"
    where = bool(api.info(saved)["settings"]["where"])
    predictions = api.classify("runs/new.npz", f"runs/{name}.h5", where=where)

    assert predictions.classes == dataset(saved, "classes")
    assert predictions.reasons == dataset(saved, "reasons")
    answered = predictions.answered
    best = predictions.ranking(1)[answered, 0]
    np.testing.assert_array_equal(best, dataset(saved, "predicted")[answered])
    np.testing.assert_allclose(
        predictions.scores[answered], dataset(saved, "scores")[answered], rtol=0.02, atol=0.02
    )
    if where:
        np.testing.assert_allclose(predictions.points, dataset(saved, "points"), atol=4)


@pytest.mark.parametrize("version", [4], indirect=True)
@pytest.mark.parametrize("name", NEW_IMAGES)
def test_a_model_of_every_other_task_answers_as_it_did(name):
    def cells_of(path):
        rows = list(csv.reader(Path(path).read_text().splitlines()))
        cells = [cell for row in rows for cell in row[1:]]
        return [float(cell) if re.fullmatch("[0-9.]+", cell) else cell for cell in cells]

    assert api.info(f"tasks/{name}.h5", verify=True)
    api.classify(f"tasks/{NEW_IMAGES[name]}", f"tasks/{name}.h5", "now.csv", reject=False)

    tolerance = 1 if name == "objects" else 0.02  # A box may be rounded to the next pixel.
    assert cells_of("now.csv") == pytest.approx(cells_of(f"tasks/{name}.csv"), abs=tolerance)
