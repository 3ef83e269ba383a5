"""Our best settings for MNIST, Fashion-MNIST and CIFAR-10, beside a small CNN."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import rivals
from benchmarks.harness import Bench, Result, keep_freed_memory, load, main, percent, table


def small_cnn(sources: list[Any], mirror: bool) -> Result:
    """`sources` are the training files, --test and the test file."""
    keep_freed_memory()
    (train, labels), (test, truth) = load(*sources[:-2]), load(sources[-1])
    return {"error": np.mean(rivals.cnn(train, labels, test, mirror, pooled=2, epochs=8) != truth)}


def whole_sets(bench: Bench) -> str:
    rows = []
    for name, (sources, settings) in {
        "MNIST": (bench.mnist, {"config": "benchmarks/mnist.toml"}),
        "Fashion-MNIST": (bench.fashion, {"config": "benchmarks/fashion-mnist.toml"}),
        "CIFAR-10": (bench.cifar, {"preset": "objects"}),
    }.items():
        ours = bench.run(*sources, **settings)
        cnn = bench.remembered(["cnn", name], partial(small_cnn, sources, name != "MNIST"))
        rows.append([name, percent(ours), percent(cnn)])
    return table(["set", "hybridnet", "small CNN"], rows)


if __name__ == "__main__":
    main("papers.md", [whole_sets])
