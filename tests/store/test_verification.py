"""Damage that `info --verify` must find and name."""

import shutil
from pathlib import Path

import h5py
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.support import hybridnet


def flip(path, offset):
    """Flip one bit of a file."""
    content = bytearray(Path(path).read_bytes())
    content[offset] ^= 1
    Path(path).write_bytes(content)


def ruin_chunk(source, name, number):
    """Copy a file to bad.h5, with a flipped bit in one chunk of the named dataset."""
    with h5py.File(shutil.copy(source, "bad.h5")) as file:
        chunk = file[name].id.get_chunk_info(number)
    flip("bad.h5", chunk.byte_offset + chunk.size // 2)


def test_a_damaged_row_is_named(made):
    assert "verified: true" in hybridnet("info", made.store, "--verify").stdout
    ruin_chunk(made.store, "features", 17)
    for command in ("info", "--verify"), ("train-svm", "-o", "m.h5"):
        said = hybridnet(*command, "bad.h5", status=1).stderr
        assert "bad.h5: the file is damaged at row 17 of /features" in said


@pytest.mark.parametrize(
    ("kind", "name"),
    [("store", "labels"), ("model", "head/weights"), ("filters", "extractor/pca/layer1/weights")],
)
def test_other_damage_is_found(made, kind, name):
    ruin_chunk(getattr(made, kind), name, 0)
    with pytest.raises(HybridNetError, match=f"damaged at {name}"):
        api.info("bad.h5", verify=True)
    with h5py.File(shutil.copy(getattr(made, kind), "edited.h5"), "r+") as file:
        file[name][0] = 2
    with pytest.raises(HybridNetError, match="does not match its fingerprint"):
        api.info("edited.h5", verify=True)


def test_a_damaged_id_is_found(made):
    flip(shutil.copy(made.store, "bad.h5"), made.store.read_bytes().index(b"007.png"))
    with pytest.raises(HybridNetError, match="damaged at ids"):
        api.info("bad.h5", verify=True)
