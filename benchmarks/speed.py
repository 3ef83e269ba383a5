"""Our speed beside each peer's, on the same cores in one run."""

import shutil
import sys
from pathlib import Path
from typing import Any

import hybridnet_cli as api
from benchmarks.harness import Bench, Result, cost, hybridnet, main, table
from benchmarks.workloads import GEMM_SIDE
from hybridnet_cli.settings.presets import PRESETS

SAMPLE = Path(__file__).parent.parent / "sample_data"


def work(name: str, *words: Any, repeats: int = 2) -> list[Any]:
    return [sys.executable, "-m", "benchmarks.workloads", name, repeats, *words]


def sets(bench: Bench) -> list[tuple[Path, int, str]]:
    digits, cifar = bench.mnist[0], bench.cifar[0]
    return [(digits, 2400, "digits"), (bench.yale, 768, "faces"), (cifar, 768, "cifar10")]


def transform(bench: Bench) -> str:
    rows = []
    for case in sets(bench):
        found = bench.in_turns(
            {
                "hybridnet": work("transform", *case, repeats=8),
                "hybridnet, one thread": work("transform", *case, 1, repeats=8),
                "torch": work("torch_transform", *case, repeats=4),
                "kymatio": work("scattering", *case, repeats=1),
            }
        )
        rows += [
            [
                f"`{case[2]}`",
                name,
                *(f"{case[1] / result[state]:,.0f}" for state in ("first", "seconds")),
                f"{result['seconds'] / found['hybridnet']['seconds']:.1f}",
                cost(result)[1],
            ]
            for name, result in found.items()
        ]
    return table(["preset", "by", "first call", "warm", "time, as ours", "peak memory"], rows)


def kernel(bench: Bench) -> str:
    """Only the multiply-adds that meet the image count, not those in the padding."""
    products = {"matrix product": 1, "matrix product, two threads": 2}
    commands = {name: work("gemm", threads, repeats=8) for name, threads in products.items()}
    flops = dict.fromkeys(products, 2 * GEMM_SIDE**3)
    for source, count, name in sets(bench):
        preset = PRESETS[name]
        (first, last), patch = preset["num_filters"], preset["patch"]
        taps = (preset["size"] * patch - patch**2 // 4) ** 2
        flops[f"`{name}`"] = count * 2 * taps * first * ((1 if preset["gray"] else 3) + last)
        commands[f"`{name}`"] = work("convolution", source, count, name, repeats=8)
    rates = {n: flops[n] / result["seconds"] for n, result in bench.in_turns(commands).items()}
    rows = [[n, f"{r / 1e9:.0f}", f"{r / rates['matrix product']:.0%}"] for n, r in rates.items()]
    return table(["work", "GFLOPS", "share"], rows)


def learning(bench: Bench) -> str:
    rows = []
    for net, peer in {"pcanet": "scikit-learn's PCA", "tfnet": "tensorly's Tucker"}.items():
        ours, case = f"`--net {net}`", (bench.mnist[0], 3000, net)
        found = bench.in_turns({ours: work("learn", *case), peer: work("peer_learn", *case)}, 2)
        rows += [
            [
                name,
                *(f"{result[state]:.2f} s" for state in ("first", "seconds")),
                f"{result['seconds'] / found[ours]['seconds']:.1f}",
                cost(result)[1],
            ]
            for name, result in found.items()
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
    api.learn_filters(digits, filters, preset="digits")
    extract = hybridnet("extract", digits, "--filters", filters, "-o", store)
    learn = hybridnet("learn-filters", digits, "--preset=digits", "-o", filters, "--force")
    extracting = {
        "**`extract`, 60,000 digits**": [*extract, "--force"],
        "the same, on one thread": [*extract, "--force", "--threads=1"],
        "the same, when it is up to date": extract,
        "torch and h5py": work("torch_extract", digits, filters, folder / "x.h5", repeats=0),
        "`learn-filters`": learn,
    }
    extracted = bench.in_turns(extracting, 2)

    api.extract(digits, filters, train, limit=10_000)
    api.extract(bench.mnist[-1], filters, test)
    svm = hybridnet("train-svm", train, "--c=10", "-o", model, "--force")
    fits = bench.in_turns({"ours": svm, "peer": work("liblinear", train, test, 10, repeats=0)}, 2)
    error = api.evaluate(test, model)["error"]
    trained = {
        f"**`train-svm`, 10,000 digits**; error {error:.2%}": fits["ours"],
        f"LinearSVC's `fit` alone; error {fits['peer']['error']:.2%}": fits["peer"],
    }

    image = min(SAMPLE.glob("test/*/*.png"))
    classifying = {
        "**`classify`, one PNG**": hybridnet("classify", image, "--model", model),
        '`python -c "import torch"`': [sys.executable, "-c", "import torch"],
    }
    sample = SAMPLE / "train", "--test", SAMPLE / "test"
    run = hybridnet("run", *sample, "--workdir", folder / "run", "--force")
    shutil.rmtree(cache := folder / "kernels", ignore_errors=True)
    cold = bench.in_turns(
        {"the same, compiling first": ["env", f"NUMBA_CACHE_DIR={cache}", *run]}, 1
    )
    warm = bench.in_turns({"**`run` on the sample data**": run})
    return compared([extracted, trained, bench.in_turns(classifying, 9), warm | cold])


if __name__ == "__main__":
    main("speed.md", [transform, kernel, learning, commands])
