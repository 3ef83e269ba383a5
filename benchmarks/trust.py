"""Calibration, rejection and the search for retakes, on the real sets."""

from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

import hybridnet_cli as api
from benchmarks.few_labels import REAL
from benchmarks.harness import Bench, main, table
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.validation.metrics import calibration_error
from tests.data.test_lookalikes import retake, share_matched, share_reunited


def sets(bench: Bench) -> list[Path]:
    return [bench.data / "real" / f"{name}.zip" for name in REAL.split()]


def trained(bench: Bench, path: Path) -> Path:
    """The work folder of a run on 20 images a class."""
    work = bench.work / "trust" / path.stem
    api.run(path, train_per_class=20, workdir=work, groups="none")
    return work


def probabilities(bench: Bench) -> str:
    found = {head: list[api.Predictions]() for head in ("svm", "mlp", "attn", "knn")}
    for work in (trained(bench, path) for path in sets(bench)):
        for head, parts in found.items():
            model = work / "model.h5"
            if head != "svm":
                model = getattr(api, f"train_{head}")(work / "train.h5", work / f"{head}.h5")
            parts.append(as_right_or_wrong(api.classify(work / "test.h5", model)))
    errors = [calibration_error(api.Predictions.join(parts)) for parts in found.values()]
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


@limit_threads(None)
def retakes(bench: Bench) -> str:
    random, rows = np.random.default_rng(1), []
    for path in sets(bench):
        images, folder = Job({}).open(path), bench.work / "retakes" / path.stem
        folder.mkdir(parents=True, exist_ok=True)
        for row in (some := np.sort(random.permutation(len(images))[:60])):
            picture = retake(Image.open(BytesIO(images.sources[0]._content(row))), random)
            picture.save(folder / f"{row}.jpg", quality=int(random.integers(40, 90)))
        share, matched = share_reunited(images, Job({}).open(folder), some), share_matched(images)
        rows.append([path.stem, f"{share:.0%}", f"{matched:.0%}"])
    return table(["set", "retakes found", "images matched in the set as it is"], rows)


if __name__ == "__main__":
    main("results.md", [probabilities, rejection, retakes])
