"""Commands in pipes, under Make, and beside each other."""

import csv
import errno
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.support import (
    SMALL,
    dataset,
    hybridnet,
    needs_posix,
    stripes,
    when_run_says,
    write_folder,
    write_npz,
)


def test_classify_into_evaluate(made):
    images, labels = stripes(5, seed=1)
    folder = write_folder(Path("test"), images, [1, *labels[1:]])
    (folder / "2").rename(folder / "later")
    (folder / "2").mkdir()
    (folder / "later").rename(folder / "2/later")
    table = hybridnet("classify", folder, "-m", made.model, "--top=2").stdout
    piped = json.loads(hybridnet("evaluate", "-", "--json", input=table).stdout)
    direct = api.evaluate(folder, made.model, top=2)
    assert piped["accuracy"] == direct["accuracy"] == 14 / 15
    assert piped["confusion"] == direct["confusion"]
    assert piped["top_k"] == direct["top_k"]


@pytest.mark.parametrize(("name", "delimiter"), [("p.csv", ","), ("p.tsv", "\t")])
def test_tables_are_written_and_scored(made, name, delimiter):
    images, labels = stripes(5, seed=1)
    source = write_npz("=a,b.npz", images, [1, *labels[1:]])
    for _ in range(2):
        predictions = api.classify(source, made.model, name)
    header, *rows = csv.reader(Path(name).read_text().splitlines(), delimiter=delimiter)
    assert (header, rows[0][0]) == (["id", "label", "score"], "'=a,b.npz:0")
    assert [row[1] for row in rows] == predictions.labels
    assert api.evaluate(name, report="r.html")["accuracy"] == 14 / 15
    Path("labels.txt").write_text("0\n" * 15)
    assert api.evaluate(name, labels="labels.txt")["accuracy"] == 1 / 3
    with pytest.raises(HybridNetError, match="--force"):
        api.classify(made.test, made.model, name)
    assert Path(api.dump(made.store, f"d{name}")).read_text().startswith(f"id{delimiter}label")


def test_a_table_without_true_labels_is_refused(made):
    api.classify(shutil.copytree(made.folder / "0", "unsorted"), made.model, "p.csv")
    with pytest.raises(HybridNetError, match=r"p.csv: .*no true labels.*--labels"):
        api.evaluate("p.csv")


def test_an_up_to_date_output_is_newer_than_its_inputs(made):
    commands = {
        "t.toml": lambda out: api.tune(made.folder, out, effort=1),
        "f.h5": lambda out: api.learn_filters(made.folder, out, **SMALL),
        "s.h5": lambda out: api.extract(made.folder, made.filters, out),
        "j.h5": lambda out: api.merge(made.store, out),
        "m.h5": lambda out: api.train_svm(made.store, out),
        "p.h5": lambda out: api.classify(made.store, made.model, out),
        "p.csv": lambda out: api.classify(made.store, made.model, out),
    }
    for name, command in commands.items():
        command(name)
        os.utime(name, (0, 0))
        inode = os.stat(name).st_ino
        command(name)
        assert os.stat(name).st_ino == inode
        assert os.stat(name).st_mtime >= made.model.stat().st_mtime


def test_a_report_is_repeated_with_other_resources_and_flags_in_any_order(made):
    api.classify(made.test, made.model, "p.h5")
    api.evaluate("p.h5", report="r.html", top=2, seed=1)
    Path("r.html").write_text(Path("r.html").read_text() + "stale")
    api.evaluate("p.h5", threads=1, seed=1, top=2, report="r.html")
    assert "stale" not in Path("r.html").read_text()


@pytest.mark.parametrize("written", ["filters.h5", "train.h5", "model.h5", "test.h5"])
@pytest.mark.parametrize("locks", [True, pytest.param(False, marks=needs_posix)])
def test_two_runs_in_one_folder_never_report_each_others_score(made, monkeypatch, written, locks):
    images, labels = stripes()
    shifted = write_npz("shifted.npz", images, (labels + 1) % 3)
    other_test = write_npz("other.npz", *stripes(4, seed=2))
    real_acquire = FileLock.acquire
    second_runs = []
    has_ended_or_waits = threading.Event()

    def acquire(lock, blocking=True):
        if not locks:
            raise OSError(errno.ENOLCK, "No locks available")
        if blocking:
            has_ended_or_waits.set()
        real_acquire(lock, blocking=blocking)

    def start_second_run():
        second_runs.append(pool.submit(api.run, shifted, other_test, **SMALL, seed=1, smooth=2))
        second_runs[0].add_done_callback(lambda _: has_ended_or_waits.set())
        assert has_ended_or_waits.wait(100)

    monkeypatch.setattr(FileLock, "acquire", acquire)
    step = f"wrote hybridnet-run/{written}"
    with ThreadPoolExecutor(1) as pool, when_run_says(step, start_second_run):
        if locks:
            assert api.run(made.folder, made.test, **SMALL)["accuracy"] == 1
        else:
            with pytest.raises(HybridNetError, match=r"another job .* --workdir"):
                api.run(made.folder, made.test, **SMALL)
        assert second_runs[0].result()["accuracy"] == 0


def test_holdout_0_trains_on_everything_and_scores_nothing(made):
    keys = api.run(made.folder, **SMALL, holdout=0.25).keys()
    scores = api.run(made.folder, **SMALL, holdout=0, report="r.html")
    assert scores.keys() == keys
    assert (scores["accuracy"], scores["count"], scores["train_count"]) == (None, 0, 24)
    assert len(dataset("hybridnet-run/train.h5", "ids")) == 24
    names = ["earlier", "filters.h5", "groups.h5", "model.h5", "train.h5"]
    assert sorted(os.listdir("hybridnet-run")) == names


def test_real_valued_features_do_not_depend_on_the_threads():
    source = write_npz("x.npz", *stripes(110))
    filters = api.learn_filters(source, "f.h5", reduce=20, num_filters="4,6")
    one, five = (api.extract(source, filters, f"{n}.h5", threads=n) for n in (1, 5))
    np.testing.assert_array_equal(dataset(one, "features"), dataset(five, "features"))
