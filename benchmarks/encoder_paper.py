"""The experiments of the Discriminative Encoder paper. The figures in this file are the paper's."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Result, main, percent, table
from hybridnet_cli.runtime.limits import usable_cpus
from hybridnet_cli.runtime.sampling import ranks_in_class

FACES: dict[str, Any] = {"size": "30x30", "layers": "400,200,64"}
POOL = 54  # Images a person that `options` may learn from; it tests on the others.


def run(bench: Bench, name: str, net: str = "discriminative", **flags: Any) -> Result:
    """Run the paper's protocol on the named set."""
    protocols: dict[str, tuple[list[Any], dict[str, Any]]] = {
        "Yale B": ([bench.yale], FACES | {"train_per_class": 48, "trials": 5}),
        "ORL": ([bench.orl], FACES | {"train_per_class": 7, "trials": 5}),
        "MNIST": (bench.mnist, {"layers": "225,100,36"}),
    }
    sources, protocol = protocols[name]
    flags = protocol | {"head": "knn"} | flags
    return bench.run(*sources, net=net, **flags)


def accuracy(result: Result, paper: float | None = None) -> str:
    return percent(result, paper, "accuracy")


def classifiers(bench: Bench, name: str, hidden: str, mlp: float, paper: dict[int, Any]) -> str:
    """Compare pixels and codes. For each k, `paper` has its two accuracies with k-NN."""
    flags: dict[int, dict[str, Any]] = {k: {} if k == 3 else {"k": k} for k in paper}
    codes = {k: run(bench, name, **flags[k]) for k in paper}
    neural = run(bench, name, head="mlp", hidden=hidden, validation=0)
    pixels = {k: run(bench, name, "pixels", contrast="none", **flags[k]) for k in paper}
    rows = [
        [f"{k}-NN", accuracy(pixels[k], of_pixels), accuracy(codes[k], of_codes)]
        for k, (of_pixels, of_codes) in paper.items()
    ]
    rows.append([f"MLP, hidden {hidden}", "", accuracy(neural, mlp)])
    return table(["classifier", "raw pixels", "codes"], rows)


def encoder_yale(bench: Bench) -> str:
    paper = {3: (60.6, 97.3), 5: (60.3, 97.5), 7: (58.5, 97.5), 9: (56.7, 97.5)}
    return classifiers(bench, "Yale B", "75,50", 98.3, paper)


def encoder_mnist(bench: Bench) -> str:
    paper = {3: (97.05, 97.5), 5: (96.88, 97.5), 7: (96.94, 97.6), 9: (96.59, 97.6)}
    return classifiers(bench, "MNIST", "5", 98.08, paper)


def baselines(bench: Bench) -> str:
    nets = "pixels", "pca", "autoencoder", "discriminative"
    paper: dict[str, Sequence[float | None]] = {
        "Yale B": (60.6, 51.4, 82.4, 97.3),
        "MNIST": (97.0, 97.3, 97.0, 97.5),
        "ORL": [None] * 4,
    }
    rows = []
    for name, published in paper.items():
        results = [run(bench, name, net) for net in nets]
        rows.append([name, *map(accuracy, results, published)])
    return table(["set", *nets], rows)


def convergence(bench: Bench) -> str:
    """Train the autoencoder of the first Yale B trial as by default, and for twice as long."""
    default = run(bench, "Yale B", "autoencoder")["trials"][0]
    longer = run(bench, "Yale B", "autoencoder", trials=1, epochs=900)
    return table(["epochs", 450, 900], [["accuracy", accuracy(default), accuracy(longer)]])


def options(bench: Bench) -> str:
    yale = np.load(bench.yale)
    in_pool = ranks_in_class(yale["labels"], 0)[0] < POOL
    pool = bench.work / "yale-pool.npz"
    test = bench.work / "yale-test.npz"
    bench.work.mkdir(parents=True, exist_ok=True)
    for path, is_chosen in (pool, in_pool), (test, ~in_pool):
        np.savez(path, images=yale["images"][is_chosen], labels=yale["labels"][is_chosen])

    variants: dict[str, list[Any]] = {
        "the defaults": [],
        "no denoising: `--noise 0`": ["--noise=0"],
        "`--stack`": ["--stack"],
        "`--unlabelled`": ["--unlabelled", pool],
        "`--contrast local`": ["--contrast=local"],
    }
    flags: dict[str, Any] = FACES | {"net": "discriminative", "head": "knn", "trials": 3}

    def column(count: int) -> list[str]:
        separate = replace(bench, work=bench.work / f"{count}-a-person")
        return [
            accuracy(separate.run(pool, "--test", test, *words, train_per_class=count, **flags))
            for words in variants.values()
        ]

    with ThreadPoolExecutor(usable_cpus()) as threads:  # Such small batches train on one core.
        columns = threads.map(column, (5, 48))
    return table(["option", "5 a person", "48 a person"], zip(variants, *columns, strict=True))


if __name__ == "__main__":
    main("papers.md", [encoder_yale, encoder_mnist, baselines, convergence, options])
