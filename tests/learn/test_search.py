import json
import logging
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import hybridnet_cli as api
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.blend_grams import branch_grams
from hybridnet_cli.features.families.base import SearchScope
from hybridnet_cli.learn import search
from hybridnet_cli.learn.candidates import candidates
from hybridnet_cli.learn.heldout import SHARPNESS
from hybridnet_cli.learn.ridge import SEARCH_RIDGE, leave_one_out
from hybridnet_cli.learn.weighing import Judged, ranked, weights_of
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.validation.splits import Folds
from tests.support import SMALL, hybridnet, in_memory, stripes, write_folder, write_npz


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
    assert tuned(textures, effort=3, augment="none")["branch"][0] != "block=6x6"
    assert tuned(aligned, effort=3, augment="none")["branch"][0] == "block=6x6"


def test_mirroring_is_chosen_only_where_it_keeps_the_class():
    labels, random = np.repeat(range(8), 3), np.random.default_rng(0)
    patterns, blur = noise([0] * 8, [1], 1), noise([0] * 24, [1]) / 2
    either_way = np.array([patterns[k][:, :: random.choice([1, -1])] for k in labels])
    patterns[4:] = patterns[:4, :, ::-1]
    for images, wanted in (either_way, True), (patterns[labels], False):
        source = write_npz("images.npz", images + blur, labels)
        assert ("mirror" in tuned(source, effort=1)["augment"]) is wanted


def test_the_file_serves_every_command_and_gives_what_run_gives(made):
    said = hybridnet("tune", made.folder, "--out", "t.toml", "--effort", 3, "--threads", 1).stderr
    assert "tried 3 networks on up to 24 images" in said
    hybridnet("learn-filters", made.folder, "--config", "t.toml", "--out", "f.h5")
    hybridnet("extract", made.folder, "--config", "t.toml", "--filters", "f.h5", "--out", "x.h5")
    api.run(made.folder, made.test, effort=3, threads=2)
    assert Path("hybridnet-run/tuned.toml").read_text() == Path("t.toml").read_text()
    assert api.info("hybridnet-run/train.h5")["fingerprint"] == api.info("x.h5")["fingerprint"]
    hybridnet("train-svm", "x.h5", "--config", "t.toml", "--out", "m.h5", "--threads", 1)
    assert "squares" in hybridnet("info", "m.h5").stdout
    assert api.info("hybridnet-run/model.h5")["fingerprint"] == api.info("m.h5")["fingerprint"]


def test_run_searches_once_and_never_on_the_test_images(made, caplog):
    api.run(made.folder, made.test, effort=2)
    before = Path("hybridnet-run/tuned.toml").stat()
    with caplog.at_level(logging.INFO, "hybridnet"):
        api.run(made.folder, write_npz("other.npz", *stripes(seed=5)), effort=2, head="knn")
    assert Path("hybridnet-run/tuned.toml").stat().st_mtime_ns == before.st_mtime_ns
    assert "train.h5 is up to date" in caplog.text
    assert "tried 2 networks" in caplog.text
    assert api.info("hybridnet-run/model.h5")["settings"]["head"] == "knn"


@pytest.mark.parametrize("settings", [SMALL, {"effort": 0}, {"preset": "digits"}, {"net": "pca"}])
def test_run_does_not_search_when_told_what_to_use(made, settings):
    api.run(made.folder, made.test, **settings)
    assert not Path("hybridnet-run/tuned.toml").exists()


def test_given_settings_are_held(made):
    found = tuned(made.folder, net="pcanet", patch=3, augment="shift", contrast="unit")
    assert (found["net"], found["patch"], found["augment"]) == ("pcanet", [[3, 3]], ["shift"])
    assert not any(word in json.dumps(found["branch"]) for word in ("net", "patch", "contrast"))


def test_another_file_is_not_replaced(made):
    Path("t.toml").write_text("block = 4\n")
    with pytest.raises(api.HybridNetError, match="--force"):
        api.tune(made.folder, "t.toml")
    assert Path("t.toml").read_text() == "block = 4\n"


@pytest.mark.parametrize("shape", [(3, 4, 4), (3, 2, 40), (1, 12, 12)])
def test_odd_sets_still_run(shape):
    images, labels = stripes(shape[0], shape[1:])
    source = write_npz("odd.npz", images, labels)
    assert api.run(source, source)["accuracy"] == 1


def test_a_large_set_is_reduced_and_both_heads_are_tried(made, monkeypatch):
    monkeypatch.setattr(search, "MANY_IMAGES", 20)
    found = tuned(made.folder, effort=2)
    assert found["reduce"] == 100
    assert f"head {found['head']}: on 6 held-out images" in Path("t.toml").read_text()


def test_grams_are_those_of_the_normalised_counts():
    pixels = in_memory((stripes(3, (28, 28))[0][:, None] / 255).astype("f4"))
    pool = [b for own in candidates(SearchScope((1, 28, 28), True), {}, 14).values() for b in own]
    for branch, gram in branch_grams(Blend.learn(pool, pixels, Context()), pixels):
        alone = Blend.learn([branch], pixels, Context())
        alone.transform(pixels, counts := np.empty((9, alone.layout.size), alone.layout.dtype))
        rows = alone.layout.normalize(counts).astype(float)
        np.testing.assert_allclose(gram, rows @ rows.T, rtol=1e-4)


@pytest.mark.parametrize("copies", [1, 3])
def test_the_shortcut_equals_really_leaving_each_image_out(copies):
    labels = np.array([0, 0, 0, 1, 1, 2, 2, 2, 3])
    rows = np.random.default_rng(0).normal(size=(9 * copies, 40))
    gram, targets, scores = rows @ rows.T, np.eye(4)[labels.repeat(copies)], []
    ridge = SEARCH_RIDGE * copies * (gram.diagonal().mean() - gram.mean())
    for image in range(8):
        out = np.arange(len(rows)) // copies == image
        system = gram[~out][:, ~out] + 1 + ridge * np.eye((~out).sum())
        scores.append(((gram[out][:, ~out] + 1) @ np.linalg.solve(system, targets[~out])).mean(0))
    sizes = np.array([3, 2, 3, 0])  # of the classes, among the images that can be left out
    scores = np.array(scores) - sizes / 8
    scores -= scores.mean(axis=1, keepdims=True)
    odds = np.exp(SHARPNESS * scores / scores.std())
    wanted = (1 - odds[range(8), labels[:8]] / odds.sum(axis=1)) * 8 / 3 / sizes[labels[:8]]
    np.testing.assert_allclose(leave_one_out(gram, Folds(labels)).losses, wanted)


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
    found = tuned(write_npz("fine.npz", images.astype("f4"), labels), augment="none")
    assert found["size"] == [128, 128]
    assert "128x128" in found["branch"][0]


@pytest.mark.parametrize(("marked", "fit"), [("edge", "stretch"), ("middle", "crop")])
def test_images_are_cropped_only_where_that_validates_better(marked, fit):
    labels, random = np.repeat(range(4), 8), np.random.default_rng(0)
    patterns = noise([0] * 4, [1], 1)
    for number, label in enumerate(labels):
        width = 24 if number % 8 < 5 else random.integers(48, 96)
        image = random.normal(size=(24, width)) / 2
        if marked == "edge":
            image[:, :8] += 2 * patterns[label][:, :8]
        else:
            image[:, width // 2 - 12 : width // 2 + 12] += patterns[label]
        write_folder(
            Path("images"),
            [np.clip(128 + 30 * image, 0, 255).astype("u1")],
            [label],
            f"{number}.png",
        )
    assert tuned("images", effort=2, augment="none")["fit"] == fit


def test_a_blend_prefers_good_candidates_that_differ():
    labels, random = np.repeat(range(3), 10), np.random.default_rng(0)
    good, other, poor = (
        strength * np.eye(3, 20)[labels] + random.normal(size=(30, 20)) for strength in (4, 3.5, 0)
    )
    rows = {"poor": poor, "good": good, "twin": 10 * good + 0.1 * poor, "other": 3 * other}
    order = ranked([Judged.of(name, own @ own.T, Folds(labels)) for name, own in rows.items()])
    assert {order[0].name, order[1].name} in ({"good", "other"}, {"twin", "other"})
    weights = weights_of(order)
    shares = np.array([(weights[each.name] * rows[each.name]).var(axis=0).sum() for each in order])
    np.testing.assert_allclose(shares / shares[0], [each.merit for each in order], rtol=0.1)
