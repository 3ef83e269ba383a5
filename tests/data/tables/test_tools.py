"""Labels are read as spreadsheets and labelling tools write them."""

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.data.support import assert_reads, opened, write_table
from tests.data.tables.support import IMAGES, LABELS, NAMES, ROWS
from tests.support import write_folder

WORDS = [["ant", "bee", "cat"][k] for k in LABELS]


def files(pattern):
    """Save the images in `images/`, numbered from 1 by a pattern, and return their names."""
    names = [pattern.format(n + 1) for n in range(12)]
    for name, image in zip(names, IMAGES, strict=True):
        path = Path("images", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return names


def test_excel_with_a_title_a_total_numeric_ids_and_groups(caplog):
    files("{:03}.bmp")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    rows = [(n + 1.0, word, n // 2) for n, word in enumerate(WORDS)]
    sheet = book.create_sheet("data")
    for row in [("Survey",), (), ("id", "label", "part"), *rows[::-1], ("Total", 12)]:
        sheet.append(row)
    book.save("l.xlsx")
    assert_reads("images", IMAGES, WORDS, labels="l.xlsx")
    assert opened("images", labels="l.xlsx", groups="part").groups.tolist() == list("001122334455")
    assert not caplog.text
    shutil.copy("images/001.bmp", "images/01.bmp")
    with pytest.raises(HybridNetError, match=r"1 could be images/001.bmp or images/01.bmp"):
        opened("images", labels="l.xlsx")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.csv"])
def test_hugging_face_folders(name, zipped):
    paths = [path.removeprefix("train/") for path in files("train/a/{}.png")]
    header = "file_name", "text", "label"
    rows = [(path, "x", word) for path, word in zip(paths, WORDS, strict=True)]
    if name.endswith("csv"):
        write_table(f"images/train/{name}", [header, *rows])
    else:
        records = [dict(zip(header, row, strict=True)) for row in rows]
        write_table(f"images/train/{name}", [[json.dumps(record)] for record in records])
    shutil.copytree("images/train/a", "images/test")
    source = shutil.make_archive("x", "zip", "images") if zipped else "images"
    assert_reads(source, IMAGES, WORDS, split="train")
    assert set(opened(source, split="train", groups="text").groups) == {"x"}
    assert_reads(f"images/train/{name}", IMAGES, WORDS)


def test_tiny_imagenet():
    names = [Path(name).name for name in files("images/val_{}.png")]
    box = 0, 1, 3, 4
    rows = [(name, word, *box) for name, word in zip(names, WORDS, strict=True)]
    write_table("images/val_annotations.txt", rows, "\t")
    assert_reads("images", IMAGES, WORDS)


@pytest.mark.parametrize(
    "address",
    ["/data/upload/1/0a1b2c3d-my_{}.png", "/data/local-files/?d=x/my%20{}.png", "s3://b/my {}.png"],
)
def test_label_studio(address):
    files("my {}.png")
    rows = [("annotator", "choice", "id", "image")]
    tasks = []
    for n, word in enumerate(WORDS):
        url = address.format(n + 1)
        rows.append((1, word, n, url))
        annotation = {"result": [{"from_name": "kind", "value": {"choices": [word]}}]}
        tasks.append({"id": 1, "data": {"image": url}, "annotations": [annotation]})
    write_table("e.csv", rows)
    Path("e.json").write_text(json.dumps(tasks))
    for table in "e.csv", "e.json":
        assert_reads("images", IMAGES, WORDS, labels=table)
    tasks[0]["annotations"] += tasks[-1]["annotations"]
    Path("e.json").write_text(json.dumps(tasks))
    with pytest.raises(HybridNetError, match=r"task 1 disagree, with ant and with cat"):
        opened("images", labels="e.json")


def test_paths_with_spaces_and_accents():
    names = files(unicodedata.normalize("NFD", "pièces 1/côté {}.png"))
    composed = [unicodedata.normalize("NFC", name) for name in names]
    assert_reads(write_table("images/l.txt", zip(composed, WORDS, strict=True), " "), IMAGES, WORDS)
    assert_reads("images/" + names[0].split("/")[0], IMAGES, WORDS, labels="images/l.txt")


def test_a_total_is_no_image_unless_it_is_a_class():
    rows = [["label", *NAMES], *([word, *row] for word, row in zip(WORDS, ROWS, strict=True))]
    assert_reads(write_table("x.csv", [*rows, ["Total", *ROWS.sum(axis=0)]]), IMAGES, WORDS)
    rows[1][0] = rows[-1][0] = "total"
    assert len(opened(write_table("x.csv", rows))) == 12


def test_a_table_beside_the_folder_is_advised_and_unused_rows_get_a_warning(caplog):
    rows = [("file", "kind"), *zip(files("{}.png"), WORDS, strict=True), ("13.png", "ant")]
    write_table("other.csv", [("a", "b"), ("c", "d")])
    with pytest.raises(HybridNetError, match="give a table of them as --labels"):
        api.run("images")
    write_table("kinds.csv", rows)
    api.suggest("images", count=1)  # It expects images without labels.
    assert "kinds.csv" not in caplog.text
    with pytest.raises(HybridNetError, match=r"have no labels.* give --labels kinds\.csv"):
        api.run("images")
    opened("images", labels="kinds.csv")
    assert "1 of its 13 rows name none of the images, such as '13.png'" in caplog.text


def test_columns_and_rows_that_could_be_mistaken():
    files("{:03}.png")
    grades = [*WORDS[:-1], "average"]
    order = [*range(10, -1, -1), 11]
    rows = [(number, f"{n + 1:03}", grades[n]) for number, n in enumerate(order, 1)]
    assert_reads(
        "images", IMAGES, grades, labels=write_table("l.csv", [("no", "x", "label"), *rows])
    )
    write_table("l.jsonl", [[json.dumps({"file_name": "001.png", "label": ["ant", "bee"]})]])
    assert opened("images", labels="l.jsonl").labels[0] == "ant;bee"


@pytest.mark.parametrize(("column", "count"), [("y", 12), ("label", 12), ("label", 2)])
def test_metadata_that_agrees_or_has_no_labels_leaves_the_class_folders(column, count):
    write_folder(Path("images"), IMAGES, WORDS)
    values = range(12) if column == "y" else LABELS
    rows = [(f"{WORDS[n]}/{n:03}.png", values[n]) for n in range(count)]
    write_table("images/metadata.csv", [("file_name", column), *rows])
    assert_reads("images", IMAGES, WORDS)


def exports(names):
    """Return the text that each tool writes, by the name of its file."""
    pairs = list(zip(names, WORDS, strict=True))
    tags = "".join(f'<image name="{name}"><tag label="{word}"/></image>' for name, word in pairs)
    one_hot = [["filename", "ant", "bee", "cat"], *np.c_[names, np.eye(3, dtype=int)[LABELS]]]
    indexes = {name[:-4]: int(label) for name, label in zip(names, LABELS, strict=True)}
    impulse = [{"path": n, "category": "training", "label": {"label": w}} for n, w in pairs]
    vertex = [
        {"imageGcsUri": f"gs://b/{name}", "classificationAnnotation": {"displayName": word}}
        for name, word in pairs
    ]
    return {
        "annotations.xml": f"<annotations>{tags}</annotations>",
        "_classes.csv": "\n".join(map(", ".join, one_hot)),
        "labels.json": json.dumps({"classes": ["ant", "bee", "cat"], "labels": indexes}, indent=1),
        "info.labels": json.dumps({"version": 1, "files": impulse}),
        "vertex.jsonl": "\n".join(map(json.dumps, vertex)),
        "mine.csv": "\n".join(map(",".join, [("file", "class"), *pairs])),
    }


@pytest.mark.parametrize("name", exports(["x.png"] * 12))
def test_exports_are_read_from_the_folder_alone(name):
    names = [Path(path).name for path in files("data/{}.png")]
    Path("images", name).write_text(exports(names)[name])
    assert_reads("images", IMAGES, WORDS)
    assert_reads("images/data", IMAGES, WORDS, labels=f"images/{name}")


def test_an_export_that_marks_several_classes_gives_tags():
    rows = [(name, 1, int(name == "3.png")) for name in files("{}.png")]
    write_table("images/_classes.csv", [("filename", "ant", "bee"), *rows])
    images = opened("images")
    assert (images.label_kind, images.labels[2]) == ("tags", "ant;bee")


def test_merged_cells_hold_for_all_their_rows():
    book = openpyxl.Workbook()
    sheet = book.active
    for row in [("file", "label"), *zip(files("{}.png"), WORDS, strict=True)]:
        sheet.append(row)
    for top in 2, 6, 10:
        sheet.merge_cells(f"B{top}:B{top + 3}")
    book.save("l.xlsx")
    assert_reads("images", IMAGES, WORDS, labels="l.xlsx")


@pytest.mark.parametrize("how", ["column", "headless column", "folders", "--test", "same names"])
def test_one_table_serves_training_and_test(how):
    splits = ["train", "train", "train", "test"] * 3
    names = [f"{n + 10}.png" for n in range(12)]
    if how == "same names":  # Each test image has the name of a training image.
        names[0::4] = names[3::4] = ["0.png", "1.png", "2.png"]
    for name, split, image in zip(names, splits, IMAGES, strict=True):
        folder = Path("images") if "column" in how else Path("images", split)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)

    rows = [("file", "label", "set"), *zip(names, WORDS, splits, strict=True)]
    if how == "headless column":
        rows = rows[1:]
    if how in ("folders", "--test"):
        rows = [row[:2] for row in rows]
    write_table("l.csv", rows)

    paths = ("images/train", "images/test") if how == "--test" else ["images"]
    scores = api.run(*paths, labels="l.csv", net="pixels", groups="none")
    assert (scores["train_count"], scores["count"], scores["notes"]) == (9, 3, [])
    assert [record["count"] for record in scores["per_class"]] == [1, 1, 1]


def test_the_table_of_one_split_does_not_label_files_of_the_same_names_in_another():
    names = [Path(path).name for path in files("train/{}.png")]
    files("test/{}.png")
    write_table("images/train.csv", [("file", "label"), *zip(names, WORDS, strict=True)])
    for labels in None, "images/train.csv":
        scores = api.run("images", labels=labels, net="pixels", groups="none")
        assert "the test split has no labels to score against" in scores["notes"][0]
