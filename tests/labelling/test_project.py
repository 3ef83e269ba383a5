"""The app's table: nothing is lost, nothing is invented, and `run` reads what the app showed."""

import random
import shutil
from functools import partial
from pathlib import Path

import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.request import Request
from hybridnet_cli.labelling import edits
from hybridnet_cli.settings.sources import SourceSettings
from tests.labelling.support import (
    give,
    labels_of,
    numbered,
    open_project,
    saved_rows,
    write_images,
)
from tests.support import dataset

QUICK = dict(net="covariance", effort=0)
CLASS_FOLDERS = [f"{'abc'[number % 3]}/{number}.png" for number in range(12)]


def as_run_reads(source="photos", **settings):
    images = open_images(source, Request(SourceSettings(**settings)))
    names = [Path(name).relative_to("photos").as_posix() for name in images.ids()]
    return {name: label for name, label in zip(names, images.labels, strict=True) if label}


def test_every_name_that_is_accepted_comes_back_as_it_was_typed():
    classes = ["band", "neutrophil", "band neutrophil", "band, neutrophil", "=1+1", "1.0", "NA"]
    classes += ['<b>"x"', "划痕", "'quoted", "007", "Total", '["a"]', "train", "test"]
    paths = ["=x.png", " y.png", "a, b.png", "é.png", "1.png", "sub/1.png", *numbered(9, "n")]
    write_images(paths)
    wanted = dict(zip(paths, classes, strict=True))
    give(open_project(), wanted)

    assert labels_of(open_project()) == wanted
    assert as_run_reads() == wanted
    assert as_run_reads("photos/labels.csv") == wanted
    assert as_run_reads(labels="photos/labels.csv") == wanted
    assert not any(cell.startswith("=") for row in saved_rows().values() for cell in row.values())


@pytest.mark.parametrize("name", ["unlabelled", "a; b", "a|b", " ", "CAT", "x" * 101, "a\0"])
def test_a_name_that_run_would_misread_is_refused(name):
    write_images(numbered(3))
    project = open_project()
    give(project, {"0.png": "cat"})
    with pytest.raises(HybridNetError):
        project.change("", partial(edits.add_class, typed_name=name))
    assert open_project().current.labels.classes == ("cat",)


@pytest.mark.parametrize("seed", range(3))
def test_any_edits_are_on_disk_at_once_and_can_all_be_undone(seed):
    choose = random.Random(seed)
    write_images(CLASS_FOLDERS + numbered(12, "unsorted/"))
    project = open_project()
    project.write_table()
    history = []

    for step in range(25):
        history.append(Path("photos/labels.csv").read_bytes())
        listing, labels = project.current
        name = choose.choice(labels.classes)
        new_labels = dict.fromkeys(choose.sample(listing.paths, 3), name)
        hashing = {"checksum_of": listing.checksum}
        possible = [
            partial(edits.give_labels, new_labels=new_labels, **hashing),
            partial(edits.give_labels, new_labels=dict.fromkeys(new_labels, ""), **hashing),
            partial(edits.accept_guesses, guesses=new_labels, **hashing),
            partial(edits.skip, paths=new_labels),
            partial(edits.add_class, typed_name=f"new {step}"),
            partial(edits.rename_class, old_name=name, typed_name=choose.choice("abz")),
        ]
        if len(labels.classes) > 1:
            possible.append(partial(edits.remove_class, old_name=name))
        project.change("", choose.choice(possible))

        labels = project.current.labels
        reopened = open_project().current.labels
        assert reopened.records == labels.records
        assert (reopened.classes, reopened.skipped) == (labels.classes, labels.skipped)
        truth = {path: record.truth for path, record in labels.records.items() if record.truth}
        assert as_run_reads() == truth

    for content in reversed(history):
        project.undo()
        assert Path("photos/labels.csv").read_bytes() == content


def test_run_follows_the_table_where_it_corrects_a_class_folder(caplog):
    truth = write_images(CLASS_FOLDERS)
    project = open_project()
    assert labels_of(project) == truth
    assert not Path("photos/labels.csv").exists()

    give(project, {"a/0.png": "b"})
    truth["a/0.png"] = "b"
    write_images(["c/new.png", "new photos/0.png"], seed=1)
    truth |= {"c/new.png": "c"}
    project.refresh()
    assert labels_of(project) == as_run_reads() == truth
    assert "corrects the folders of 1 of the images. For instance, photos/a/0.png" in caplog.text
    assert as_run_reads(label_column="none")["a/0.png"] == "a"


def test_folders_of_patients_are_groups_and_never_become_classes():
    truth = write_images([f"P{number // 3:02}/{number}.png" for number in range(27)])
    project = open_project()
    assert not project.current.labels.classes
    give(project, truth)
    write_images(["P99/0.png"], seed=1)
    project.refresh()
    assert labels_of(project) == as_run_reads() == truth
    assert api.run("photos", **QUICK)["group_count"] == 9


def test_labels_follow_a_renamed_folder_and_a_moved_file_but_not_a_name():
    write_images(numbered(3, "day1/") + numbered(3, "day2/"))
    project = open_project()
    give(project, {"day1/0.png": "x", "day1/1.png": "y", "day2/2.png": "z"})
    Path("photos").rename("parts")
    with pytest.raises(HybridNetError, match="has been moved or renamed"):
        give(project, {"day1/2.png": "x"})
    assert not Path("photos").exists()

    Path("parts/day1").rename("parts/monday")
    Path("parts/day2/2.png").rename("away.png")
    write_images(["day3/2.png"], "parts", seed=1)
    project = open_project("parts")
    assert labels_of(project) == {"monday/0.png": "x", "monday/1.png": "y"}
    project.write_table()
    Path("away.png").rename("parts/day2/2.png")
    assert labels_of(open_project("parts"))["day2/2.png"] == "z"

    shutil.copytree("parts/monday", "other")
    assert not labels_of(open_project("other"))


def test_the_labels_of_the_start_follow_their_files_too():
    truth = write_images(CLASS_FOLDERS)
    project = open_project()
    give(project, {"a/0.png": "b"})
    listing = project.current.listing
    project.add_checksums({path: listing.checksum(path) for path in listing.paths})

    Path("photos/a").rename("photos/ants")
    Path("photos/b/1.png").rename("photos/c/corrected.png")
    project.refresh()
    del truth["b/1.png"]
    wanted = {path.replace("a/", "ants/"): label for path, label in truth.items()}
    assert labels_of(project) == wanted | {"ants/0.png": "b", "c/corrected.png": "c"}
    assert not project.can_undo


def test_a_copy_of_the_table_and_an_inner_one_give_way():
    truth = write_images(numbered(30, "day1/") + numbered(3, "day2/"))
    inner = open_project("photos/day1")
    chosen = inner.current.listing.random_order[-3:]
    give(inner, dict.fromkeys(chosen, "x"))
    project = open_project()
    give(project, {"day2/0.png": truth["day2/0.png"]})
    assert list(saved_rows()["day2/0.png"]) == list(saved_rows("photos/day1/labels.csv")["0.png"])
    assert saved_rows()[f"day1/{chosen[0]}"]["random_sample"] == "no"

    shutil.copy("photos/labels.csv", "photos/labels - Copy.csv")
    give(project, {"day2/0.png": "", f"day1/{chosen[0]}": "y", f"day1/{chosen[1]}": ""})
    assert as_run_reads() == {f"day1/{chosen[0]}": "y", f"day1/{chosen[2]}": "x"}


def test_merged_class_folders_do_not_become_groups():
    write_images([f"{name}/{number}.png" for name in "uvwxyz" for number in range(3)])
    project = open_project()
    for old, new in "vu", "wu", "yx", "zx":
        project.change("", partial(edits.rename_class, old_name=old, typed_name=new))
    assert open_images("photos").groups is None


def test_a_guess_stays_a_guess_when_other_columns_are_deleted():
    write_images(numbered(3))
    Path("photos/labels.csv").write_text("path,label,labelled_by\n0.png,x,person\n1.png,y,model\n")
    assert as_run_reads() == {"0.png": "x"}


def test_a_table_of_the_users_is_the_start_and_loses_nothing():
    write_images(numbered(4))
    original = "filename;diagnosis;patient;note\n0;gut;p1;=1+1\n1;böse;p2;\ngone;gut;p3;lost\n"
    Path("photos/labels.csv").write_text(original, "utf-8-sig")
    give(open_project(), {"2.png": "gut"})

    rows = saved_rows()
    cells = {path: [row["label"], row["patient"], row["note"]] for path, row in rows.items()}
    assert cells == {
        "0.png": ["gut", "p1", "'=1+1"],
        "1.png": ["böse", "p2", ""],
        "2.png": ["gut", "", ""],
        "3.png": ["", "", ""],
        "gone": ["gut", "p3", "lost"],
    }
    assert Path("photos/labels.csv.bak").read_text("utf-8-sig") == original
    assert open_images("photos").groups.tolist() == ["p1", "p2", "", ""]


def test_another_table_gives_the_start_and_stays_as_it_is():
    write_images(numbered(4))
    original = "file_name,label,patient\n" + "".join(
        f"{n}.png,{'xy'[n % 2]},p{n}\n" for n in range(4)
    )
    Path("photos/metadata.csv").write_text(original)
    give(open_project(), {"0.png": "y"})
    assert as_run_reads() == {"0.png": "y", "1.png": "y", "2.png": "x", "3.png": "y"}
    assert saved_rows()["3.png"]["patient"] == "p3"
    assert Path("photos/metadata.csv").read_text() == original


def test_an_edit_by_another_program_is_not_overwritten():
    write_images(numbered(4))
    first = open_project()
    second = open_project()
    give(first, {"0.png": "x"})
    give(second, {"1.png": "y"})
    # A spreadsheet may save it with other delimiters.
    table = Path("photos/labels.csv")
    table.write_text(table.read_text().replace("2.png,", "2.png,z").replace(",", ";"))
    first.change("", partial(edits.skip, paths=["3.png"]))
    assert as_run_reads() == {"0.png": "x", "1.png": "y", "2.png": "z"}


def test_a_spreadsheet_that_saves_an_old_table_keeps_its_edits_and_loses_no_label():
    write_images(numbered(4))
    project = open_project()
    give(project, {"0.png": "x", "1.png": "x"})
    table = Path("photos/labels.csv")
    opened = table.read_text()
    give(project, {"1.png": "y", "2.png": "y"})
    for label in "z", "another":
        table.write_text(opened.replace("0.png,x", f"0.png,{label}"))
        project.refresh()
        assert as_run_reads() == {"0.png": label, "1.png": "y", "2.png": "y"}


def test_a_label_that_cannot_be_written_does_not_count(monkeypatch):
    write_images(numbered(3))
    project = open_project()
    give(project, {"0.png": "x"})

    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.replace", fail)
    with pytest.raises(HybridNetError, match=r"labels\.csv: it cannot be written: No space"):
        give(project, {"1.png": "x"})
    assert labels_of(project) == labels_of(open_project()) == {"0.png": "x"}


def test_test_images_stay_test_images_and_new_ones_are_trained_on():
    write_images([f"{split}/{name}" for split in ("train", "test") for name in CLASS_FOLDERS])
    write_images(["new/0.png"], seed=1)
    project = open_project()
    give(project, {"new/0.png": "a"})
    project.change("", partial(edits.rename_class, old_name="a", typed_name="z"))
    assert not any(path.startswith("test/") for path in project.sampling_order(project.current))

    scores = api.run("photos", **QUICK)
    assert (scores["train_count"], scores["count"], scores["accuracy"]) == (13, 12, 1)
    assert scores["classes"] == ["b", "c", "z"]


def test_run_scores_only_the_random_sample_and_never_the_models_labels():
    truth = write_images(numbered(90))
    project = open_project()
    order = project.current.listing.random_order
    give(project, {path: truth[path] for path in order[40:60]})
    assert api.run("photos", **QUICK)["count"] == 0

    give(project, dict.fromkeys(order[60:], "a"), edits.accept_guesses)
    give(project, {path: truth[path] for path in order[:25]})
    assert {saved_rows()[path]["labelled_by"] for path in order[60:]} == {"model"}
    for flags in {}, {"holdout": 0.5}, {"train_per_class": 3}:
        scores = api.run("photos", **QUICK, **flags)
        scored = [Path(name).name for name in dataset("hybridnet-run/preds.h5", "ids")]
        assert 0 < scores["count"] == len(scored)
        assert set(scored) <= set(order[:25])
    assert api.run("photos", **QUICK)["train_count"] == 45

    # Once the gap is filled, the images that were chosen are part of the random sample too.
    give(project, {path: truth[path] for path in order[25:40]})
    assert api.run("photos", **QUICK)["count"] == 60
    evaluated = api.evaluate("photos", "hybridnet-run/model.h5", groups="none")
    assert (evaluated["count"], evaluated["accuracy"]) == (60, 1)
