"""Inspection from good images alone, beside PatchCore; and with faults of an unseen kind."""

import csv
import json
import shutil
import sys
import time
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import hybridnet_cli as api
from benchmarks.harness import Bench, Result, main, measure, table

SETS = "cookies", "glass_fibre", "toy_figures", "ksdd"
TRAINING_ITEMS = 10  # of ksdd's 50
MAX_DISTANCE = 8  # A point within this many pixels of a fault's mask is on the fault.


def laid_out(bench: Bench, name: str) -> Path:
    """Unpack a set in the layout of MVTec AD, and return its folder."""
    folder = bench.work / "good_only" / name
    if folder.exists():
        return folder
    if name == "ksdd":
        _lay_out_ksdd(zipfile.ZipFile(bench.data / "real/ksdd.zip"), folder)
    else:
        zipfile.ZipFile(bench.data / f"good_only/{name}.zip").extractall(folder)
    return folder


def _lay_out_ksdd(archive: zipfile.ZipFile, folder: Path) -> None:
    for row in csv.DictReader(archive.read("ksdd.csv").decode().splitlines()):
        is_trained = int(row["item"][4:]) <= TRAINING_ITEMS
        if is_trained and row["label"] != "good":
            continue
        path = Path(row["path"])
        out = folder / ("train" if is_trained else "test") / path
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(archive.read(row["path"]))

        if row["boxes"]:
            mask = Image.new("L", Image.open(out).size)
            for box in np.array(row["boxes"].replace(";", " ").split(), int).reshape(-1, 4):
                mask.paste(255, tuple(box))
            masks = folder / "ground_truth" / path.parent
            masks.mkdir(parents=True, exist_ok=True)
            mask.save(masks / f"{path.stem}_mask.png")


def share_located(folder: Path, model: str) -> float | None:
    """Return the share of the faults with a mask on which the point of --where lies."""
    masks = sorted(folder.glob("ground_truth/*/*"))
    if not masks:
        return None
    images = []
    for mask in masks:
        stem = mask.stem.removesuffix("_mask")
        images.append(next(folder.glob(f"test/{mask.parent.name}/{stem}.*")))

    points = api.classify(images, model, where=True).points
    assert points is not None
    hits = []
    for mask, (x, y) in zip(masks, points, strict=True):
        marked = np.argwhere(np.asarray(Image.open(mask).convert("L")) > 127)
        distances = np.hypot(marked[:, 0] - y, marked[:, 1] - x)
        hits.append(distances.min(initial=np.inf) <= MAX_DISTANCE)
    return float(np.mean(hits))


def good_only(bench: Bench) -> str:
    """Score each set, without and with a pretrained network."""

    def score(folder: Path, flags: dict[str, Any]) -> Result:
        scores = api.run(folder, workdir=bench.work / "run", **flags)
        return {**scores["pass_fail"], "located": share_located(folder, scores["model"])}

    rows = []
    for flags in {}, {"pretrained": "resnet18"}:
        for name in SETS:
            folder = laid_out(bench, name)
            result = bench.remembered([folder, flags], partial(score, folder, flags))
            shares = result["recall"], result["false_alarms"], result["located"]
            cells = ["" if share is None else f"{share:.0%}" for share in shares]
            rows.append([name, flags.get("pretrained", "none"), f"{result['auc']:.3f}", *cells])
    header = "set", "network", "AUC", "faults found", "false alarms", "point on the fault"
    return table(header, rows)


def beside_patchcore(bench: Bench) -> str:
    """Time training and judging, within a warm process on both sides."""

    def time_both(folder: Path) -> Result:
        printed = measure([sys.executable, "-m", "benchmarks.patchcore", folder])["output"]
        work = bench.work / "run"
        for _ in range(2):  # The first round only warms the process.
            shutil.rmtree(work, ignore_errors=True)
            start = time.perf_counter()
            model = api.run(folder / "train", workdir=work)["model"]
            trained = time.perf_counter()
            count = len(api.classify(folder / "test", model).ids)
            judging = (time.perf_counter() - trained) / count
        return json.loads(printed) | {"our_training": trained - start, "our_judging": judging}

    rows = []
    for name in SETS:
        folder = laid_out(bench, name)
        result = bench.remembered([folder, "patchcore"], partial(time_both, folder))
        row = [name, f"{result['auc']:.3f}"]
        for step, factor, unit in ("training", 1, "s"), ("judging", 1000, "ms"):
            our_time = factor * result[f"our_{step}"]
            rival_time = factor * result[step]
            row.append(
                f"{our_time:.1f} against {rival_time:.1f} {unit}: {our_time / rival_time:.2f}"
            )
        rows.append(row)
    return table(["set", "PatchCore's AUC", "training", "judging an image"], rows)


def light(bench: Bench) -> str:
    """Count the good test images that fail, or get no label, once they are darker or brighter."""
    gains = 0.5, 0.8, 1, 1.2, 1.6
    rows = []
    for name in SETS:
        folder = laid_out(bench, name)
        model = api.run(folder / "train", holdout=0, workdir=bench.work / "run")["model"]
        images = np.array([Image.open(path) for path in sorted(folder.glob("test/good/*"))])
        row = [name]
        for gain in gains:
            np.save(bench.work / "lit.npy", (gain * images.astype(float)).clip(0, 255).astype("u1"))
            labels = np.array(api.classify(bench.work / "lit.npy", model).labels)
            row.append(f"{np.mean(labels == 'anomaly'):.0%}; {np.mean(labels == ''):.0%}")
        rows.append(row)
    return table(["set", *(f"light ×{gain}" for gain in gains)], rows)


def _score_without(bench: Bench, paths: dict[str, list[Path]], normal: str, unseen: str) -> Result:
    """Train on half the images of every kind but one, and test on the other half of all kinds."""
    train = [path for kind in paths if kind != unseen for path in paths[kind][::2]]
    test = [path for kind in paths for path in paths[kind][1::2]]
    scores = api.run(sorted(train), normal=normal, holdout=0, workdir=bench.work / "run")
    predictions = api.classify(test, scores["model"])

    good = sorted(paths[normal][::2])
    good_alone = api.run(good, normal=normal, holdout=0, workdir=bench.work / "run")["model"]

    labels = np.array(predictions.labels)
    truth = np.array(predictions.truth)
    is_known_fault = ~np.isin(truth, [normal, unseen])
    outcomes = [
        np.array(api.classify(paths[unseen][1::2], good_alone).labels) != normal,
        labels[truth == unseen] != normal,
        labels[truth == unseen] == "anomaly",
        labels[is_known_fault] == truth[is_known_fault],
        labels[truth == normal] != normal,
    ]
    return {"shares": [float(outcome.mean()) for outcome in outcomes]}


def unseen_kinds(bench: Bench) -> str:
    """Leave each kind of fault out of training in turn."""
    rows = []
    for name, normal in ("crc_histology", "healthy"), ("brain_mri", "notumor"):
        folder = bench.work / name
        zipfile.ZipFile(bench.data / f"real/{name}.zip").extractall(folder)
        paths = {kind.name: sorted(kind.iterdir()) for kind in folder.iterdir()}

        shares = []
        for unseen in sorted(paths.keys() - {normal}):
            score = partial(_score_without, bench, paths, normal, unseen)
            shares.append(bench.remembered([name, unseen], score)["shares"])
        rows.append([name, *(f"{share:.0%}" for share in np.mean(shares, axis=0))])
    header = ["set", "new faults found, from good images alone", "with the other kinds known"]
    header += ["as `anomaly`", "known kinds named right", "false alarms"]
    return table(header, rows)


if __name__ == "__main__":
    main("results.md", [good_only, light, beside_patchcore, unseen_kinds])
