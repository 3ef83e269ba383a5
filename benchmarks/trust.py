"""The figures of docs/trust.md: `python -m benchmarks.trust PART FOLDER [EARLIER]`.

PART is `time`, `probabilities` or `lookalikes`. FOLDER has a zip of class folders for each set.
EARLIER is a checkout of release 0.1.0, whose `run` is timed in turn with this one's.
"""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli.evaluation.metrics import calibration_error
from hybridnet_cli.images.lookalikes import find_lookalikes
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.stages.job import Job
from tests.images.test_lookalikes import retake

SETS = "brain_mri busi_ultrasound elpv_solar omniglot_alphabets seedlings sign_digits wbc_blood"


def time_run(sets: list[Path], work: Path, earlier: str) -> None:
    for path in sets:
        seconds = []
        for number, checkout in enumerate([earlier, Path(__file__).parent.parent]):
            folder, start = work / f"{path.stem}-{number}", time.perf_counter()
            command = [
                sys.executable,
                "-m",
                "hybridnet_cli",
                "-q",
                "run",
                path,
                "--workdir",
                folder,
            ]
            subprocess.run(command, cwd=checkout, check=True, capture_output=True)
            seconds.append(time.perf_counter() - start)
        print(path.stem, *(f"{each:.1f} s" for each in seconds), f"{seconds[1] / seconds[0]:.2f}")


def probabilities(sets: list[Path], work: Path) -> None:
    """From 20 images a class: calibration of each head over all sets, and the SVM's rejections."""
    found, own, foreign = {head: [] for head in ("svm", "knn", "mlp", "attn")}, [], []
    for path in sets:
        model = api.run(path, train_per_class=20, workdir=work, groups="none")["model"]
        own.append(1 - api.classify(work / "test.h5", model, reject=True).answered.mean())
        for other in set(sets) - {path}:
            foreign.append(1 - api.classify(other, model, reject=True, limit=40).answered.mean())
        for head, parts in found.items():
            if head != "svm":
                model = getattr(api, f"train_{head}")(work / "train.h5", work / "m.h5", force=True)
            parts.append(as_right_or_wrong(api.classify(work / "test.h5", model)))
    for head, parts in found.items():
        print(f"{head}: calibration error {calibration_error(api.Predictions.join(parts)):.1%}")
    print(f"rejected: own {np.mean(own):.1%}, foreign {np.mean(foreign):.1%}")
    print("foreign, by model:", np.reshape(foreign, (len(sets), -1)).mean(axis=1).round(2))


def as_right_or_wrong(found: api.Predictions) -> api.Predictions:
    """So that sets with other classes can be pooled."""
    truth = np.where(np.array(found.labels) == found.truth, "right", "wrong").tolist()
    best = found.probabilities.max(axis=1, keepdims=True)
    return replace(found, classes=["right"], scores=best, truth=truth, probabilities=best)


def lookalikes(sets: list[Path], work: Path) -> None:
    random = np.random.default_rng(1)
    for path in sets:
        images, folder = Job({}).open(path), work / path.stem
        folder.mkdir()
        for row in (rows := np.sort(random.permutation(len(images))[:60])):
            picture = retake(Image.open(BytesIO(images.sources[0]._content(row))), random)
            picture.save(folder / f"{row}.jpg", quality=int(random.integers(40, 90)))
        pairs = set(map(tuple, find_lookalikes(images, Job({}).open(folder)).pairs.tolist()))
        share = np.mean([(row, len(images) + n) in pairs for n, row in enumerate(rows)])
        matched = find_lookalikes(images).image_count / len(images)
        print(f"{path.stem}: found {share:.0%} of retakes; matched {matched:.0%} of the set")
    many = np.lib.format.open_memmap(work / "many.npy", "w+", "u1", (100_000, 64, 64))
    for part in np.split(many, 100):
        part[:] = random.integers(0, 256, (len(part), 16, 16)).repeat(4, 1).repeat(4, 2)
    del many, part
    start = time.perf_counter()
    find_lookalikes(Job({}).open(work / "many.npy"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"100,000 images: {time.perf_counter() - start:.0f} s, at most {peak:.2f} GiB")


if __name__ == "__main__":
    part, folder, *rest = sys.argv[1:]
    paths = [Path(folder, f"{name}.zip").absolute() for name in SETS.split()]
    measure = {"time": time_run, "probabilities": probabilities, "lookalikes": lookalikes}[part]
    with tempfile.TemporaryDirectory() as scratch, limit_threads(None):
        measure(paths, Path(scratch), *rest)
