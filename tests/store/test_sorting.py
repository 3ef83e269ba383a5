"""`classify --sort-into` copies every image, and never moves or overwrites a file."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import hybridnet_cli as api
from tests.support import SMALL, hybridnet, stripes, write_folder, write_npz


def contents(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_each_image_is_copied_to_its_label_and_a_second_run_adds_nothing(made):
    shutil.copytree(made.folder, "new")
    Image.new("L", (12, 12), 90).save("new/0/blank.png")
    before = contents("new")
    command = "classify", "new", "--model", made.model
    assert hybridnet(*command, "--sort-into", "sorted").stdout == hybridnet(*command).stdout

    wanted = dict(before)
    wanted["_no_label/blank.png"] = wanted.pop("0/blank.png")
    assert contents("sorted") == wanted
    hybridnet(*command, "--sort-into", "sorted", "--out", "preds.h5")
    assert contents("sorted") == wanted
    assert contents("new") == before


def test_files_of_one_name_all_arrive_and_none_is_overwritten(made):
    for day, name in ("day1", "000.png"), ("day2", "001.png"):
        Path("new", day).mkdir(parents=True)
        shutil.copy(made.folder / "0" / name, f"new/{day}/x.png")
    Path("sorted/0").mkdir(parents=True)
    Path("sorted/0/day1_x.png").write_text("mine")
    shutil.make_archive("new", "zip", "new")
    api.classify("new.zip", made.model, sort_into="sorted")
    assert contents("sorted") == {
        "0/day1_x.png": b"mine",
        "0/day1_x (2).png": Path("new/day1/x.png").read_bytes(),
        "0/day2_x.png": Path("new/day2/x.png").read_bytes(),
    }


def test_any_class_name_stays_inside_the_folder_and_apart_from_the_others():
    images, labels = stripes(4, classes=4)
    names = np.array(["../up", "a/b", "a_b", "con"])
    api.run(write_npz("x.npz", images, names[labels]), **SMALL, holdout=0)
    write_folder(Path("new"), images, labels)
    for _ in range(2):  # The copies of the first time are not copied again.
        api.classify("new", "hybridnet-run/model.h5", sort_into="new/sorted")
    sizes = {path.name: len(contents(path)) for path in Path("new/sorted").iterdir()}
    assert sizes == {"_._up": 4, "a_b (2)": 4, "a_b": 4, "_con": 4}


def test_copies_that_are_left_in_another_class_are_counted_and_named(made):
    for label, name in ("1", "000.png"), ("2", "000.png"), ("1", "001.png"):
        Path("sorted", label).mkdir(parents=True, exist_ok=True)
        shutil.copy(made.folder / "0" / name, Path("sorted", label))
    notes = api.classify(made.folder, made.model, sort_into="sorted").notes
    assert any(f"other classes: {Path('sorted/1/000.png')} and 2 more." in note for note in notes)


def test_what_cannot_be_sorted_is_refused(made):
    def error(source, *flags, status=1):
        return hybridnet("classify", source, "--model", made.model, *flags, status=status).stderr

    assert "are in arrays or a feature store" in error(made.test, "--sort-into=sorted")
    assert "are in arrays or a feature store" in error(made.store, "--sort-into=sorted")
    assert "this is a file" in error(made.folder, f"--sort-into={made.test}")
    assert "--sort-into" in error(made.folder, "--out=sorted/", status=2)
    assert not Path("sorted").exists()
