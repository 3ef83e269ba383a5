"""The accuracy that `run` reports: folds, groups and near-duplicates."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError, SettingsError
from tests.images import parts
from tests.support import SMALL, dataset, hybridnet, stripes, write_npz


def write_parts():
    images, labels, groups = parts()
    lines = ["file,patient,verdict"]
    for number, (image, label, group) in enumerate(zip(images, labels, groups, strict=True)):
        Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
        name = f"images/{label}/part{group}_{number}.png"
        Image.fromarray(image).save(name)
        lines.append(f"{name},P{group},{label}")
    Path("table.csv").write_text("\n".join(lines))
    np.savez("parts.npz", images=images, labels=labels, patient=groups)


def test_every_image_is_scored_and_the_model_learns_from_all(made):
    scores = api.run(made.folder, effort=2)
    assert (scores["count"], scores["train_count"], scores["accuracy"]) == (24, 24, 1)
    assert sorted(os.listdir("hybridnet-run")) == [
        "filters.h5",
        "groups.h5",
        "model.h5",
        "preds.h5",
        "train.h5",
        "tuned.toml",
    ]
    assert dataset("hybridnet-run/preds.h5", "ids") == dataset("hybridnet-run/train.h5", "ids")
    again = api.evaluate("hybridnet-run/preds.h5")
    assert again == {key: scores[key] for key in again} | {"notes": []}
    inodes = {path: path.stat().st_ino for path in Path("hybridnet-run").iterdir()}
    assert api.run(made.folder, effort=2, threads=1) == scores
    assert inodes == {path: path.stat().st_ino for path in inodes}


@pytest.mark.parametrize(
    "settings",
    [
        dict(effort=8),
        dict(SMALL, head="knn"),
        dict(net="discriminative", layers=8, epochs=60, folds=3),
    ],
    ids=["weighing", "knn", "encoder"],
)
def test_shuffled_labels_give_chance(settings):
    random = np.random.default_rng(0)
    accuracies = []
    for _ in range(3):
        images = random.integers(0, 256, (60, 12, 12), np.uint8)
        scores = api.run(write_npz("x.npz", images, random.permutation(60) % 2), **settings)
        accuracies.append(scores["accuracy"])
    assert abs(np.mean(accuracies) - 0.5) < 0.1  # Over 180 images, that is 2.7 deviations.
    assert "no better than guessing" in scores["advice"][0]


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("table.csv", dict(groups="patient")),
        ("images", dict(labels="table.csv", groups="Patient")),
        ("images", dict(group_pattern=r"part(\d+)_")),
        ("parts.npz", dict(groups="patient")),
        ("images", {}),
    ],
)
def test_groups_change_the_answer(source, settings):
    write_parts()
    assert api.run("images", **SMALL, groups="none")["accuracy"] > 0.95
    scores = api.run(source, **SMALL, **settings)
    assert (scores["count"], scores["group_count"]) == (96, 24)
    assert scores["accuracy"] < 0.75
    assert np.ptp(scores["accuracy_interval"]) > 0.3
    assert scores["near_duplicates"] == 96
    assert api.info("hybridnet-run/model.h5")["head"]["validation_accuracy"] < 0.75


@pytest.mark.parametrize("settings", [dict(holdout=0.25), dict(train_per_class=8)])
def test_one_split_keeps_groups_whole(settings):
    write_parts()
    api.run("parts.npz", **SMALL, **settings, groups="patient")
    seen = set(dataset("hybridnet-run/train.h5", "groups"))
    unseen = set(dataset("hybridnet-run/test.h5", "groups"))
    assert seen and unseen and seen.isdisjoint(unseen)


def test_stages_and_estimators_keep_groups():
    write_parts()
    filters = api.learn_filters("parts.npz", "f.h5", **SMALL)
    shards = [
        api.extract("parts.npz", filters, f"{n}.h5", groups="patient", shard=(n, 2)) for n in (0, 1)
    ]
    store = api.FeatureStore(api.merge(shards, "s.h5"))
    for settings, is_inflated in ({}, False), (dict(groups="none"), True):
        model = api.train_svm("s.h5", "m.h5", force=True, **settings)
        assert (api.info(model)["head"]["validation_accuracy"] > 0.9) is is_inflated
    images, labels, groups = parts(seed=1)
    np.savez("new.npz", images=images, labels=labels, patient=groups + 24)
    assert api.evaluate(api.extract("new.npz", filters, "new.h5"), model)["group_count"] == 24
    fitted = api.SvmClassifier().fit(store[:], store.labels, groups=store.groups)
    assert fitted.predict_proba(store[:]).max() < 0.9
    plain = api.extract("parts.npz", filters, "plain.h5", groups="none")
    with pytest.raises(HybridNetError, match="keeps no groups"):
        api.train_svm(plain, "x.h5", groups="patient")
    tuned = api.tune("parts.npz", "t.toml", groups="patient", effort=1)
    assert "each group left out" in tuned.read_text()


def test_test_images_that_are_all_retakes_are_not_scored():
    images, labels, groups = parts()
    for columns in {}, dict(patient=groups):
        for name, half in ("a.npz", np.s_[::2]), ("b.npz", np.s_[1::2]):
            arrays = dict(images=images, labels=labels, **columns)
            np.savez(name, **{key: array[half] for key, array in arrays.items()})
        with pytest.raises(HybridNetError, match=r"b.npz: nothing is left to score"):
            api.run("a.npz", "b.npz", **SMALL)


def test_a_class_that_all_looks_alike_gets_a_note(caplog):
    images = parts()[0]
    api.run(write_npz("one.npz", images[:12], [0] * 4 + [1] * 8), **SMALL)
    assert "most images of class '0' look alike" in caplog.text


def test_too_few_groups_get_a_note_and_unknown_ones_an_error(caplog):
    images, labels = stripes()
    groups = dict(same_as_class=labels, shared_by_class_0=np.r_[[0] * 8, 1:17])
    np.savez("x.npz", images=images, labels=labels, **groups)
    scores = api.run("x.npz", **SMALL, groups="same_as_class")
    assert (scores["accuracy"], scores["count"], scores["train_count"]) == (None, 0, 24)
    assert "too few groups to score on: class '0' has 1" in caplog.text
    assert Path(scores["model"]).exists()
    assert api.run("x.npz", **SMALL, groups="shared_by_class_0")["count"] == 16
    assert "class '0' are of one group" in caplog.text
    with pytest.raises(
        HybridNetError, match=r"no column or array 'patient'.*same_as_class, shared_by_class_0"
    ):
        api.run("x.npz", groups="patient")
    with pytest.raises(HybridNetError, match="captures nothing"):
        api.run("x.npz", group_pattern="(part)")
    for wrong in dict(group_pattern="part"), dict(folds=3, holdout=0.2):
        with pytest.raises(SettingsError):
            api.run("x.npz", **wrong)


def test_slow_methods_hold_out_one_part_unless_folds_insist(made):
    settings = dict(SMALL, head="mlp", epochs=2, groups="none")
    scores = api.run(made.folder, **settings)
    assert (scores["count"], "--folds" in scores["about"]["measured"]) == (6, True)
    assert scores["train_count"] == len(dataset(scores["model"], "digests")) == 24
    assert api.run(made.folder, **settings, folds=2)["count"] == 24
    assert not Path("hybridnet-run/test.h5").exists()


def test_what_run_tells_a_person():
    images, labels = stripes(12, (80, 100))
    source = write_npz("x.npz", images, np.r_[labels[:-4], [3] * 4])
    command = "run", source, "--effort=1", "--size=16", "--augment=none", "--groups=none"
    assert "shrunk and stretched" in hybridnet(*command).stdout
    command = *command, "--fit=crop"
    done = hybridnet(*command)
    for words in (
        "36 images in 4 classes of 4 to 12",
        "shrunk and cropped by up to 20%",
        "5-fold cross-validation",
        "specificity",
        "The commonest confusion",
        "baseline           33.33%",
        "The model misses most of",
        "'3' (0% found)",
        "--balance",
        "hybridnet classify IMAGES --model hybridnet-run/model.h5",
    ):
        assert words in done.stdout
    assert "of the blend; alone" not in done.stderr
    assert "of the blend; alone" in hybridnet("--verbose", *command).stderr
    assert json.loads(hybridnet(*command, "--json").stdout)["baseline"] == 1 / 3


def test_balance_is_not_advised_for_classes_of_one_size():
    pixels, labels = stripes(8)
    source = write_npz("x.npz", pixels, labels)
    test = write_npz("t.npz", pixels, 2 - labels)
    advice = " ".join(api.run(source, test, **SMALL, groups="none")["advice"])
    assert "The model misses most of" in advice
    assert "--balance" not in advice


def test_a_model_that_is_not_scored_still_keeps_retakes_together(caplog):
    write_parts()
    model = api.run("images", **SMALL, holdout=0)["model"]
    fresh = write_npz("fresh.npz", *parts(seed=1)[:2])
    assert api.classify(fresh, model, reject=True).answered.mean() > 0.7
    api.evaluate(fresh, model)
    assert not caplog.text
    with pytest.raises(HybridNetError, match="keeps no groups by 'patient'"):
        api.train_svm("hybridnet-run/train.h5", "m.h5", groups="patient")


def test_shards_with_and_without_groups_do_not_mix(made):
    api.extract(made.folder, made.filters, "0.h5", shard="0/2", group_pattern=r"(\d\d)\d.png")
    api.extract(made.folder, made.filters, "1.h5", shard="1/2")
    with pytest.raises(HybridNetError, match=r"1.h5: its images are grouped differently"):
        api.merge(["0.h5", "1.h5"], "all.h5")


def test_a_copy_in_another_group_joins_the_two():
    images, labels, _ = parts(shots=1)

    def group_count():
        np.savez("x.npz", images=images, labels=labels, part=np.arange(len(labels)) // 2)
        return api.run("x.npz", groups="part", **SMALL)["group_count"]

    assert group_count() == 12
    images[0] = images[2]
    assert group_count() == 11
