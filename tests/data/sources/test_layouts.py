"""Folders, archives and files of arrays are read as people lay them out."""

import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.data.support import assert_reads, opened
from tests.support import SMALL, shared, stripes, write_folder, write_npz

IMAGES, LABELS = stripes(4, (10, 14))
OTHERS, OTHER_LABELS = stripes(2, (10, 14), seed=1)
COLOUR = np.stack([IMAGES, 255 - IMAGES, IMAGES // 2], axis=3)


def test_hidden_files_and_wrapping_folders_are_passed_over(tmp_path):
    root = write_folder(tmp_path / "outer/set", IMAGES, LABELS)
    for name in (".DS_Store", "0/._000.png", "__MACOSX/0/000.png", "1/Thumbs.db", "notes.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("stray")
    archive = shutil.make_archive("set", "zip", "outer")
    (root / "2/loop").symlink_to(root)
    for source in (root, "outer", archive):
        assert_reads(source, IMAGES, LABELS)


def test_a_flat_folder_is_in_natural_order_and_has_no_labels():
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(f"img{number}.png")
    assert_reads(".", IMAGES, None)


def write_splits(kind):
    if kind == "folder":
        write_folder(Path("set/Train"), IMAGES, LABELS)
        return write_folder(Path("set/test"), OTHERS, OTHER_LABELS).parent
    names = {
        "keras": ["x_train", "y_train", "x_test", "y_test"],
        "medmnist": ["train_images", "train_labels", "test_images", "test_labels"],
        "hdf5": ["train/images", "train/labels", "test/images", "test/labels"],
    }[kind]
    arrays = dict(zip(names, (IMAGES, LABELS[:, None], OTHERS, OTHER_LABELS), strict=True))
    if kind != "hdf5":
        np.savez_compressed("set.npz", **arrays)
        return "set.npz"
    with h5py.File("set.h5", "w") as file:
        file.update(arrays)
    return "set.h5"


@pytest.mark.parametrize("kind", ["folder", "keras", "medmnist", "hdf5"])
def test_splits_are_never_mixed(kind):
    source = write_splits(kind)
    assert_reads(source, IMAGES, LABELS, split="train")
    assert_reads(source, OTHERS, OTHER_LABELS, split="test")
    with pytest.raises(HybridNetError, match="train, test; choose one with --split"):
        opened(source)
    scores = api.run(source, **SMALL)
    assert (scores["train_count"], scores["count"], scores["classes"]) == (12, 6, list("012"))
    assert api.evaluate(source, scores["model"])["count"] == 6


def test_train_alone_is_a_class(tmp_path):
    names = np.array(["car", "plane", "train"])[LABELS]
    assert_reads(write_folder(tmp_path, IMAGES, names), IMAGES, names)


def test_channels_first_or_last_or_flat():
    first = COLOUR.transpose(0, 3, 1, 2)
    assert_reads(write_npz("x.npz", first, np.eye(3)[LABELS]), COLOUR, LABELS)
    assert_reads(write_npz("x.npz", COLOUR), COLOUR, None)
    flat = write_npz("x.npz", first.reshape(12, -1))
    assert_reads(flat, COLOUR, None, shape="10x14x3", channels="first")


@pytest.mark.parametrize(
    ("arrays", "flag"),
    [
        (dict(images=np.zeros((2, 3, 9, 3))), "--channels"),
        (dict(images=np.zeros((2, 48))), "--channels"),
        (dict(images=np.zeros((2, 140))), "--shape"),
        (dict(images=np.zeros((16, 16))), "--shape"),
        (dict(images=np.zeros((20, 30, 3))), "--shape"),
        (dict(scans=IMAGES, masks=IMAGES), "--dataset"),
        (dict(images=IMAGES, labels=np.full((12, 3), 2)), "exactly one"),
    ],
)
def test_ambiguous_arrays_name_the_way_out(arrays, flag):
    np.savez("x.npz", **arrays)
    with pytest.raises(HybridNetError, match=f"x.npz: .*{flag}"):
        opened("x.npz")


def test_hdf5_data_sets_by_name_and_whole():
    with h5py.File("x.h5", "w") as file:
        file.update({"a/scans": IMAGES, "a/masks": OTHERS, "kind": [f"é{k}" for k in LABELS]})
        file.create_dataset("claimed", (10**6, 28, 28), "u1", chunks=True)
    assert_reads("x.h5", IMAGES, [f"é{k}" for k in LABELS], dataset="a/scans,kind")
    with pytest.raises(HybridNetError, match="not all of it was written"):
        opened("x.h5", dataset="claimed")


def save_mat_73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.update({name: array.T for name, array in arrays.items()})


@pytest.mark.parametrize("save", [savemat, save_mat_73])
def test_matlab(save):
    fea = IMAGES.transpose(0, 2, 1).reshape(12, -1).astype(float)
    save("x.mat", dict(fea=fea, gnd=LABELS[:, None] + 1.0))
    assert_reads("x.mat", IMAGES, LABELS + 1, shape="10x14")
    save("x.mat", dict(X=np.moveaxis(COLOUR, 0, -1), y=LABELS[:, None]))
    assert_reads("x.mat", COLOUR, LABELS)


def test_pickles_point_to_the_binary_batches():
    Path("data_batch_1").write_bytes(pickle.dumps({}, 2))
    with pytest.raises(HybridNetError, match=r"data_batch_1: .*pickle.*binary version"):
        opened("data_batch_1")


def six_forms(images, labels):
    folder = write_folder(Path("faces"), images, labels)
    paths = opened(folder).ids()
    Path("faces.csv").write_text("".join(f"{p},{k}\n" for p, k in zip(paths, labels, strict=True)))
    fea = images.transpose(0, 2, 1).reshape(len(images), -1)
    savemat("faces.mat", dict(fea=fea.astype(float), gnd=labels[:, None]))
    wide = write_folder(Path("wide"), images.astype("u2") * 257, labels)
    archive = shutil.make_archive("faces", "zip", ".", "faces")
    return [folder, archive, "faces.csv", write_npz("faces.npz", images, labels), "faces.mat", wide]


@pytest.mark.parametrize("data", ["stripes", pytest.param("orl", marks=pytest.mark.slow)])
def test_every_form_gives_the_same_predictions(data):
    images, labels = stripes()
    if data == "orl":
        faces = opened(shared("orl_faces.zip"))
        images = np.concatenate(
            list(faces.sources[0].read(faces.source_indices, (112, 92), "first"))
        )[..., 0]
        labels = np.array([int(name[1:]) for name in faces.labels])
        assert (images.shape, len(set(labels))) == ((400, 112, 92), 40)

    results = []
    for number, source in enumerate(six_forms(images, labels)):
        shape = dict(shape=images.shape[1:]) if source == "faces.mat" else {}
        api.run(source, train_per_class=2, workdir=str(number), groups="none", **SMALL, **shape)
        results.append(api.classify(f"{number}/test.h5", f"{number}/model.h5"))
    for predictions in results[1:]:
        assert predictions.truth == results[0].truth
        np.testing.assert_array_equal(predictions.scores, results[0].scores)


def test_splits_within_longer_names(tmp_path):
    images, labels = stripes(2)
    write_folder(tmp_path / "x/seg_train", images, labels)
    write_folder(tmp_path / "x/seg_test", images[:3], labels[:3])
    assert_reads("x", images[:3], labels[:3], split="test")
    classes = ["bullet_train"] * 3 + ["test_tube"] * 3
    assert_reads(write_folder(tmp_path / "y", images, classes), images, classes)


def test_class_folders_given_one_by_one(tmp_path):
    images, labels = stripes(2)
    assert_reads(sorted(write_folder(tmp_path / "x", images, labels).iterdir()), images, labels)
