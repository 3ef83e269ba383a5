"""Counts for each group, and comparisons of two models."""

import csv
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli.tasks.calibration import Calibration
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.tasks.comparison import compare
from hybridnet_cli.tasks.shares import shares_by_group
from hybridnet_cli.validation.held_out import HeldOutScores
from tests.support import RELEASED, SMALL, hybridnet, stripes, write_folder


def test_each_folder_is_counted_with_its_unlabelled_images(made):
    model = api.run(made.folder, **SMALL, holdout=0)["model"]
    images = stripes(4, seed=3)[0]
    write_folder(Path("slides"), images, ["=one"] * 6 + ["two"] * 6)
    Image.fromarray(images[0] * 0).save("slides/two/blank.png")
    printed = hybridnet("classify", "slides", "--model", model, "--per-group").stdout
    header, *rows = csv.reader(io.StringIO(printed), delimiter="\t")
    assert header == ["group", "class", "count", "share", "low", "high"]
    assert [row[1] for row in rows] == ["0", "1", "2", "0", "1", "2", ""]
    assert [int(row[2]) for row in rows] == [4, 2, 0, 0, 2, 4, 1]
    assert [row[0] for row in rows] == ["slides/=one"] * 3 + ["slides/two"] * 4
    share, low, high = np.array([row[3:] for row in rows], float).T
    np.testing.assert_allclose(share, [4 / 6, 2 / 6, 0, 0, 2 / 7, 4 / 7, 1 / 7], atol=0.03)
    assert (low <= share).all() and (share <= high).all()
    assert high[3] >= 0.14  # The image with no label may be of this class.

    named = api.classify("slides", model, "n.csv", per_group=True, group_pattern="(one|two)")
    assert {row.group for row in named.shares} == {"one", "two"}
    assert list(named.to_pandas().group[:1]) == ["one"]
    assert Path("n.csv").read_text().startswith("group,class")


def test_a_model_that_does_not_know_its_training_mix_only_counts():
    released = RELEASED / "v2"
    predictions = api.classify(released / "images.npz", released / "svm.h5", per_group=True)
    assert "plain counts" in predictions.notes[-1]
    counts = [row.count for row in predictions.shares]
    assert [row.share * len(predictions.ids) for row in predictions.shares] == counts


def test_shares_beat_counting_and_their_intervals_hold():
    random = np.random.default_rng(0)

    def scores_of(labels):
        return 1.5 * np.eye(3)[labels] + random.normal(size=(len(labels), 3))

    errors_of_shares = []
    errors_of_counting = []
    intervals_hold = []
    for _ in range(40):
        trained = np.arange(45) % 3
        calibration = Calibration.fit(HeldOutScores(np.arange(45), scores_of(trained), trained))
        labels = random.choice(3, 50, p=random.dirichlet([0.4] * 3))
        scores = scores_of(labels)
        predictions = api.Predictions(
            ids=["a/x"] * 50,
            task=Classes(["0", "1", "2"]),
            scores=scores,
            truth=[""] * 50,
            probabilities=calibration.probabilities(scores),
        )

        true_shares = np.bincount(labels, minlength=3) / 50
        rows = shares_by_group(predictions, calibration, 0)
        for row, true_share in zip(rows, true_shares, strict=True):
            errors_of_shares.append(abs(row.share - true_share))
            errors_of_counting.append(abs(row.count / 50 - true_share))
            intervals_hold.append(row.low <= true_share <= row.high)

    assert np.mean(errors_of_shares) < 0.8 * np.mean(errors_of_counting)
    assert np.mean(intervals_hold) >= 0.9


def test_two_models_are_scored_on_what_neither_trained_on(made):
    images, labels = stripes(10, seed=4)
    wrong = write_folder(Path("wrong"), images[::5], np.roll(labels[::5], 2))
    old = api.run(wrong, **SMALL, holdout=0)
    test = write_folder(Path("test"), images, labels)
    shutil.copy(next(made.folder.glob("0/*")), "test/0/trained.png")
    words = "evaluate", test, "--model", old["model"], "--model", made.model
    scores = json.loads(hybridnet(*words, "--json").stdout)
    comparison = scores["comparison"]
    first, second = scores["models"]
    assert first["count"] == second["count"] == 31 - scores["left_out"] <= 24
    [remark] = [note for note in scores["notes"] if "left out" in note]
    assert f"left out {scores['left_out']} of its 31 images" in remark
    assert comparison["difference"] == second["accuracy"] - first["accuracy"] == 1
    assert len(comparison["fixed"]) == first["count"] and not comparison["broken"]
    assert "The new model is better, by more than luck." in hybridnet(*words).stdout
    assert "takes one model" in hybridnet(*words, "--reject", status=2).stderr
    assert api.evaluate(test, [made.model, old["model"]])["left_out"] == scores["left_out"]
    assert "could be luck" in api.evaluate(test, [made.model] * 2)["comparison"]["verdict"]


def test_the_paired_interval_counts_groups():
    ids = [str(index) for index in range(60)]
    ten_wrong = np.eye(2)[[1] * 10 + [0] * 50]
    old = api.Predictions(ids, Classes(["a", "b"]), ten_wrong, truth=["a"] * 60)
    new = replace(old, scores=np.eye(2)[[0] * 60])
    low, _ = compare(old, new)["difference_interval"]
    assert low > 0

    # If the ten fixed images are one group, the gain could be luck.
    groups = [str(index // 10) for index in range(60)]
    low, _ = compare(old, replace(new, groups=groups))["difference_interval"]
    assert low < 0
