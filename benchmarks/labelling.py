"""audit on labels that were changed at random, and suggest against a random choice."""

import csv
from pathlib import Path

import numpy as np

import hybridnet_cli as api
from benchmarks.few_labels import REAL
from benchmarks.harness import Bench, cost, main, table
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.training import cross_validate
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import ranks_in_class
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.validation.splits import Split

SEEDS, CHANGED = 2, 0.1
FIRST, LAST = 2, 5  # labels a class


class LabelledSet:
    def __init__(self, bench: Bench, name: str) -> None:
        self.images, self.work = (
            open_images(bench.data.absolute() / f"real/{name}.zip"),
            bench.work / name,
        )
        self.ids = np.array(self.images.ids())
        self.labels, self.classes = encode_labels(self.images.labels)
        self.recipe = Recipe.for_images(self.images, Classes(self.classes))
        self.bank = FeatureBank(self.images, self.recipe.plan, Context())

    def manifest(self, labels: np.ndarray) -> Path:
        """With these labels, where −1 is none."""
        self.work.mkdir(parents=True, exist_ok=True)
        with (path := self.work / "labels.csv").open("w", newline="") as file:
            names = np.array([*self.classes, ""])[labels]
            csv.writer(file).writerows([("path", "label"), *zip(self.ids, names, strict=True)])
        return path

    def caught(self, seed: int) -> float:
        """The share of the changed labels among as many top suspects."""
        random, labels, count = np.random.default_rng(seed), self.labels.copy(), len(self.classes)
        changed = random.choice(len(labels), round(CHANGED * len(labels)), replace=False)
        labels[changed] = (labels[changed] + random.integers(1, count, len(changed))) % count
        found = api.audit(self.manifest(labels), workdir=self.work)
        suspects = [each.id for each in found if each.issue == "label"][: len(changed)]
        return np.isin(self.ids[changed], suspects).mean()

    def errors(self, seed: int) -> list[float]:
        """After a random and a suggested choice, on the images that neither has labelled."""
        known = ranks_in_class(self.labels, seed)[0] < FIRST
        count = (LAST - FIRST) * len(self.classes)
        manifest = self.manifest(np.where(known, self.labels, -1))
        suggested = [each.id for each in api.suggest(manifest, count=count, workdir=self.work)]
        drawn = np.random.default_rng(seed).choice(self.ids[~known], count, replace=False)
        choices = [known | np.isin(self.ids, each) for each in (drawn, suggested)]
        return [self._error(each, ~np.any(choices, axis=0)) for each in choices]

    def _error(self, train: np.ndarray, test: np.ndarray) -> float:
        """Of the model that `run` would make from these labels."""
        targets = Targets.of(self.images, Classes(self.classes))
        split = Split(np.flatnonzero(train), np.flatnonzero(test))
        with limit_threads(None):
            predictions = cross_validate(self.bank, targets, self.recipe, [split])
        return np.mean(np.not_equal(predictions.labels, predictions.truth))


def real_sets(bench: Bench) -> str:
    def measured(name: str) -> dict:
        own = LabelledSet(bench, name)
        figures = np.mean([own.errors(seed) for seed in range(SEEDS)], axis=0)
        return {"figures": (100 * np.r_[own.caught(0), figures]).tolist()}

    found = {n: bench.remembered(["labelling", n], lambda n=n: measured(n)) for n in REAL.split()}
    figures = {name: each["figures"] for name, each in found.items()}
    figures["mean"] = np.mean(list(figures.values()), axis=0)
    header = "set", "changed labels caught", "error after a random choice", "after `suggest`"
    return table(header, [[name, *(f"{x:.1f}%" for x in own)] for name, own in figures.items()])


def large_pool(bench: Bench) -> str:
    """100,000 images: MNIST's training set, and then Fashion-MNIST's, without their labels."""
    sets = [open_images(source[0]) for source in (bench.mnist, bench.fashion)]
    pixels = np.concatenate([each.load_all(each.preprocessing(ImageSettings())) for each in sets])[
        :100_000, 0
    ]
    np.save(pool := bench.work / "pool.npy", np.rint(255 * pixels).astype("u1"))
    words = "suggest", pool, "--workdir", bench.work / "pool", "--count"
    rounds = {"first round": bench.stage(*words, 50), "second round": bench.stage(*words, 51)}
    return table(
        ["100,000 images of 28×28", "time", "memory"], [[n, *cost(r)] for n, r in rounds.items()]
    )


if __name__ == "__main__":
    main("results.md", [real_sets, large_pool])
