"""`evaluate` leaves out copies of the training images, and other images of their groups."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from tests.data.support import write_dicom, write_table
from tests.images import parts, unrelated
from tests.support import MODEL, SMALL, dataset, write_folder, write_npz


def save(pattern, images, labels, **options):
    """Save images by a pattern of their class `c`, their number `n` and their patient `p`."""
    paths = []
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        paths.append(Path(pattern.format(c=label, n=n, p=n % 8)))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(paths[-1], **options)
    return paths


def train_alone(way, images, labels):
    """Return the path of a model that has no work folder beside it."""
    if way == "ImageClassifier":
        return api.ImageClassifier(effort=0).fit(images, labels).save("model.h5")
    folder = write_folder(Path("train"), images, ["good"] * 24 if way == "good" else labels)
    if way == "train-svm":
        store = api.extract(folder, api.learn_filters(folder, "f.h5", **SMALL), "s.h5")
        return api.train_svm(store, "model.h5")
    return shutil.copy(api.run(folder, holdout=0, effort=0)["model"], "model.h5")


@pytest.mark.parametrize("way", ["run", "good", "train-svm", "ImageClassifier"])
def test_a_model_alone_knows_copies_that_were_saved_anew(way):
    images, labels = unrelated(36)
    model = train_alone(way, images[:24], labels[:24])
    if way == "good":  # An image with the label of a fault is no copy of a good one.
        labels = np.full(36, "good")
    save("test/{c}/{n}.jpg", images[:8], labels[:8], quality=90)
    save("test/{c}/{n}.tif", images[8:16].astype("u2") * 257, labels[8:16])
    doubled = images[16:24].repeat(2, axis=1).repeat(2, axis=2)
    save("test/{c}/larger{n}.png", doubled, labels[16:24])
    save("test/{c}/new{n}.png", images[24:], labels[24:])
    scores = api.evaluate("test", model)
    assert (scores["count"], scores["left_out"]) == (12, 24)


def test_parts_that_only_look_alike_are_not_copies():
    images, labels = unrelated(60)
    alike = (0.9 * images[0] + 0.1 * images).astype("u1")[1:]
    model = train_alone("run", alike[:24], labels[:24])
    assert api.evaluate(write_npz("t.npz", alike[24:], labels[25:]), model)["left_out"] == 0


@pytest.mark.parametrize(
    ("pattern", "settings"),
    [
        ("{c}/patient_{p}/{n}.png", {}),
        ("{c}/patient{p}_{n}.png", {}),
        ("{c}/zq{p}-{n}.png", {"group_pattern": r"(zq\d+)"}),
        ("{c}/{n}.png", {"column": "subject"}),
        ("{c}/{n}.png", {"column": "tray", "groups": "tray"}),
    ],
)
def test_the_work_folder_knows_the_training_groups(pattern, settings):
    images, labels = unrelated(48)
    settings = dict(settings)
    column = settings.pop("column", None)
    sources = []
    for name, span in ("train", slice(32)), ("test", slice(32, 48)):
        paths = save(f"{name}/{pattern}", images[span], labels[span])
        # Patients 0 and 1 are in both sets. The others of the test set are new.
        is_kept = np.arange(len(paths)) % 8 < 6 if name == "train" else np.arange(16) % 8 % 6 < 2
        rows = [(path, labels[n], f"zq{n % 8}") for n, path in enumerate(paths) if is_kept[n]]
        for path in np.array(paths)[~is_kept]:
            path.unlink()
        sources.append(
            write_table(f"{name}.csv", [("file", "label", column), *rows]) if column else name
        )

    api.run(sources[0], **SMALL, **settings)
    scores = api.evaluate(sources[1], MODEL)
    assert (scores["count"], scores["left_out"]) == (4, 4)
    assert api.evaluate(sources[1], shutil.copy(MODEL, "alone.h5"))["left_out"] == 0
    for word in b"patient", b"zq", b".png":
        assert word not in MODEL.read_bytes()


def test_it_knows_dicom_patients_for_as_long_as_their_files_are_there(monkeypatch):
    images, labels = unrelated(32)
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder, patient = ("train", n % 8) if n < 24 else ("test", n - 18)
        write_dicom(f"{folder}/{label}/{n}.dcm", image, PatientID=f"MRN-{patient}")
    api.run("train", **SMALL)
    for path in Path("hybridnet-run").iterdir():
        assert b"MRN" not in path.read_bytes()

    monkeypatch.chdir("test")
    assert api.evaluate(".", ".." / MODEL)["left_out"] == 2
    shutil.rmtree("../train")
    scores = api.evaluate(".", ".." / MODEL)
    assert scores["left_out"] == 0
    assert "the training files of 8 patients have moved" in scores["notes"][0]


def test_the_record_of_another_model_is_not_used():
    images, labels = unrelated(48)
    save("train/{c}/patient{p}_{n}.png", images[:24], labels[:24])
    save("test/{c}/patient{p}_{n}.png", images[24:36], labels[24:36])
    api.run("train", **SMALL)
    other = api.run(write_npz("x.npz", images[36:], labels[36:]), **SMALL, workdir="other")["model"]
    assert api.evaluate("test", shutil.copy(other, "hybridnet-run/other.h5"))["count"] == 12


@pytest.mark.parametrize("shards", [1, 3])
def test_the_training_commands_keep_retakes_together(shards):
    source = write_npz("x.npz", *parts(32, shots=4)[:2])
    filters = api.learn_filters(source, "f.h5", **SMALL)
    stores = [api.extract(source, filters, f"{n}.h5", shard=(n, shards)) for n in range(shards)]
    assert dataset(stores[0], "thumbnails").shape[1:] == (48, 48)

    def validation_accuracy(**settings):
        model = api.train_svm(stores, "m.h5", force=True, **settings)
        return api.info(model)["head"]["validation_accuracy"]

    assert validation_accuracy(groups="none") > 0.85
    assert validation_accuracy() < 0.7
