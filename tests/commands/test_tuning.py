"""`tune` and `run` keep their choice of views in a file, and compute nothing twice."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli.data.sources import files as file_sources
from hybridnet_cli.features.extractor import Extractor
from tests.support import SMALL, dataset, hybridnet, stripes, write_folder, write_npz

# The file of settings.


def test_the_file_serves_every_command_and_gives_what_run_gives(made):
    result = hybridnet("tune", made.folder, "--out", "t.toml", "--effort", 3, "--threads", 1)
    assert "views weighed: 3, on 24 images" in result.stderr
    hybridnet("learn-filters", made.folder, "--config", "t.toml", "--out", "f.h5")
    hybridnet("extract", made.folder, "--config", "t.toml", "--filters", "f.h5", "--out", "x.h5")
    hybridnet("train-svm", "x.h5", "--config", "t.toml", "--out", "m.h5", "--threads", 1)
    assert "squares" in hybridnet("info", "m.h5").stdout

    api.run(made.folder, made.test, effort=3, threads=2)
    assert Path("hybridnet-run/tuned.toml").read_text() == Path("t.toml").read_text()
    assert api.info("hybridnet-run/train.h5")["fingerprint"] == api.info("x.h5")["fingerprint"]
    # `run` sums the views' Gram matrices, which rounds differently from joining their features.
    scores_by_steps = api.classify(made.test, "m.h5").scores
    scores_of_run = api.classify(made.test, "hybridnet-run/model.h5").scores
    np.testing.assert_allclose(scores_by_steps, scores_of_run, atol=1e-3)


@pytest.mark.parametrize("settings", [SMALL, {"effort": 0}, {"preset": "digits"}, {"net": "pca"}])
def test_run_weighs_nothing_when_told_what_to_use(made, settings):
    api.run(made.folder, made.test, **settings)
    assert not Path("hybridnet-run/tuned.toml").exists()


def test_another_file_is_not_replaced(made):
    Path("t.toml").write_text("block = 4\n")
    with pytest.raises(api.HybridNetError, match="--force"):
        api.tune(made.folder, "t.toml")
    assert Path("t.toml").read_text() == "block = 4\n"


def test_an_edited_file_of_settings_is_not_taken_for_the_choice(made):
    first = api.run(made.folder, effort=2)
    path = Path("hybridnet-run/tuned.toml")
    text = path.read_text()
    path.write_text(text.replace("tfnet", "pcanet"))

    again = api.run(made.folder, effort=2)
    last_note = again["notes"].pop()
    assert "tuned.toml is kept as" in last_note
    assert again == first
    assert path.read_text() == text


def test_flags_override_the_branches_of_a_file(made):
    api.tune(made.folder, "t.toml", net="pcanet", effort=4)
    assert "block=6x6" in Path("t.toml").read_text("utf-8")

    filters = api.learn_filters(made.folder, "f.h5", config="t.toml", block=5)
    branches = api.info(filters)["extractor"]["branches"]
    assert {tuple(branch["block"]) for branch in branches} == {(5, 5)}

    encoder = api.train_encoder(made.folder, "e.h5", config="t.toml", layers=2, epochs=1)
    assert api.info(encoder)["extractor"]["net"] == "discriminative"


# Nothing is computed twice.


@pytest.fixture
def computed_views(monkeypatch):
    """How often each view of each image is computed, by the image's id and the branch."""
    counts = Counter()
    transform = Extractor.transform

    def counting(extractor, images, out=None):
        for family in extractor.blend.families:
            branch = replace(family.branch, weight=1)
            counts.update((image_id, branch) for image_id in images.ids())
        return transform(extractor, images, out)

    monkeypatch.setattr(Extractor, "transform", counting)
    return counts


def test_each_view_of_each_image_is_computed_once_for_all_folds(made, computed_views):
    api.run(made.folder, effort=6, threads=1)
    assert set(computed_views.values()) == {1}
    assert len({image_id for image_id, _ in computed_views}) == 24


def test_another_head_reuses_the_weighing_and_the_features(made, computed_views):
    first = api.run(made.folder, made.test, effort=2)
    branches = api.info(first["model"])["extractor"]["branches"]

    computed_views.clear()
    assert api.run(made.folder, made.test, effort=2) == first
    assert not computed_views

    store_inode = os.stat("hybridnet-run/train.h5").st_ino
    api.run(made.folder, write_npz("other.npz", *stripes(seed=5)), effort=2, head="knn")
    model = api.info("hybridnet-run/model.h5")
    assert model["settings"]["head"] == "knn"
    assert model["extractor"]["branches"] == branches
    assert os.stat("hybridnet-run/train.h5").st_ino == store_inode


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("scoring", [{}, {"test": "test"}, {"report": "report.html"}])
def test_each_image_is_hashed_and_decoded_once(monkeypatch, suffix, scoring):
    write_folder(Path("train"), *stripes(6, (20, 20)), suffix)
    write_folder(Path("test"), *stripes(2, (20, 20), seed=1), suffix)
    calls = Counter()

    def count_calls(name):
        function = getattr(file_sources, name)

        def counting(image, *arguments):
            calls[name, image] += 1
            return function(image, *arguments)

        monkeypatch.setattr(file_sources, name, counting)

    count_calls("digest")
    count_calls("decode")
    api.run("train", threads=1, effort=5, **scoring)
    image_count = 24 if "test" in scoring else 18
    assert len(calls) == 2 * image_count
    assert set(calls.values()) == {1}


# Sets of unusual sizes.


@pytest.mark.parametrize(("per_class", "size"), [(3, (4, 4)), (3, (2, 40)), (1, (12, 12))])
def test_tiny_and_narrow_sets_still_run(per_class, size):
    source = write_npz("x.npz", *stripes(per_class, size))
    assert api.run(source, source, groups="none")["accuracy"] == 1


@pytest.mark.parametrize("limit", ["learn.weighing.SAMPLE_IMAGES", "pipeline.training.MANY_IMAGES"])
def test_a_set_beyond_the_sample_or_the_bank_stores_what_extract_computes(made, monkeypatch, limit):
    monkeypatch.setattr(f"hybridnet_cli.{limit}", 12)
    assert api.run(made.folder, effort=6)["accuracy"] == 1
    extracted = api.extract(made.folder, "hybridnet-run/model.h5", "again.h5")
    stored_by_run = dataset("hybridnet-run/train.h5", "features")
    np.testing.assert_array_equal(dataset(extracted, "features"), stored_by_run)


def test_features_beyond_the_banks_memory_change_nothing(made, monkeypatch):
    def fingerprints(max_bytes):
        monkeypatch.setattr("hybridnet_cli.features.bank.MAX_BYTES", max_bytes)
        api.run(made.folder, effort=6, force=True)
        return [api.info(f"hybridnet-run/{name}.h5")["fingerprint"] for name in ("model", "preds")]

    assert fingerprints(2**30) == fingerprints(100_000)


def test_a_test_set_of_several_parts_is_scored(made, monkeypatch):
    monkeypatch.setattr("hybridnet_cli.store.extraction.MAX_PART_IMAGES", 16)
    test = write_npz("t.npz", *stripes(20, seed=1))
    assert api.run(made.folder, test, **SMALL)["count"] == 60


# The input is safe.


@pytest.mark.parametrize("output", [{"workdir": "."}, {"report": "train.h5"}])
def test_run_never_replaces_its_input(output):
    with h5py.File("train.h5", "w") as file:
        file["images"], file["labels"] = stripes()
    before = Path("train.h5").read_bytes()
    with pytest.raises(api.HybridNetError, match="also an input"):
        api.run("train.h5", force=True, **output)
    assert Path("train.h5").read_bytes() == before
