"""The command line: its stages, settings, messages, help and exit status."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hybridnet_cli.runtime.paths import with_slashes
from hybridnet_cli.settings.commands import declared
from tests.support import COMMAND, SAMPLE, SMALL, flags, hybridnet, stripes, write_npz


@pytest.mark.slow
def test_the_first_run_gives_a_model_that_classifies_a_png():
    command = "run", SAMPLE / "train", "--test", SAMPLE / "test", "--effort=2", "--json"
    scores = json.loads(hybridnet(*command).stdout)
    assert scores["count"] + scores["left_out"] == 150
    assert scores["left_out"] < 6  # A few are near-duplicates of training images.
    assert scores["accuracy"] > 0.7
    picture = min((SAMPLE / "test/trouser").iterdir())
    header, row = hybridnet("classify", picture, "--model", scores["model"]).stdout.splitlines()
    assert header == "id\tlabel\tscore"
    assert row.split("\t")[:2] == [str(picture), "trouser"]
    again = hybridnet(*command)
    assert json.loads(again.stdout) == scores
    assert "wrote" not in again.stderr


def test_the_stages_one_by_one(made):
    hybridnet("learn-filters", made.folder, "--out", "f.h5", *flags(SMALL))
    hybridnet("extract", made.folder, "--filters", "f.h5", "--out", "train.h5")
    hybridnet("extract", made.test, "--filters", "f.h5", "--out", "test.h5")
    hybridnet("train-svm", "train.h5", "--out", "m.h5")
    assert hybridnet("classify", "test.h5", "--model", "m.h5", "--out", "p.h5").stdout == ""
    scores = json.loads(hybridnet("evaluate", "p.h5", "--json").stdout)
    assert (scores["count"], scores["accuracy"], scores["error"]) == (15, 1, 0)
    assert "100.00% (95% interval" in hybridnet("evaluate", made.test, "--model", "m.h5").stdout
    facts = json.loads(hybridnet("info", "m.h5", "--json").stdout)
    assert (facts["kind"], facts["format_version"], facts["classes"]) == ("model", 4, list("012"))
    table = hybridnet("classify", "test.h5", "--model", "m.h5", "--top", 2, "--limit", 3).stdout
    assert [len(line.split("\t")) for line in table.splitlines()] == [5] * 4


def test_flags_beat_variables_beat_the_config_beats_the_preset(made, tmp_path):
    (tmp_path / "c.toml").write_text(
        'preset = "digits"\nblock = 5\npatch = [5, 5]\noverlap = 0.1\nc = 2\n'
    )
    variables = os.environ | {"HYBRIDNET_BLOCK": "6", "HYBRIDNET_OVERLAP": "0.2"}
    hybridnet(
        "learn-filters", made.test, "-o", "f.h5", "--config=c.toml", "--block=4", env=variables
    )
    branch = json.loads(hybridnet("info", "f.h5", "--json").stdout)["settings"]["branches"][0]
    chosen = [branch[name] for name in ("block", "overlap", "patch", "num_filters")]
    assert chosen == [[4, 4], 0.2, [[5, 5], [5, 5]], [9, 8]]


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("run nowhere", 1, "nowhere: there is no such file"),
        ("run empty", 1, "empty: there are no images"),
        ("tune one.npz -o t.toml", 1, "one.npz: all its images are of one class"),
        ("tune bare.npz -o t.toml", 1, "bare.npz: 24 of its 24 images have no label"),
        ("run {folder} --test bare.npz", 1, "bare.npz: the images have no labels"),
        ("run {folder} --patch 15", 2, "patch of 15x15 is larger"),
        ("run {folder} --patch 3 --num-filters 30,8", 2, "30 filters"),
        ("run {folder} --overlap half", 2, "--overlap must be"),
        ("extract broken --filters {filters} -o out.h5", 1, "broken/a/1.png"),
        ("extract {folder} --filters one.npz -o out.h5", 1, "one.npz: this is not an HDF5 file"),
        ("extract {folder} --filters cut.h5 -o out.h5", 1, "cut.h5: the file is damaged"),
        ("train-svm {filters} -o out.h5", 1, "filters.h5: this is a filters file"),
        ("classify {folder} --model {store}", 1, "train.h5: this is a feature store"),
        (
            "learn-filters {model} -o out.h5",
            1,
            "model.h5: this is a model (from run or a train command); expected images",
        ),
        (
            "classify {store} --model {model} -o p.json",
            2,
            "p.json: hybridnet cannot write this kind",
        ),
        (
            "classify {store} --model {model} -o p.xlsx",
            2,
            "p.xlsx: hybridnet cannot write this kind",
        ),
        ("evaluate {store}", 2, "add --model"),
        ("learn-filters {folder} -o one.npz/out.h5", 1, "one.npz/out.h5: it cannot be written"),
        ("learn-filters {folder} -o empty", 2, "empty: this names a folder"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(made, tmp_path, command, status, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken/a").mkdir(parents=True)
    (tmp_path / "broken/a/1.png").write_bytes((made.folder / "0/000.png").read_bytes()[:90])
    (tmp_path / "cut.h5").write_bytes(made.filters.read_bytes()[:3000])
    write_npz("one.npz", stripes()[0], np.zeros(24))
    write_npz("bare.npz", stripes()[0])
    before = set(tmp_path.rglob("*"))

    words = [word.format(**vars(made)) for word in command.split()]
    done = hybridnet("-q", *words, status=status)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert message in with_slashes(done.stderr)
    assert set(tmp_path.rglob("*")) == before


def test_a_closed_pipe_ends_quietly(made):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "classify", made.store, "--model", made.model]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_help_imports_nothing_heavy():
    code = "import sys, hybridnet_cli.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "numba", "torch", "sklearn", "h5py"} & set(loaded)


def test_training_images_are_scored_only_on_request(made):
    words = "run", made.folder, "--test", made.folder, *flags(SMALL)
    assert "nothing is left to score" in hybridnet(*words, status=1).stderr
    assert "24 of its 24 images were trained on" in hybridnet(*words, "--groups=none").stderr


def test_help_starts_with_what_most_people_need():
    sections = hybridnet("run", "--help").stdout.split("Options:\n")[1].split("\n\n")
    first_flags = re.findall("^  (--[a-z-]+)", sections[0], re.MULTILINE)
    assert first_flags[:3] == ["--test", "--labels", "--groups"]
    counts = [len(re.findall("^  -", section, re.MULTILINE)) for section in sections]
    assert max(counts) <= 14
    assert sum(counts) == len(declared("run")) + len(["--test", "--json", "--help"])
    assert "hybridnet run photos" in hybridnet("--help").stdout.split("Options:")[0]


SIGNAL_IN_A_FINALISER = """
import signal, time
from hybridnet_cli import __main__
from hybridnet_cli.cli import main

class Dropped:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def command(prog_name):
    Dropped()
    time.sleep(5)

main.hybridnet = command
__main__.main()
"""


def test_a_signal_that_arrives_in_a_finaliser_still_ends_the_command():
    done = subprocess.run([sys.executable, "-c", SIGNAL_IN_A_FINALISER], capture_output=True)
    assert (done.returncode, done.stderr) == (143, b"")


def test_a_path_that_the_shell_split_at_a_space_gets_a_hint():
    Path("my photos").mkdir()
    assert "put quotes around" in hybridnet("run", "my", "photos", status=1).stderr
    assert "put quotes around" not in hybridnet("run", "my", "pictures", status=1).stderr
