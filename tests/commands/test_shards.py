"""Jobs that are split with --shard, and joined again."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.store import chunks, stores
from tests.support import SMALL, assert_same_store, dataset, hybridnet, stripes, write_npz


def extract_shards(images, filters, count, **settings):
    return [
        api.extract(images, filters, f"s{i}.h5", shard=f"{i}/{count}", **settings)
        for i in range(count)
    ]


@pytest.mark.parametrize("count", [1, 7, 30])
def test_merged_shards_are_the_whole_store(made, count, monkeypatch):
    shards = extract_shards(made.folder, made.filters, count)
    carrying = ["extractor" in api.info(path) for path in shards]
    assert carrying == [True] + [False] * (count - 1)
    with monkeypatch.context() as patch:
        patch.delattr(chunks, "Compressor")  # Rows are checked, but not compressed again.
        patch.setattr(stores, "MAX_OPEN_FILES", 3)
        api.merge(shards[::-1], "all.h5")
    assert_same_store("all.h5", made.store)
    model = api.train_svm(shards[::-1], "m.h5")
    assert api.info(model)["fingerprint"] == api.info(made.model)["fingerprint"]


@pytest.mark.parametrize("settings", [dict(reduce=5), dict(net="pca")])
def test_real_values_do_not_depend_on_the_split(settings):
    images = write_npz("x.npz", *stripes(70))
    if "net" in settings:
        filters = api.train_encoder(images, "f.h5", layers=9, **settings)
    else:
        filters = api.learn_filters(images, "f.h5", **SMALL, **settings)
    api.merge(extract_shards(images, filters, 7), "all.h5")
    assert_same_store("all.h5", api.extract(images, filters, "whole.h5"))


def test_a_shard_reads_only_its_own_images(made):
    folder = shutil.copytree(made.folder, Path("images"))
    for path in (folder / "2").iterdir():
        path.write_text("ruined")
    assert api.info(api.extract(folder, made.filters, "s.h5", shard="1/3"))["count"] == 8
    api.merge(extract_shards(folder, made.filters, 3, on_error="skip"), "all.h5")
    assert (api.info("all.h5")["count"], api.info("all.h5")["skipped"]) == (16, 8)


@pytest.mark.parametrize("join", [api.merge, api.train_svm])
def test_wrong_sets_are_refused_by_name(made, join):
    shards = extract_shards(made.folder, made.filters, 3)
    shutil.copy("s1.h5", "copy.h5")
    api.extract(made.folder, api.learn_filters(made.test, "f.h5", **SMALL), "alien.h5", shard="0/3")
    api.extract(made.test, made.filters, "stray.h5", shard="2/3")
    api.extract(made.folder, made.filters, "half.h5", shard="1/2")
    Path(".late.h5.parts").mkdir()
    for paths, message in [
        (shards[::2], "s0.h5: its set lacks 1 of 3 shards: 1/3"),
        ([*shards, "copy.h5"], "copy.h5: it is shard 1/3, and so is s1.h5"),
        (["alien.h5", *shards[1:]], "alien.h5: it was extracted with other filters"),
        ([*shards[:2], "stray.h5"], r"2/3 \(stray.h5 is a shard of other images"),
        ([*shards, "half.h5"], "half.h5: it is one of 2 shards"),
        ([*shards[:2], "late.h5"], "late.h5: it is unfinished"),
        ([made.store, made.store], "it has the same images as"),
    ]:
        with pytest.raises(HybridNetError, match=message):
            join(paths, "out.h5")
    assert not Path("out.h5").exists()


def test_one_shard_does_not_replace_another(made):
    api.extract(made.folder, made.filters, "s.h5", shard="1/2")
    with pytest.raises(HybridNetError, match="--force"):
        api.extract(made.folder, made.filters, "s.h5", shard="0/2")
    with pytest.raises(HybridNetError, match="only shard 0 carries"):
        api.extract(made.folder, "s.h5", "t.h5")


@pytest.mark.parametrize("source", ["folder", "store"])
def test_classify_in_shards(made, source):
    subjects = getattr(made, source)
    api.classify(subjects, made.model, "whole.h5")
    for index in range(30):
        api.classify(subjects, made.model, f"p{index}.h5", shard=(index, 30))
    shards = sorted(Path().glob("p*.h5"))
    assert api.info(api.merge(shards, "all.h5"), verify=True) == api.info("whole.h5", verify=True)
    assert dataset("all.h5", "ids") == dataset("whole.h5", "ids")
    of_shards = api.evaluate(shards, groups="none")
    of_one_file = api.evaluate("whole.h5", groups="none")
    assert of_shards | {"notes": []} == of_one_file | {"notes": []}  # A note names the file.
    with pytest.raises(HybridNetError, match="nothing is left to score"):
        api.evaluate(shards)
    with pytest.raises(HybridNetError, match="lacks 1 of 30"):
        api.evaluate(shards[1:])


def test_shards_are_made_and_merged_through_the_command(made):
    for index in range(2):
        flags = "--filters", made.filters, f"--shard={index}/2", "-o", f"{index}.h5"
        hybridnet("extract", made.folder, *flags)
    hybridnet("merge", "0.h5", "1.h5", "-o", "all.h5")
    with h5py.File("all.h5") as file:
        np.testing.assert_array_equal(file["features"], dataset(made.store, "features"))
    refused = hybridnet("classify", made.folder, "-m", made.model, "--shard=2/2", status=2)
    assert "counts from 0" in refused.stderr
