"""Today's code beside earlier releases, in one run."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import DOCS, Bench, cost, hybridnet, load, main, table
from benchmarks.label_app import small_folder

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
        new, old = bench.in_turns({"now": hybridnet(*words), "then": old_command}).values()
        rows.append([name, cost(new)[0], cost(old)[0], f"{new['seconds'] / old['seconds']:.2f}"])
    new_size, old_size = ((home / "sample/model.h5").stat().st_size / 1e6 for home in (now, then))
    sizes = f"{new_size:.1f} MB", f"{old_size:.1f} MB", f"{new_size / old_size:.2f}"
    return table(["", "today", "0.3.0", "ratio"], [*rows, ["the sample's model", *sizes]])


def more_labels(bench: Bench) -> str:
    """Train on 60 images a class of CIFAR-10, beside 0.2.0, which did better there than 0.3.0."""

    def saved(name: str, images: np.ndarray, labels: np.ndarray) -> Path:
        pixels = np.rint(255 * images).astype("u1").transpose(0, 2, 3, 1)
        np.savez(bench.work / name, images=pixels, labels=labels)
        return bench.work / name

    bench.work.mkdir(parents=True, exist_ok=True)
    images, labels = load(bench.cifar[0])
    test = saved("test.npz", *(part[:TEST_IMAGES] for part in load(bench.cifar[-1])))
    results: dict[str, list[Any]] = {"today": [], "0.2.0": []}
    for seed in range(SPLITS):
        order = np.random.default_rng(seed).permutation(len(labels))
        chosen = np.concatenate([order[labels[order] == n][:PER_CLASS] for n in set(labels)])
        train = saved(f"train-{seed}.npz", images[chosen], labels[chosen])
        words = "run", train, "--test", test, "--json", "--force", "--workdir"
        pair = {
            "today": hybridnet(*words, bench.work / "cifar-now", "--groups", "none"),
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
    main("speed.md", [since_release, more_labels])
