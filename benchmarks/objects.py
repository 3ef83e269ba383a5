"""How well objects are found and named, and at what cost."""

import csv
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import DOCS, Bench, Result, cost, hybridnet, main, measure, table

SEEDS = 3
LARGE_SIZE = 8320, 6240  # 52 megapixels


def blood_fields(bench: Bench) -> Path:
    """Return the fields of blood smears, which have boxes of Pascal VOC."""
    return next(bench.unpacked("tasks/blood_fields.zip").rglob("train")).parent


def cracks(bench: Bench) -> Path:
    """Write KolektorSDD's boxes as COCO, with every second item for training."""
    folder = bench.unpacked("real/ksdd.zip")
    contents: dict[str, dict] = defaultdict(lambda: defaultdict(list))
    with open(folder / "ksdd.csv") as file:
        for number, row in enumerate(csv.DictReader(file)):
            content = contents["test" if int(row["item"][4:]) % 2 else "train"]
            content["images"].append({"id": number, "file_name": row["path"]})
            corners = np.array(row["boxes"].replace(";", " ").split(), int).reshape(-1, 4)
            for left, top, right, bottom in corners.tolist():
                box = [left, top, right - left, bottom - top]
                content["annotations"].append({"image_id": number, "category_id": 1, "bbox": box})
    for split, content in contents.items():
        content["categories"] = [{"id": 1, "name": "crack"}]
        (folder / f"{split}.json").write_text(json.dumps(content))
    return folder


def finding(bench: Bench) -> str:
    """Score `run` with no options but the seed."""
    rows = []
    for name, folder in {"blood cells": blood_fields(bench), "cracks": cracks(bench)}.items():

        def run(seed: int, folder: Path = folder) -> Result:
            flags = "--workdir", bench.work / "run", "--seed", seed, "--json"
            return json.loads(bench.stage("run", folder, *flags)["output"])

        runs = list(map(run, range(SEEDS)))
        scores = [result["finding"] for result in runs]
        f1_scores = [score["f1"] for score in scores]
        by_class = np.mean([[row["f1"] for row in score["per_class"]] for score in scores], axis=0)
        classes = runs[0]["classes"]
        rows.append(
            [
                name,
                f"{runs[0]['train_count']} and {runs[0]['count']}",
                f"{np.mean(f1_scores):.3f} ({min(f1_scores):.3f} to {max(f1_scores):.3f})",
                ", ".join(map("{} {:.2f}".format, classes, by_class)),
                f"{np.mean([run['accuracy'] for run in runs]):.1%}" if len(classes) > 1 else "-",
            ]
        )
    return table(["set", "training and test images", "mean F1", "F1 by class", "naming"], rows)


def finding_cost(bench: Bench) -> str:
    """Time the training beside the README's first run, and the search of small and large images."""
    fields = blood_fields(bench)
    workdir = bench.work / "timed"
    first = "run", DOCS.parent / "sample_data/train", "--workdir", bench.work / "first", "--force"
    training = "run", fields / "train", "--holdout", 0, "--workdir", workdir, "--force"
    results = bench.in_turns(
        {"the README's first run": hybridnet(*first), "training on 15 fields": hybridnet(*training)}
    )

    paths = sorted((fields / "test").rglob("*.jpg"))
    large = Image.new("RGB", LARGE_SIZE)
    places = [(x, y) for x in range(0, large.width, 640) for y in range(0, large.height, 480)]
    for number, place in enumerate(places):
        large.paste(Image.open(paths[number % len(paths)]), place)
    large.save(bench.work / "large.jpg")
    inputs = {
        "searching 1 field": paths[:1],
        "searching 35 fields": paths,
        "searching 350 fields": paths * 10,
        "searching 1 image of 52 megapixels": [bench.work / "large.jpg"],
    }
    for name, images in inputs.items():
        command = hybridnet("classify", *images, "--model", workdir / "model.h5")
        results[name] = bench.remembered(name, lambda command=command: measure(command))
    return table(["", "time", "memory"], [[name, *cost(one)] for name, one in results.items()])


if __name__ == "__main__":
    main("results.md", [finding, finding_cost])
