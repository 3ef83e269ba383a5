"""What the commands print can be taken at its word."""

import logging
import shlex
from pathlib import Path

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import SettingsError
from hybridnet_cli.commands.job import READING_SETTINGS, started
from hybridnet_cli.runtime.threads import collect
from tests.support import SMALL, hybridnet, stripes, write_folder


def test_the_score_is_the_probability_of_its_label(made):
    predictions = api.classify(made.test, made.model, "p.h5")
    assert predictions.scores.min() < 0
    expected = -np.sort(-predictions.probabilities)[:, :2]
    for command in ("classify", made.test, "--model", made.model), ("dump", "p.h5"):
        lines = hybridnet(*command, "--top", 2).stdout.splitlines()
        header, *rows = (line.split("\t") for line in lines)
        columns = [header.index("score"), header.index("score_2")]
        np.testing.assert_allclose(np.array(rows)[:, columns].astype(float), expected, atol=1e-4)


@pytest.mark.parametrize("command", ["audit", "classify", "suggest", "run"])
def test_an_advised_command_runs_whatever_the_flags_were(command, made):
    images, labels = stripes()
    write_folder(Path("set/train"), images, labels)
    write_folder(Path("set/test"), images[::-1], labels)
    rows = [f"train/{label}/{n:03}.png,{label if n else ''}\n" for n, label in enumerate(labels)]
    Path("l.csv").write_text("".join(["file,kind\n", *rows]))
    flags = dict(
        labels="l.csv",
        split="train",
        class_level=1,
        dataset="x",
        shape="12x12",
        label_column="kind",
        task="classes",
        encoding="cp1252",
        join_channels=False,
        plane="max",
        on_error="skip",
        max_pixels=1000,
    )
    assert set(flags) == set(READING_SETTINGS)
    arguments = ["set", "--model", made.model] if command == "classify" else ["set"]
    with started("run", flags | SMALL) as job:
        hybridnet(*shlex.split(job.suggest_command(command, arguments))[1:])


def test_a_folder_or_an_array_is_not_taken_for_a_file(made):
    words = "classify", made.test, "--model", made.model, "--out", "sorted/"
    assert "sorted/: this names a folder" in hybridnet(*words, status=2).stderr
    assert not Path("sorted").exists()
    images = stripes()[0]
    with pytest.raises(SettingsError, match="for arrays of images, use ImageClassifier"):
        api.plot("heatmap", made.model, images=images)
    with pytest.raises(SettingsError, match="for arrays of images"):
        api.run(made.folder, images)


def test_progress_that_starts_again_is_numbered(monkeypatch, caplog):
    monkeypatch.setattr("hybridnet_cli.runtime.progress.SECONDS_BETWEEN_LINES", 0)
    with started("run", {}), caplog.at_level(logging.INFO, "hybridnet"):
        for _ in range(2):
            collect(np.array, 4, 4, "reading")
    assert caplog.messages == ["reading: 4 of 4 images", "reading, pass 2: 4 of 4 images"]


def test_audit_and_suggest_keep_their_own_embeddings():
    folder = write_folder(Path("set"), *stripes())
    inodes = []
    for _ in range(2):
        api.audit(folder)
        api.suggest(folder, unlabelled=folder, count=2)
        inodes.append({path: path.stat().st_ino for path in Path("hybridnet-run").glob("*.h5")})
    assert inodes[0] == inodes[1]
    assert len(inodes[0]) == 2
