"""audit on labels that were changed at random, and suggest against a random choice."""

import csv
from functools import partial
from pathlib import Path

import numpy as np

import hybridnet_cli as api
from benchmarks.few_labels import REAL
from benchmarks.harness import Bench, Result, cost, load, main, table
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.training import cross_validate
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import ranks_in_class
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.validation.splits import Split

SEEDS = 2
CHANGED_SHARE = 0.1  # of the labels, for audit
# With suggest, each class starts with so many labels, and ends with so many on average.
FIRST_LABELS = 2
LAST_LABELS = 5


class LabelledSet:
    """One of the real sets, with the true labels of all its images."""

    def __init__(self, bench: Bench, name: str) -> None:
        self.images = open_images(bench.data.absolute() / f"real/{name}.zip")
        self.work = bench.work / name
        self.ids = np.array(self.images.ids())
        self.labels, self.classes = encode_labels(self.images.labels)
        self.recipe = Recipe.for_images(self.images, Classes(self.classes))
        self.bank = FeatureBank(self.images, self.recipe.plan, Context())

    def manifest(self, labels: np.ndarray) -> Path:
        """Write a table of the images with these class indices, where −1 is no label."""
        self.work.mkdir(parents=True, exist_ok=True)
        path = self.work / "labels.csv"
        with path.open("w", newline="") as file:
            names = np.array([*self.classes, ""])[labels]
            csv.writer(file).writerows([("path", "label"), *zip(self.ids, names, strict=True)])
        return path

    def caught(self, seed: int) -> float:
        """Change some labels, and return the share of them among as many of the top findings."""
        random = np.random.default_rng(seed)
        labels = self.labels.copy()
        class_count = len(self.classes)
        changed = random.choice(len(labels), round(CHANGED_SHARE * len(labels)), replace=False)
        shifts = random.integers(1, class_count, len(changed))
        labels[changed] = (labels[changed] + shifts) % class_count

        findings = api.audit(self.manifest(labels), workdir=self.work)
        suspects = [finding.id for finding in findings if finding.issue == "label"]
        return np.isin(self.ids[changed], suspects[: len(changed)]).mean()

    def errors(self, seed: int) -> list[float]:
        """Return the errors after a random and a suggested choice, on images that neither chose."""
        is_labelled = ranks_in_class(self.labels, seed)[0] < FIRST_LABELS
        count = (LAST_LABELS - FIRST_LABELS) * len(self.classes)
        manifest = self.manifest(np.where(is_labelled, self.labels, -1))
        suggested = [pick.id for pick in api.suggest(manifest, count=count, workdir=self.work)]
        drawn = np.random.default_rng(seed).choice(self.ids[~is_labelled], count, replace=False)

        after_drawn = is_labelled | np.isin(self.ids, drawn)
        after_suggested = is_labelled | np.isin(self.ids, suggested)
        is_tested = ~(after_drawn | after_suggested)
        return [self._error(after_drawn, is_tested), self._error(after_suggested, is_tested)]

    def _error(self, train: np.ndarray, test: np.ndarray) -> float:
        """Return the error of the model that `run` would make from these labels."""
        targets = Targets.of(self.images, Classes(self.classes))
        split = Split(np.flatnonzero(train), np.flatnonzero(test))
        with limit_threads(None):
            predictions = cross_validate(self.bank, targets, self.recipe, [split])
        return float(np.mean(np.not_equal(predictions.labels, predictions.truth)))


def real_sets(bench: Bench) -> str:
    """Measure audit and suggest on each of the real sets."""

    def measure_set(name: str) -> Result:
        labelled_set = LabelledSet(bench, name)
        errors = np.mean([labelled_set.errors(seed) for seed in range(SEEDS)], axis=0)
        return {"figures": (100 * np.r_[labelled_set.caught(0), errors]).tolist()}

    figures = {
        name: bench.remembered(["labelling", name], partial(measure_set, name))["figures"]
        for name in REAL.split()
    }
    figures["mean"] = np.mean(list(figures.values()), axis=0)
    rows = [[name, *(f"{figure:.1f}%" for figure in row)] for name, row in figures.items()]
    header = "set", "changed labels caught", "error after a random choice", "after `suggest`"
    return table(header, rows)


def large_pool(bench: Bench) -> str:
    """Time suggest on 100,000 unlabelled images: MNIST's training set, then Fashion-MNIST's."""
    digits, _ = load(bench.mnist[0])
    clothes, _ = load(bench.fashion[0])
    pixels = np.concatenate([digits, clothes])[:100_000, 0]
    pool = bench.work / "pool.npy"
    np.save(pool, np.rint(255 * pixels).astype("u1"))

    words = "suggest", pool, "--workdir", bench.work / "pool", "--count"
    rows = [
        ["first use", *cost(bench.stage(*words, 50))],
        ["second use", *cost(bench.stage(*words, 51))],
    ]
    return table(["100,000 images of 28×28", "time", "memory"], rows)


if __name__ == "__main__":
    main("results.md", [real_sets, large_pool])
