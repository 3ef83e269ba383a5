"""HDF5 files may point to data elsewhere, and MATLAB files may store values compactly."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from hybridnet_cli import HybridNetError
from tests.data.support import assert_reads, opened, pixels
from tests.support import stripes

IMAGES, LABELS = stripes(2)


def test_links_are_followed_and_a_broken_one_is_named():
    os.mkdir("data")
    with h5py.File("data/frames.h5", "w") as file:
        file["detector/frames"] = IMAGES
    with h5py.File("data/set.h5", "w") as file:
        file["entry/data"] = h5py.ExternalLink("frames.h5", "/detector/frames")
        file["entry/loop"] = h5py.SoftLink("/")
        file["entry/kinds"] = LABELS
        file["images"] = h5py.SoftLink("/entry/data")
        file["labels"] = h5py.SoftLink("/entry/kinds")
    assert_reads("data/set.h5", IMAGES, LABELS)
    assert_reads("data/set.h5", IMAGES, LABELS, dataset="entry/data,entry/kinds")
    os.mkdir("moved")
    with pytest.raises(HybridNetError, match=r"set.h5: images links to .*missing"):
        opened(Path("data/set.h5").rename("moved/set.h5"))


@pytest.mark.parametrize("fault", ["", "file", "name", "short", "gap"])
def test_virtual_data_must_be_complete(fault):
    os.mkdir("data")
    layout = h5py.VirtualLayout(IMAGES.shape, "u1")
    frames_per_file = 2 if fault == "short" else 3
    with h5py.File("data/0.h5", "w") as file:
        file["frames"] = IMAGES[:frames_per_file]
    with h5py.File("data/x.h5" if fault == "file" else "data/1.h5", "w") as file:
        file["other" if fault == "name" else "frames"] = IMAGES[3 : 3 + frames_per_file]

    layout[:3] = h5py.VirtualSource("0.h5", "frames", (3, 12, 12))
    if fault != "gap":
        layout[3:] = h5py.VirtualSource("1.h5", "frames", (3, 12, 12))
    with h5py.File("data/set.h5", "w") as file:
        file.create_virtual_dataset("images", layout)

    if fault:
        with pytest.raises(HybridNetError, match=r"set.h5: /images claims shape .* source"):
            opened("data/set.h5")
    else:
        assert_reads("data/set.h5", IMAGES, None)


def test_external_storage_must_be_complete():
    IMAGES.tofile("raw.bin")
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("images", IMAGES.shape, "u1", external=[("raw.bin", 0, IMAGES.nbytes)])
    assert_reads("set.h5", IMAGES, None)
    os.truncate("raw.bin", 500)
    with pytest.raises(HybridNetError, match=r"raw.bin.*missing or too short"):
        opened("set.h5")


def test_matlab_doubles_that_are_stored_as_integers():
    wide = IMAGES.astype("u2") * 9
    savemat("x.mat", {"images": np.moveaxis(wide, 0, -1), "labels": LABELS})
    content = bytearray(Path("x.mat").read_bytes())
    content[144] = 6  # the class of the first array: double
    Path("x.mat").write_bytes(content)
    np.testing.assert_array_equal(pixels(opened("x.mat"))[..., 0], wide)


def test_detached_images_keep_their_ids():
    np.save("x.npy", np.zeros((5, 9, 9), "u1"))
    assert opened("x.npy")[2:].detached()[1:].detached().ids() == ["x.npy:3", "x.npy:4"]
