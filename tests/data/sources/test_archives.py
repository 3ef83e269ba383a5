"""Tar archives and Parquet files are read as the folders of images that they hold."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.data.support import assert_reads, opened, pixels, write_table
from tests.support import needs_posix, stripes, write_folder

IMAGES, LABELS = stripes(4, (10, 14))
CLASSES = ["ant", "bee", "cat"]
WORDS = np.array(CLASSES)[LABELS]


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "xztar"])
def test_a_tar_archive_is_the_folder_that_it_holds(kind):
    write_folder(Path("set"), IMAGES, WORDS)
    Path("set/ant/._000.png").write_text("from macOS")
    archive = os.path.relpath(shutil.make_archive("x", kind, "set"))
    assert_reads(archive, IMAGES, WORDS)
    ids = opened(archive).ids()
    assert ids[0] == f"{archive}/ant/000.png"
    assert_reads(write_table("m.csv", zip(ids, LABELS, strict=True)), IMAGES, LABELS)


@needs_posix
def test_links_lead_only_to_files_in_the_archive():
    write_folder(Path("set"), IMAGES[:1], ["a"])
    os.link("set/a/000.png", "set/a/001.png")
    os.symlink("../a/000.png", "set/a/002.png")
    assert_reads(shutil.make_archive("x", "tar", "set"), IMAGES[[0, 0, 0]], "aaa")
    os.symlink(Path("set/a/000.png").absolute(), "set/a/003.png")
    with pytest.raises(HybridNetError, match=r"003\.png: .*link to a file that is not in the"):
        pixels(opened(shutil.make_archive("x", "tar", "set")))


@pytest.mark.parametrize("kind", ["tar", "gztar"])
def test_a_damaged_tar_archive_never_gives_fewer_images(kind):
    path = Path(shutil.make_archive("x", kind, write_folder(Path("set"), IMAGES, WORDS)))
    intact = path.read_bytes()
    middle = intact.find(b"./bee/005.png") if kind == "tar" else len(intact) // 2
    flipped = bytearray(intact)
    flipped[middle] ^= 0xFF
    for content in intact[: middle + 100], flipped:
        path.write_bytes(content)
        with pytest.raises(HybridNetError, match=f"{path.name}: it is damaged"):
            opened(path)


def write_parquet(path, indices, features=None, **columns):
    """Save some of the images as Hugging Face does. By default, `label` has their classes."""
    files = []
    for image in IMAGES[indices]:
        content = io.BytesIO()
        Image.fromarray(image).save(content, "PNG")
        files.append({"bytes": content.getvalue(), "path": None})
    columns = columns or {"label": LABELS}
    features = {title: {"names": CLASSES, "_type": "ClassLabel"} for title in features or columns}
    table = pyarrow.table(
        {"image": files} | {title: np.asarray(cells)[indices] for title, cells in columns.items()},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path)
    return path


@pytest.mark.parametrize("pattern", ["set/data/{}-0000{}-of-00002.parquet", "set/{}/000{}.parquet"])
def test_parquet_shards_and_splits(pattern):
    train = np.flatnonzero(np.arange(12) % 4)
    for number, indices in enumerate(np.array_split(train, 2)):
        write_parquet(pattern.format("train", number), indices)
    test = write_parquet(pattern.format("validation", 0), [0, 4, 8])
    Path("set/README.md").write_text("A data set.")
    assert_reads("set", IMAGES[train], WORDS[train], split="train")
    assert_reads(test, IMAGES[::4], CLASSES)

    scores = api.run("set", net="pixels", groups="none")
    assert (scores["train_count"], scores["count"], scores["classes"]) == (9, 3, CLASSES)
    assert api.classify("set", scores["model"], split="val").ids[1] == f"{test}:1"


def test_the_columns_of_parquet(made):
    everything = np.arange(12)
    patients = everything // 2
    write_parquet("x.parquet", everything, ["kind"], kind=[-1, *LABELS[1:]], patient=patients)
    assert_reads("x.parquet", IMAGES, ["", *WORDS[1:]])
    assert opened("x.parquet").grouped_by == ("patient",)

    write_parquet("x.parquet", everything, label=LABELS, coarse=LABELS // 2)
    with pytest.raises(HybridNetError, match=r"\('label'\) or column 3 \('coarse'\)"):
        opened("x.parquet")
    assert_reads("x.parquet", IMAGES, WORDS, label_column="label")
    assert len(api.classify("x.parquet", made.model).ids) == 12


def test_parquet_that_only_names_the_images():
    names = [f"all/{number:03}.png" for number in range(12)]
    write_folder(Path("set"), IMAGES, ["all"] * 12)
    pyarrow.parquet.write_table(
        pyarrow.table({"file_name": names, "label": WORDS}), "set/metadata.parquet"
    )
    for source in "set", "set/metadata.parquet":
        assert_reads(source, IMAGES, WORDS)


def test_parquet_that_cannot_be_read_is_named(monkeypatch):
    Path("set").mkdir()
    Path("set/train.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(HybridNetError, match=r"set/train\.parquet: it is damaged"):
        opened("set")
    monkeypatch.setattr("hybridnet_cli.errors.find_spec", lambda _: None)
    with pytest.raises(HybridNetError, match="needs the `parquet` extra"):
        opened("set")
