"""Our speed beside each peer's, on the same cores in one run."""

import subprocess
import sys
import time
import zipfile
from pathlib import Path
from subprocess import PIPE
from typing import Any

import numpy as np

import hybridnet_cli as api
from benchmarks.harness import Bench, Result, cost, hybridnet, main, measure, table
from benchmarks.scale import scale
from benchmarks.workloads import GEMM_SIDE
from hybridnet_cli.runtime.limits import usable_cpus
from hybridnet_cli.settings.presets import PRESETS
from hybridnet_cli.store.atomic import parts_folder

SAMPLE = Path(__file__).parent.parent / "sample_data"


def work(name: str, *words: Any, repeats: int = 2) -> list[Any]:
    return [sys.executable, "-m", "benchmarks.workloads", name, repeats, *words]


def without(paths: list[Path], command: list[Any]) -> list[Any]:
    """A command that starts with these files and folders gone."""
    return ["sh", "-c", f'rm -rf {" ".join(map(str, paths))} && exec "$@"', "-", *command]


def sets(bench: Bench) -> list[tuple[Path, int, str]]:
    digits, cifar = bench.mnist[0], bench.cifar[0]
    return [(digits, 4800, "digits"), (bench.yale, 768, "faces"), (cifar, 960, "cifar10")]


def digit_filters(bench: Bench) -> Path:
    return api.learn_filters(bench.mnist[0], bench.work / "speed" / "filters.h5", preset="digits")


def extraction(bench: Bench, *flags: str) -> list[Any]:
    store = bench.work / "speed" / "all.h5"
    words = bench.mnist[0], "--filters", digit_filters(bench), "-o", store, *flags
    return without([store], hybridnet("extract", *words))


def commands(bench: Bench) -> str:
    run, kernels = bench.work / "speed" / "run", bench.work / "speed" / "kernels"

    def running(*words: Any) -> list[Any]:
        return without([run], hybridnet("run", *words, "--workdir", run))

    sample = running(SAMPLE / "train", "--test", SAMPLE / "test")
    cold = without([kernels], ["env", f"NUMBA_CACHE_DIR={kernels}", *sample])
    image = min(SAMPLE.glob("test/*/*.png"))
    timed = {
        "`run`, 1,000 digits": running(bench.mnist[0], "--limit=1000"),
        "`run`, 10,000 digits": running(bench.mnist[0], "--limit=10000"),
        "`run --test` on the sample data, the first time, with compiling": cold,
        "the same, later": sample,
        "`classify`, one PNG": hybridnet("classify", image, "--model", run / "model.h5"),
    }
    rows = [[n, *cost(r), f"{r['cpu']:.1f} s"] for n, r in bench.in_turns(timed, 1).items()]
    return table(["command", "time", "peak memory", "CPU time"], rows)


def pipe(bench: Bench) -> str:
    """From writing a path to reading its row, once the first has been answered."""
    zipfile.ZipFile(bench.data / "real/ksdd.zip").extractall(surfaces := bench.work / "ksdd")
    models = {
        "a default model, 28×28": (SAMPLE / "train", SAMPLE / "test"),
        "a window model, 256×640": (surfaces / "ksdd.csv", surfaces),
    }
    rows = []
    for number, (name, (train, folder)) in enumerate(models.items()):
        workdir = bench.work / "speed" / f"pipe-{number}"
        model = api.run(train, limit=60, holdout=0, workdir=workdir)["model"]
        words, seconds = hybridnet("classify", "-", "--model", model), []
        with subprocess.Popen(words, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as process:
            for path in sorted(p for p in folder.rglob("*") if p.suffix in (".png", ".jpg"))[:40]:
                start = time.perf_counter()
                print(path, file=process.stdin)
                if process.stdout.readline().startswith("id\t"):
                    process.stdout.readline()
                seconds.append(time.perf_counter() - start)
        rows.append([name, f"{1000 * np.median(seconds[1:]):.0f} ms"])
    return table(["`classify -`", "one more image"], rows)


def resuming(bench: Bench) -> str:
    """`extract` is killed when its parts hold three quarters of the store."""
    command, store = list(map(str, extraction(bench))), bench.work / "speed" / "all.h5"
    fresh, size = measure(command)["seconds"], store.stat().st_size
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            if sum(p.stat().st_size for p in parts_folder(store).glob("part*")) > 0.75 * size:
                process.kill()
            time.sleep(0.02)
    resumed = measure(command)["seconds"]
    row = "`extract`, 60,000 digits", f"{fresh:.1f} s", f"{resumed:.1f} s", f"{resumed / fresh:.2f}"
    return table(["", "afresh", "with three quarters done", "ratio"], [row])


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
    extracting = {"all": extraction(bench), "one": extraction(bench, "--threads=1")}
    gains["`extract`, 60,000 digits"] = gain(bench.in_turns(extracting, 1), "all", "one")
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
    rows, folder = [], bench.work / "speed"
    for count in 100, 1000:
        images, labels = np.r_[digits[:count], copies[:count]], np.tile(np.arange(count), 2)
        np.savez(source := folder / f"{count}.npz", images=images, labels=labels)
        result = bench.stage("run", source, "--workdir", run := folder / f"{count}-classes")
        megabytes = (run / "model.h5").stat().st_size / 1e6
        rows.append([f"{count:,}", *cost(result), f"{megabytes:.0f} MB"])
    return table(["classes", "time", "peak memory", "model"], rows)


if __name__ == "__main__":
    main("speed.md", [commands, pipe, resuming, transform, cores, kernel, training, classes, scale])
