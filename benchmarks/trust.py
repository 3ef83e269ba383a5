"""Calibration, rejection, rare classes, and the search for retakes and copies, on the real sets."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import hybridnet_cli as api
from benchmarks.few_labels import REAL
from benchmarks.harness import Bench, main, table
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.signatures import are_copies, signatures_of
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.store.models import load_model
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.tasks.class_metrics import reliability
from hybridnet_cli.tasks.classes import ClassDecision, Classes
from hybridnet_cli.tasks.shares import shares_by_group
from tests.data.support import fraction_matched, fraction_reunited, retake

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
    shares = {
        "ordinary images that get no label": lost,
        "unrelated images that get a label": labelled,
    }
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
    header = "error, relative to counting", "intervals that hold", "their mean width"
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
    return table(["set", "retakes found", "original images taken for retakes"], rows)


def rare(bench: Bench) -> str:
    """Train on 5 images of one class and 120 of the others, with and without the default."""
    results: dict[str, list[list[float]]] = {"by default": [], "--no-balance": []}
    for path in sets(bench):
        images = open_images(path.resolve())
        if len(images) < 200:
            continue
        order = np.random.default_rng(0).permutation(len(images))
        ids = np.array(images.ids())[order]
        is_rare = images.labels[order] == images.classes[0]
        is_trained = np.where(is_rare, is_rare.cumsum() <= 5, (~is_rare).cumsum() <= 120)
        lines = np.char.add(ids, np.where(is_rare, ",rare\n", ",usual\n"))

        work = bench.work / "rare" / path.stem
        work.mkdir(parents=True, exist_ok=True)
        (work / "train.csv").write_text("".join(lines[is_trained]))
        (work / "test.csv").write_text("".join(lines[~is_trained]))
        for name, balance in zip(results, (None, False), strict=True):
            sources = work / "train.csv", work / "test.csv"
            scores = api.run(*sources, balance=balance, groups="none", workdir=work)
            found, passed = (row["recall"] or 0 for row in scores["per_class"])
            results[name].append([found, 1 - passed])

    rows = [
        [name, *(f"{mean:.1%}" for mean in np.mean(shares, axis=0))]
        for name, shares in results.items()
    ]
    return table(["mean of the sets", "rare images found", "false alarms"], rows)


def as_jpeg(quality: int, picture: Image.Image) -> Image.Image:
    content = BytesIO()
    picture.save(content, "JPEG", quality=quality)
    return Image.open(content)


@limit_threads(None)
def copies(bench: Bench) -> str:
    """Count the images that are taken for copies of the training images."""
    changes = {f"JPEG of quality {quality}": partial(as_jpeg, quality) for quality in (95, 75, 50)}
    changes["half the size"] = partial(ImageOps.scale, factor=0.5)

    def sign(pictures: list[Image.Image]) -> np.ndarray:
        return signatures_of(Dataset.from_arrays(pictures))

    shares = defaultdict(list)
    for path in sets(bench):
        source = open_images(path).sources[0]
        order = np.random.default_rng(0).permutation(len(source.labels))
        pictures = [Image.open(BytesIO(source.read_bytes(index))).convert("RGB") for index in order]
        training = pictures[: 2 * len(pictures) // 3]
        originals = sign(training)
        for name, change in changes.items():
            shares[name].append(are_copies(sign(list(map(change, training))), originals).mean())
        shares["new images"].append(are_copies(sign(pictures[len(training) :]), originals).mean())
    return range_table("taken for copies", shares)


if __name__ == "__main__":
    main("results.md", [probabilities, guesses, rejection, shares, retakes, rare, copies])
