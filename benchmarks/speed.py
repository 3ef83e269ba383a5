"""Our speed beside each peer's and beside the last release's, on the same cores in one run."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import hybridnet_cli as api
from benchmarks.harness import Bench, Result, cost, hybridnet, main, table
from benchmarks.scale import scale
from benchmarks.workloads import GEMM_SIDE
from hybridnet_cli.runtime.limits import usable_cpus
from hybridnet_cli.settings.presets import PRESETS

SAMPLE = Path(__file__).parent.parent / "sample_data"
RELEASES = {"now": hybridnet, "released": released}


def work(name: str, *words: Any, repeats: int = 2) -> list[Any]:
    return [sys.executable, "-m", "benchmarks.workloads", name, repeats, *words]


def without(paths: list[Path], command: list[Any]) -> list[Any]:
    """A command that starts with these files and folders gone."""
    return ["sh", "-c", f'rm -rf {" ".join(map(str, paths))} && exec "$@"', "-", *command]


def sets(bench: Bench) -> list[tuple[Path, int, str]]:
    digits, cifar = bench.mnist[0], bench.cifar[0]
    return [(digits, 4800, "digits"), (bench.yale, 768, "faces"), (cifar, 960, "cifar10")]


def digit_filters(bench: Bench) -> Path:
    """By the last release, so that both releases read them."""
    path = bench.work / "speed" / "filters.h5"
    bench.in_turns(
        {"": released("learn-filters", bench.mnist[0], "--preset=digits", "-o", path)}, 1
    )
    return path


def extraction(bench: Bench, release: Any = hybridnet, *flags: str) -> list[Any]:
    store = bench.work / "speed" / "all.h5"
    words = bench.mnist[0], "--filters", digit_filters(bench), "-o", store, *flags
    return without([store], release("extract", *words))


def commands(bench: Bench) -> str:
    folder, seconds = bench.work / "speed", dict[str, list[float]]()
    run, kernels = folder / "run", folder / "kernels"

    def compare(name: str, command: Any, rounds: int) -> list[float]:
        found = bench.in_turns({key: command(each) for key, each in RELEASES.items()}, rounds)
        return seconds.setdefault(name, [result["seconds"] for result in found.values()])

    def running(*words: Any) -> Any:
        return lambda release: without([run], release("run", *words, "--workdir", run))

    sample = running(SAMPLE / "train", "--test", SAMPLE / "test")
    warm = compare("`run` on the sample data", sample, 4)
    cold = ["env", f"NUMBA_CACHE_DIR={kernels}"]
    name = "the first run's extra time for compiling"
    compare(name, lambda release: without([kernels], [*cold, *sample(release)]), 2)
    seconds[name] = list(np.subtract(seconds[name], warm))
    seedlings = running(bench.data / "real" / "seedlings.zip", "--train-per-class=10")
    compare("`run` on the seedlings, ten a class", seedlings, 2)
    compare("`extract`, 60,000 digits", lambda release: extraction(bench, release), 2)
    model, image = folder / "small" / "model.h5", min(SAMPLE.glob("test/*/*.png"))
    trained = released("run", SAMPLE / "train", "--preset=digits", "--workdir", model.parent)
    bench.in_turns({"": trained}, 1)
    compare("`classify`, one PNG", lambda release: release("classify", image, "--model", model), 9)
    rows = [
        [n, f"{new:.2f}", f"{old:.2f}", f"{new / old:.2f}"] for n, (new, old) in seconds.items()
    ]
    return table(["seconds", *RELEASES, "ratio"], rows)


def transforms(bench: Bench, case: tuple[Path, int, str]) -> dict[str, Result]:
    return bench.in_turns(
        {
            "hybridnet": work("transform", *case, repeats=5),
            "one thread": work("transform", *case, 1, repeats=3),
            "torch": work("torch_transform", *case),
            "kymatio": work("scattering", case[0], case[1] // 4, case[2], repeats=1),
            "product": work("gemm", usable_cpus(), repeats=8),
            "product, one thread": work("gemm", 1, repeats=4),
        },
        2,
    )


def transform(bench: Bench) -> str:
    rows = []
    for case in sets(bench):
        found = transforms(bench, case)
        ours, torch, kymatio = (
            found[name]["seconds"] for name in ("hybridnet", "torch", "kymatio")
        )
        peers = [f"{case[1] / each:,.0f} ({each / ours:.1f}×)" for each in (torch, 4 * kymatio)]
        rows.append([f"`{case[2]}`", f"{case[1] / ours:,.0f}", *peers])
    return table(["images a second", "hybridnet", "torch", "kymatio"], rows)


def cores(bench: Bench) -> str:
    def gain(found: dict[str, Result], many: str, one: str) -> float:
        return found[one]["seconds"] / found[many]["seconds"]

    found = {case[2]: transforms(bench, case) for case in sets(bench)}
    products = [gain(each, "product", "product, one thread") for each in found.values()]
    gains = {"a matrix product": float(np.median(products))}
    gains |= {f"`transform`, `{n}`": gain(f, "hybridnet", "one thread") for n, f in found.items()}
    extracting = {"all": extraction(bench), "one": extraction(bench, hybridnet, "--threads=1")}
    gains["`extract`, 60,000 digits"] = gain(bench.in_turns(extracting, 2), "all", "one")
    rows = [[n, f"{g:.2f}", f"{g / gains['a matrix product']:.0%}"] for n, g in gains.items()]
    return table(["work", f"gain from {usable_cpus()} cores", "share of the product's"], rows)


def kernel(bench: Bench) -> str:
    """Only the multiply-adds that meet the image count, not those in the padding."""
    commands = {"matrix product": work("gemm", 1, repeats=4)}
    flops = {"matrix product": 2 * GEMM_SIDE**3}
    for source, count, name in sets(bench):
        preset = PRESETS[name]
        (first, last), patch = preset["num_filters"], preset["patch"]
        taps = (preset["size"] * patch - patch**2 // 4) ** 2
        flops[f"`{name}`"] = count * 2 * taps * first * ((1 if preset["gray"] else 3) + last)
        commands[f"`{name}`"] = work("convolution", source, count, name, repeats=4)
    rates = {n: flops[n] / result["seconds"] for n, result in bench.in_turns(commands, 2).items()}
    rows = [[n, f"{r / 1e9:.0f}", f"{r / rates['matrix product']:.0%}"] for n, r in rates.items()]
    return table(["work", "GFLOPS", "share"], rows)


def compared(pairs: list[dict[str, Result]]) -> str:
    """The second of each pair has its time as a multiple of the first's."""
    rows = [
        [name, *cost(result), f"{result['seconds'] / first['seconds']:.1f}×" * (result != first)]
        for pair in pairs
        for first in [next(iter(pair.values()))]
        for name, result in pair.items()
    ]
    return table(["work", "time", "peak memory", "beside the row above"], rows)


def with_errors(found: dict[str, Result]) -> dict[str, Result]:
    return {f"{name}; error {result['error']:.2%}": result for name, result in found.items()}


def training(bench: Bench) -> str:
    pairs, folder = [], bench.work / "speed"
    for net, peer in {"pcanet": "scikit-learn's PCA", "tfnet": "tensorly's Tucker"}.items():
        case = bench.mnist[0], 3000, net
        ours = {f"learning filters, `--net {net}`": work("learn", *case)}
        pairs.append(bench.in_turns(ours | {peer: work("peer_learn", *case, repeats=1)}, 1))

    train, test, model = (folder / f"{name}.h5" for name in ("train", "test", "model"))
    api.extract(bench.mnist[0], digit_filters(bench), train, limit=10_000)
    api.extract(bench.mnist[-1], digit_filters(bench), test)
    api.train_svm(train, model, c=10)
    svm = {
        "`train-svm`, 10,000 digits": hybridnet(
            "train-svm", train, "--c=10", "-o", model, "--force"
        ),
        "LinearSVC's `fit` alone": work("liblinear", train, test, 10, repeats=0),
    }
    error = {"error": api.evaluate(test, model)["error"]}
    pairs.append(with_errors({n: error | found for n, found in bench.in_turns(svm, 1).items()}))
    return compared(pairs)


def classes(bench: Bench) -> str:
    """Each class is a digit, and a copy of it that is blurred, moved and given noise."""
    digits = np.fromfile(bench.mnist[0], "u1", 1000 * 28 * 28, offset=16).reshape(-1, 28, 28)
    noise = np.random.default_rng(0).integers(0, 32, digits.shape, "u1")
    copies = np.roll(digits, 1, axis=1) // 3 + np.roll(digits, 1, axis=2) // 2 + noise
    runs, folder = {}, bench.work / "speed"
    for count in 100, 1000:
        images, labels = np.r_[digits[:count], copies[:count]], np.tile(np.arange(count), 2)
        np.savez(source := folder / f"{count}.npz", images=images, labels=labels)
        for name, flags in (
            ("no flags", []),
            ("`--effort 0 --holdout 0`", ["--effort=0", "--holdout=0"]),
        ):
            run = folder / f"{count}-classes{''.join(flags)}"
            runs[name, count] = (
                run,
                without([run], hybridnet("run", source, *flags, "--workdir", run)),
            )
    found = bench.in_turns({str(key): command for key, (_, command) in runs.items()}, 1)
    rows = [
        [name, f"{count:,}", *cost(result), f"{(run / 'model.h5').stat().st_size / 1e6:.0f} MB"]
        for (name, count), (run, _) in sorted(runs.items(), reverse=True)
        for result in [found[str((name, count))]]
    ]
    return table(["`run`", "classes", "time", "peak memory", "model"], rows)


def objects(bench: Bench) -> str:
    run = bench.work / "speed" / "objects"
    ours = hybridnet("run", *bench.cifar, "--preset=objects", "--workdir", run, "--json")
    commands = {
        "`run --preset objects`": without([run], ours),
        "a small CNN": work("cifar_cnn", *bench.cifar, repeats=0),
    }
    return compared([with_errors(bench.in_turns(commands, 1))])


if __name__ == "__main__":
    main("speed.md", [commands, transform, cores, kernel, training, classes, scale, objects])
