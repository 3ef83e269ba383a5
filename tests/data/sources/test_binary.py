"""IDX, CIFAR and NumPy files are read, and damaged ones are refused by name."""

import numpy as np
import pytest

from hybridnet_cli import HybridNetError
from tests.data.support import assert_reads, opened, pixels
from tests.support import stripes, write_folder, write_idx, write_npz

IMAGES, LABELS = stripes(4, (10, 14))


def test_class_folders(tmp_path):
    assert_reads(write_folder(tmp_path, IMAGES, LABELS), IMAGES, LABELS)


@pytest.mark.parametrize(
    "names",
    [
        ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
        ("train-images.idx3-ubyte.gz", "train-labels.idx1-ubyte.gz"),
        ("train-images-idx3-ubyte", "train-labels-idx1-ubyte.gz"),
    ],
)
def test_idx(tmp_path, names):
    write_idx(tmp_path / names[1], LABELS)
    assert_reads(write_idx(tmp_path / names[0], IMAGES), IMAGES, LABELS)


@pytest.mark.parametrize("order", "CF")
def test_numpy_files(order):
    images = np.asarray(IMAGES, order=order)
    np.save("x.npy", images)
    np.save("y.npy", LABELS.astype(float)[:, None])
    assert_reads("x.npy", IMAGES, None)
    assert_reads("x.npy", IMAGES, LABELS, labels="y.npy")
    assert_reads(write_npz("x.npz", images, LABELS), IMAGES, LABELS)


@pytest.mark.parametrize(
    ("label_bytes", "names"), [(1, "batches.meta.txt"), (2, "fine_label_names.txt")]
)
def test_cifar(tmp_path, label_bytes, names):
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    labels = np.uint8([[7, 2], [7, 0], [7, 1]])[:, -label_bytes:]
    np.hstack([labels, images.transpose(0, 3, 1, 2).reshape(3, -1)]).tofile("batch.bin")
    assert_reads("batch.bin", images, [2, 0, 1])
    (tmp_path / names).write_text("ant\nbee\ncat\n\n")
    assert_reads(["batch.bin"] * 2, np.concatenate([images] * 2), ["cat", "ant", "bee"] * 2)


def test_limit_is_stratified():
    path = write_npz("x.npz", IMAGES, LABELS)
    assert opened(path, limit=6).labels.tolist() == list("001122")


@pytest.mark.parametrize("name", ["x-idx3-ubyte", "x-idx3-ubyte.gz", "x.npy", "x.npz", "x.bin"])
@pytest.mark.parametrize("kept", [0, 0.005, 0.5, 0.99])
def test_truncated_files_are_named(tmp_path, name, kept):
    write = {
        ".npy": np.save,
        ".npz": write_npz,
        ".bin": lambda p, _: p.write_bytes(bytes(3 * 3073)),
    }
    path = tmp_path / name
    write.get(path.suffix, write_idx)(path, IMAGES)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(HybridNetError, match=name):
        pixels(opened(path))


def test_pickles_are_refused():
    np.save("x.npy", np.array([{}, {}]))
    with pytest.raises(HybridNetError, match="pickled"):
        opened("x.npy")


def test_a_pixel_that_is_not_finite_names_its_image():
    images = IMAGES.astype(float)
    images[5, 2, 2] = np.nan
    with pytest.raises(HybridNetError, match=r"x.npz:5: .*NaN"):
        pixels(opened(write_npz("x.npz", images)))
