"""Small things in large images: KolektorSDD, and how time and memory grow."""

import csv
import json
import shutil
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Bench, Result, cost, hybridnet, main, measure, table
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.runtime.threads import in_threads, limit_threads
from hybridnet_cli.store.models import load_model
from hybridnet_cli.store.predictions import read_predictions

MAX_DISTANCE = 16  # A point within this many pixels of a crack's box is on the crack.


def _manifest(bench: Bench) -> Path:
    zipfile.ZipFile(bench.data / "real/ksdd.zip").extractall(bench.work / "ksdd")
    return bench.work / "ksdd/ksdd.csv"


def _share_located(model_path: Path, manifest: Path) -> float:
    """Return the share of the cracked images whose hottest point is near one of their boxes."""
    rows = list(csv.DictReader(manifest.open()))
    images = open_images(manifest)
    model = load_model(model_path)

    def is_located(index: int) -> bool:
        [heat_map] = model.explain(images[index : index + 1], ["defective"])
        point = np.array(heat_map.strongest_point or (-99, -99))
        boxes = np.array(rows[index]["boxes"].replace(";", " ").split(), int).reshape(-1, 2, 2)
        offsets = point.clip(boxes[:, 0], boxes[:, 1]) - point
        return np.hypot(offsets[:, 0], offsets[:, 1]).min() <= MAX_DISTANCE

    cracked = [index for index, row in enumerate(rows) if row["boxes"]]
    with limit_threads(None):
        return float(np.mean(list(in_threads(is_located, cracked))))


def _auc_without_copies(predictions_path: Path, manifest: Path) -> float:
    images = open_images(manifest)
    predictions = read_predictions(predictions_path)
    assert predictions.probabilities is not None
    _, firsts, counts = np.unique(images.digests(), return_index=True, return_counts=True, axis=0)
    singles = firsts[counts == 1]
    is_first_class = images.labels[singles] == predictions.classes[0]
    return roc_auc_score(is_first_class, predictions.probabilities[singles, 0])


def cracks(bench: Bench) -> str:
    """Cross-validate on KolektorSDD by item, without and with a pretrained network."""
    manifest = _manifest(bench)
    work = bench.work / "run"

    def run_afresh(flags: list[str]) -> Result:
        shutil.rmtree(work, ignore_errors=True)
        command = hybridnet("run", manifest, "--groups=item", "--workdir", work, "--json", *flags)
        measured = measure(command)
        result = json.loads(measured.pop("output")) | measured
        result["near"] = _share_located(work / "model.h5", manifest)
        result["single"] = _auc_without_copies(work / "preds.h5", manifest)
        return result

    variants = {"no options": [], "`--pretrained resnet18`": ["--pretrained=resnet18"]}
    rows = []
    for name, flags in variants.items():
        result = bench.remembered(["ksdd", *flags], partial(run_afresh, flags))
        (hits, missed), (alarms, good) = result["confusion"]
        auc = f"{result['auc']:.3f} ({result['single']:.3f})"
        counts = f"{hits} of {hits + missed}", f"{alarms} of {alarms + good}"
        rows.append([name, auc, *counts, f"{result['near']:.0%}", *cost(result)])
    titles = "AUC", "cracks found", "false alarms", "hottest point on the crack", "time", "memory"
    return table(["", *titles], rows)


def _photographs(folder: Path, count: int, size: tuple[int, int]) -> Path:
    """Write JPEGs of smooth random colours with grain. Every second image has a dark spot."""
    random = np.random.default_rng(0)
    grain = random.integers(0, 30, (*size, 1), "u1")
    for number in range(count):
        coarse = Image.fromarray(random.integers(80, 160, (8, 8, 3), "u1"))
        pixels = np.asarray(coarse.resize(size[::-1])) + np.roll(grain, 7 * number, 0)
        y, x = (random.integers(side - 30) for side in size)
        pixels[y : y + 30, x : x + 30] //= 1 + number % 2
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number % 2}/{number}.jpg")
    return folder


def growth(bench: Bench) -> str:
    """Time `extract` with the window view alone, at full size, and `run` on large photographs."""
    work = bench.work / "growth"
    shutil.rmtree(work, ignore_errors=True)
    sets = [(100, (400, 500)), (400, (400, 500)), (8, (3648, 5472))]
    folders = [_photographs(work / str(count), count, size) for count, size in sets]
    measure(hybridnet("learn-filters", folders[0], "--net=windows", "--out", work / "filters.h5"))

    rows = []
    for (count, size), folder in zip(sets, folders, strict=True):
        words = "extract", folder, "--filters", work / "filters.h5", "--out", f"{folder}.h5"
        megapixels = size[0] * size[1] / 1e6
        rows.append(["`extract`", f"{count:,}", f"{megapixels:.2g}", *cost(bench.stage(*words))])
    result = bench.stage("run", folders[-1], "--workdir", work / "run")
    rows.append(["`run`", *rows[-1][1:3], *cost(result)])
    return table(["", "images", "megapixels each", "time", "memory"], rows)


if __name__ == "__main__":
    main("results.md", [cracks, growth])
