"""Calibration, rejection and the search for retakes, on the real sets."""

from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

import hybridnet_cli as api
from benchmarks.few_labels import REAL
from benchmarks.harness import Bench, main, table
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.store.models import load_model
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.tasks.class_metrics import reliability
from hybridnet_cli.tasks.classes import ClassDecision, Classes
from hybridnet_cli.tasks.shares import shares_by_group
from tests.data.test_near_duplicates import fraction_matched, fraction_reunited, retake

GROUP_SIZE = 50  # images, in the experiment on shares


def sets(bench: Bench) -> list[Path]:
    return [bench.data / "real" / f"{name}.zip" for name in REAL.split()]


def other_sets(bench: Bench, path: Path) -> list[Path]:
    return [other for other in sets(bench) if other != path]


def trained(bench: Bench, path: Path) -> Path:
    """Run on 15 images a class, and return the work folder."""
    work = bench.work / "trust" / path.stem
    api.run(path, train_per_class=15, workdir=work, groups="none")
    return work


def range_table(title: str, shares_by_name: dict[str, list[float]]) -> str:
    """Write the mean and the range of some shares, each of which has a value for every model."""
    rows = [
        [name, f"{np.mean(shares):.1%}", f"{min(shares):.1%}", f"{max(shares):.1%}"]
        for name, shares in shares_by_name.items()
    ]
    return table([title, "mean of the models", "least", "most"], rows)


def probabilities(bench: Bench) -> str:
    """Measure each head's calibration error, over all the sets together."""
    by_head: dict[str, list[api.Predictions]] = {"svm": [], "mlp": [], "attn": [], "knn": []}
    for path in sets(bench):
        work = trained(bench, path)
        for head, parts in by_head.items():
            model = work / "model.h5"
            if head != "svm":
                model = getattr(api, f"train_{head}")(work / "train.h5", work / f"{head}.h5")
            parts.append(as_right_or_wrong(api.classify(work / "test.h5", model)))
    errors = [reliability(api.Predictions.join(parts)).error for parts in by_head.values()]
    return table(["head", *by_head], [["calibration error", *(f"{error:.1%}" for error in errors)]])


def as_right_or_wrong(predictions: api.Predictions) -> api.Predictions:
    """Keep only whether each label is right, so that sets with other classes can be pooled."""
    assert predictions.probabilities is not None
    is_right = np.array(predictions.labels) == predictions.truth
    truth = np.where(is_right, "right", "wrong").tolist()
    best = predictions.probabilities.max(axis=1, keepdims=True)
    return replace(
        predictions, task=Classes(["right"]), scores=best, truth=truth, probabilities=best
    )


def rejection(bench: Bench) -> str:
    """Measure what --reject turns away, of a model's own kind of images and of other kinds."""

    def share_rejected(images: Path, work: Path, limit: int | None = None) -> float:
        return 1 - api.classify(images, work / "model.h5", reject=True, limit=limit).answered.mean()

    familiar = []
    foreign = []
    for path in sets(bench):
        work = trained(bench, path)
        familiar.append(share_rejected(work / "test.h5", work))
        of_others = [share_rejected(other, work, limit=40) for other in other_sets(bench, path)]
        foreign.append(float(np.mean(of_others)))
    shares = {"a set's own test images": familiar, "images of the other sets": foreign}
    return range_table("rejected", shares)


def guesses(bench: Bench) -> str:
    """Measure what gets a label by default.

    Images of other sets are brought to the model's size, so that their size is no hint.
    """
    lost = []
    labelled = []
    for path in sets(bench):
        work = trained(bench, path)
        model = work / "model.h5"
        predictions = api.classify(path, model)
        is_held_out = np.isin(predictions.ids, read_predictions(work / "preds.h5").ids)
        lost.append(1 - predictions.answered[is_held_out].mean())

        preprocessing = Preprocessing(open_images(path).summaries[0].size, 3, "stretch")
        pixels = [
            open_images(other, Request(SourceSettings(limit=5))).load_all(preprocessing)
            for other in other_sets(bench, path)
        ]
        np.save(work / "others.npy", np.concatenate(pixels).transpose(0, 2, 3, 1))
        labelled.append(api.classify(work / "others.npy", model).answered.mean())
    shares = {"new images that lose their label": lost, "other sets' images that get one": labelled}
    return range_table("by default", shares)


def shares(bench: Bench) -> str:
    """Estimate the classes' shares in groups of test images, which have very uneven mixes."""
    random = np.random.default_rng(0)
    results = []
    for path in sets(bench):
        work = trained(bench, path)
        predictions = read_predictions(work / "preds.h5")
        decision = load_model(work / "model.h5").decision
        assert isinstance(decision, ClassDecision)
        truth = np.array(predictions.truth)
        members = [np.flatnonzero(truth == name) for name in predictions.classes]

        for _ in range(20):
            counts = random.multinomial(GROUP_SIZE, random.dirichlet([0.3] * len(members)))
            indices = np.concatenate(list(map(random.choice, members, counts)))
            group = replace(predictions.select(indices), groups=["group"] * GROUP_SIZE)
            rows = shares_by_group(group, decision.calibration, 0)
            for row, true_share in zip(rows, counts / GROUP_SIZE, strict=True):
                error = abs(row.share - true_share)
                counting_error = abs(row.count / GROUP_SIZE - true_share)
                holds = row.low <= true_share <= row.high
                results.append([error, counting_error, holds, row.high - row.low])

    corrected, counted, held, width = np.mean(results, axis=0)
    header = "error of the shares, beside counting", "intervals that hold", "their mean width"
    return table(header, [[f"{corrected / counted:.2f}", f"{held:.0%}", f"{width:.0%}"]])


@limit_threads(None)
def retakes(bench: Bench) -> str:
    """Make retakes of 60 images of each set, and count those that find their original."""
    random = np.random.default_rng(1)
    rows = []
    for path in sets(bench):
        images = open_images(path)
        source = images.sources[0]
        assert isinstance(source, FileSource)
        folder = bench.work / "retakes" / path.stem
        folder.mkdir(parents=True, exist_ok=True)

        originals = np.sort(random.permutation(len(images))[:60])
        for index in originals:
            picture = retake(Image.open(BytesIO(source.read_bytes(index))), random)
            picture.save(folder / f"{index}.jpg", quality=int(random.integers(40, 90)))
        reunited = fraction_reunited(images, open_images(folder), originals)
        rows.append([path.stem, f"{reunited:.0%}", f"{fraction_matched(images):.0%}"])
    return table(["set", "retakes found", "images matched in the set as it is"], rows)


if __name__ == "__main__":
    main("results.md", [probabilities, guesses, rejection, shares, retakes])
