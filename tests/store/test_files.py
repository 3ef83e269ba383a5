"""What our files hold, and when one may be replaced."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNet, HybridNetError
from hybridnet_cli.store.files import Header
from hybridnet_cli.store.writing import write_file
from tests.support import SMALL, dataset, stripes, write_folder, write_npz


@pytest.mark.parametrize("changes", [{}, dict(block=18), dict(reduce=4)], ids=["u1", "u2", "f4"])
def test_plain_h5py_reads_what_the_transformer_gives(changes):
    images, labels = stripes(size=(18, 20))
    settings = SMALL | changes
    source = write_npz("x.npz", images, labels)
    store = api.extract(source, api.learn_filters(source, "f.h5", **settings), "s.h5")
    wanted = HybridNet(**settings, normalize=False).fit_transform(images)
    np.testing.assert_array_equal(dataset(store, "features"), wanted, strict=True)
    assert dataset(store, "ids")[:2] == ["x.npz:0", "x.npz:1"]
    assert dataset(store, "classes") == ["0", "1", "2"]
    assert dataset(store, "labels").tolist() == labels.tolist()
    model = api.train_svm(store, "m.h5")
    np.testing.assert_array_equal(
        api.classify(store, model).scores, api.classify(source, model).scores
    )


def test_fingerprints_follow_content_and_not_paths(made, tmp_path):
    moved = shutil.copytree(made.folder, tmp_path / "moved")
    filters = api.learn_filters(moved, "f.h5", **SMALL, threads=1)
    store = api.extract(moved, filters, "s.h5")
    model = api.train_svm(store, "m.h5")
    for new, old in (filters, made.filters), (store, made.store), (model, made.model):
        assert api.info(new)["fingerprint"] == api.info(old)["fingerprint"]

    (moved / "2").rename(moved / "3")
    relabelled = api.extract(moved, filters, store)
    assert api.info(relabelled)["fingerprint"] != api.info(made.store)["fingerprint"]


def test_a_store_from_other_filters_is_refused_by_name(made):
    other = api.extract(made.test, api.learn_filters(made.test, "f.h5", **SMALL), "other.h5")
    with pytest.raises(HybridNetError, match=r"other.h5: .*other filters.*model.h5"):
        api.classify(other, made.model)
    with pytest.raises(HybridNetError, match=r"other.h5: .*other filters.*train.h5"):
        api.train_svm([made.store, other], "m.h5")


def test_outputs_are_kept_unless_forced(made, tmp_path):
    out = api.learn_filters(made.folder, tmp_path / "f.h5", **SMALL)
    before = out.stat().st_ino
    api.learn_filters(made.folder, out, **SMALL)
    with pytest.raises(HybridNetError, match=r"other settings.*--force"):
        api.learn_filters(made.folder, out)
    assert out.stat().st_ino == before
    api.learn_filters(made.folder, out, force=True)
    assert out.stat().st_ino != before

    (tmp_path / "notes.h5").write_text("mine")
    with pytest.raises(HybridNetError, match="--force"):
        api.learn_filters(made.folder, "notes.h5")
    with pytest.raises(HybridNetError, match="also an input"):
        api.extract(made.folder, out, out, force=True)
    assert (tmp_path / "notes.h5").read_text() == "mine"


def test_a_store_follows_its_images_but_is_not_replaced_by_others(made, tmp_path):
    folder = write_folder(tmp_path / "images", *stripes(2))
    store = api.extract(folder, made.filters, "s.h5")
    (folder / "0/000.png").rename(folder / "0/00.png")
    assert dataset(api.extract(folder, made.filters, store), "ids")[0].endswith("0/00.png")
    with pytest.raises(HybridNetError, match="--force"):
        api.extract(made.test, made.filters, store)


def test_a_newer_format_is_refused(made):
    with h5py.File(shutil.copy(made.model, "new.h5"), "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(HybridNetError, match=r"new.h5: .*version 99.*upgrade"):
        api.info("new.h5")


def test_an_array_of_several_chunks_wastes_no_room():
    array = np.zeros((1100, 1000), np.uint8)  # This is just over one chunk.
    write_file(Path("a.h5"), Header("part", {}, {}), {"array": array})
    assert Path("a.h5").stat().st_size < 1.05 * array.nbytes
