"""What happens by default: groups, fair metrics, no guessed labels, and nothing lost."""

import os
import shutil
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.data.support import opened, pixels, write_dicom
from tests.images import parts, unrelated
from tests.support import (
    MODEL,
    SMALL,
    dataset,
    hybridnet,
    rows_of,
    stripes,
    when_run_says,
    write_folder,
    write_idx,
    write_npz,
)


def write_named(name_of):
    """Write a folder of classes. `name_of` takes an image's index in its class, and its label."""
    images, labels = unrelated()
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = Path("images", str(label), name_of(number // 2, label))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return "images"


def assert_grouped(scores, count, by):
    assert scores["group_count"] == count
    assert f"by {by}; --groups" in scores["about"]["grouped"]


def test_unrelated_images_are_not_grouped():
    scores = api.run(write_named(lambda n, _: f"images/photo_{n}.png"), **SMALL)
    assert (scores["near_duplicates"], "group_count" in scores) == (0, False)
    assert "no images are known to belong together" in scores["about"]["grouped"]


@pytest.mark.parametrize("wrapper", ["", "images/"])
def test_folders_beneath_a_class_are_groups(wrapper):
    source = write_named(lambda n, label: f"{wrapper}take{label}{n // 3}/{n}.png")
    assert_grouped(api.run(source, **SMALL), 8, "folder")


@pytest.mark.parametrize(
    ("columns", "count", "by"),
    [
        (dict(patient_id=np.arange(24) // 4), 6, "patient_id"),
        (dict(patient_age=np.arange(24) // 4), None, None),
        (dict(well=np.arange(24) % 4, plate=np.arange(24) // 4), 6, "plate"),
        (dict(patient=np.arange(24) // 2, lot=np.arange(24) // 4), 6, "patient and lot"),
    ],
)
def test_columns_that_say_what_an_image_is_of_are_groups(columns, count, by):
    images, labels = unrelated()
    np.savez("x.npz", images=images, labels=labels, **columns)
    scores = api.run("x.npz", **SMALL)
    if count:
        assert_grouped(scores, count, by)
    else:
        assert "group_count" not in scores


@pytest.mark.parametrize("marks", [("", "_aug1", " copy"), [f"_jpg.rf.{c * 32}" for c in "abc"]])
def test_files_named_as_copies_stay_with_their_original(marks):
    source = write_named(lambda n, _: f"leaf{n // 3}{marks[n % 3]}.png")
    assert_grouped(api.run(source, **SMALL), 8, "file names")


def test_a_patient_in_the_file_names_is_a_group_but_a_mere_count_is_none():
    source = write_named(lambda n, label: f"Patient{n // 3 + 10 * label:02}_img{n % 3}.png")
    assert_grouped(api.run(source, **SMALL), 8, "file names")
    shutil.rmtree(source)
    assert "group_count" not in api.run(write_named(lambda n, _: f"sample_{n}.png"), **SMALL)


@pytest.mark.parametrize("split", [dict(holdout=0.25), dict(train_per_class=9)])
@pytest.mark.parametrize("kind", ["exact copies", "retakes"])
def test_no_split_separates_copies_or_turned_retakes(kind, split):
    images, labels, groups = parts(16, shots=3)
    if kind == "retakes":
        images[1::3] = np.rot90(images[1::3], 1, (1, 2))
        images[2::3] = images[2::3, :, ::-1]
    else:
        images = images[::3].repeat(3, 0)
    scores = api.run(write_npz("x.npz", images, labels), **SMALL, **split)
    assert scores["near_duplicates"] == 48
    assert f"16 groups, by {kind};" in scores["about"]["grouped"]

    def groups_in(store):
        return {groups[int(image_id.split(":")[1])] for image_id in dataset(store, "ids")}

    seen = groups_in("hybridnet-run/train.h5")
    unseen = groups_in("hybridnet-run/test.h5")
    assert seen and unseen and seen.isdisjoint(unseen)


@pytest.fixture
def overlapping():
    """Of 12 test images, two are training images and two more are of a training patient."""
    images, labels = unrelated()
    fresh, truth = unrelated(12, seed=1)
    fresh[:2] = images[:2]
    np.savez("train.npz", images=images, labels=labels, patient=np.arange(24) // 2)
    np.savez("test.npz", images=fresh, labels=truth, patient=np.r_[50, 51, 3, 4, 60:68])
    return "train.npz", "test.npz"


def test_test_images_of_a_trained_group_are_left_out(overlapping):
    scores = api.run(*overlapping, **SMALL)
    assert (scores["count"], scores["left_out"], scores["train_count"]) == (8, 4, 24)
    assert any("left out 4 of its 12 images" in note for note in scores["notes"])
    scores = api.run(*overlapping, **SMALL, groups="none")
    assert (scores["count"], scores["left_out"], "group_count" in scores) == (12, 0, False)
    assert any("2 of its 12 images were trained on" in note for note in scores["notes"])


def test_evaluate_leaves_out_what_was_trained_on(overlapping):
    train, test = overlapping
    api.run(train, **SMALL, holdout=0)
    for source in test, train:
        api.classify(source, MODEL, f"{source}.h5")
    scores = api.evaluate(test, MODEL)  # Its work folder knows the patients.
    assert (scores["count"], scores["left_out"]) == (8, 4)
    for arguments in (test, shutil.copy(MODEL, "alone.h5")), (f"{test}.h5",):
        scores = api.evaluate(*arguments)
        assert (scores["count"], scores["left_out"]) == (10, 2)
        assert api.evaluate(*arguments, groups="none")["count"] == 12
    for arguments in (train, MODEL), (f"{train}.h5",):
        with pytest.raises(HybridNetError, match=r"nothing is left to score.*--groups none"):
            api.evaluate(*arguments)


def test_copies_in_a_test_set_do_not_narrow_its_interval():
    api.run(write_npz("x.npz", *unrelated()), **SMALL, holdout=0)
    images, labels = unrelated(12, seed=1)
    once = api.evaluate(write_npz("t.npz", images, labels), MODEL)
    often = api.evaluate(write_npz("t.npz", images.repeat(5, 0), labels.repeat(5)), MODEL)
    assert often["accuracy_interval"] == pytest.approx(once["accuracy_interval"])


def test_separate_dicom_stores_give_no_validation_accuracy(caplog):
    images, labels = unrelated()
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_dicom(f"scans/visit{n // 12}/{label}/{n}.dcm", image, PatientID=f"MRN-{n % 12}")
    visits = ["scans/visit0", "scans/visit1"]
    filters = api.learn_filters(visits, "f.h5", **SMALL)
    together = api.train_svm(api.extract(visits, filters, "both.h5"), "together.h5")
    assert "validation_accuracy" in api.info(together)["head"]
    stores = [api.extract(visit, filters, f"{n}.h5") for n, visit in enumerate(visits)]
    assert "validation_accuracy" not in api.info(api.train_svm(stores, "apart.h5"))["head"]
    assert "a DICOM patient may be in several stores" in caplog.text


def tinted(per_class, seed):
    images, labels = stripes(per_class, (32, 32), seed=seed)
    tints = np.array([[0.2, 0.1, 0.1], [0.1, 0.2, 0.1], [0.1, 0.1, 0.2]])[labels]
    return (images[..., None] * tints[:, None, None]).astype("u1"), labels


@pytest.fixture(scope="module")
def dim_colour(tmp_path_factory):
    """A model of dim colour images, new images like those, and a bad one for each reason."""
    home = tmp_path_factory.mktemp("dim_colour")
    images, labels = tinted(8, 0)
    images[0] = 0  # A stray frame in training must not widen what is judged.
    source = write_npz(home / "x.npz", images, labels)
    model = api.run(source, **SMALL, holdout=0, groups="none", workdir=home / "run")["model"]
    images, labels = tinted(4, 1)
    image = images[0]
    ramp = np.linspace(0, 1, 32)[:, None, None]
    bad = {
        "blank": np.full_like(image, 30),
        "noise": np.random.default_rng(0).integers(0, 2, (32, 32, 1)) * [50, 25, 25],
        "scale": image * 5,
        "dark": image // 8,
        "gray": image[..., :1].repeat(3, 2),
        "magnification": image[::3, ::3],
        "foreign": np.broadcast_to(ramp * [5, 50, 50], image.shape),
    }
    paths = {reason: home / f"{reason}.png" for reason in bad}
    for reason, path in paths.items():
        Image.fromarray(bad[reason].astype("u1")).save(path)
    return SimpleNamespace(model=model, new=write_folder(home / "new", images, labels), bad=paths)


@pytest.mark.parametrize(
    "reason", ["blank", "noise", "scale", "dark", "gray", "magnification", "foreign"]
)
def test_classify_gives_no_label_that_is_a_guess(dim_colour, reason):
    predictions = api.classify([dim_colour.new, dim_colour.bad[reason]], dim_colour.model)
    assert predictions.reasons == [""] * 12 + [reason]
    assert predictions.labels == [*predictions.truth[:12], ""]
    assert f"1 of 13 images got no label: 1 for the reason {reason!r}" in predictions.notes[-1]


def test_run_and_evaluate_agree_on_a_test_set_with_a_blank_frame(dim_colour):
    tested = shutil.copytree(dim_colour.new, "new")
    shutil.copy(dim_colour.bad["blank"], "new/0")
    scores = api.run(write_npz("x.npz", *tinted(8, 0)), tested, **SMALL)
    assert scores["turned_away"] == 1
    assert scores["accuracy"] == api.evaluate(tested, scores["model"])["accuracy"]


def test_no_reject_labels_everything(dim_colour):
    for flags, labelled in ([], False), (["--no-reject"], True):
        done = hybridnet("classify", *dim_colour.bad.values(), "--model", dim_colour.model, *flags)
        rows = rows_of(done)
        assert [bool(row["label"]) for row in rows] == [labelled] * len(dim_colour.bad)


def test_images_that_get_no_label_count_as_mistakes(dim_colour):
    shutil.copy(dim_colour.bad["blank"], shutil.copytree(dim_colour.new, Path("test")) / "0")
    for name in "p.h5", "p.csv":
        api.classify("test", dim_colour.model, name)
    for arguments in ("test", dim_colour.model), ("p.h5",), ("p.csv",):
        scores = api.evaluate(*arguments)
        assert (scores["count"], scores["turned_away"], scores["accuracy"]) == (13, 1, 12 / 13)


def test_a_pipe_that_skips_gives_a_row_for_every_frame(dim_colour):
    good = dim_colour.new / "0/000.png"
    Path("torn.png").write_bytes(good.read_bytes()[:90])
    blank = dim_colour.bad["blank"]
    paths = [good.as_posix(), "torn.png", blank.as_posix(), "gone.png", good.as_posix()]
    words = "classify", "-", "--model", dim_colour.model, "--on-error=skip"
    rows = rows_of(hybridnet(*words, input="\n".join(paths)))
    assert [row["id"] for row in rows] == paths
    assert [row["label"] for row in rows] == ["0", "", "", "", "0"]
    reasons = [row["reason"].partition(":")[0] for row in rows]
    assert reasons == ["", "unreadable", "blank", "unreadable", ""]

    [row] = rows_of(hybridnet(*words, "--top=2", input="torn.png"))
    assert (row["label"], row["label_2"]) == ("", "")


def test_estimators_refuse_another_scale_and_name_labels_as_the_command_does(made):
    images, labels = stripes()
    extractor = api.HybridNet(**SMALL)
    fitted = api.SvmClassifier(extractor=extractor).fit(images, labels.astype(float))
    for method in fitted.predict, fitted.extractor_.transform:
        with pytest.raises(HybridNetError, match="its pixels reach"):
            method(images.astype(float))
    scores = api.evaluate(made.test, fitted.save("m.h5"))
    assert (scores["classes"], scores["accuracy"]) == (["0", "1", "2"], 1)
    with pytest.raises(ValueError, match="continuous"):
        api.SvmClassifier(extractor=extractor).fit(images, labels + 0.5)


def earlier():
    return sorted(Path("hybridnet-run/earlier").glob("*"))


def test_a_run_on_other_images_keeps_the_earlier_model(made):
    for seed in 0, 1:
        api.run(made.folder, **SMALL, holdout=0, seed=seed)
    assert not earlier()
    before = MODEL.read_bytes()
    notes = api.run(made.test, **SMALL, holdout=0)["notes"]
    [kept] = earlier()
    assert kept.read_bytes() == before != MODEL.read_bytes()
    assert any(f"kept as {kept}" in note for note in notes)


@pytest.mark.parametrize("name", ["train.h5", "test.h5"])
def test_a_store_of_the_users_in_the_work_folder_is_kept(made, name):
    before = api.extract(made.test, made.filters, MODEL.parent / name).read_bytes()
    api.run(made.folder, **SMALL, holdout=0)
    assert [path.read_bytes() for path in earlier()] == [before]


def test_an_edited_tuned_file_is_kept(made):
    api.run(made.folder, effort=1, holdout=0)
    tuned = MODEL.with_name("tuned.toml")
    edited = tuned.read_text() + "# my remark\n"
    tuned.write_text(edited)
    api.run(made.folder, effort=1, holdout=0)
    assert [path.read_text() for path in earlier()] == [edited]


def test_tuning_first_does_not_change_the_accuracy():
    source = write_npz("x.npz", *unrelated())
    plain = api.run(source, effort=3, workdir="plain")
    scores = api.run(source, config=api.tune(source, "t.toml", effort=3))
    assert scores["confusion"] == plain["confusion"]
    np.testing.assert_array_equal(
        dataset("plain/preds.h5", "scores"), dataset("hybridnet-run/preds.h5", "scores")
    )


def test_a_model_holds_no_path_and_no_name_of_a_group():
    source = Path(write_named(lambda n, label: f"Mustermann{label}{n // 3}/{n}.png")).resolve()
    api.run(source, **SMALL, holdout=0)
    for private in "Mustermann", source.parent.name, ".png":
        assert private.encode() not in MODEL.read_bytes()
        assert private not in str(api.info(MODEL))


def test_a_flag_that_is_given_twice_and_a_dash_as_output_are_refused(made):
    for flags, message in (
        (["--out=a.h5", "--out=b.h5"], "--out is given more than once"),
        (["--top=1", "--top=2"], "--top is given more than once"),
        (["--model", made.filters], "--model is given more than once"),
        (["--out", "-"], "an output cannot be `-`"),
    ):
        done = hybridnet("classify", made.test, "--model", made.model, *flags, status=2)
        assert message in done.stderr
    assert not os.listdir()


def test_training_images_on_two_scales_are_refused(made):
    folder = shutil.copytree(made.folder, Path("images"))
    Image.fromarray(stripes(seed=1)[0][0].astype("f4")).save(folder / "0/float.tif")
    with pytest.raises(HybridNetError, match=r"float.tif: .*one bit depth"):
        api.run(folder, **SMALL)
    assert api.run(folder, **SMALL, contrast="unit", holdout=0)["train_count"] == 25


@pytest.mark.parametrize("source", ["images", "images-idx3-ubyte"])
def test_a_file_that_changes_midway_stops_the_run(source):
    def write(seed):
        images, labels = stripes(seed=seed)
        write_folder(Path("images"), images, labels)
        write_idx(Path("images-idx3-ubyte"), images)
        write_idx(Path("labels-idx1-ubyte"), labels)

    write(0)
    with (
        when_run_says("wrote hybridnet-run/filters.h5", lambda: write(1)),
        pytest.raises(HybridNetError, match=f"^{source}.*changed while it was in use"),
    ):
        api.run(source, **SMALL)
    assert not MODEL.exists()


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA], ids=["bzip2", "lzma"])
def test_a_zip_member_that_lies_about_its_size_is_cheap(made, method):
    image = made.folder / "0/000.png"
    with zipfile.ZipFile("true.zip", "w", method) as archive:
        archive.write(image, "a/1.png")
    np.testing.assert_array_equal(pixels(opened("true.zip")), pixels(opened(image)))
    with zipfile.ZipFile("x.zip", "w", method) as archive:
        archive.writestr("a/1.png", bytes(2**24 if method == zipfile.ZIP_BZIP2 else 2**22))
    content = bytearray(Path("x.zip").read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, 100)
    Path("x.zip").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(HybridNetError, match=r"a/1.png: it cannot be read"):
            pixels(opened("x.zip"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    if method == zipfile.ZIP_BZIP2:  # LZMA cannot pack so tightly that a small read is large.
        assert peak < 2**23


@pytest.mark.parametrize("size", [(1, 1), (1, 20_000), (20_000, 2)])
def test_thin_images_and_single_pixels_are_learnt(size):
    labels = np.arange(12) % 2
    images = np.random.default_rng(0).integers(20, 60, (12, *size)) + 150 * labels[:, None, None]
    scores = api.run(write_npz("x.npz", images.astype("u1"), labels), effort=2, groups="none")
    assert scores["count"] == 12
    assert max(api.info(MODEL)["extractor"]["size"]) <= 512


INTERRUPTED_IMPORT = """
import runpy, signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == "click":
            try:
                signal.raise_signal(signal.SIGINT)
            except BaseException:
                {}

sys.meta_path.insert(0, Finder())
runpy.run_module("hybridnet_cli", run_name="__main__")
"""


@pytest.mark.parametrize("reaction", ["raise", "raise ImportError from None"])
def test_ctrl_c_during_the_imports_is_quiet(reaction):
    command = [sys.executable, "-c", INTERRUPTED_IMPORT.format(reaction), "--help"]
    done = subprocess.run(command, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (130, b"")
