"""Where two columns could be the labels or the images, the command stops and names both."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.data.support import assert_reads, write_columns, write_table
from tests.data.tables.support import IMAGES, LABELS, NAMES, ROWS
from tests.support import hybridnet, write_folder

FILES = [f"{number}.png" for number in range(12)]
NUMBERS = list(range(12))
ANIMALS = np.array(["ant", "bee", "cat"])[LABELS].tolist()
SIDES = ["left", "right"] * 6
QUICK = "--net", "pixels", "--groups", "none", "--holdout", 0

# These are the ways to give a table: its path, and the arguments of the command.
WAYS = [
    ("photos/metadata.csv", ["photos"]),
    ("photos/sheet.csv", ["photos"]),
    ("sheet.csv", ["photos", "--labels", "sheet.csv"]),
    ("photos/manifest.csv", ["photos/manifest.csv"]),
]


@pytest.fixture
def photos():
    Path("photos").mkdir()
    for name, image in zip(FILES, IMAGES, strict=True):
        Image.fromarray(image).save(Path("photos", name))


def refusal(*arguments):
    return hybridnet("run", *arguments, *QUICK, status=1).stderr


def trained_classes(*arguments):
    return json.loads(hybridnet("run", *arguments, *QUICK, "--json").stdout)["classes"]


@pytest.mark.parametrize(("path", "arguments"), WAYS)
def test_two_label_columns_need_the_flag(photos, path, arguments):
    write_columns(path, file=FILES, label=SIDES, Class=ANIMALS)
    message = refusal(*arguments)
    assert f"{path}: the labels could be in column 2 ('label') or column 3 ('Class')" in message
    assert "--label-column" in message
    assert trained_classes(*arguments, "--label-column", "class") == ["ant", "bee", "cat"]


@pytest.mark.parametrize(("path", "arguments"), WAYS)
def test_two_image_columns_need_a_title(photos, path, arguments):
    write_columns(path, before=FILES[::-1], after=FILES, label=ANIMALS)
    message = refusal(*arguments)
    choice = "column 1 ('before') or column 2 ('after')"
    assert f"{path}: the images could be named in {choice}" in message
    assert "title the right one 'file'" in message

    write_columns(path, other=FILES[::-1], file=FILES, label=ANIMALS)
    assert_reads("photos", IMAGES, ANIMALS, labels=path)
    assert trained_classes(*arguments) == ["ant", "bee", "cat"]


@pytest.mark.parametrize("titles", [("label", "y"), ("choice", "label"), ("plant", "site")])
def test_no_title_outranks_another(photos, titles):
    first, second = titles
    columns = dict(annotation_id=[7] * 12) if first == "choice" else {}
    write_columns("l.csv", file=FILES, **{first: SIDES, second: ANIMALS}, **columns)
    assert f"({first!r}) or column 3 ({second!r})" in refusal("photos", "--labels", "l.csv")


def test_the_flag_cannot_choose_between_equal_titles(photos):
    write_columns("l.csv", file=FILES, label=SIDES, Label=ANIMALS)
    message = refusal("photos", "--labels", "l.csv", "--label-column", "label")
    assert "column 2 ('label') or column 3 ('Label'); give each column a title" in message


def test_two_columns_of_numbers_could_both_name_numbered_files(photos):
    write_columns("l.csv", id=NUMBERS[::-1], photo=NUMBERS, label=ANIMALS)
    assert "column 1 ('id') or column 2 ('photo')" in refusal("photos", "--labels", "l.csv")
    write_columns("l.csv", id=NUMBERS[::-1], image_id=NUMBERS, label=ANIMALS)
    assert_reads("photos", IMAGES, ANIMALS, labels="l.csv")


def test_an_untitled_column_of_file_names_is_not_taken_for_row_numbers(photos):
    write_columns("l.csv", **{"": FILES}, partner=FILES[::-1], label=ANIMALS)
    assert "column 1 or column 2 ('partner')" in refusal("photos", "--labels", "l.csv")


def test_a_pixel_table_with_two_label_columns():
    write_table("x.csv", [["label", "target", *NAMES], *np.c_[LABELS, LABELS[::-1], ROWS]])
    assert "column 1 ('label') or column 2 ('target')" in refusal("x.csv")


@pytest.mark.parametrize(
    "columns",
    [
        [("class", ANIMALS)],
        [("x", NUMBERS), ("y", NUMBERS)],
        [("path", [f"photos/{name}" for name in FILES])],
        [("mask_path", FILES[::-1])],
    ],
)
def test_columns_that_leave_no_doubt(photos, columns):
    write_columns("l.csv", **dict(columns), file=FILES, label=ANIMALS)
    assert_reads("photos", IMAGES, ANIMALS, labels="l.csv")


def test_class_folders_do_not_hide_the_doubt():
    write_folder(Path("set"), IMAGES, ANIMALS)
    names = [f"{number:03}.png" for number in NUMBERS]
    write_columns("set/l.csv", file=names, label=SIDES, **{"class": ANIMALS})
    assert "column 2 ('label') or column 3 ('class')" in refusal("set")
    assert trained_classes("set", "--label-column", "none") == ["ant", "bee", "cat"]


def test_a_table_that_gives_no_labels_does_not_stop_the_run():
    write_folder(Path("set"), IMAGES, ANIMALS)
    names = [f"{number:03}.png" for number in NUMBERS]
    write_columns("set/pairs.csv", left=names, right=names[::-1])
    assert trained_classes("set") == ["ant", "bee", "cat"]


def test_classify_does_not_need_the_labels(photos, made):
    write_columns("photos/metadata.csv", file=FILES, label=SIDES, **{"class": ANIMALS})
    result = hybridnet("classify", "photos", "--model", made.model)
    assert len(result.stdout.splitlines()) == 1 + len(FILES)
    assert "this table is not used" in result.stderr
