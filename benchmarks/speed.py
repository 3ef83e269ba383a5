"""Our speed beside each peer's, on the same cores in one run."""

import subprocess
import sys
import time
import zipfile
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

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
    """Return the command that times one of `benchmarks.workloads`."""
    return [sys.executable, "-m", "benchmarks.workloads", name, repeats, *words]


def without(paths: list[Path], command: list[Any]) -> list[Any]:
    """Return a command that first deletes these files and folders."""
    return ["sh", "-c", f'rm -rf {" ".join(map(str, paths))} && exec "$@"', "-", *command]


class Case(NamedTuple):
    """Some images, and the preset with which to transform them."""

    source: Path
    image_count: int
    preset: str


def sets(bench: Bench) -> list[Case]:
    return [
        Case(bench.mnist[0], 4800, "digits"),
        Case(bench.yale, 768, "faces"),
        Case(bench.cifar[0], 960, "cifar10"),
    ]


def digit_filters(bench: Bench) -> Path:
    return api.learn_filters(bench.mnist[0], bench.work / "speed" / "filters.h5", preset="digits")


def extraction(bench: Bench, *flags: str) -> list[Any]:
    store = bench.work / "speed" / "all.h5"
    words = bench.mnist[0], "--filters", digit_filters(bench), "-o", store, *flags
    return without([store], hybridnet("extract", *words))


def commands(bench: Bench) -> str:
    """Time whole commands, as a user runs them."""
    run = bench.work / "speed" / "run"
    kernels = bench.work / "speed" / "kernels"

    def running(*words: Any) -> list[Any]:
        return without([run], hybridnet("run", *words, "--workdir", run))

    sample = running(SAMPLE / "train", "--test", SAMPLE / "test")
    cold = without([kernels], ["env", f"NUMBA_CACHE_DIR={kernels}", *sample])
    image = min(SAMPLE.glob("test/*/*.png"))
    timed = {
        "`run`, 1,000 digits": running(bench.mnist[0], "--limit=1000"),
        "`run`, 10,000 digits": running(bench.mnist[0], "--limit=10000"),
        "`run --test` on the sample data, the first time after installing": cold,
        "the same, later": sample,
        "`classify`, one PNG": hybridnet("classify", image, "--model", run / "model.h5"),
    }
    results = bench.in_turns(timed, rounds=1)
    rows = [[name, *cost(result), f"{result['cpu']:.1f} s"] for name, result in results.items()]
    return table(["command", "time", "peak memory", "CPU time"], rows)


def pipe(bench: Bench) -> str:
    """Time `classify -` from writing a path to reading its row, once the first is answered."""
    surfaces = bench.work / "ksdd"
    zipfile.ZipFile(bench.data / "real/ksdd.zip").extractall(surfaces)
    models = {
        "a default model, 28×28": (SAMPLE / "train", SAMPLE / "test"),
        "a model for small faults, 256×640": (surfaces / "ksdd.csv", surfaces),
    }
    rows = []
    for number, (name, (train, folder)) in enumerate(models.items()):
        workdir = bench.work / "speed" / f"pipe-{number}"
        model = api.run(train, limit=60, holdout=0, workdir=workdir)["model"]
        words = hybridnet("classify", "-", "--model", model)
        paths = sorted(path for path in folder.rglob("*") if path.suffix in (".png", ".jpg"))
        seconds = []
        with subprocess.Popen(words, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as process:
            assert process.stdout
            for path in paths[:40]:
                start = time.perf_counter()
                print(path, file=process.stdin)
                if process.stdout.readline().startswith("id\t"):
                    process.stdout.readline()
                seconds.append(time.perf_counter() - start)
        in_python = _prediction_seconds(model, paths[:40])
        medians = [f"{1000 * np.median(times[1:]):.0f} ms" for times in (seconds, in_python)]
        rows.append([name, *medians])
    return table(["one more image", "`classify -`", "`predict` of a loaded model"], rows)


def _prediction_seconds(model: str, paths: list[Path]) -> list[float]:
    """Time a loaded `ImageClassifier` on one image at a time."""
    classifier = api.load(model)
    seconds = []
    for path in paths:
        start = time.perf_counter()
        classifier.predict([path])
        seconds.append(time.perf_counter() - start)
    return seconds


def resuming(bench: Bench) -> str:
    """Kill `extract` when it has written three quarters of the store, and time the rest."""
    command = [str(word) for word in extraction(bench)]
    store = bench.work / "speed" / "all.h5"
    fresh = measure(command)["seconds"]
    size = store.stat().st_size
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            # Each of these is a link to the whole unfinished store.
            link = next(parts_folder(store).glob("*.rows"), None)
            if link and link.stat().st_size > 0.75 * size:
                process.kill()
            time.sleep(0.02)
    resumed = measure(command)["seconds"]
    row = "`extract`, 60,000 digits", f"{fresh:.1f} s", f"{resumed:.1f} s", f"{resumed / fresh:.2f}"
    return table(["", "afresh", "with three quarters done", "ratio"], [row])


def transforms(bench: Bench, case: Case) -> dict[str, Result]:
    """Time our transform and its peers. kymatio is slow, so it gets a quarter of the images."""
    return bench.in_turns(
        {
            "hybridnet": work("transform", *case, repeats=5),
            "one thread": work("transform", *case, 1, repeats=3),
            "torch": work("torch_transform", *case),
            "kymatio": work(
                "scattering", case.source, case.image_count // 4, case.preset, repeats=1
            ),
            "product": work("gemm", usable_cpus(), repeats=8),
            "product, one thread": work("gemm", 1, repeats=4),
        },
        rounds=2,
    )


def transform(bench: Bench) -> str:
    """Compare the rate of `transform` with that of plain torch and of kymatio."""
    rows = []
    for case in sets(bench):
        results = transforms(bench, case)
        our_seconds = results["hybridnet"]["seconds"]
        row = [f"`{case.preset}`", f"{case.image_count / our_seconds:,.0f}"]
        for seconds in results["torch"]["seconds"], 4 * results["kymatio"]["seconds"]:
            row.append(f"{case.image_count / seconds:,.0f} ({seconds / our_seconds:.1f}×)")
        rows.append(row)
    return table(["images a second", "hybridnet", "torch", "kymatio"], rows)


def cores(bench: Bench) -> str:
    """Compare our gain from all the cores with that of a matrix product."""

    def gain(results: dict[str, Result], many: str, one: str) -> float:
        return results[one]["seconds"] / results[many]["seconds"]

    by_preset = {case.preset: transforms(bench, case) for case in sets(bench)}
    of_products = [
        gain(results, "product", "product, one thread") for results in by_preset.values()
    ]
    product_gain = float(np.median(of_products))

    gains = {"a matrix product": product_gain}
    for preset, results in by_preset.items():
        gains[f"`transform`, `{preset}`"] = gain(results, "hybridnet", "one thread")
    extracting = {"all": extraction(bench), "one": extraction(bench, "--threads=1")}
    gains["`extract`, 60,000 digits"] = gain(bench.in_turns(extracting, rounds=1), "all", "one")

    rows = [[name, f"{value:.2f}", f"{value / product_gain:.0%}"] for name, value in gains.items()]
    return table(["work", f"gain from {usable_cpus()} cores", "share of the best gain"], rows)


def kernel(bench: Bench) -> str:
    """Compare the convolution's rate with a matrix product's. The padding does not count."""
    commands = {"matrix product": work("gemm", 1, repeats=4)}
    flops = {"matrix product": 2 * GEMM_SIDE**3}
    for source, count, name in sets(bench):
        preset = PRESETS[name]
        first_filters, last_filters = preset["num_filters"]
        patch = preset["patch"]
        channels = 1 if preset["gray"] else 3
        taps = (preset["size"] * patch - patch**2 // 4) ** 2
        flops[f"`{name}`"] = count * 2 * taps * first_filters * (channels + last_filters)
        commands[f"`{name}`"] = work("convolution", source, count, name, repeats=4)

    results = bench.in_turns(commands, rounds=2)
    rates = {name: flops[name] / result["seconds"] for name, result in results.items()}
    rows = [
        [name, f"{rate / 1e9:.0f}", f"{rate / rates['matrix product']:.0%}"]
        for name, rate in rates.items()
    ]
    return table(["work", "GFLOPS", "share"], rows)


def compared(pairs: list[dict[str, Result]]) -> str:
    """Write a table in which the second of each pair has its time as a multiple of the first's."""
    rows = []
    for pair in pairs:
        (first_name, first), (second_name, second) = pair.items()
        rows.append([first_name, *cost(first), ""])
        rows.append([second_name, *cost(second), f"{second['seconds'] / first['seconds']:.1f}×"])
    return table(["work", "time", "peak memory", "beside the row above"], rows)


def training(bench: Bench) -> str:
    """Time the learning of filters and of the SVM, each beside a library that does the same."""
    pairs = []
    for net, peer in {"pcanet": "scikit-learn's PCA", "tfnet": "tensorly's Tucker"}.items():
        arguments = bench.mnist[0], 3000, net
        learners = {
            f"learning filters, `--net {net}`": work("learn", *arguments),
            peer: work("peer_learn", *arguments, repeats=1),
        }
        pairs.append(bench.in_turns(learners, rounds=1))

    folder = bench.work / "speed"
    train = api.extract(bench.mnist[0], digit_filters(bench), folder / "train.h5", limit=10_000)
    test = api.extract(bench.mnist[-1], digit_filters(bench), folder / "test.h5")
    model = api.train_svm(train, folder / "model.h5", c=10)
    svms = {
        "`train-svm`, 10,000 digits": hybridnet(
            "train-svm", train, "--c=10", "-o", model, "--force"
        ),
        "LinearSVC's `fit` alone": work("liblinear", train, test, 10, repeats=0),
    }
    our_error = api.evaluate(test, model)["error"]
    pair = {}
    for name, result in bench.in_turns(svms, rounds=1).items():
        error = result.get("error", our_error)  # Only LinearSVC's result has its own.
        pair[f"{name}; error {error:.2%}"] = result
    return compared([*pairs, pair])


def classes(bench: Bench) -> str:
    """Time `run` on many classes. Each is a digit, and a blurred, moved and noisy copy of it."""
    digits = np.fromfile(bench.mnist[0], "u1", 1000 * 28 * 28, offset=16).reshape(-1, 28, 28)
    noise = np.random.default_rng(0).integers(0, 32, digits.shape, "u1")
    copies = np.roll(digits, 1, axis=1) // 3 + np.roll(digits, 1, axis=2) // 2 + noise
    folder = bench.work / "speed"
    rows = []
    for count in 100, 1000:
        images = np.concatenate([digits[:count], copies[:count]])
        source = folder / f"{count}.npz"
        np.savez(source, images=images, labels=np.tile(np.arange(count), 2))
        run = folder / f"{count}-classes"
        result = bench.stage("run", source, "--workdir", run)
        megabytes = (run / "model.h5").stat().st_size / 1e6
        rows.append([f"{count:,}", *cost(result), f"{megabytes:.0f} MB"])
    return table(["classes", "time", "peak memory", "model"], rows)


if __name__ == "__main__":
    main("speed.md", [commands, pipe, resuming, transform, cores, kernel, training, classes, scale])
