"""Ten training images a class: `run` beside the rivals, on the same splits."""

import json
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import (
    Bench,
    Result,
    hybridnet,
    keep_freed_memory,
    main,
    measure,
    table,
)
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.sampling import ranks_in_class
from hybridnet_cli.settings.images import ImageSettings

REAL = (
    "brain_mri busi_ultrasound crc_histology elpv_solar kth_tips mirabest_radio mstar_sar "
    "neu_steel omniglot_alphabets plankton rsscn7_aerial seedlings sign_digits wbc_blood"
)
SPLITS = 2
MAX_PER_CLASS = 30  # training and test images together


@dataclass(frozen=True)
class Split:
    """A seeded choice of training images. The others, up to MAX_PER_CLASS in all, are tested."""

    name: str
    source: Path
    per_class: int
    seed: int

    def paths(self, bench: Bench) -> tuple[Path, Path]:
        """Return the paths of the training and the test images, which every method gets."""
        folder = bench.work / "splits" / f"{self.name}-{self.per_class}-{self.seed}"
        suffix = "" if self.source.suffix == ".zip" else ".npz"
        if not folder.exists():
            draft = folder.with_suffix(".tmp")
            draft.mkdir(parents=True, exist_ok=True)
            if suffix:
                self._write_arrays(draft)
            else:
                self._write_files(draft)
            draft.rename(folder)
        return folder / f"train{suffix}", folder / f"test{suffix}"

    def _parts(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        ranks = ranks_in_class(labels, self.seed)[0]
        trained = ranks < self.per_class
        return {"train": trained, "test": ~trained & (ranks < MAX_PER_CLASS)}

    def _write_files(self, folder: Path) -> None:
        with zipfile.ZipFile(self.source) as archive:
            names = np.array(sorted(n for n in archive.namelist() if n.endswith((".png", ".jpg"))))
            labels = encode_labels(Path(name).parent.name for name in names)[0]
            for part, chosen in self._parts(labels).items():
                for name in names[chosen]:
                    path = folder.joinpath(part, *Path(name).parts[-2:])
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(archive.read(name))

    def _write_arrays(self, folder: Path) -> None:
        images = open_images(self.source)
        labels = encode_labels(images.labels)[0]
        for part, chosen in self._parts(labels).items():
            pixels = images[np.flatnonzero(chosen)].load_all(images.preprocessing(ImageSettings()))
            pixels = np.rint(255 * pixels / max(1, pixels.max())).astype("u1").transpose(0, 2, 3, 1)
            np.savez(folder / part, images=pixels, labels=labels[chosen])

    def run(self, bench: Bench, **flags: str) -> Result:
        """Measure `hybridnet run` on this split."""
        options = [f"--{name}={value}" for name, value in flags.items()]

        def compute() -> Result:
            train, test = self.paths(bench)
            with TemporaryDirectory(dir=bench.work) as work:
                words = train, "--test", test, "--workdir", work, "--json", "--groups=none"
                cost = measure(hybridnet("run", *words, *options))
            return {"error": json.loads(cost.pop("output"))["error"]} | cost

        return bench.remembered([self.name, self.per_class, self.seed, *options], compute)

    def rival(self, bench: Bench, name: str) -> Result:
        """Measure a rival. Like `run`, the first split gets its own process, for a fair time."""

        def compute() -> Result:
            if self.seed:
                return {"error": rival_error(name, *self.paths(bench))}
            words = "--rival", name, *self.paths(bench)
            cost = measure([sys.executable, "-m", "benchmarks.few_labels", *words])
            return {"error": float(cost.pop("output"))} | cost

        return bench.remembered([name, self.name, self.per_class, self.seed], compute)


_embeddings: dict[tuple[str, bytes], np.ndarray] = {}  # by the network and the image's hash


def rival_error(name: str, train: Path, test: Path) -> float:
    """Return the error of the small CNN, or of the named pretrained network."""
    return small_cnn(train, test) if name == "cnn" else frozen_network(name, train, test)


def load_split(train: Path, test: Path, max_side: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Read the training and the test images as squares of one size, each set with its labels."""
    sets = [open_images(train), open_images(test)]
    longest_side = max(max(summary.size) for summary in sets[0].summaries)
    side = min(max_side, longest_side)
    preprocessing = sets[0].preprocessing(ImageSettings(size=(side, side)))
    return [(images.load_all(preprocessing), encode_labels(images.labels)[0]) for images in sets]


def small_cnn(train_path: Path, test_path: Path) -> float:
    """Train from nothing at up to 64×64, with mirror images unless the set has a handedness."""
    from benchmarks import rivals

    keep_freed_memory()
    (train, labels), (test, truth) = load_split(train_path, test_path, max_side=64)
    mirror = not train_path.parent.name.startswith(("omniglot", "sign_digits"))
    predicted = rivals.cnn(train, labels, test, mirror, pooled=2, epochs=8)
    return float(np.mean(predicted != truth))


def frozen_network(name: str, train_path: Path, test_path: Path) -> float:
    """Return a linear SVM's error on a network's embeddings, which later splits reuse."""
    from benchmarks import rivals

    def embed(images: np.ndarray) -> np.ndarray:
        keys = [(name, sha256(image.tobytes()).digest()) for image in images]
        missing = [index for index, key in enumerate(keys) if key not in _embeddings]
        if missing:
            embeddings = rivals.embed(images[missing], name)
            for index, embedding in zip(missing, embeddings, strict=True):
                _embeddings[keys[index]] = embedding
        return np.stack([_embeddings[key] for key in keys])

    (train, labels), (test, truth) = load_split(train_path, test_path, max_side=224)
    predicted = rivals.linear_svm(embed(train), labels, embed(test))
    return float(np.mean(predicted != truth))


METHODS: dict[str, Callable[[Split, Bench], Result]] = {
    "no options": lambda split, bench: split.run(bench),
    "`resnet18`": lambda split, bench: split.run(bench, pretrained="resnet18"),
    "`dinov2-small`": lambda split, bench: split.run(bench, pretrained="dinov2-small"),
    "small CNN": lambda split, bench: split.rival(bench, "cnn"),
    "DINOv2-small alone": lambda split, bench: split.rival(bench, "facebook/dinov2-small"),
}


def real_sets(bench: Bench) -> dict[str, list[Split]]:
    return {
        name: [Split(name, bench.data / "real" / f"{name}.zip", 10, seed) for seed in range(SPLITS)]
        for name in REAL.split()
    }


def other_sets(bench: Bench) -> dict[str, list[Split]]:
    sources = {
        "ORL": (bench.orl, 2),
        "Yale B": (bench.yale, 5),
        "MNIST": (bench.mnist[-1], 10),
        "CIFAR-10": (bench.cifar[-1], 10),
    }
    return {
        name: [Split(name, source, per_class, seed) for seed in range(SPLITS)]
        for name, (source, per_class) in sources.items()
    }


def real_errors(bench: Bench) -> str:
    """Run the methods in turn on each set. The last row has the CPU time of the first splits."""
    errors = {}
    seconds = []
    for name, splits in real_sets(bench).items():
        by_method = [[method(split, bench) for split in splits] for method in METHODS.values()]
        errors[name] = [_error(results) for results in by_method]
        seconds.append([results[0]["cpu"] for results in by_method])
    errors["mean"] = np.mean(list(errors.values()), axis=0)

    rows = [[name, *(f"{error:.1f}" for error in row)] for name, row in errors.items()]
    rows.append(["CPU seconds a set", *(f"{mean:.0f}" for mean in np.mean(seconds, axis=0))])
    return table(["set", *METHODS], rows)


def other_errors(bench: Bench) -> str:
    """Run on the sets of the papers. Only CIFAR-10 is also given to the pretrained network."""
    methods = ["no options", "`dinov2-small`", "DINOv2-small alone"]
    rows = []
    for name, splits in other_sets(bench).items():
        row = [f"{name}, {splits[0].per_class}"]
        for method in methods:
            if method == "no options" or name == "CIFAR-10":
                error = _error([METHODS[method](split, bench) for split in splits])
                row.append(f"{error:.1f}")
            else:
                row.append("")
        rows.append(row)
    return table(["set, images a class", *methods], rows)


def _error(results: list[Result]) -> float:
    return 100 * fmean(result["error"] for result in results)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rival"]:
        print(rival_error(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4])))
    else:
        main("results.md", [real_errors, other_errors])
