"""Each level of folders is taken for a split, a class, a group or a mere wrapper."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.data.support import opened
from tests.support import stripes

IMAGES, LABELS = stripes(8, (16, 16), classes=2)


def write(pattern, classes=("dent", "good"), images=IMAGES):
    """Save the images in `set/`, at paths that follow a pattern.

    Its fields are the class `c`, the number `n`, the `split`, and three kinds of group: `within`
    stays within a class, while `across` and `half` cut across the classes.
    """
    for n, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        split = "train" if n % 4 else "test"
        groups = dict(within=n // 2, across=n % 4, half=n % 2)
        path = Path("set", pattern.format(c=classes[label], n=n, split=split, **groups))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return "set"


@pytest.mark.parametrize(
    ("pattern", "reading", "groups"),
    [
        ("{c}/{n}.png", "class", None),
        ("{c}/images/{n}.png", "class", None),
        ("{c}/{c}/{n}.png", "class", None),
        ("{c}/rec{within}/{n}.png", "class/group", 8),
        ("{c}/scans/rec{within}/{n}.png", "class/group", 8),
        ("{c}/day{half}/mouse{within}/{n}.png", "class/group", 8),
        ("{c}/patient{within}/series{half}/{n}.png", "class/group", 8),
        ("91{across}0/{c}/{n}.png", "group/class", 4),
        ("patient{within}/visit{n}/{c}/{n}.png", "group/class", 8),
    ],
)
def test_classes_and_groups(pattern, reading, groups):
    images = opened(write(pattern))
    assert sorted(images.labels) == ["dent"] * 8 + ["good"] * 8
    assert images.sources[0].reading == reading
    group_count = None if images.groups is None else len(set(images.groups))
    assert group_count == groups


def test_two_likely_readings_need_the_flag():
    write("side{half}x/{c}/{n}.png", ("nut", "bolt"))
    with pytest.raises(HybridNetError, match=r"side0x, side1x, or .* bolt, nut; .*--class-level 2"):
        opened("set")
    assert opened("set", class_level=1).classes == ["side0x", "side1x"]
    assert opened("set", class_level=2).classes == ["bolt", "nut"]
    with pytest.raises(HybridNetError, match="too deep"):
        opened("set", class_level=3)


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{c}/{n}.png",
        "{c}/{split}/{n}.png",
        "x_{split}/x_{split}/{c}/{n}.png",
        "{c}_{split}/{n}.png",
    ],
)
def test_splits_at_any_level(pattern):
    write(pattern)
    assert sorted(opened("set", split="test").labels) == ["dent", "dent", "good", "good"]
    assert len(opened("set", split="train")) == 12


@pytest.mark.parametrize(
    "pattern",
    [
        "{c}/{n}_mask.png",
        "masks/{c}/{n}.png",
        "{c}/gt/{n}.png",
        "ground_truth/x{n}.png",
        "{c}/{n}_roi.png",
    ],
)
def test_masks_are_passed_over(pattern):
    write("{c}/{n}.png")
    write(pattern, images=np.where(IMAGES > 128, 255, 0).astype("u1"))
    assert opened("set").labels.tolist() == ["dent"] * 8 + ["good"] * 8


def test_a_test_folder_among_the_classes_is_a_split():
    write("{c}/{n}.png")
    write("test/{c}/{n}.png", images=IMAGES[::-1])
    for split in "train", "test":
        assert opened("set", split=split).classes == ["dent", "good"]


def test_a_table_among_folders_that_are_no_classes():
    write("part_{half}/{n}.png")
    Path("set/l.csv").write_text("file,dx\n" + "".join(f"{n},{LABELS[n]}\n" for n in range(16)))
    assert opened("set").classes == ["0", "1"]
    Path("set/part_0").rename("set/front")
    with pytest.raises(HybridNetError, match="give different classes"):
        opened("set")
    assert opened("set", label_column="none").classes == ["front", "part_1"]


def test_a_class_may_have_the_name_of_a_split():
    write("{split}/{c}/{n}.png", ("bus", "train"))
    assert opened("set", split="train").classes == ["bus", "train"]


def test_photographs_of_masks_are_a_class():
    assert opened(write("{c}/{n}.png", ("mask", "bare"))).classes == ["bare", "mask"]


def test_an_archive_inside_itself_is_read_once():
    shutil.move(shutil.copytree(write("{c}/{n}.png"), "again"), "set/photos")
    assert opened("set").labels.tolist() == ["dent"] * 8 + ["good"] * 8


@pytest.mark.skipif(os.name == "nt", reason="a folder's name cannot end in a space there")
def test_a_folder_for_the_unlabelled_is_left_out_and_test_labels_may_differ_in_case():
    write("train/{c}/{n}.png")
    write("train/no_label/{n}.png", images=IMAGES[:, ::-1])
    write("eval/{c}/{n}.png", ("Dent", "GOOD "), stripes(8, (16, 16), classes=2, seed=1)[0])
    scores = api.run("set", net="pixels", groups="none")
    assert (scores["train_count"], scores["classes"]) == (16, ["dent", "good"])
    assert api.evaluate("set/eval", scores["model"])["accuracy"] == scores["accuracy"] == 1


def test_a_folder_of_data_files_names_them():
    Path("set").mkdir()
    Path("set/train-images-idx3-ubyte").touch()
    with pytest.raises(HybridNetError, match="give that file: it has set/train-images"):
        opened("set")
