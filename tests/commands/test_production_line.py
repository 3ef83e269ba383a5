"""A production line: a fixed camera, faulty training images, changing light and the threshold."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import hybridnet_cli as api
from hybridnet_cli import HybridNetError, SettingsError
from tests.images import plate, write_plates
from tests.support import RELEASED, hybridnet, rows_of, write_folder, write_npz


def plates(count, seed, kind="good", light=1):
    random = np.random.default_rng(seed)
    images = np.array([plate(random, kind)[0] for _ in range(count)])
    return (light * images.astype(float)).clip(0, 255).astype("u1")


def labels_of(images, model, **settings):
    return api.classify(write_npz("new.npz", images), model, **settings).labels


def share_failed(images, model):
    return np.mean(np.array(labels_of(images, model)) != "good")


@pytest.fixture(scope="module")
def good_only(tmp_path_factory):
    """A run that trains on good plates only, and is tested on good and faulty ones."""
    home = tmp_path_factory.mktemp("good_only")
    train = write_plates(home / "train", 0, good=30)
    test = write_plates(home / "test", 1, good=20, pit=5, scratch=5)
    scores = api.run(train, test, workdir=home / "run", report=home / "report.html")
    return SimpleNamespace(home=home, train=train, test=test, scores=scores, model=scores["model"])


@pytest.fixture(scope="module")
def known_faults_model(good_only):
    """A model of the same good parts, and of scratched ones."""
    train = shutil.copytree(good_only.train, good_only.home / "known")
    write_plates(train, 2, scratch=10)
    return api.run(train, normal="good", holdout=0, effort=4, workdir=train.with_name("k"))["model"]


# A fixed camera.


def connectors(count, seed, stained=False):
    """Draw distinct parts in one place. They have rows of pins, in one of three tones."""
    random = np.random.default_rng(seed)
    down, across = np.mgrid[:64, :64]
    body = (abs(down - 32) < 26) & (abs(across - 32) < 18)
    pins = body & (down % 8 < 4) & (across % 8 < 4)
    images = []
    for number in range(count):
        tones = np.where(down % 16 < 8, (40, 90, 230)[number % 3], 220)
        image = gaussian_filter(np.where(pins, tones, 20 + 140 * body).astype(float), 0.8)
        image += 25 * body * gaussian_filter(random.normal(size=body.shape), 0.8)
        if stained:
            image[np.hypot(*(np.mgrid[:64, :64] - random.integers(22, 42, (2, 1, 1)))) < 4] = 10
        images.append(image + random.normal(0, 1.5, body.shape))
    return np.array(images).clip(0, 255).astype("u1")


def test_parts_that_look_alike_are_neither_grouped_nor_left_out():
    write_folder(Path("parts/train"), connectors(36, 0), ["good"] * 36)
    write_folder(Path("parts/test"), connectors(12, 1), ["good"] * 12)
    write_folder(Path("parts/test"), connectors(12, 2, stained=True), ["stained"] * 12)
    scores = api.run("parts")
    assert (scores["near_duplicates"], scores["left_out"]) == (0, 0)
    assert scores["pass_fail"]["recall"] == 1


def test_retakes_under_a_fixed_camera_are_still_grouped():
    shots = connectors(6, 0).repeat(6, axis=0)
    noise = np.random.default_rng(0).normal(0, 1.5, shots.shape)
    write_folder(Path("parts"), (shots + noise).clip(0, 255).astype("u1"), ["good"] * 36)
    assert api.run("parts")["group_count"] == 6


def test_a_training_part_that_has_gained_a_fault_is_scored(good_only):
    shutil.copytree(good_only.test, "test")
    for number, path in enumerate(sorted(good_only.train.glob("good/*"))[:3]):
        image = np.array(Image.open(path))
        Image.fromarray(image).save(f"test/good/copy{number}.jpg", quality=95)
        image[30:32, 30:32] = 0
        Image.fromarray(image).save(f"test/pit/late{number}.png")
    for scores in api.evaluate("test", good_only.model), api.run(good_only.train, "test"):
        assert (scores["pass_fail"]["good"], scores["pass_fail"]["faulty"]) == (20, 13)


# Faults among the good images.


def test_faulty_training_images_are_named_and_their_fault_is_still_found(good_only):
    shutil.copytree(good_only.train, "train")
    faulty = [f"train/good/faulty_{letter}.png" for letter in "abc"]
    for path, image in zip(faulty, plates(3, 7, "pit"), strict=True):
        Image.fromarray(image).save(path)
    for _ in range(2):  # The second run finds its files up to date.
        result = hybridnet("-q", "run", "train", "--json")
        assert json.loads(result.stdout)["suspects"] == faulty
        assert all(path in result.stderr for path in faulty)
    assert share_failed(plates(10, 8, "pit"), "hybridnet-run/model.h5") == 1
    assert b"faulty_a" not in Path("hybridnet-run/model.h5").read_bytes()
    assert good_only.scores["suspects"] == []


# Light and size.


@pytest.mark.parametrize("light", [0.8, 1.2])
def test_a_small_change_of_light_changes_little(good_only, known_faults_model, light):
    for model in good_only.model, known_faults_model:
        assert share_failed(plates(40, 3, light=light), model) <= 0.1
        assert share_failed(plates(5, 4, "scratch", light), model) == 1


@pytest.mark.parametrize("light", [0.5, 1.6])
def test_a_large_change_of_light_gives_no_label(good_only, light):
    predictions = api.classify(write_npz("new.npz", plates(5, 3, light=light)), good_only.model)
    assert predictions.reasons == ["light"] * 5
    assert (predictions.fault_scores > 1).all()


@pytest.mark.parametrize("shape", [(64, 200), (320, 320)])
def test_a_larger_part_passes_unless_it_has_a_fault(good_only, shape):
    grain = gaussian_filter(np.random.default_rng(5).normal(size=(20, *shape)), (0, 1.2, 1.2))
    images = (128 + 70 * grain).astype("u1")
    assert share_failed(images, good_only.model) <= 0.1
    images[:, 20:27, 150:157] -= images[:, 20:27, 150:157].clip(0, 90)
    assert share_failed(images, good_only.model) == 1


def test_no_flag_is_ignored_in_silence(good_only):
    flags = ["--contrast=local", "--effort=2", "--augment=mirror", "--head=knn", "--balance"]
    said = hybridnet("-q", "run", good_only.train, "--holdout=0", "--size=64", *flags).stderr
    named = {note.split()[0] for note in said.splitlines()}
    assert named == {flag.partition("=")[0] for flag in flags}
    said = hybridnet(
        "classify", good_only.test / "pit", "--model", good_only.model, "--reject"
    ).stderr
    assert "--reject has no effect" in said


# Known faults.


def test_known_faults_never_lower_a_part_s_score(good_only, known_faults_model):
    source = write_npz(
        "new.npz", np.concatenate([plates(10, 6, kind) for kind in ("good", "blob")])
    )
    without, with_faults = (
        api.classify(source, model).fault_scores for model in (good_only.model, known_faults_model)
    )
    assert (with_faults >= without - 1e-4).all()


def test_neither_faults_nor_a_stray_frame_widen_the_range_of_light(good_only):
    shutil.copytree(good_only.train, "train")
    Image.fromarray(plates(1, 5, light=0.45)[0]).save("train/good/dark.png")
    write_folder(Path("train"), plates(6, 6, "blob", light=0.5), ["burnt"] * 6)
    model = api.run("train", normal="good", holdout=0, effort=2)["model"]
    assert share_failed(plates(5, 7, light=0.55), model) == 1


def test_min_recall_lets_no_new_kind_of_fault_pass(good_only):
    shutil.copytree(good_only.train, "train")
    write_plates("train", 2, blob=10)
    model = api.run("train", normal="good", holdout=0, effort=2, min_recall=0.5)["model"]
    source = write_npz("new.npz", plates(10, 8, "pit"))
    without = api.classify(source, good_only.model).fault_scores
    assert (api.classify(source, model).fault_scores >= without - 1e-4).all()


def test_copies_of_one_good_image_are_too_few():
    with pytest.raises(HybridNetError, match="at least 4 good images that differ"):
        api.run(write_npz("good.npz", plates(1, 0).repeat(6, axis=0)))


# The score and its threshold.


@pytest.mark.parametrize("threshold", [None, 5, 50])
def test_a_foreign_frame_too_is_decided_by_its_score(good_only, threshold):
    frames = np.array([gaussian_filter(plates(1, 0)[0], 3), (plates(1, 0)[0] > 128) * 255], "u1")
    result = api.classify(write_npz("new.npz", frames), good_only.model, threshold=threshold)
    assert (result.fault_scores > 1).all()
    for label, score in zip(result.labels, result.fault_scores, strict=True):
        assert label in ("", "anomaly" if score > (threshold or 1) else "good")


@pytest.mark.parametrize("name", ["good-only", "known-faults", "known-faults-recall", "new"])
def test_a_score_above_the_threshold_fails_a_part_in_old_and_new_models(name, known_faults_model):
    model = known_faults_model if name == "new" else RELEASED / f"v3/runs/{name}.h5"
    normal = api.load(model).classify(plates(1, 0)).normal
    source = write_npz("new.npz", np.concatenate([plates(6, 9), plates(6, 9, "scratch")]))
    command = "classify", source, "--model", model, "--no-reject"
    scores = [float(row["score"]) for row in rows_of(hybridnet(*command))]
    for threshold in None, round(np.median(scores), 5):
        flags = [f"--threshold={threshold}"] if threshold else []
        rows = rows_of(hybridnet(*command, *flags))
        assert [float(row["score"]) for row in rows] == scores
        has_failed = [row["label"] != normal for row in rows]
        assert has_failed == [score > (threshold or 1) for score in scores]
    assert sum(has_failed) == 6


def test_the_score_is_the_anomaly_score_over_its_limit(good_only):
    features = api.FeatureStore(good_only.home / "run/test.h5", normalize=False)[:][:, -1]
    ratios = api.classify(good_only.test, good_only.model).fault_scores / features
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


def test_each_row_of_the_table_of_thresholds_is_what_that_threshold_does(good_only):
    table = good_only.scores["pass_fail"]["thresholds"]
    assert len(table) >= 4 and 1 in [row["threshold"] for row in table]
    for row in table:
        api.classify(
            good_only.test, good_only.model, "preds.h5", threshold=row["threshold"], force=True
        )
        result = api.evaluate("preds.h5")["pass_fail"]
        assert (result["recall"], result["false_alarms"]) == (row["recall"], row["false_alarms"])
    assert "1 (default)" in hybridnet("evaluate", "preds.h5").stdout
    assert "1 (default)" in (good_only.home / "report.html").read_text()


@pytest.mark.parametrize(("threshold", "why"), [(100, "misses most"), (0.1, "fails most")])
def test_a_model_that_misses_or_fails_most_is_called_poor(good_only, threshold, why):
    flags = "--model", good_only.model, f"--threshold={threshold}", "--report=poor.html"
    result = hybridnet("-q", "evaluate", good_only.test, *flags)
    for text in result.stdout, result.stderr, Path("poor.html").read_text():
        assert f"poor: it {why}" in text
    assert not good_only.scores["pass_fail"]["poor"]


def test_a_classifier_has_no_threshold():
    source = write_npz("x.npz", plates(8, 0), list("ab") * 4)
    with pytest.raises(SettingsError, match="needs a model with a good class"):
        api.classify(source, api.run(source, effort=1, holdout=0)["model"], threshold=2)


# Drift.


def test_drift_is_reported_once_and_a_series_of_faults_is_not_drift(good_only):
    def drift_notes(*parts):
        source = write_npz("new.npz", np.concatenate(parts))
        said = hybridnet("-q", "classify", source, "--model", good_only.model).stderr
        return [note for note in said.splitlines() if "drift" in note]

    assert not drift_notes(plates(40, 10), plates(20, 11, "pit"))
    blurred = gaussian_filter(plates(60, 12), (0, 1.5, 1.5))
    for changed in blurred, plates(60, 12, light=0.7):
        [note] = drift_notes(plates(40, 10), changed)
        assert 50 <= int(note.split(":")[1]) < 70  # It names the image at which it was noticed.
