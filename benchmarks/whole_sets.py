"""Our best settings for MNIST, Fashion-MNIST and CIFAR-10, beside a small CNN."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import rivals
from benchmarks.harness import Bench, Result, keep_freed_memory, load, main, percent, table


def small_cnn(sources: list[Any], mirror: bool) -> Result:
    """Return the CNN's error. `sources` are the training files, --test and the test file."""
    keep_freed_memory()
    train, labels = load(*sources[:-2])
    test, truth = load(sources[-1])
    return {"error": np.mean(rivals.cnn(train, labels, test, mirror, pooled=2, epochs=8) != truth)}


def whole_sets(bench: Bench) -> str:
    """Compare our error on each whole set with the CNN's."""
    sets: dict[str, tuple[list[Any], dict[str, Any]]] = {
        "MNIST": (bench.mnist, {"config": "benchmarks/mnist.toml"}),
        "Fashion-MNIST": (bench.fashion, {"config": "benchmarks/fashion-mnist.toml"}),
        "CIFAR-10": (bench.cifar, {"preset": "objects"}),
    }
    rows = []
    for name, (sources, settings) in sets.items():
        result = bench.run(*sources, **settings)
        cnn = bench.remembered(["cnn", name], partial(small_cnn, sources, mirror=name != "MNIST"))
        rows.append([name, percent(result), percent(cnn)])
    return table(["set", "hybridnet", "small CNN"], rows)


if __name__ == "__main__":
    main("papers.md", [whole_sets])
