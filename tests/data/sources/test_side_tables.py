"""A file among the images that may hold labels or splits is used, or else stops the job by name."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.data.support import assert_reads, opened, write_columns, write_table
from tests.support import hybridnet, stripes

IMAGES, LABELS = stripes(4, (12, 12))
WORDS = np.array(["ant", "bee", "cat"])[LABELS]
STEMS = np.array([f"img_{number:02}" for number in range(12)])
NAMES = np.char.add(STEMS, ".png")
IS_TEST = np.arange(12) % 4 == 3
PARTS = {"train": ~IS_TEST, "test": IS_TEST}
SIDES = ["left", "right"] * 6


def save(folders):
    """Save the images below `set`, in one folder or in a folder each."""
    for folder, name, image in zip(np.broadcast_to(folders, 12), NAMES, IMAGES, strict=True):
        Path("set", folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path("set", folder, name))


def write_sidecars(pattern, texts):
    for stem, text in zip(STEMS, texts, strict=True):
        path = Path("set", pattern.format(stem))
        path.parent.mkdir(exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))


def assert_has_splits(source="set", **settings):
    for split, is_in in PARTS.items():
        assert_reads(source, IMAGES[is_in], WORDS[is_in], split=split, **settings)


def assert_stops(pattern):
    with pytest.raises(HybridNetError, match=f"{pattern}.*--label-column none"):
        opened("set")


# Splits.


@pytest.mark.parametrize("folders", [WORDS, "images", "."], ids=["classes", "images", "flat"])
@pytest.mark.parametrize("place", ["set", "set/annotations"])
@pytest.mark.parametrize(("names", "title"), [(NAMES, "label"), (STEMS, "species")])
def test_a_table_for_each_split(folders, place, names, title):
    save(folders)
    for split, is_in in PARTS.items():
        write_columns(f"{place}/{split}.csv", id=names[is_in], **{title: WORDS[is_in]})
    assert_has_splits()


@pytest.mark.parametrize(
    "lists", [["train", "test"], ["test"], ["trainval", "test"], ["trainlist01", "testlist01"]]
)
def test_lists_of_splits_beside_class_folders(lists):
    save(WORDS)
    Path("set/meta").mkdir()
    for name in lists:
        is_in = PARTS["test" if "test" in name else "train"]
        paths = np.char.add(np.char.add(WORDS, "/"), STEMS)[is_in]
        write_table(f"set/meta/{name}.txt", paths[:, None])
    assert_has_splits()


def test_lists_give_the_splits_when_the_labels_come_from_elsewhere():
    save("images")
    write_table("set/test.txt", NAMES[IS_TEST, None])
    write_columns("labels.csv", file=NAMES, label=WORDS)
    scores = api.run("set", labels="labels.csv", net="pixels", groups="none")
    assert (scores["train_count"], scores["count"], scores["notes"]) == (9, 3, [])


def test_a_list_holds_out_part_of_a_training_folder():
    save(np.char.add("train/", WORDS))
    shutil.copytree("set/train/ant", "set/test/ant")
    write_table("set/val.txt", [[f"train/{WORDS[n]}/{NAMES[n]}"] for n in np.flatnonzero(IS_TEST)])
    assert [len(opened("set", split=split)) for split in ("train", "val", "test")] == [9, 3, 4]


def test_an_image_that_is_listed_for_training_and_for_testing_stops_the_job():
    save(WORDS)
    write_table("set/train.txt", NAMES[:, None])
    write_table("set/test.txt", NAMES[IS_TEST, None])
    for label_column in None, "none":
        with pytest.raises(HybridNetError, match=r"img_03\.png in the train split, and set/test"):
            opened("set", label_column=label_column)
    Path("set/test.txt").replace("set/train.txt")
    with pytest.raises(HybridNetError, match=r"train\.txt: it lists only some of the images"):
        opened("set")


@pytest.mark.parametrize(("title", "no", "yes"), [("is_test", "no", "yes"), ("holdout", "", "1")])
def test_a_column_that_marks_the_test_images(title, no, yes):
    save(WORDS)
    write_columns("set/l.csv", file=NAMES, label=WORDS, **{title: np.where(IS_TEST, yes, no)})
    assert_has_splits()
    write_columns("set/l.csv", file=NAMES, label=WORDS, split=IS_TEST.astype(int))
    assert_stops("its column 'split' has 0 and 1")


def test_a_log_of_a_test_is_no_split():
    save(WORDS)
    write_columns("set/test_log.csv", file=NAMES[:6], seconds=np.arange(6) / 7)
    assert_reads("set", IMAGES, WORDS)


def test_sidecars_keep_to_their_split():
    for split, is_in in PARTS.items():
        for folder in "images", "labels":
            Path(f"set/{split}_{folder}").mkdir(parents=True)
        for number, (image, word) in enumerate(zip(IMAGES[is_in], WORDS[is_in], strict=True)):
            Image.fromarray(image).save(f"set/{split}_images/{number}.png")
            Path(f"set/{split}_labels/{number}_meta.json").write_text(json.dumps({"label": word}))
    assert_has_splits()
    Path("set/test_labels").rename("set/other_labels")
    assert_stops("0_meta.json: it could be about set/test_images/0.png or set/train_images/0.png")


def test_the_numbers_of_patients_are_not_those_of_slices():
    for number, image in enumerate(IMAGES):
        Path(f"set/patient{number // 4 + 1}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"set/patient{number // 4 + 1}/slice_{number % 4}.png")
    write_columns("set/l.csv", patient=[1, 2, 3], label=["ill", "well", "ill"])
    assert_reads("set", IMAGES, np.repeat(["ill", "well", "ill"], 4))


def test_class_numbers_may_be_shifted_but_not_swapped():
    save(LABELS.astype(str))
    write_columns("set/l.csv", file=NAMES, label=LABELS + 1)
    assert_reads("set", IMAGES, LABELS)
    write_columns("set/l.csv", file=NAMES, label=2 - LABELS)
    assert_stops("give different classes")


@pytest.mark.parametrize("way", ["--labels", "manifest", "in the folder"])
def test_a_sheet_for_each_split(way):
    save(".")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for split, is_in in PARTS.items():
        rows = [("file", "label"), *zip(NAMES[is_in].tolist(), WORDS[is_in].tolist(), strict=True)]
        sheet = book.create_sheet(split.title())
        for row in rows:
            sheet.append(row if split == "train" else row[::-1])
    book.save("l.xlsx" if way == "--labels" else "set/l.xlsx")
    if way == "--labels":
        assert_has_splits(labels="l.xlsx")
    else:
        assert_has_splits("set/l.xlsx" if way == "manifest" else "set")


def test_the_default_subset_of_cvat_is_for_training():
    subsets = np.where(IS_TEST, "Test", "default")
    save(np.char.add("images/", subsets))
    tags = [
        f'<image name="{name}" subset="{subset}"><tag label="{word}"/></image>'
        for name, subset, word in zip(NAMES, subsets, WORDS, strict=True)
    ]
    Path("set/annotations.xml").write_text(f"<annotations>{''.join(tags)}</annotations>")
    assert_has_splits()


@pytest.mark.parametrize("folders", [True, False], ids=["folders", "file names"])
def test_a_table_with_a_row_for_each_patient(folders):
    patients = [f"P{number // 2:02}" for number in range(12)]
    save(patients if folders else ".")
    if not folders:
        for patient, name in zip(patients, NAMES, strict=True):
            Path("set", name).rename(f"set/{patient}_{name}")
    write_columns("l.csv", patient=patients[::2], name=list("uvwxyz"), diagnosis=WORDS[::2])
    assert_reads("set", IMAGES, WORDS, labels="l.csv")

    shutil.copy("l.csv", "set")
    write_table("set/test.txt", [["P01"], ["P03"]])
    is_test = np.isin(patients, ["P01", "P03"])
    assert_reads("set", IMAGES[is_test], WORDS[is_test], split="test")
    assert len(set(opened("set", split="train").groups)) == 4


@pytest.mark.parametrize("name", ["train_test_split.txt", "split.csv.gz", "labels.xls"])
def test_a_file_that_is_named_for_splits_or_labels_and_gives_none_stops_the_job(name):
    save(WORDS)
    Path("set", name).write_text("1 0\n2 1\n")
    assert_stops(f"set/{name}: ")


def test_lists_with_comments_and_no_suffixes():
    save("images")
    Path("set/list.txt").write_text(
        "#Image CLASS-ID\n" + "".join(f"{s} {k}\n" for s, k in zip(STEMS, LABELS, strict=True))
    )
    assert_reads("set", IMAGES, LABELS)


# Labels.


@pytest.mark.parametrize(
    "content",
    [
        dict(zip(NAMES, WORDS, strict=True)),
        {name: {"label": word} for name, word in zip(NAMES, WORDS, strict=True)},
        {word: NAMES[word == WORDS].tolist() for word in WORDS},
    ],
)
def test_json_that_maps_images_and_labels(content):
    save("images")
    Path("set/mine.json").write_text(json.dumps(content))
    assert_reads("set", IMAGES, WORDS)


def labelme(flags, shapes=()):
    flags = {flag: flag in flags for flag in ("__ignore__", "ant", "bee", "cat")}
    return {"flags": flags, "shapes": shapes, "imagePath": "x.png", "imageData": "A" * 999}


@pytest.mark.parametrize(
    ("pattern", "texts"),
    [
        ("{}.json", [labelme([word]) for word in WORDS]),
        ("{}.png.json", [{"class": word, "exposure": 0.5} for word in WORDS]),
        ("labels/{}.txt", [f"{word}\r\n" for word in WORDS]),
        ("{}.cls", WORDS),
        ("{}.xml", [f"<image><label>{word}</label></image>" for word in WORDS]),
    ],
)
def test_sidecars_give_the_labels(pattern, texts):
    save(".")
    write_sidecars(pattern, texts)
    assert_reads("set", IMAGES, WORDS)


def test_labelme_flags_may_be_unset_or_several():
    save(".")
    write_sidecars("{}.json", map(labelme, [[], ["__ignore__"], *WORDS[2:, None]]))
    assert opened("set").labels.tolist() == ["", "", *WORDS[2:]]
    Path("set/img_05.json").write_text(json.dumps(labelme(["ant", "bee"])))
    assert opened("set").label_kind == "tags"


BOX = "<bndbox><xmin>1</xmin></bndbox>"
SIDECARS_WITH_BOXES = {
    "Annotations/{}.xml": f"<annotation><object><name>ant</name>{BOX}</object></annotation>",
    "labels/{}.txt": "0 0.5 0.5 0.25 1\n1 0.1 0.2 0.1 0.1\n",
    "{}.json": labelme([], [{"label": "ant", "points": [[1, 1], [5, 5]]}]),
}
TABLES_WITH_BOXES = {
    "coco.json": json.dumps(
        {"images": [{"file_name": name} for name in NAMES], "annotations": [{"bbox": [1, 1, 2, 2]}]}
    ),
    "annotations.xml": "<a>"
    + "".join(f'<image name="{name}"><box label="ant"/></image>' for name in NAMES)
    + "</a>",
    "boxes.csv": "filename,class,xmin,ymin\n" + "".join(f"{n},ant,1,2\n" * 2 for n in NAMES),
}


@pytest.mark.parametrize("name", [*SIDECARS_WITH_BOXES, *TABLES_WITH_BOXES])
def test_boxes_are_refused(name, made):
    save("good")
    if name in TABLES_WITH_BOXES:
        Path("set", name).write_text(TABLES_WITH_BOXES[name])
    else:
        write_sidecars(name, [SIDECARS_WITH_BOXES[name]] * 12)
    assert_stops(f"set/{name.format('img_00')}: it has boxes")
    assert_reads("set", IMAGES, ["good"] * 12, label_column="none")
    assert len(api.classify("set", made.model).ids) == 12


@pytest.mark.parametrize("folders", [WORDS, "good", "."], ids=["classes", "good", "flat"])
def test_a_column_that_could_be_the_labels_stops_the_job(folders):
    save(folders)
    write_columns("set/notes.csv", file=NAMES, verdict=SIDES)
    assert_stops("notes.csv: the labels could be in 'verdict'")
    assert_reads("set", IMAGES, SIDES, label_column="verdict")


@pytest.mark.parametrize("title", ["verdikt", "file"])
def test_a_wrong_label_column_is_answered_with_those_of_every_table(title):
    save("images")
    write_columns("set/a.csv", file=NAMES, verdict=SIDES)
    write_columns("set/b.csv", file=NAMES, animal=WORDS)
    with pytest.raises(HybridNetError, match=f"a.csv.* '{title}'; .*these: 'verdict', 'animal'"):
        opened("set", label_column=title)
    with pytest.raises(HybridNetError, match=f"b.csv: .* '{title}'; .*these: 'animal'$"):
        opened("set/b.csv", label_column=title)


def test_two_columns_that_could_be_the_labels_are_both_named():
    save("images")
    write_columns("set/train.csv", file=NAMES, disease=WORDS, severity=[0, 1] * 6)
    assert_stops("train.csv: the labels could be in 'disease' or 'severity'")


def test_a_column_that_corrects_the_labels_is_named():
    save(".")
    write_columns("l.csv", file=NAMES, label=WORDS, checked=["bee", *[""] * 11])
    with pytest.raises(HybridNetError, match=r"\('label'\) or column 3 \('checked'\)"):
        opened("set", labels="l.csv")
    write_columns("l.csv", file=NAMES, label=LABELS, lamp=LABELS[::-1])
    assert_reads("set", IMAGES, LABELS, labels="l.csv")


def test_two_tables_that_disagree_are_both_named():
    save(".")
    write_columns("set/metadata.csv", file_name=NAMES, label=WORDS)
    write_columns("set/second.csv", file=NAMES, label=WORDS)
    assert_reads("set", IMAGES, WORDS)
    write_columns("set/second.csv", file=NAMES, label=WORDS[::-1])
    assert_stops("second.csv: it labels set/img_00.png as 'cat', and set/metadata.csv labels it")


def test_a_few_corrections_to_the_folders_stop_the_job():
    save(WORDS)
    write_columns("set/corrections.csv", file=NAMES[:1], label=["bee"])
    assert_stops("its folders and set/corrections.csv give different classes")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n".join(NAMES[:2]), "it lists 2 of the 12 images"),
        ("".join(f"{name},a\n" for name in NAMES) + "x.png,a,b\n", "line 13 has 3 cells"),
        ("".join(f"elsewhere/{name},a\n" for name in NAMES), "paths such as elsewhere/"),
    ],
)
def test_a_file_whose_meaning_is_not_plain_is_named(text, cause):
    save("good")
    Path("set/bad.txt").write_text(text)
    assert_stops(f"set/bad.txt: .*{cause}")


@pytest.mark.parametrize("form", ["json", "json-min", "csv"])
def test_two_questions_in_label_studio_are_both_named(form):
    save(".")
    tasks = []
    records = []
    for number, (name, word) in enumerate(zip(NAMES, WORDS, strict=True)):
        answers = {"species": word} if number else {"label": "blurred"}
        results = [{"from_name": key, "value": {"choices": [answers[key]]}} for key in answers]
        tasks.append({"id": number, "data": {"image": name}, "annotations": [{"result": results}]})
        blanks = {"label": "", "species": ""}
        records.append({"image": name, "annotation_id": number, "lead_time": 2} | blanks | answers)
    if form == "csv":
        table = write_table("e.csv", [list(records[0]), *(record.values() for record in records)])
    else:
        table = "e.json"
        Path(table).write_text(json.dumps(tasks if form == "json" else records))
    with pytest.raises(HybridNetError, match=r"\('label'\) or column \d \('species'\)"):
        opened("set", labels=table)
    assert_reads("set", IMAGES, ["", *WORDS[1:]], labels=table, label_column="species")


def test_ordinary_files_leave_class_folders_alone(made, caplog):
    save(WORDS)
    write_columns(
        "set/about.csv",
        file=NAMES,
        camera=SIDES,
        patient=np.arange(12) // 2,
        area=np.arange(12) * 7,
        weight=[0.5, 1.5] * 6,
    )
    write_table("set/index.txt", NAMES[:, None])
    write_table(
        "set/ant/ant_boxes.txt", [(name, 0, n % 2, 9, 9) for n, name in enumerate(NAMES[:4])], " "
    )
    write_table("set/classes.txt", enumerate(["ant", "bee", "cat"]))
    write_columns("set/sample_submission.csv", file=NAMES, label=["ant"] * 12)
    write_sidecars("captions/{}.txt", [f"The picture {stem}." for stem in STEMS])
    write_sidecars("captions/{}.json", [{"gain": n % 2, "time": n} for n in range(12)])
    Path("set/README.txt").write_text("Ants, bees and cats.\nimg_01.png is blurred.\nThank you.\n")
    paths = np.char.add(np.char.add(WORDS, "/"), NAMES)
    write_table("set/md5sums.txt", [(f"{n:032x}", "", path) for n, path in enumerate(paths)], " ")
    write_table("set/LICENSE.txt", zip(NAMES, ["CC-0", "CC-BY"] * 6, strict=True))
    write_columns("set/families.csv", class_name=["ant", "bee", "cat"], legs=[6, 6, 4])
    Path("set/~$open.xlsx").write_text("a lock")
    api.classify("set", made.model, "set/guesses.csv")

    images = opened("set")
    assert images.labels.tolist() == WORDS.tolist()
    assert images.grouped_by == ("patient",)
    assert not caplog.text


def test_our_own_figures_are_not_images_of_the_set(monkeypatch):
    save(WORDS)
    monkeypatch.chdir("set")
    for workdir in "hybridnet-run", "another":
        hybridnet("run", ".", "--net", "pixels", "--groups", "none", "--workdir", workdir)
        shutil.copy("ant/img_00.png", f"{workdir}/figure.png")
    hybridnet("plot", "confusion", "another/preds.h5", "--out", "confusion.png")
    assert_reads(".", IMAGES, WORDS)
    shutil.copy("ant/img_00.png", "stray.png")
    assert "have no label, such as ./stray.png" in hybridnet("run", ".", status=1).stderr


# Manifests.


@pytest.mark.parametrize("names", [STEMS, NAMES, np.char.add("/gone/images/", NAMES)])
def test_a_manifest_finds_its_images_in_a_folder_below_it(names):
    save("train_images")
    shutil.copytree("set/train_images", "set/test_images")
    write_columns("set/train.csv", id_code=names, diagnosis=LABELS)
    assert_reads("set/train.csv", IMAGES, LABELS)
    assert opened("set/train.csv").ids()[0] == "set/train_images/img_00.png"


def test_a_list_of_paths_takes_its_labels_from_their_folders():
    save(WORDS)
    write_table(
        "files.txt", [[f"set/{word}/{name}"] for word, name in zip(WORDS, NAMES, strict=True)]
    )
    assert_reads("files.txt", IMAGES, WORDS)


def test_classify_does_not_ask_which_column_has_the_labels(made):
    save(".")
    write_columns("set/new.csv", file=NAMES, camera=SIDES, line=WORDS)
    assert len(api.classify("set/new.csv", made.model).ids) == 12


def test_class_numbers_may_lose_their_leading_zeros():
    save([f"{label:05}" for label in LABELS])
    np.savez("test.npz", images=stripes(4, seed=1)[0], labels=LABELS)
    scores = api.run("set", "test.npz", net="pixels", groups="none")
    assert (scores["classes"], scores["accuracy"]) == (["00000", "00001", "00002"], 1)


@pytest.mark.parametrize(("encoding", "word"), [("gbk", "裂"), ("cp1257", "įtrūkęs")])
def test_an_encoding_that_was_guessed_is_named_and_may_be_given(encoding, word, caplog):
    save(".")
    labels = [word, "ok"] * 6
    text = Path(write_columns("l.csv", file=NAMES, label=labels)).read_text("utf-8")
    assert_reads("set", IMAGES, labels, labels="l.csv")
    Path("l.csv").write_bytes(text.encode(encoding))
    assert_reads("set", IMAGES, labels, labels="l.csv", encoding=encoding)
    assert not caplog.text
    opened("set", labels="l.csv")
    assert "l.csv: it is not Unicode, and was read as " in caplog.text
    with pytest.raises(HybridNetError, match=r"l\.csv: it cannot be read as utf-8"):
        opened("set", labels="l.csv", encoding="utf-8")
    assert "--encoding must be" in hybridnet("run", "set", "--encoding", "hex", status=2).stderr
