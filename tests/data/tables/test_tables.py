"""Tables of pixels, manifests and files of labels are read in all their usual forms."""

from pathlib import Path

import numpy as np
import pytest

from hybridnet_cli import HybridNetError
from tests.data.support import assert_reads, opened, pixels, write_table
from tests.data.tables.support import IMAGES, LABELS, NAMES, ROWS
from tests.support import shared, write_folder, write_idx, write_npz


@pytest.mark.parametrize(
    "style",
    [{}, dict(delimiter="\t"), dict(delimiter=";", end="\r\n\r\n", start="\ufeffMy export;;\r\n")],
)
@pytest.mark.parametrize("header", [None, "label", "digit"])
@pytest.mark.parametrize("first", [True, False])
def test_pixel_tables(style, header, first):
    rows = list(zip(LABELS, ROWS, strict=True))
    if header:
        rows.insert(0, (header, NAMES))
    table = [[label, *row] if first else [*row, label] for label, row in rows]
    assert_reads(write_table("x.csv", table, **style), IMAGES, LABELS)


def test_tables_from_pandas_and_numpy():
    assert_reads(write_table("x.csv", [["", *range(16)], *np.c_[range(12), ROWS]]), IMAGES, None)
    np.savetxt("x.csv", np.c_[LABELS, ROWS], delimiter=",")
    assert_reads("x.csv", IMAGES, LABELS)


def test_an_amat_file_has_its_labels_last():
    np.savetxt("x.amat", np.c_[ROWS / 255, LABELS], "  %.8e")
    np.testing.assert_allclose(pixels(opened("x.amat"))[..., 0], IMAGES / 255, 1e-6)
    assert opened("x.amat").labels.tolist() == list(map(str, LABELS))


def test_a_pixel_table_from_kaggle():
    path = shared("formats/hmnist_8_8_L.csv")
    table = np.loadtxt(path, np.uint8, delimiter=",", skiprows=1)
    assert_reads(path, table[:, :-1].reshape(-1, 8, 8), table[:, -1])


def test_an_uncertain_label_column_is_not_guessed():
    write_table("x.csv", np.c_[LABELS, ROWS[:, :-1], LABELS[::-1]])
    with pytest.raises(HybridNetError, match="--label-column"):
        opened("x.csv")
    assert opened("x.csv", label_column="last").labels.tolist() == list(map(str, LABELS[::-1]))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["n/a"], "column 17: 'n/a'"),
        ([], "column 17: a pixel is missing"),
        ([1, 2], "has 18 cells"),
    ],
)
def test_a_bad_row_is_named(cells, message):
    rows = [["label", *NAMES], *np.c_[LABELS, ROWS], [1, *ROWS[0, :-1], *cells]]
    with pytest.raises(HybridNetError, match=f"x.csv: line 14,? {message}"):
        opened(write_table("x.csv", rows))


@pytest.fixture
def paths():
    write_folder(Path("data/img"), IMAGES, ["all"] * 12)
    return [f"img/all/{number:03}.png" for number in range(12)]


def test_manifests(paths):
    names = np.array(["007", '"a, b"', "é"])[LABELS]
    wanted = [name.strip('"') for name in names]
    assert_reads(write_table("data/m.csv", zip(paths, names, strict=True)), IMAGES, wanted)
    rows = [(k, "x", path.replace("/", "\\")) for k, path in zip(LABELS, paths, strict=True)]
    write_table("data/m.tsv", [("grade", "note", "file"), *rows], "\t")
    with pytest.raises(HybridNetError, match="--label-column"):
        opened("data/m.tsv")
    assert_reads("data/m.tsv", IMAGES, LABELS, label_column="grade")
    rows = zip(paths, LABELS, ["train", "test"] * 6, strict=True)
    write_table("data/m.csv", [("path", "label", "split"), *rows])
    assert_reads("data/m.csv", IMAGES[1::2], LABELS[1::2], split="test")


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("headed", [True, False])
@pytest.mark.parametrize("labelled", [(), (0, 1), (5, 11)])
def test_most_labels_may_be_blank(paths, delimiter, headed, labelled):
    labels = ["cat" if n in labelled else "" for n in range(12)]
    header = [("path", "label")] if headed else []
    rows = header + list(zip(paths, labels, strict=True))
    assert_reads(write_table("data/m.csv", rows, delimiter), IMAGES, labels)
    if labelled:
        assert_reads("data/img", IMAGES, labels, labels="data/m.csv")
        header = [(*NAMES, "label")] if headed else []
        rows = header + list(np.c_[ROWS, labels])
        assert_reads(write_table("x.csv", rows, delimiter), IMAGES, labels)


@pytest.mark.parametrize(("delimiter", "end"), [(",", ",,\n"), (",", "\t\n"), (" ", "\t\n")])
def test_blanks_after_the_labels_are_no_column(paths, delimiter, end):
    write_table("data/m.txt", zip(paths, LABELS, strict=True), delimiter, end)
    assert_reads("data/m.txt", IMAGES, LABELS)


@pytest.mark.parametrize("headed", [True, False])
@pytest.mark.parametrize("form", ["label first", "label last", "manifest"])
def test_a_row_pushed_into_a_blank_column_is_named(paths, form, headed):
    words = np.array(["ant", "bee", "cat"])[LABELS]
    header, cells = {
        "label first": (["label", *NAMES], np.c_[LABELS, ROWS]),
        "label last": ([*NAMES, "label"], np.c_[ROWS, words]),
        "manifest": (["path", "label"], np.c_[paths, words]),
    }[form]
    rows = [header, *cells] if headed else cells
    rows = [[*row, ""] for row in rows]
    rows[5].insert(1, 7)
    rows[5].pop()
    with pytest.raises(HybridNetError, match=f"line 6 has {len(header) + 1} cells"):
        opened(write_table("data/x.csv", rows))


def test_label_files(paths):
    by_stem = [("id", "breed"), *[(f"{n:03}", LABELS[n]) for n in range(12)][::-1]]
    for rows in (by_stem, zip(paths, LABELS, strict=True), LABELS[:, None]):
        assert_reads("data/img", IMAGES, LABELS, labels=write_table("l.csv", rows))
    with pytest.raises(HybridNetError, match="11 labels for 12 images"):
        opened("data/img", labels=write_table("l.csv", LABELS[1:, None]))
    with pytest.raises(HybridNetError, match="second label"):
        opened("data/img", labels=write_table("l.csv", [*by_stem, ("003", 2)]))


def damaged(content, random):
    """Cut the content short, or insert or overwrite a few bytes, most often near its start."""
    content = bytearray(content)
    offset = int(len(content) * random.random() ** 3)
    kind = ["cut", "insert", "overwrite", "replace a run"][random.integers(4)]
    if kind == "cut":
        return content[:offset]

    noise = random.bytes(3) if random.random() < 0.5 else random.choice([b'"', b"\n", b",", b"\0"])
    lengths = {"insert": 0, "overwrite": len(noise), "replace a run": random.integers(40)}
    content[offset : offset + lengths[kind]] = noise
    return content


@pytest.mark.parametrize(
    "name",
    ["x-idx3-ubyte", "x-idx3-ubyte.gz", "x.bin", "x.csv", "x.amat", "m.csv", "x.npy", "x.npz"],
)
def test_damaged_files_are_read_or_named(name, paths):
    write_idx(Path("x-idx3-ubyte"), IMAGES)
    write_idx(Path("x-idx3-ubyte.gz"), IMAGES)
    write_table("x.csv", [["label", *NAMES], *np.c_[LABELS, ROWS]])
    write_table("x.amat", np.c_[ROWS, LABELS], " ")
    write_table("m.csv", [(f"data/{path}", 1) for path in paths])
    np.zeros((2, 3073), "u1").tofile("x.bin")
    np.save("x.npy", IMAGES)
    write_npz("x.npz", IMAGES)

    intact = Path(name).read_bytes()
    random = np.random.default_rng(0)
    refused = []
    for _ in range(150):
        Path(name).write_bytes(damaged(intact, random))
        try:
            assert np.isfinite(pixels(opened(name))).all()
        except HybridNetError as error:
            refused.append(error)
    assert len(refused) > 50
    for error in refused:
        assert name in str(error) or name == "m.csv"  # A manifest's fault may be an image's.
        assert not isinstance(error.__context__, IndexError | KeyError | AttributeError)


def test_row_numbers_are_not_taken_for_file_names():
    names = np.random.default_rng(0).permutation(12)
    write_folder(Path("img"), IMAGES, ["all"] * 12)
    for number in range(12):
        Path(f"img/all/{number:03}.png").rename(f"img/all/{number}.png")
    for form in ("{}", "{}.png"):
        rows = [(row, form.format(name), LABELS[name]) for row, name in enumerate(names)]
        assert_reads(
            "img", IMAGES, LABELS, labels=write_table("l.csv", [("", "id", "label"), *rows])
        )
    indexed = [("", "label"), *zip(names, LABELS[names], strict=True)]
    assert_reads("img", IMAGES, LABELS, labels=write_table("l.csv", indexed))


def test_lists_with_spaces_and_one_hot_tables(paths):
    write_table("data/m.txt", zip(paths, LABELS, strict=True), " ")
    assert_reads("data/m.txt", IMAGES, LABELS)
    assert_reads("data/img", IMAGES, LABELS, labels="data/m.txt")
    rows = [("image", "a", "b", "c"), *np.c_[paths, np.eye(3)[LABELS]]]
    assert_reads(write_table("data/m.csv", rows), IMAGES, np.array(list("abc"))[LABELS])


@pytest.mark.parametrize("word", ["NA", "#N/A", "#VALUE!", "#NAME?", "#DIV/0!", "Unlabeled"])
def test_words_for_a_missing_label_are_no_classes(paths, word):
    table = write_table("data/m.csv", zip(paths, [word, "EU", "'NA"], strict=False))
    assert_reads(table, IMAGES[:3], ["", "EU", "NA"])


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1252", "beschädigt"),
        ("utf-16", "rayé"),
        ("utf-8-sig", "rayé"),
        ("cp1251", "брак"),
        ("cp932", "不良品"),
        ("gbk", "划痕"),
        ("mac-roman", "défaut"),
        ("cp1250", "pęknięcie"),
    ],
)
def test_the_encodings_of_excel(paths, encoding, word):
    labels = ["ok"] * 8 + [word] * 4
    write_table("m.csv", [("file", "label"), *zip(paths, labels, strict=True)], ";")
    text = Path("m.csv").read_text("utf-8")
    Path("data/m.csv").write_bytes(text.encode(encoding))
    assert_reads("data/m.csv", IMAGES, labels)


@pytest.mark.parametrize(
    "titles",
    [
        [("Sample", "", "Size"), ("file", "label", "width")],
        [("file", "label", "width"), ("name", "kind", "mm")],
    ],
)
def test_two_header_rows(paths, titles):
    rows = [*titles, *zip(paths, LABELS, range(12), strict=True)]
    assert_reads(write_table("data/m.csv", rows), IMAGES, LABELS)
    assert_reads("data/img", IMAGES, LABELS, labels="data/m.csv")


def test_letter_case_matters_in_neither_labels_nor_names(paths):
    labels = ["good", "Good", "good", "GOOD"] + ["bad"] * 8
    write_table("data/m.csv", zip(map(str.upper, paths), labels, strict=True))
    for settings in dict(paths="data/m.csv"), dict(paths="data/img", labels="data/m.csv"):
        assert opened(**settings).labels.tolist() == [*map(str.lower, labels)]
    alphabet = list("abcdefghABCDEFGH")
    assert_reads(write_npz("x.npz", IMAGES[[0] * 16], alphabet), IMAGES[[0] * 16], alphabet)


@pytest.mark.parametrize(
    ("cell", "kind"), [("dent|rust", "tags"), ("['dent']", "tags"), ("rust dent", "classes")]
)
def test_a_cell_that_plainly_lists_labels_makes_them_tags(paths, cell, kind):
    table = write_table("data/m.csv", zip(paths, ["dent", "rust", cell, "no dent"], strict=False))
    assert opened(table).label_kind == kind


def test_a_cell_that_may_list_labels_is_named(paths):
    cell = '"dent, rust"'
    with pytest.raises(HybridNetError, match=r"m\.csv: line 3 may have several labels"):
        opened(
            write_table("data/m.csv", zip(paths, ["dent", "rust", cell, "no dent"], strict=False))
        )


def test_a_repeated_row_counts_once_and_must_agree(paths):
    rows = list(zip(paths, LABELS, strict=True))
    assert_reads(write_table("data/m.csv", [*rows, rows[0]]), IMAGES, LABELS)
    with pytest.raises(
        HybridNetError, match=r"line 13 gives .* a second label, '2', after '0' in line 1"
    ):
        opened(write_table("data/m.csv", [*rows, (paths[0], 2)]))


def test_a_group_that_is_written_once_holds_for_the_rows_beneath(paths):
    patients = [f"P{n // 4}" if n % 4 == 0 else "" for n in range(12)]
    rows = [("file", "state", "patient"), *zip(paths, [0, 1] * 6, patients, strict=True)]
    manifest = write_table("data/m.csv", rows)
    assert opened(manifest).groups.tolist() == [f"P{n // 4}" for n in range(12)]


def test_a_large_image_in_one_cell():
    cell = " ".join(["200"] * 224**2)
    table = write_table("x.csv", [("label", "pixels"), (0, cell)])
    assert pixels(opened(table), size=224).size == 224**2


def test_pixel_columns_go_by_their_numbers():
    order = np.argsort(NAMES)
    rows = np.c_[LABELS, ROWS[:, order], ["x"] * 12]
    assert_reads(write_table("x.csv", [["label", *sorted(NAMES), "note"], *rows]), IMAGES, LABELS)


def test_a_whole_image_in_one_cell():
    cells = [" ".join(map(str, row)) for row in ROWS]
    rows = zip(LABELS, cells, ["Training", "PublicTest"] * 6, strict=True)
    write_table("x.csv", [("emotion", "pixels", "Usage"), *rows])
    assert_reads("x.csv", IMAGES[1::2], LABELS[1::2], split="test")


def test_a_table_of_neither_kind_says_so():
    with pytest.raises(HybridNetError, match="neither pixel values nor the name of an image"):
        opened(write_table("x.csv", [("name", "kind"), ("a", "cat"), ("b", "dog")]))


def test_a_no_break_space_makes_no_second_class(paths):
    rows = [(paths[0], "bent pin"), (paths[1], "bent\xa0pin")]
    assert_reads(write_table("data/m.csv", rows), IMAGES[:2], ["bent pin"] * 2)


def test_a_table_with_empty_labels_says_so(paths):
    table = write_table("data/m.csv", [("image", "label"), *((path, "") for path in paths)])
    with pytest.raises(HybridNetError, match=r"m\.csv: it names the images, but their labels are"):
        opened("data/img", labels=table)


@pytest.mark.parametrize(
    ("title", "train", "test"),
    [
        ("is_test", 0, 1),
        ("is_train", True, False),
        ("partition", 0, 2),
        ("split", "", "test"),
        ("x", "trainval", "TEST"),
    ],
)
def test_ways_to_mark_the_test_rows(paths, title, train, test):
    rows = zip(paths, [train, test] * 6, LABELS, strict=True)
    write_table("data/m.csv", [("file", title, "label"), *rows])
    assert_reads("data/m.csv", IMAGES[1::2], LABELS[1::2], split="test")
    assert_reads("data/img", IMAGES[::2], LABELS[::2], labels="data/m.csv", split="train")
