"""The experiments of the Attn-HybridNet paper. The figures in this file are the paper's."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from benchmarks import figures, variations
from benchmarks.harness import Bench, Result, cost, main, percent, table

ATTENTION: dict[str, Any] = {"head": "attn", "validation": 0}
METHODS: dict[str, dict[str, Any]] = {
    "PCANet": {"net": "pcanet"},
    "TFNet": {"net": "tfnet"},
    "HybridNet": {},
    "Attn-HybridNet": ATTENTION,
}
UNREPORTED = [None] * len(METHODS)
SUBSET = 5000


def row(bench: Bench, sources: Sequence[Any], paper: Sequence[Any], **flags: Any) -> list[str]:
    """Return a cell for each method, with its error and the paper's."""
    results = [bench.run(*sources, **flags, **method) for method in METHODS.values()]
    return [percent(result, published) for result, published in zip(results, paper, strict=True)]


def by_class_size(bench: Bench, source: Any, preset: str, paper: dict[int, Any]) -> str:
    rows = [
        [size, *row(bench, [source], published, preset=preset, train_per_class=size, trials=5)]
        for size, published in paper.items()
    ]
    return table(["images a class", *METHODS], rows)


def cifar(bench: Bench) -> str:
    def run(**flags: Any) -> Result:
        return bench.run(*bench.cifar, preset="cifar10", **flags)

    rows = []
    for name, paper in {"PCANet": 26.43, "TFNet": 29.25, "HybridNet": 23.84}.items():
        result = run(fresh=True, **METHODS[name])
        rows.append([name, percent(result, paper), *cost(result)])
    fusions = {fusion: run(**ATTENTION, fusion=fusion) for fusion in ("mean", "paper")}
    seeds = [run(**ATTENTION), *(run(fresh=True, **ATTENTION, seed=seed) for seed in (1, 2))]
    errors = [result["error"] for result in seeds]
    mean = {"error": fmean(errors), "deviation": stdev(errors)}
    rows += [
        ["Attn-HybridNet, three seeds", percent(mean, 18.41), *cost(seeds[-1])],
        ["the same, seed 0", percent(seeds[0]), "", ""],
    ]
    for name, result in fusions.items():
        rows.append([f"`--fusion {name}`, seed 0", percent(result), "", ""])
    return table(["method", "error", "whole run", "peak memory"], rows)


def filters(bench: Bench) -> str:
    paper = {
        (8, 5): (34.80, 32.57, 31.39, 28.08),
        (8, 7): (39.92, 37.19, 35.24, 30.94),
        (8, 9): (43.91, 39.65, 38.04, 35.33),
        (27, 5): (26.43, 29.25, 23.84, 18.41),
        (27, 7): (30.08, 32.57, 28.53, 25.67),
        (27, 9): (33.94, 34.79, 31.36, 27.70),
    }
    rows = []
    for (count, patch), published in paper.items():
        is_preset = (count, patch) == (27, 5)
        changes = {} if is_preset else {"num_filters": f"{count},8", "patch": patch}
        cells = row(bench, bench.cifar, published, preset="cifar10", limit=SUBSET, **changes)
        rows.append([f"{count}, 8", patch, *cells])
    return table(["filters", "patch", *METHODS], rows)


def orl(bench: Bench) -> str:
    paper = {4: (1.75, 1.98, 1.48, 5.43), 6: (0.37, 0.5, 0.25, 3.11), 8: (0.4, 0.25, 0.21, 1.13)}
    return by_class_size(bench, bench.orl, "faces", paper)


def yale(bench: Bench) -> str:
    # Only entries whose column is certain in our copy of the paper's table are quoted.
    paper = {
        20: (None, 1.97, 1.32, None),
        30: (0.4, 0.91, 0.55, 2.8),
        40: (None, 0.4, 0.32, None),
        50: (None, 0.42, 0.34, None),
    }
    return by_class_size(bench, bench.yale, "faces", paper)


def textures(bench: Bench) -> str:
    return by_class_size(bench, bench.kth, "textures", {10: UNREPORTED, 40: UNREPORTED})


def mnist_variations(bench: Bench) -> str:
    paper = {
        "basic": (1.07, 1.07, 1.01, 0.94),
        "bg-rand": (6.99, 6.96, 5.46, 3.73),
        "bg-img": (11.16, 11.44, 10.08, 8.68),
        "bg-img-rot": (35.46, 37.02, 33.87, 31.33),
        "rect-image": (13.59, 16.87, 12.91, 10.65),
    }
    rows = []
    for name, published in paper.items():
        sources = variations.sources(name, bench.data / "mnist", bench.work / "variations")
        rows.append([f"{name}, rebuilt", *row(bench, sources, published, preset="digits")])
    return table(["variation", *METHODS], rows)


def mnist(bench: Bench) -> str:
    result = bench.run(*bench.mnist, preset="digits")
    return table(["method", "error"], [["HybridNet, all 60,000 images", percent(result)]])


def dim(bench: Bench) -> str:
    dims = 10, 50, 100, 150, 200, 400
    results = []
    for d in dims:
        flags = ATTENTION if d == 50 else ATTENTION | {"dim": d}  # 50 is the default.
        results.append(bench.run(*bench.cifar, preset="cifar10", limit=SUBSET, **flags))
    errors = {"Attn-HybridNet": [result["error"] for result in results]}
    figures.lines({f"CIFAR-10, {SUBSET:,} images": (dims, errors)}, "d", bench.figures / "dim.png")
    return table(["d", *dims], [["error", *map(percent, results)]])


def curves(bench: Bench) -> str:
    panels = {}
    rows = []
    for name, sources, preset, sizes in (
        ("MNIST", bench.mnist, "digits", (100, 1000, 3000)),
        ("CIFAR-10", bench.cifar, "cifar10", (100, 1000, SUBSET)),
    ):
        errors: dict[str, list[float]] = {method: [] for method in METHODS}
        for size in sizes:
            cells = []
            for method, flags in METHODS.items():
                result = bench.run(*sources, preset=preset, limit=size, **flags)
                errors[method].append(result["error"])
                cells.append(percent(result))
            rows.append([name, f"{size:,}", *cells])
        panels[name] = sizes, errors
    figures.lines(panels, "training images", bench.figures / "curves.png")
    return table(["set", "training images", *METHODS], rows)


if __name__ == "__main__":
    main("papers.md", [cifar, mnist, orl, yale, mnist_variations, textures, filters, dim, curves])
