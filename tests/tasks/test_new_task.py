"""A task that the core has never heard of trains, saves, predicts and is scored."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli.learn.training import cross_validate, train
from hybridnet_cli.store.models import save_model
from hybridnet_cli.tasks.choosing import TASKS
from hybridnet_cli.tasks.scoring import score
from tests.learn.support import prepare
from tests.support import hybridnet, stripes, write_npz
from tests.tasks.angles import Angles


def gratings(seed):
    """Return 40 gratings, each at another angle, and those angles in half turns."""
    pixels, steps = stripes(1, (20, 20), classes=80, seed=seed)
    return pixels[:40], steps[:40] / 80


def test_one_class_and_one_line_add_a_task(monkeypatch):
    monkeypatch.setitem(TASKS, Angles.name, Angles)
    bank, targets, recipe = prepare(*gratings(0), Angles(["value", "low", "high"]))
    held_out = score("X", cross_validate(bank, targets, recipe, targets.folds.k_fold(5)))
    assert held_out["task"] == "angles"
    assert held_out["mae"] < 0.03  # Always answering with the median would give 0.125.

    save_model(train(bank, targets, recipe), Path("model.h5"))
    pixels, angles = gratings(1)
    write_npz("new.npz", pixels, angles)
    header, *lines = hybridnet("classify", "new.npz", "--model", "model.h5").stdout.splitlines()
    assert header == "id\tvalue\tlow\thigh"
    _, low, high = np.array([line.split("\t")[1:] for line in lines], float).T
    assert np.mean((low <= angles) & (angles <= high)) >= 0.8

    api.classify("new.npz", "model.h5", "preds.h5", reject=False)
    assert api.evaluate("preds.h5", groups="none")["mae"] < 0.03


@pytest.fixture
def chooses_angles(monkeypatch):
    """Register the task, and have `run` choose it."""
    task = Angles(["value", "low", "high"])
    monkeypatch.setitem(TASKS, Angles.name, Angles)
    run_module = import_module("hybridnet_cli.commands.run")
    monkeypatch.setattr(run_module, "choose_task", lambda images, *_: (task, images))
    write_npz("train.npz", *gratings(0))
    write_npz("new.npz", *gratings(1))


@pytest.mark.parametrize("features", [["--effort", "2"], ["--block", "10"]])
def test_run_and_evaluate_summarise_a_new_task(features, chooses_angles):
    flags = "--groups", "none", "--report", "report.html", "--force"
    summary = hybridnet("run", "train.npz", "--workdir", "w", *features, *flags).stdout
    assert "mean error " in summary
    assert "the angle is off by 0.0" in Path("report.html").read_text()
    assert "mean error " in hybridnet("evaluate", "new.npz", "--model", "w/model.h5", *flags).stdout
    with pytest.raises(api.HybridNetError, match="no estimator predicts angles"):
        api.load("w/model.h5")


def test_a_head_that_learns_only_classes_is_refused(chooses_angles):
    with pytest.raises(api.SettingsError, match="only the SVM with --loss squares"):
        api.run("train.npz", head="knn")
