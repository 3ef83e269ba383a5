"""Calibration, rejection and the search for retakes, on the real sets."""

from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image
from tests.data.test_lookalikes import retake, share_matched, share_reunited

import hybridnet_cli as api
from benchmarks.few_labels import REAL
from benchmarks.harness import Bench, main, table
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.request import Request
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.tasks.class_metrics import reliability
from hybridnet_cli.tasks.shares import shares_by_group


def sets(bench: Bench) -> list[Path]:
    return [bench.data / "real" / f"{name}.zip" for name in REAL.split()]


def trained(bench: Bench, path: Path) -> Path:
    """The work folder of a run on 15 images a class."""
    work = bench.work / "trust" / path.stem
    api.run(path, train_per_class=15, workdir=work, groups="none")
    return work


def probabilities(bench: Bench) -> str:
    found = {head: list[api.Predictions]() for head in ("svm", "mlp", "attn", "knn")}
    for work in (trained(bench, path) for path in sets(bench)):
        for head, parts in found.items():
            model = work / "model.h5"
            if head != "svm":
                model = getattr(api, f"train_{head}")(work / "train.h5", work / f"{head}.h5")
            parts.append(as_right_or_wrong(api.classify(work / "test.h5", model)))
    errors = [reliability(api.Predictions.join(parts)).error for parts in found.values()]
    return table(["head", *found], [["calibration error", *(f"{e:.1%}" for e in errors)]])


def as_right_or_wrong(found: api.Predictions) -> api.Predictions:
    """So that sets with other classes can be pooled."""
    truth = np.where(np.array(found.labels) == found.truth, "right", "wrong").tolist()
    best = found.probabilities.max(axis=1, keepdims=True)
    return replace(found, classes=["right"], scores=best, truth=truth, probabilities=best)


def rejection(bench: Bench) -> str:
    def rejected(images: Path, work: Path, limit: int | None = None) -> float:
        return 1 - api.classify(images, work / "model.h5", reject=True, limit=limit).answered.mean()

    own, foreign = [], []
    for path in sets(bench):
        own.append(rejected((work := trained(bench, path)) / "test.h5", work))
        foreign.append(np.mean([rejected(each, work, 40) for each in sets(bench) if each != path]))
    rows = {"a set's own test images": own, "images of the other sets": foreign}
    cells = [[n, *(f"{f(row):.1%}" for f in (np.mean, min, max))] for n, row in rows.items()]
    return table(["rejected", "mean of the models", "least", "most"], cells)


def guesses(bench: Bench) -> str:
    """With no flags. Images of other sets are brought to the model's size, so size is no hint."""
    lost, labelled = [], []
    for path in sets(bench):
        model, held_out = (
            (work := trained(bench, path)) / "model.h5",
            read_predictions(work / "preds.h5"),
        )
        found = api.classify(path, model)
        lost.append(1 - found.answered[np.isin(found.ids, held_out.ids)].mean())
        size = open_images(path).summaries[0].size
        others = [
            open_images(each, Request(SourceSettings(limit=5)))
            for each in sets(bench)
            if each != path
        ]
        pixels = np.concatenate(
            [each.load_all(Preprocessing(size, 3, "stretch")) for each in others]
        )
        np.save(work / "others.npy", pixels.transpose(0, 2, 3, 1))
        labelled.append(api.classify(work / "others.npy", model).answered.mean())
    rows = {"new images that lose their label": lost, "other sets' images that get one": labelled}
    cells = [[n, *(f"{f(row):.1%}" for f in (np.mean, min, max))] for n, row in rows.items()]
    return table(["by default", "mean of the models", "least", "most"], cells)


def shares(bench: Bench) -> str:
    """Groups of 50 test images, in very uneven mixes."""
    random, results = np.random.default_rng(0), []
    for work in (trained(bench, path) for path in sets(bench)):
        found, calibration = (
            read_predictions(work / "preds.h5"),
            api.load(work / "model.h5")._model.decision.calibration,
        )
        members = [np.flatnonzero(np.array(found.truth) == name) for name in found.classes]
        for _ in range(20):
            counts = random.multinomial(50, random.dirichlet([0.3] * len(members)))
            rows = np.concatenate(list(map(random.choice, members, counts)))
            group = replace(found.select(rows), groups=["group"] * 50)
            for row, true in zip(shares_by_group(group, calibration, 0), counts / 50, strict=True):
                results.append(
                    [
                        abs(row.share - true),
                        abs(row.count / 50 - true),
                        row.low <= true <= row.high,
                        row.high - row.low,
                    ]
                )
    corrected, counted, held, width = np.mean(results, axis=0)
    header = "error of the shares, beside counting", "intervals that hold", "their mean width"
    return table(header, [[f"{corrected / counted:.2f}", f"{held:.0%}", f"{width:.0%}"]])


@limit_threads(None)
def retakes(bench: Bench) -> str:
    random, rows = np.random.default_rng(1), []
    for path in sets(bench):
        images, folder = open_images(path), bench.work / "retakes" / path.stem
        folder.mkdir(parents=True, exist_ok=True)
        for row in (some := np.sort(random.permutation(len(images))[:60])):
            picture = retake(Image.open(BytesIO(images.sources[0].read_bytes(row))), random)
            picture.save(folder / f"{row}.jpg", quality=int(random.integers(40, 90)))
        share, matched = share_reunited(images, open_images(folder), some), share_matched(images)
        rows.append([path.stem, f"{share:.0%}", f"{matched:.0%}"])
    return table(["set", "retakes found", "images matched in the set as it is"], rows)


if __name__ == "__main__":
    main("results.md", [probabilities, guesses, rejection, shares, retakes])
