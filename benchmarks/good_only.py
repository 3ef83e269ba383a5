"""Inspection from good images alone, beside PatchCore; and with faults of an unseen kind."""

import csv
import json
import shutil
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

import hybridnet_cli as api
from benchmarks.harness import Bench, main, measure, table

SETS = "cookies", "glass_fibre", "toy_figures", "ksdd"
TRAINING_ITEMS = 10  # of ksdd's 50
NEAR = 8  # pixels


def laid_out(bench: Bench, name: str) -> Path:
    """In the layout of MVTec AD."""
    if (folder := bench.work / "good_only" / name).exists():
        return folder
    if name != "ksdd":
        zipfile.ZipFile(bench.data / f"good_only/{name}.zip").extractall(folder)
        return folder
    archive = zipfile.ZipFile(bench.data / "real/ksdd.zip")
    for row in csv.DictReader(archive.read("ksdd.csv").decode().splitlines()):
        trained, path = int(row["item"][4:]) <= TRAINING_ITEMS, Path(row["path"])
        if trained and row["label"] != "good":
            continue
        (out := folder / ("train" if trained else "test") / path).parent.mkdir(
            parents=True, exist_ok=True
        )
        out.write_bytes(archive.read(row["path"]))
        if row["boxes"]:
            mask = Image.new("L", Image.open(out).size)
            for box in np.array(row["boxes"].replace(";", " ").split(), int).reshape(-1, 4):
                mask.paste(255, tuple(box))
            (masks := folder / "ground_truth" / path.parent).mkdir(parents=True, exist_ok=True)
            mask.save(masks / f"{path.stem}_mask.png")
    return folder


def share_located(folder: Path, model: str) -> float | None:
    """Of the faults that have a mask, those on which the point of --where lies."""
    masks = sorted(folder.glob("ground_truth/*/*"))
    images = [next(folder.glob(f"test/{m.parent.name}/{m.stem[:-5]}.*")) for m in masks]
    if not images:
        return None
    hits = []
    for mask, (x, y) in zip(masks, api.classify(images, model, where=True).points, strict=True):
        marked = np.argwhere(np.asarray(Image.open(mask).convert("L")) > 127)
        hits.append(np.hypot(*(marked - (y, x)).T).min(initial=np.inf) <= NEAR)
    return float(np.mean(hits))


def good_only(bench: Bench) -> str:
    def scored(folder: Path, flags: dict) -> dict:
        scores = api.run(folder, workdir=bench.work / "run", **flags)
        return scores["pass_fail"] | {"located": share_located(folder, scores["model"])}

    rows = []
    for flags in {}, {"pretrained": "resnet18"}:
        for folder in (laid_out(bench, name) for name in SETS):
            result = bench.remembered([folder, flags], lambda f=folder, g=flags: scored(f, g))
            shares = (result[key] for key in ("recall", "false_alarms", "located"))
            cells = ["" if share is None else f"{share:.0%}" for share in shares]
            rows.append(
                [folder.name, flags.get("pretrained", "none"), f"{result['auc']:.3f}", *cells]
            )
    return table(
        ["set", "network", "AUC", "faults found", "false alarms", "point on the fault"], rows
    )


def beside_patchcore(bench: Bench) -> str:
    """Seconds within a warm process, on both sides."""

    def both(folder: Path) -> dict:
        rival = json.loads(
            measure([sys.executable, "-m", "benchmarks.patchcore", folder])["output"]
        )
        for _ in range(2):
            shutil.rmtree(work := bench.work / "run", ignore_errors=True)
            start = time.perf_counter()
            model = api.run(folder / "train", workdir=work)["model"]
            trained, count = time.perf_counter(), len(api.classify(folder / "test", model).ids)
            judging = (time.perf_counter() - trained) / count
        return rival | {"our_training": trained - start, "our_judging": judging}

    rows = []
    for folder in (laid_out(bench, name) for name in SETS):
        result = bench.remembered([folder, "patchcore"], lambda folder=folder: both(folder))
        row = [folder.name, f"{result['auc']:.3f}"]
        for work, factor, unit in ("training", 1, "s"), ("judging", 1000, "ms"):
            ours, its = factor * result[f"our_{work}"], factor * result[work]
            row.append(f"{ours:.1f} against {its:.1f} {unit}: {ours / its:.2f}")
        rows.append(row)
    return table(["set", "PatchCore's AUC", "training", "judging an image"], rows)


def unseen_kinds(bench: Bench) -> str:
    """Each kind of fault is left out of training in turn."""
    rows = []
    for name, normal in ("crc_histology", "healthy"), ("brain_mri", "notumor"):
        zipfile.ZipFile(bench.data / f"real/{name}.zip").extractall(folder := bench.work / name)
        paths = {kind.name: sorted(kind.iterdir()) for kind in folder.iterdir()}
        test = [path for kind in paths.values() for path in kind[1::2]]

        def without(unseen: str, paths=paths, test=test, normal=normal) -> dict:
            train = [path for kind in paths.keys() - {unseen} for path in paths[kind][::2]]
            model = api.run(sorted(train), normal=normal, holdout=0, workdir=bench.work / "run")[
                "model"
            ]
            answers = api.classify(test, model)
            labels, truth = np.array(answers.labels), np.array(answers.truth)
            known = ~np.isin(truth, [normal, unseen])
            shares = labels[truth == unseen] != normal, labels[truth == unseen] == "anomaly"
            shares += labels[known] == truth[known], labels[truth == normal] != normal
            return {"shares": [float(share.mean()) for share in shares]}

        kinds = sorted(paths.keys() - {normal})
        results = [bench.remembered([name, k], lambda k=k: without(k))["shares"] for k in kinds]
        rows.append([name, *(f"{share:.0%}" for share in np.mean(results, axis=0))])
    header = "set", "unseen kind fails", "as `anomaly`", "known kinds named right", "false alarms"
    return table(header, rows)


if __name__ == "__main__":
    main("results.md", [good_only, beside_patchcore, unseen_kinds])
