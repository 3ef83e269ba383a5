"""`run` with no flags, beside the presets and the two rivals, on the same splits."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks import figures, rivals
from benchmarks.harness import Bench, Result, keep_freed_memory, main, table
from hybridnet_cli.features.augmentation import copy_functions
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.blend_grams import WantedGram, blend_grams
from hybridnet_cli.features.branches import branches_for
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.images.labels.names import encode_labels
from hybridnet_cli.images.preprocessing import Preprocessing
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import ranks_in_class
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.selection.folds import Folds
from hybridnet_cli.selection.ridge import leave_one_out
from hybridnet_cli.settings.network import AUGMENTS
from hybridnet_cli.stages.job import Job

POOL = 100  # Images a class that are taken from each part of a large set.
PRESETS = {  # Those that suit each set.
    "ORL": ("faces", "digits"),
    "Yale B": ("faces", "digits"),
    "KTH-TIPS": ("textures",),
    "MNIST": ("digits", "cifar10"),
    "Fashion-MNIST": ("digits", "cifar10"),
    "CIFAR-10": ("cifar10", "objects"),
}
CNN_EPOCHS = 8


@cache
def load(*paths: Path) -> tuple[np.ndarray, np.ndarray]:
    images = Job({}).open(paths)
    return images.load_all(images.preprocessing({})), encode_labels(images.labels)[0]


@dataclass(frozen=True)
class Task:
    name: str
    train: Path
    test: Path | None
    per_class: int
    trials: int = 3

    def run(self, bench: Bench, **flags: Any) -> Result:
        test = ["--test", self.test] if self.test else []
        protocol = {"train_per_class": self.per_class, "trials": self.trials}
        result = bench.run(self.train, *test, fresh=True, **protocol, **flags)
        return {"error": result["error"], "seconds": result["seconds"] / self.trials}

    def rival(self, rows_of: Callable[[Path], np.ndarray], classify: Callable[..., Any]) -> Result:
        """On the splits that `run` makes."""
        errors, labels, seconds = [], load(self.train)[1], 0.0
        for seed in range(self.trials):
            chosen = ranks_in_class(labels, seed)[0] < self.per_class
            rows = rows_of(self.train)
            test, truth = rows[~chosen], labels[~chosen]
            if self.test:
                test, truth = rows_of(self.test), load(self.test)[1]
            start = time.perf_counter()
            errors.append(np.mean(classify(rows[chosen], labels[chosen], test) != truth))
            seconds += (time.perf_counter() - start) / self.trials
        return {"error": fmean(errors), "seconds": seconds, "images": int(chosen.sum()) + len(test)}


def parts(sources: list[Any]) -> tuple[list[Path], list[Path]]:
    return sources[:-2], sources[-1:]


def large_sets(bench: Bench) -> dict[str, list[Any]]:
    return {"MNIST": bench.mnist, "Fashion-MNIST": bench.fashion, "CIFAR-10": bench.cifar}


def tasks(bench: Bench) -> Iterator[Task]:
    yield from (Task("ORL", bench.orl, None, count) for count in (2, 4))
    yield Task("Yale B", bench.yale, None, 5)
    yield Task("Yale B", bench.yale, None, 20, 1)
    yield Task("KTH-TIPS", bench.kth, None, 10, 5)
    for name, sources in large_sets(bench).items():
        paths = [bench.work / f"{name}-{part}.npz" for part in ("pool", "test")]
        for path, part in zip(paths, parts(sources), strict=True):
            if not path.exists():
                images, labels = load(*part)
                rows = ranks_in_class(labels, 0)[0] < POOL
                pixels = np.rint(255 * images[rows]).astype("u1").transpose(0, 2, 3, 1)
                path.parent.mkdir(parents=True, exist_ok=True)
                np.savez(path, images=pixels, labels=labels[rows])
        yield Task(name, *paths, 10)
        yield Task(name, *paths, POOL, 1)


def cnn_for(name: str) -> Callable[..., np.ndarray]:
    """Digits are not mirrored; textures are pooled over the whole image."""
    pooled = {"KTH-TIPS": 1, "ORL": 4, "Yale B": 4}.get(name, 2)
    return lambda *data: rivals.cnn(*data, name != "MNIST", pooled, CNN_EPOCHS)


def embedded(bench: Bench, path: Path) -> Result:
    def compute() -> Result:
        images = load(path)[0]
        rivals.embed(images[:8])  # Loads the weights and warms up.
        start, rows = time.perf_counter(), rivals.embed(images)
        return {"rows": rows.tolist(), "rate": len(rows) / (time.perf_counter() - start)}

    return bench.remembered(["embed", path], compute)


def dinov2(bench: Bench, task: Task) -> Result:
    """Each set is embedded once. A trial is charged for its own images, at that rate."""
    result = task.rival(lambda path: np.array(embedded(bench, path)["rows"]), rivals.linear_svm)
    result["seconds"] += result["images"] / embedded(bench, task.train)["rate"]
    return result


def few_results(bench: Bench, task: Task) -> dict[str, Result]:
    presets = {name: task.run(bench, preset=name) | {"note": name} for name in PRESETS[task.name]}
    return {
        "no flags": task.run(bench),
        "best preset": min(presets.values(), key=lambda result: result["error"]),
        "small CNN": bench.remembered(
            ["cnn", task], lambda: task.rival(lambda path: load(path)[0], cnn_for(task.name))
        ),
        "DINOv2-small": bench.remembered(["dinov2", task], lambda: dinov2(bench, task)),
    }


def whole_set_cnn(name: str, sources: list[Any]) -> Result:
    start = time.perf_counter()
    (train, labels), (test, truth) = (load(*part) for part in parts(sources))
    error = np.mean(cnn_for(name)(train, labels, test) != truth)
    return {"error": error, "seconds": time.perf_counter() - start}


def whole_results(bench: Bench, name: str, sources: list[Any]) -> dict[str, Result]:
    cnn = partial(whole_set_cnn, name, sources)
    flags = {"preset": "objects"}
    if name != "CIFAR-10":
        flags = {"config": f"benchmarks/{name.lower()}.toml"}
    ours = bench.run(*sources, fresh=True, **flags) | {"note": Path(*flags.values()).name}
    return {"best preset": ours, "small CNN": bench.remembered(["cnn", name], cnn)}


def cell(result: Result | None) -> str:
    if not result:
        return ""
    note = f", `{result['note']}`" if "note" in result else ""
    return f"{100 * result['error']:.2f} in {result['seconds']:.0f} s{note}"


def comparison(bench: Bench) -> str:
    results = {f"{t.name}, {t.per_class}": few_results(bench, t) for t in tasks(bench)}
    for name, sources in large_sets(bench).items():
        results[f"{name}, all"] = whole_results(bench, name, sources)
    methods = list(dict.fromkeys(method for own in results.values() for method in own))
    figures.error_against_time(results, methods, bench.figures / "rivals.png")
    rows = [[task, *(cell(own.get(m)) for m in methods)] for task, own in results.items()]
    return table(["set, images a class", *methods], rows)


def extensions(bench: Bench) -> str:
    """Leave-one-out loss and error on training images, with each option beside a plain network."""
    plain = {"KTH-TIPS": "block=64", "ORL": "block=16"}
    columns = {}
    for task in tasks(bench):
        if task.per_class in (4, 10):
            images, labels = load(task.train)
            rows = ranks_in_class(labels, 100)[0] < min(2 * task.per_class, 200 // len(set(labels)))
            side, own = images.shape[2], plain.get(task.name, "block=8")
            half = f"size={side // 2}:block={int(own.removeprefix('block=')) // 2}"
            variants = {
                "a plain network": ([own], []),
                "`--atoms 256`": ([own, f"{own}:net=patches"], []),
                "`--smooth 3`": ([f"{own}:smooth=3"], []),
                "a second branch of half the size": ([own, half], []),
            } | {f"`--augment {kind}`": ([own], [kind]) for kind in AUGMENTS}
            columns[task.name] = {
                name: validated(images[rows], labels[rows], *variant)
                for name, variant in variants.items()
            }
    return table(["", *columns], [[n, *(own[n] for own in columns.values())] for n in variants])


def validated(images: np.ndarray, labels: np.ndarray, branch: list[str], augment: list[str]) -> str:
    pixels = Pixels(lambda _: images, Preprocessing(images.shape[2:], images.shape[1]))
    with limit_threads(None):
        blend = Blend.learn(branches_for(images.shape[1:], {"branch": branch}), pixels, Context())
        wanted = WantedGram({each.branch: 1 for each in blend.families}, copy_functions(augment))
        scores = leave_one_out(blend_grams(blend, [wanted], pixels)[0].astype(float), Folds(labels))
    return f"{scores.loss:.3f}; {100 * (1 - scores.accuracy):.1f}"


def race(bench: Bench) -> str:
    """All of `run` on 500 images of 64×64, against only embedding them."""
    results = {
        f"`run`, {name}": bench.run(path, limit=500, fresh=True)
        for name, path in {"Yale B": bench.yale, "KTH-TIPS": bench.kth}.items()
    }
    results["DINOv2-small"] = {"seconds": 500 / embedded(bench, bench.kth)["rate"]}
    return table(list(results), [[f"{each['seconds']:.0f} s" for each in results.values()]])


if __name__ == "__main__":
    keep_freed_memory()
    main("results.md", [comparison, race, extensions])
