"""The current code beside earlier releases, in one run."""

import io
import json
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import DOCS, Bench, Result, cost, hybridnet, load, main, measure, table
from benchmarks.label_app import small_folder
from benchmarks.speed import without

LAST_RELEASE = "4252a1d"  # 0.3.0
SECOND_RELEASE = "f7da59e"  # 0.2.0
SAMPLE = DOCS.parent / "sample_data"
SPLITS = 3
PER_CLASS = 60
TEST_IMAGES = 2000


def release_variables(bench: Bench, commit: str) -> dict[str, str]:
    """Unpack a release, and return the environment variables with which Python runs it."""
    folder = (bench.work / "releases" / commit).resolve()
    if not folder.exists():
        command = ["git", "archive", commit, "hybridnet_cli"]
        archive = subprocess.check_output(command, cwd=DOCS.parent)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


def as_release(bench: Bench, commit: str, *words: Any) -> list[Any]:
    """Return the command line that runs a release with these arguments."""
    variables = release_variables(bench, commit)
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *hybridnet(*words)]


def since_release(bench: Bench) -> str:
    """Time whole commands, and measure the sample's model, beside the last release."""
    now, then = bench.work / "now", bench.work / "then"
    pool, _ = small_folder(bench)
    for path in sorted(pool.iterdir())[500:]:
        path.unlink()

    def commands(home: Path) -> dict[str, list[Any]]:
        image = SAMPLE / "test/bag/0018.png"
        seedlings = bench.unpacked("real/seedlings.zip")
        afresh = "--force", "--workdir"
        return {
            "`run` on the sample": ["run", SAMPLE / "train", *afresh, home / "sample"],
            "`run` on the seedlings": ["run", seedlings, *afresh, home / "seedlings"],
            "the first `suggest`, on 500 images of 128×128": [
                "suggest",
                pool,
                *afresh,
                home / "pool",
            ],
            "`classify` of one image": ["classify", image, "--model", home / "sample/model.h5"],
        }

    rows = []
    for name, words in commands(now).items():
        old_command = as_release(bench, LAST_RELEASE, *commands(then)[name])
        rows.append(
            _time_row(name, bench.in_turns({"now": hybridnet(*words), "then": old_command}))
        )
    sizes = [(home / "sample/model.h5").stat().st_size for home in (now, then)]
    rows.append(_size_row("the sample's model", *sizes))
    return table(["", "this release", "0.3.0", "ratio"], rows)


def single_steps(bench: Bench) -> str:
    """Time `extract` and `train-attn` beside the last release, each side on its own files."""
    digits = bench.mnist[0]
    sides = {"now": hybridnet, "then": partial(as_release, bench, LAST_RELEASE)}
    extracting = {}
    training = {}
    for name, command in sides.items():
        home = bench.work / "steps" / name
        filters = home / "filters.h5"
        measure(command("learn-filters", digits, "--preset=digits", "-o", filters))
        extract = "extract", digits, "--filters", filters, "-o"
        measure(command(*extract, home / "some.h5", "--limit=10000"))
        extracting[name] = without([home / "all.h5"], command(*extract, home / "all.h5"))
        training[name] = command("train-attn", home / "some.h5", "-o", home / "attn.h5", "--force")

    rows = [
        _time_row("`extract --preset digits`, 60,000 images", bench.in_turns(extracting)),
        _time_row("`train-attn`, 10,000 digits", bench.in_turns(training, rounds=1)),
    ]
    return table(["", "this release", "0.3.0", "ratio"], rows)


def pretrained_size(bench: Bench) -> str:
    """Measure the work folder that --pretrained leaves, beside the last release's."""
    rows = []
    for network in "resnet18", "dinov2-small":
        now, then = (bench.work / "pretrained" / network / side for side in ("now", "then"))
        words = "run", SAMPLE / "train", "--test", SAMPLE / "test", "--pretrained", network
        measure(hybridnet(*words, "--workdir", now))
        measure(as_release(bench, LAST_RELEASE, *words, "--workdir", then))
        sizes = [sum(path.stat().st_size for path in home.iterdir()) for home in (now, then)]
        rows.append(_size_row(f"a work folder with `--pretrained {network}`", *sizes))
    return table(["", "this release", "0.3.0", "ratio"], rows)


def _time_row(name: str, results: dict[str, Result]) -> list[str]:
    now = results["now"]
    then = results["then"]
    return [name, cost(now)[0], cost(then)[0], f"{now['seconds'] / then['seconds']:.2f}"]


def _size_row(name: str, now: int, then: int) -> list[str]:
    return [name, f"{now / 1e6:.1f} MB", f"{then / 1e6:.1f} MB", f"{now / then:.2f}"]


def more_labels(bench: Bench) -> str:
    """Train on 60 images a class of CIFAR-10, beside 0.2.0, which did better there than 0.3.0."""

    def saved(name: str, images: np.ndarray, labels: np.ndarray) -> Path:
        pixels = np.rint(255 * images).astype("u1").transpose(0, 2, 3, 1)
        np.savez(bench.work / name, images=pixels, labels=labels)
        return bench.work / name

    bench.work.mkdir(parents=True, exist_ok=True)
    images, labels = load(bench.cifar[0])
    test = saved("test.npz", *(part[:TEST_IMAGES] for part in load(bench.cifar[-1])))
    results: dict[str, list[Any]] = {"this release": [], "0.2.0": []}
    for seed in range(SPLITS):
        order = np.random.default_rng(seed).permutation(len(labels))
        chosen = np.concatenate([order[labels[order] == n][:PER_CLASS] for n in set(labels)])
        train = saved(f"train-{seed}.npz", images[chosen], labels[chosen])
        words = "run", train, "--test", test, "--json", "--force", "--workdir"
        pair = {
            "this release": hybridnet(*words, bench.work / "cifar-now", "--groups", "none"),
            "0.2.0": as_release(bench, SECOND_RELEASE, *words, bench.work / "cifar-then"),
        }
        for name, result in bench.in_turns(pair, rounds=1).items():
            results[name].append((json.loads(result["output"])["error"], result["seconds"]))

    rows = []
    for name, pairs in results.items():
        errors, seconds = np.transpose(pairs)
        each = ", ".join(f"{100 * error:.1f}" for error in errors)
        rows.append([name, f"{100 * errors.mean():.1f}", each, f"{seconds.mean():.0f} s"])
    return table(["", "mean error", "in each split", "mean time"], rows)


if __name__ == "__main__":
    main("speed.md", [since_release, single_steps, pretrained_size, more_labels])
