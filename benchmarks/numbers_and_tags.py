"""Numbers and tags on coffee leaves, beside a ridge on the features of DINOv2-small."""

import csv
import json
import shutil
from operator import itemgetter
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import RidgeCV
from sklearn.metrics import f1_score, mean_absolute_error, r2_score, roc_auc_score
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.harness import Bench, Result, cost, hybridnet, main, measure, table
from benchmarks.rivals import embed

COLUMNS = {"classes": "severity", "numbers": "severity", "tags": "diseases"}  # by task
ROUNDS = 5


def leaves_folder(bench: Bench) -> Path:
    """Return the folder of the leaves."""
    return next(bench.unpacked("tasks/leaves.zip").rglob("train.csv")).parent


def run(bench: Bench, task: str, *flags: str) -> Result:
    """Measure `hybridnet run` from scratch."""
    workdir = bench.work / "run"
    shutil.rmtree(workdir, ignore_errors=True)
    flags = "--task", task, "--label-column", COLUMNS[task], *flags
    result = measure(hybridnet("run", leaves_folder(bench), "--workdir", workdir, "--json", *flags))
    return json.loads(result.pop("output")) | result


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray, list[set[str]]]:
    """Return the DINOv2 features, the severities and the diseases of a split's leaves."""
    with open(folder / f"{split}.csv") as file:
        rows = list(csv.DictReader(file))
    pixels = np.array([Image.open(folder / row["path"]) for row in rows], np.float32) / 255
    severities = np.array([row["severity"] for row in rows], float)
    diseases = [set(row["diseases"].split(";")) - {"none"} for row in rows]
    return embed(pixels.transpose(0, 3, 1, 2)), severities, diseases


def ridge(train: np.ndarray, targets: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return leave-one-out predictions of the training set, and predictions of the test set."""
    penalties = np.logspace(-4, 1, 11)
    model = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True)
    model.fit(train, targets)
    held_out = model.cv_results_[..., np.flatnonzero(penalties == model.alpha_)[0]]
    return held_out, model.predict(test)


def dinov2_ridge(folder: Path) -> Result:
    """Score the rival. Its interval and its thresholds are set by the same rules as ours."""
    train, train_values, train_tags = read_split(folder, "train")
    test, test_values, test_tags = read_split(folder, "test")

    limits = train_values.min(), train_values.max()
    held_out, values = (part.clip(*limits) for part in ridge(train, train_values, test))
    half_width = np.quantile(abs(held_out - train_values), 0.9 * (1 + 1 / len(train)))

    binarizer = MultiLabelBinarizer()
    has_tag = binarizer.fit_transform(train_tags)
    truth = binarizer.transform(test_tags)
    held_out, scores = ridge(train, has_tag.astype(float), test)
    cuts = list(map(np.quantile, held_out.T, 1 - has_tag.mean(axis=0)))
    return {
        "r2": r2_score(test_values, values),
        "mae": mean_absolute_error(test_values, values),
        "coverage": np.mean(abs(values - test_values) <= half_width),
        "macro_auc": roc_auc_score(truth, scores),
        "macro_f1": f1_score(truth, scores > cuts, average="macro"),
    }


def leaves(bench: Bench) -> str:
    """Score the severity as a number, and the diseases as tags."""

    def ours(*flags: str) -> Result:
        return bench.remembered(
            ["leaves", flags], lambda: run(bench, "numbers", *flags) | run(bench, "tags", *flags)
        )

    results = {
        "hybridnet": ours(),
        "with `--pretrained dinov2-small`": ours("--pretrained=dinov2-small"),
        "a ridge on DINOv2-small": bench.remembered(
            "ridge", lambda: dinov2_ridge(leaves_folder(bench))
        ),
    }
    formats = {"r2": ".3f", "mae": ".3f", "coverage": ".1%", "macro_auc": ".3f", "macro_f1": ".3f"}
    rows = [
        [name, *(format(result[key], spec) for key, spec in formats.items())]
        for name, result in results.items()
    ]
    return table(["", "R²", "mean error", "coverage", "mean AUC", "mean F1"], rows)


def leaves_cost(bench: Bench) -> str:
    """Time the three tasks in turns, on the same images."""
    rounds = [
        {task: bench.remembered([task, number], lambda t=task: run(bench, t)) for task in COLUMNS}
        for number in range(ROUNDS)
    ]
    best = {task: min((one[task] for one in rounds), key=itemgetter("seconds")) for task in COLUMNS}
    rows = []
    for task, result in best.items():
        ratios = [f"{result[key] / best['classes'][key]:.2f}" for key in ("seconds", "gib")]
        rows.append([task, *cost(result), *ratios])
    header = ["task", "time", "memory", "time, relative to classes", "memory, relative to classes"]
    return table(header, rows)


if __name__ == "__main__":
    main("results.md", [leaves, leaves_cost])
