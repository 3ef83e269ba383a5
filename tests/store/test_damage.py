"""Files that were damaged, edited or rewritten by another program."""

import json
import logging
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.store.support import flip, ruin_chunk
from tests.support import RELEASED, SMALL, assert_same_store, dataset


def test_rows_that_release_0_1_damaged_are_named_and_computed_again():
    """overflowed/store.h5 is as hybridnet 0.1.0 wrote it."""
    shutil.copytree(Path(__file__).parent / "overflowed", ".", dirs_exist_ok=True)
    for use in api.train_svm, api.merge:
        with pytest.raises(HybridNetError, match=r"store.h5: .*row \d.*again"):
            use("store.h5", "out.h5")
    api.load("store.h5").extractor.save("filters.h5")
    api.extract("images.npz", "filters.h5", "store.h5")
    fresh = api.extract("images.npz", "filters.h5", "fresh.h5", threads=1)
    assert api.info("store.h5", verify=True) == api.info(fresh, verify=True)
    differences = dataset("store.h5", "features") - dataset(fresh, "features").astype(int)
    assert abs(differences).max() <= 1


def test_a_damaged_row_is_never_copied(made):
    ruin_chunk(made.store, "features", 3)
    with pytest.raises(HybridNetError, match=r"bad.h5: .*row 3"):
        api.merge("bad.h5", "merged.h5")
    assert not Path("merged.h5").exists()
    folder = shutil.copytree(made.folder, Path("moved"))
    api.extract(folder, made.filters, "bad.h5")
    assert_same_store("bad.h5", api.extract(folder, made.filters, "fresh.h5"))


# For each kind of file, a command that reads all of edited.h5.
USES = {
    "model": lambda made: api.classify(made.test, "edited.h5"),
    "filters": lambda made: api.extract(made.test, "edited.h5", "out.h5"),
    "store": lambda made: api.train_svm("edited.h5", "out.h5"),
    "preds": lambda made: api.evaluate("edited.h5"),
}


@pytest.mark.parametrize(
    ("kind", "group", "old", "new"),
    [
        ("model", "extractor", '"fit":"stretch"', '"fit":"pad"'),
        ("model", "head", '"c":', '"C":'),
        ("model", "/", '"head":"svm"', '"head":"knn"'),
        ("filters", "extractor", '"contrast":"none"', '"contrast":"unit"'),
        ("store", "extractor", '"fit":"stretch"', '"fit":"pad"'),
        ("store", "/", '"cells":9,"name":"pca","width":48', '"cells":3,"name":"pca","width":144'),
    ],
)
def test_changed_settings_are_refused(made, kind, group, old, new):
    with h5py.File(shutil.copy(getattr(made, kind), "edited.h5"), "r+") as file:
        assert old in file[group].attrs["settings"]
        file[group].attrs["settings"] = file[group].attrs["settings"].replace(old, new)
    with pytest.raises(HybridNetError, match=r"edited.h5: the file is damaged"):
        USES[kind](made)
    with pytest.raises(HybridNetError, match=r"edited.h5: the file is damaged"):
        loaded = api.load("edited.h5")
        if kind == "store":
            _ = loaded.extractor  # A store reads it only now.


def test_a_changed_layout_in_a_version_1_store_is_refused():
    with h5py.File(shutil.copy(RELEASED / "v1/plain-features.h5", "s.h5"), "r+") as file:
        settings = json.loads(file.attrs["settings"])
        settings["layout"]["views"][0] |= {"cells": 1, "width": 32}
        file.attrs["settings"] = json.dumps(settings)
    with pytest.raises(HybridNetError, match="layout"):
        api.train_svm("s.h5", "m.h5")


@pytest.mark.parametrize(
    ("kind", "name"),
    [("model", "head/bias"), ("store", "labels"), ("preds", "labels"), ("preds", "scores")],
)
def test_changed_arrays_are_refused(made, kind, name):
    if kind == "preds":
        api.classify(made.test, made.model, "edited.h5")
    else:
        shutil.copy(getattr(made, kind), "edited.h5")
    with h5py.File("edited.h5", "r+") as file:
        file[name][0] = 2
    with pytest.raises(HybridNetError, match="does not match its fingerprint"):
        USES[kind](made)


@pytest.mark.parametrize(
    "storage",
    [
        dict(compression="gzip"),
        dict(compression="gzip", shuffle=True, fletcher32=True),
        dict(compression="gzip", shuffle=True, dtype=">u2"),
        dict(compression="lzf", shuffle=True),
        dict(chunks=(5, 7), compression="gzip", shuffle=True),
        dict(chunks=None),
    ],
)
def test_a_repacked_store_is_read_and_merged_correctly(made, storage):
    filters = api.learn_filters(made.folder, "f.h5", **SMALL | dict(size=16, block=16))
    store = api.extract(made.folder, filters, "s.h5")
    features = dataset(store, "features")
    assert features.dtype == np.uint16
    storage = dict(chunks=(1, features.shape[1])) | storage
    with h5py.File(shutil.copy(store, "repacked.h5"), "r+") as file:
        del file["features"]
        file.create_dataset("features", data=features, **storage)
    np.testing.assert_array_equal(api.FeatureStore("repacked.h5", normalize=False)[:], features)
    assert_same_store(api.merge("repacked.h5", "merged.h5"), store)


def test_flipped_text_never_changes_a_prediction(made):
    content = made.model.read_bytes()
    for text in b'{"augment"', b'{"balance"', b'{"extractor"':
        for offset in range(2, 60, 7):
            flip(shutil.copy(made.model, "bad.h5"), content.index(text) + offset)
            with pytest.raises(HybridNetError, match=r"bad.h5: the file is damaged"):
                api.classify(made.test, "bad.h5")


def test_a_damaged_or_faulty_output_is_not_up_to_date(made):
    ruin_chunk(made.model, "head/weights", 0)
    assert api.info(api.train_svm(made.store, "bad.h5"), verify=True)["verified"]
    old = RELEASED / "v1"
    api.train_knn(old / "discriminative-features.h5", shutil.copy(old / "knn.h5", "knn.h5"))
    assert api.info("knn.h5")["format_version"] > 1


def test_outputs_of_other_algorithms_are_made_again(made, monkeypatch, caplog):
    def stages():
        filters = api.learn_filters(made.folder, "f.h5", **SMALL)
        api.train_svm(api.extract(made.folder, filters, "s.h5"), "m.h5")

    stages()
    monkeypatch.setattr("hybridnet_cli.data.fingerprints.ALGORITHMS", -1)
    caplog.set_level(logging.INFO, "hybridnet")
    stages()
    reports = [record.message for record in caplog.records if record.levelno == logging.INFO]
    assert [line.split()[0] for line in reports] == ["wrote"] * 3
