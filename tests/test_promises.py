"""Promises whose breach would be silent: no stale result, no lost warning, no mixed-up model."""

import shutil

import h5py
import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.images import unrelated
from tests.support import SMALL, dataset, write_npz


def assert_nothing_stale(source, settings, change):
    """Check that a changed setting gives the same in a used folder as in an empty one."""
    api.run(source, **settings, workdir="used")
    before = dataset("used/preds.h5", "scores")
    for folder in "used", "empty":
        api.run(source, **settings | change, workdir=folder)
    wanted = dataset("empty/preds.h5", "scores")
    assert not np.array_equal(before, wanted)
    np.testing.assert_array_equal(dataset("used/preds.h5", "scores"), wanted)
    assert api.info("used/model.h5") == api.info("empty/model.h5")


@pytest.mark.parametrize(
    "change", [dict(folds=3), dict(seed=1), dict(c=0.01), dict(min_recall="1=0.9")], ids=str
)
def test_a_changed_setting_leaves_no_stale_classifier(change):
    source = write_npz("x.npz", *unrelated(24, side=12))
    assert_nothing_stale(source, dict(SMALL, folds=2, c=1, groups="none"), change)


def test_another_share_of_false_alarms_leaves_no_stale_threshold():
    source = write_npz("x.npz", unrelated(12, side=32)[0], ["good"] * 12)
    assert_nothing_stale(source, dict(folds=2, groups="none"), dict(max_false_alarms=0.3))


def test_good_images_of_one_part_get_a_warning():
    np.savez("x.npz", images=unrelated(6, side=32)[0], labels=["good"] * 6, part=[7] * 6)
    for _ in "trained", "up to date":
        notes = api.run("x.npz", groups="part")["notes"]
        assert any("the good images are all of one group" in note for note in notes)


def test_weights_that_were_tuned_on_some_of_the_scored_images_get_a_warning():
    images, labels = unrelated(24, side=12)
    config = api.tune(write_npz("half.npz", images[:12], labels[:12]), "t.toml", effort=2)
    notes = api.run(write_npz("all.npz", images, labels), config=config, folds=2)["notes"]
    assert any("the result is too good" in note for note in notes)


@pytest.mark.parametrize("part", ["head", "classes"])
def test_a_model_with_a_valid_part_of_another_is_refused(made, part):
    """The part passes its own checksum, so only the fingerprint of the whole can tell."""
    source = write_npz("x.npz", unrelated(12, side=12)[0], ["a", "b", "c"] * 4)
    other = api.train_svm(api.extract(source, made.filters, "other-store.h5"), "other.h5")
    with h5py.File(shutil.copy(made.model, "mixed.h5"), "r+") as mixed, h5py.File(other) as donor:
        del mixed[part]
        donor.copy(part, mixed)
    with pytest.raises(HybridNetError, match=r"mixed.h5: the file is damaged"):
        api.classify(made.test, "mixed.h5")
