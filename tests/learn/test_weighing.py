import os
import tomllib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import hybridnet_cli as api
from hybridnet_cli.data.sources import files as file_sources
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.ridge import solve
from hybridnet_cli.learn.weighing import view_shares
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.validation.splits import Folds
from tests.support import SMALL, dataset, hybridnet, stripes, write_folder, write_npz


def tuned(source, **settings):
    return tomllib.loads(api.tune(source, "t.toml", force=True, **settings).read_text())


def noise(labels, deviations, seed=0):
    """Textures that differ in their grain, at any place."""
    random = np.random.default_rng(seed)
    fields = [gaussian_filter(random.normal(size=(24, 24)), deviations[k]) for k in labels]
    return np.array([field / field.std() for field in fields], "f4")


def test_pooling_suits_the_images():
    labels = np.repeat(range(4), 6)
    grains = [(0.6, 0.6), (0.75, 0.75), (0.6, 0.9), (0.9, 0.6)]
    textures = write_npz("textures.npz", noise(labels, grains), labels)
    patterns = noise([0] * 4, [1], 1)[labels] + 1.5 * noise([0] * 24, [1])
    aligned = write_npz("aligned.npz", patterns, labels)
    assert "block=6x6" not in tuned(textures, effort=3)["branch"][0]
    assert "block=6x6" in tuned(aligned, effort=3)["branch"][0]


def test_mirroring_is_chosen_only_where_it_keeps_the_class():
    labels, random = np.repeat(range(8), 3), np.random.default_rng(0)
    patterns, blur = noise([0] * 8, [1], 1), noise([0] * 24, [1]) / 2
    either_way = np.array([patterns[k][:, :: random.choice([1, -1])] for k in labels])
    patterns[4:] = patterns[:4, :, ::-1]
    for images, wanted in (either_way, True), (patterns[labels], False):
        source = write_npz("images.npz", images + blur, labels)
        assert ("average=" in tuned(source)["branch"][0]) is wanted


def test_the_file_serves_every_command_and_gives_what_run_gives(made):
    said = hybridnet("tune", made.folder, "--out", "t.toml", "--effort", 3, "--threads", 1).stderr
    assert "views weighed: 3, on 24 images" in said
    hybridnet("learn-filters", made.folder, "--config", "t.toml", "--out", "f.h5")
    hybridnet("extract", made.folder, "--config", "t.toml", "--filters", "f.h5", "--out", "x.h5")
    api.run(made.folder, made.test, effort=3, threads=2)
    assert Path("hybridnet-run/tuned.toml").read_text() == Path("t.toml").read_text()
    assert api.info("hybridnet-run/train.h5")["fingerprint"] == api.info("x.h5")["fingerprint"]
    hybridnet("train-svm", "x.h5", "--config", "t.toml", "--out", "m.h5", "--threads", 1)
    assert "squares" in hybridnet("info", "m.h5").stdout
    # run sums the views' Gram matrices, which rounds otherwise than taking their rows together.
    ours, theirs = (api.classify(made.test, m).scores for m in ("m.h5", "hybridnet-run/model.h5"))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_another_head_reuses_the_weighing_and_the_features(made, monkeypatch):
    first = api.run(made.folder, made.test, effort=2)
    branches = api.info(first["model"])["extractor"]["branches"]
    views_computed = set()
    transform = Extractor.transform

    def recording(extractor, images, out=None):
        views_computed.update(family.branch for family in extractor.blend.families)
        return transform(extractor, images, out)

    monkeypatch.setattr(Extractor, "transform", recording)
    again = api.run(made.folder, made.test, effort=2)
    assert again == first
    assert not views_computed

    store = os.stat("hybridnet-run/train.h5").st_ino
    api.run(made.folder, write_npz("other.npz", *stripes(seed=5)), effort=2, head="knn")
    assert api.info("hybridnet-run/model.h5")["settings"]["head"] == "knn"
    assert api.info(first["model"])["extractor"]["branches"] == branches
    assert os.stat("hybridnet-run/train.h5").st_ino == store


@pytest.mark.parametrize("settings", [SMALL, {"effort": 0}, {"preset": "digits"}, {"net": "pca"}])
def test_run_weighs_nothing_when_told_what_to_use(made, settings):
    api.run(made.folder, made.test, **settings)
    assert not Path("hybridnet-run/tuned.toml").exists()


def test_given_settings_are_held(made):
    found = tuned(made.folder, net="pcanet", patch=3, augment="shift", contrast="unit")
    assert (found["augment"], found["contrast"]) == (["shift"], "unit")
    assert all("net=pcanet" in text and "patch=3x3,3x3" in text for text in found["branch"])


def test_another_file_is_not_replaced(made):
    Path("t.toml").write_text("block = 4\n")
    with pytest.raises(api.HybridNetError, match="--force"):
        api.tune(made.folder, "t.toml")
    assert Path("t.toml").read_text() == "block = 4\n"


@pytest.mark.parametrize("shape", [(3, 4, 4), (3, 2, 40), (1, 12, 12)])
def test_odd_sets_still_run(shape):
    images, labels = stripes(shape[0], shape[1:])
    source = write_npz("odd.npz", images, labels)
    assert api.run(source, source, groups="none")["accuracy"] == 1


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("scoring", [{}, {"test": "test"}, {"report": "report.html"}])
def test_each_image_is_hashed_and_decoded_once(monkeypatch, suffix, scoring):
    write_folder(Path("train"), *stripes(6, (20, 20)), suffix)
    write_folder(Path("test"), *stripes(2, (20, 20), seed=1), suffix)
    calls = Counter()

    def counting(name):
        plain = getattr(file_sources, name)
        return lambda first, *rest: calls.update([(name, first)]) or plain(first, *rest)

    for name in "digest", "decode":
        monkeypatch.setattr(file_sources, name, counting(name))
    api.run("train", threads=1, effort=5, **scoring)
    assert len(calls) == 2 * (24 if "test" in scoring else 18)
    assert set(calls.values()) == {1}


def test_each_view_of_each_image_is_computed_once_for_all_folds(made, monkeypatch):
    computed, transform = Counter(), Extractor.transform

    def counting(extractor, images, out=None):
        branches = [replace(family.branch, weight=1) for family in extractor.blend.families]
        computed.update((name, branch) for name in images.ids() for branch in branches)
        return transform(extractor, images, out)

    monkeypatch.setattr(Extractor, "transform", counting)
    api.run(made.folder, effort=6, threads=1)
    assert set(computed.values()) == {1}
    assert len({name for name, _ in computed}) == 24


@pytest.mark.parametrize("limit", ["learn.weighing.SAMPLE_IMAGES", "pipeline.training.MANY_IMAGES"])
def test_a_set_beyond_the_sample_or_the_bank_stores_what_extract_computes(made, monkeypatch, limit):
    monkeypatch.setattr(f"hybridnet_cli.{limit}", 12)
    assert api.run(made.folder, effort=6)["accuracy"] == 1
    again = api.extract(made.folder, "hybridnet-run/model.h5", "again.h5")
    np.testing.assert_array_equal(
        *(dataset(f, "features") for f in (again, "hybridnet-run/train.h5"))
    )


def test_rows_beyond_the_banks_memory_change_nothing(made, monkeypatch):
    found = []
    for room in 2**30, 100_000:
        monkeypatch.setattr("hybridnet_cli.features.bank.MAX_BYTES", room)
        api.run(made.folder, effort=6, force=True)
        found.append([api.info(f"hybridnet-run/{n}.h5")["fingerprint"] for n in ("model", "preds")])
    assert found[0] == found[1]


def test_an_edited_file_of_settings_is_not_taken_for_the_choice(made):
    first = api.run(made.folder, effort=2)
    text = (path := Path("hybridnet-run/tuned.toml")).read_text()
    path.write_text(text.replace("tfnet", "pcanet"))
    again = api.run(made.folder, effort=2)
    assert "tuned.toml is kept as" in again["notes"].pop()
    assert again == first
    assert path.read_text() == text


def test_the_shortcut_equals_really_leaving_each_group_out():
    labels = np.array([0, 0, 0, 1, 1, 2, 2, 2, 3])
    groups = np.array([0, 0, 1, 2, 3, 4, 5, 5, 6])
    features = np.random.default_rng(0).normal(size=(9, 40))
    gram = features @ features.T
    encoded = 2 * np.eye(4)[labels] - 1
    expected = []
    for image in range(8):  # The last class has one group, so it cannot be left out.
        kept = groups != groups[image]
        system = gram[kept][:, kept] + 1 + 0.7 * np.eye(kept.sum())
        expected.append((gram[image, kept] + 1) @ np.linalg.solve(system, encoded[kept]))

    held_out = solve(gram, 0.7, encoded, Folds(labels, groups))[1]
    assert held_out.indices.tolist() == list(range(8))
    np.testing.assert_allclose(held_out.scores, expected)


def test_a_sample_of_many_small_classes_keeps_them_whole():
    labels = np.repeat(range(1000), 2)
    assert set(np.bincount(labels[Folds(labels).validation_sample(400)])) == {0, 2}


def test_flags_override_the_branches_of_a_file(made):
    api.tune(made.folder, "t.toml", net="pcanet", effort=4)
    found = api.info(api.learn_filters(made.folder, "f.h5", config="t.toml", block=5))["extractor"]
    assert "block=6x6" in Path("t.toml").read_text("utf-8")
    assert {tuple(branch["block"]) for branch in found["branches"]} == {(5, 5)}
    assert api.info(api.train_encoder(made.folder, "e.h5", config="t.toml", layers=2, epochs=1))


@pytest.mark.parametrize("where", [{"workdir": "."}, {"report": "train.h5"}])
def test_run_never_replaces_its_input(where):
    with h5py.File("train.h5", "w") as file:
        file["images"], file["labels"] = stripes()
    before = Path("train.h5").read_bytes()
    with pytest.raises(api.HybridNetError, match="also an input"):
        api.run("train.h5", force=True, **where)
    assert Path("train.h5").read_bytes() == before


def test_detail_that_only_the_full_size_shows_is_found():
    labels, random = np.repeat(range(2), 10), np.random.default_rng(0)
    lines = np.array([np.indices((128, 128))[k] % 2 for k in labels])  # Halving makes them gray.
    images = gaussian_filter(random.normal(size=lines.shape), (0, 1, 1)) + 0.1 * lines
    found = tuned(write_npz("fine.npz", images.astype("f4"), labels))
    assert found["size"] == [128, 128]
    assert "128x128" in found["branch"][0]


def shares_of(features_by_view, folds):
    centred = [features - features.mean(axis=0) for features in features_by_view.values()]
    kernels = np.array([view @ view.T / view.var(axis=0).sum() for view in centred], "f4")
    labels = folds.labels.astype(str)
    task = Classes(sorted(set(labels)))
    encoded = task.encode(labels)
    alone = [solve(kernel, 0.03, encoded, folds)[1].scores for kernel in kernels]
    losses = np.array([task.loss(scores, encoded) for scores in alone])
    return dict(zip(features_by_view, view_shares(kernels, losses, encoded, folds), strict=True))


def test_views_that_tell_the_classes_get_the_weight():
    labels, random = np.repeat(range(3), 10), np.random.default_rng(0)
    good, poor = (s * np.eye(3, 20)[labels] + random.normal(size=(30, 20)) for s in (4, 0))
    shares = shares_of({"poor": poor, "good": good, "scaled": 10 * good}, Folds(labels))
    assert shares["poor"] < shares["good"] / 5
    assert shares["good"] == pytest.approx(shares["scaled"], rel=1e-3)


def test_a_view_gains_nothing_by_knowing_retakes():
    groups, random = np.arange(20).repeat(4), np.random.default_rng(0)
    labels = groups % 2
    weak = 1.5 * np.eye(2, 10)[labels] + random.normal(size=(80, 10))
    rows = {"grain": random.normal(size=(20, 200))[groups], "weak": weak}
    assert shares_of(rows, Folds(labels))["grain"] > 0.9
    assert shares_of(rows, Folds(labels, groups))["weak"] > 0.5


def test_a_sample_keeps_all_of_a_rare_class():
    labels = np.repeat([0, 1], [3000, 16])
    assert np.bincount(labels[Folds(labels).shared_sample(500)]).tolist() == [484, 16]


def test_a_test_set_of_several_parts_is_scored(made, monkeypatch):
    monkeypatch.setattr("hybridnet_cli.store.extraction.MAX_PART_IMAGES", 16)
    assert api.run(made.folder, write_npz("t.npz", *stripes(20, seed=1)), **SMALL)["count"] == 60
