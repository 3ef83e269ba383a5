"""Our speed beside each peer's, on the same cores in one run."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import hybridnet_cli as api
from benchmarks.harness import Bench, Result, cost, main, table
from benchmarks.workloads import GEMM_SIDE
from hybridnet_cli.settings.presets import PRESETS

REPEATS = 5
SAMPLE = Path(__file__).parent.parent / "sample_data"


def work(bench: Bench, name: str, *words: Any, repeats: int = REPEATS, **variables: str) -> Result:
    command = sys.executable, "-m", "benchmarks.workloads", name, repeats, *words
    result = bench.command(*command, **variables)
    return result | json.loads(result["output"])


def sets(bench: Bench) -> list[tuple[Path, int, str]]:
    digits, cifar = bench.mnist[0], bench.cifar[0]
    return [(digits, 4800, "digits"), (bench.yale, 1200, "faces"), (cifar, 1600, "cifar10")]


def transform(bench: Bench) -> str:
    rows = []
    for case in sets(bench):
        ours, one = work(bench, "transform", *case), work(bench, "transform", *case, 1)
        peers = {"torch": "torch_transform", "kymatio": "scattering"}
        found = {"hybridnet": ours, "hybridnet, one thread": one}
        found |= {name: work(bench, peer, *case, repeats=3) for name, peer in peers.items()}
        rows += [
            [
                f"`{case[2]}`",
                name,
                *(f"{case[1] / result[state]:,.0f}" for state in ("first", "warm")),
                f"{result['warm'] / ours['warm']:.1f}",
                cost(result)[1],
            ]
            for name, result in found.items()
        ]
    return table(["preset", "by", "first call", "warm", "time, as ours", "peak memory"], rows)


def kernel(bench: Bench) -> str:
    """Only the multiply-adds that meet the image count, not those in the padding."""
    peak, rows = 2 * GEMM_SIDE**3 / work(bench, "gemm", OPENBLAS_NUM_THREADS="1")["warm"], []
    for source, count, name in sets(bench):
        preset = PRESETS[name]
        (first, last), patch = preset["num_filters"], preset["patch"]
        taps = (preset["size"] * patch - patch**2 // 4) ** 2
        flops = 2 * taps * first * ((1 if preset["gray"] else 3) + last)
        rate = count * flops / work(bench, "convolution", source, count, name)["warm"]
        rows.append([f"`{name}`", f"{rate / 1e9:.0f}", f"{peak / 1e9:.0f}", f"{rate / peak:.0%}"])
    return table(["preset", "kernel, GFLOPS", "matrix product, GFLOPS", "share"], rows)


def learning(bench: Bench) -> str:
    rows = []
    for net, peer in {"pcanet": "scikit-learn's PCA", "tfnet": "tensorly's Tucker"}.items():
        ours, theirs = (
            work(bench, name, bench.mnist[0], 3000, net, repeats=3)
            for name in ("learn", "peer_learn")
        )
        rows += [
            [
                name,
                *(f"{result[state]:.2f} s" for state in ("first", "warm")),
                f"{result['warm'] / ours['warm']:.1f}",
                cost(result)[1],
            ]
            for name, result in {f"`--net {net}`": ours, peer: theirs}.items()
        ]
    return table(["by", "first call", "warm", "time, as ours", "peak memory"], rows)


def compared(groups: list[dict[str, Result]]) -> str:
    rows = [
        [name, *cost(result), f"{result['seconds'] / next(iter(group.values()))['seconds']:.2f}"]
        for group in groups
        for name, result in group.items()
    ]
    return table(["command", "time", "peak memory", "time, as the bold row's"], rows)


def commands(bench: Bench) -> str:
    digits, folder = bench.mnist[0], bench.work / "speed"
    filters, store, train, test, model = (
        folder / f"{name}.h5" for name in ("filters", "all", "train", "test", "model")
    )
    learn = bench.stage(
        "learn-filters", digits, "--preset=digits", "-o", filters, "--force", repeats=3
    )
    extract = "extract", digits, "--filters", filters, "-o", store
    extracting = {
        "**`extract`, 60,000 digits**": bench.stage(*extract, "--force", repeats=3),
        "the same, on one thread": bench.stage(*extract, "--force", "--threads=1"),
        "the same, when it is up to date": bench.stage(*extract, repeats=3),
        "torch and h5py": work(bench, "torch_extract", digits, filters, folder / "x.h5", repeats=0),
        "`learn-filters`": learn,
    }
    api.extract(digits, filters, train, limit=10_000)
    api.extract(bench.mnist[-1], filters, test)
    svm = bench.stage("train-svm", train, "--c=10", "-o", model, "--force", repeats=3)
    peer = work(bench, "liblinear", train, test, 10, repeats=0)
    training = {
        f"**`train-svm`, 10,000 digits**; error {api.evaluate(test, model)['error']:.2%}": svm,
        f"LinearSVC's `fit` alone; error {peer['error']:.2%}": peer | {"seconds": peer["warm"]},
    }
    classify = "classify", min(SAMPLE.glob("test/*/*.png")), "--model", model
    first = (
        "run",
        SAMPLE / "train",
        "--test",
        SAMPLE / "test",
        "--workdir",
        folder / "run",
        "--force",
    )
    shutil.rmtree(cache := folder / "kernels", ignore_errors=True)
    classifying = {
        "**`classify`, one PNG**": bench.stage(*classify, repeats=9),
        '`python -c "import torch"`': bench.command(
            sys.executable, "-c", "import torch", repeats=9
        ),
    }
    running = {
        "**`run` on the sample data**": bench.stage(*first, repeats=3),
        "the same, compiling first": bench.stage(*first, NUMBA_CACHE_DIR=str(cache)),
    }
    return compared([extracting, training, classifying, running])


if __name__ == "__main__":
    main("speed.md", [transform, kernel, learning, commands])
