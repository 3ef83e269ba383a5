"""Small things in large images: KolektorSDD, and how time and memory grow."""

import csv
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Bench, cost, hybridnet, main, measure, table
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.runtime.threads import in_threads, limit_threads
from hybridnet_cli.store.models import load_model
from hybridnet_cli.store.predictions import read_predictions

NEAR = 16  # pixels
HARD_DRAW = 1, 2, 6, 8, 12, 13, 15, 22, 25, 31, 36, 39, 45, 47, 49, 50  # items


def _manifest(bench: Bench) -> Path:
    zipfile.ZipFile(bench.data / "real/ksdd.zip").extractall(bench.work / "ksdd")
    return bench.work / "ksdd/ksdd.csv"


def _located(model: Path, manifest: Path) -> float:
    """The share of the cracked images whose hottest point is near one of their boxes."""
    rows = list(csv.DictReader(manifest.open()))
    images = open_images(manifest)
    loaded = load_model(model)

    def near(n: int) -> bool:
        [heat_map] = loaded.explain(images[n : n + 1], ["defective"])
        point = np.array(heat_map.strongest_point or (-99, -99))
        boxes = np.array(rows[n]["boxes"].replace(";", " ").split(), int).reshape(-1, 2, 2)
        return np.hypot(*(point.clip(boxes[:, 0], boxes[:, 1]) - point).T).min() <= NEAR

    with limit_threads(None):
        return np.mean(list(in_threads(near, [n for n, row in enumerate(rows) if row["boxes"]])))


def _auc_without_copies(predictions: Path, manifest: Path) -> float:
    images, found = open_images(manifest), read_predictions(predictions)
    _, rows, counts = np.unique(images.digests(), True, return_counts=True, axis=0)
    rows = rows[counts == 1]
    return roc_auc_score(images.labels[rows] == found.classes[0], found.probabilities[rows, 0])


def cracks(bench: Bench) -> str:
    manifest, work = _manifest(bench), bench.work / "run"

    def new(*flags: str) -> dict:
        shutil.rmtree(work, ignore_errors=True)
        found = measure(
            hybridnet("run", manifest, "--groups=item", "--workdir", work, "--json", *flags)
        )
        return (
            json.loads(found.pop("output"))
            | found
            | {"near": _located(work / "model.h5", manifest)}
            | {"single": _auc_without_copies(work / "preds.h5", manifest)}
        )

    rows = []
    for flags in [], ["--pretrained=resnet18"]:
        found = bench.remembered(["ksdd", *flags], lambda flags=flags: new(*flags))
        (hits, missed), (alarms, good) = found["confusion"]
        counts = f"{hits} of {hits + missed}", f"{alarms} of {alarms + good}"
        name = f"`{flags[0].replace('=', ' ')}`" if flags else "no flags"
        rows.append(
            [
                name,
                f"{found['auc']:.3f} ({found['single']:.3f})",
                *counts,
                f"{found['near']:.0%}",
                *cost(found),
            ]
        )
    header = (
        "",
        "AUC",
        "cracks found",
        "false alarms",
        "hottest point on the crack",
        "time",
        "memory",
    )
    return table(header, rows)


def few_faults(bench: Bench) -> str:
    """Train on 16 of the 50 items, and score on the others."""
    manifest = _manifest(bench)
    rows, cells = list(csv.DictReader(manifest.open())), []
    items = sorted({row["item"] for row in rows})
    draws = [[items[n - 1] for n in HARD_DRAW]]
    draws += [np.random.default_rng(seed).permutation(items)[:16].tolist() for seed in range(3)]
    for number, draw in enumerate(draws):
        parts = [manifest.with_name(f"{part}-{number}.csv") for part in ("train", "test")]
        for path, trained in zip(parts, (True, False), strict=True):
            with path.open("w", newline="") as file:
                (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
                writer.writerows(row for row in rows if (row["item"] in draw) == trained)
        cells.append(f"{bench.run(parts[0], test=parts[1], groups='item')['auc']:.3f}")
    return table(["draw", "a hard one", "seed 0", "seed 1", "seed 2"], [["AUC", *cells]])


def _photographs(folder: Path, count: int, size: tuple[int, int]) -> Path:
    """Smooth random colours with grain, as JPEG. Every second image has a dark spot."""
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
    """`extract` with the window view alone, at full size; and all of `run` on large photographs."""
    work, rows = bench.work / "growth", []
    shutil.rmtree(work, ignore_errors=True)
    sets = [(100, (400, 500)), (400, (400, 500)), (8, (3648, 5472))]
    folders = [_photographs(work / str(count), count, size) for count, size in sets]
    measure(hybridnet("learn-filters", folders[0], "--net=windows", "--out", work / "filters.h5"))
    for (count, size), folder in zip(sets, folders, strict=True):
        words = "extract", folder, "--filters", work / "filters.h5", "--out", f"{folder}.h5"
        megapixels = size[0] * size[1] / 1e6
        rows.append(["`extract`", f"{count:,}", f"{megapixels:.2g}", *cost(bench.stage(*words))])
    found = bench.stage("run", folders[-1], "--workdir", work / "run")
    rows.append(["`run`", *rows[-1][1:3], *cost(found)])
    return table(["", "images", "megapixels each", "time", "memory"], rows)


if __name__ == "__main__":
    main("results.md", [cracks, few_faults, growth])
