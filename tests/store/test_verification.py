"""Damage that `info --verify` must find and name."""

import shutil

import h5py
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.store.support import flip, ruin_chunk
from tests.support import hybridnet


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
