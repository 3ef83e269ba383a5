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
SPLITS, MOST_PER_CLASS = 2, 30


@dataclass(frozen=True)
class Split:
    """A seeded choice of training images. The others, up to MOST_PER_CLASS in all, are tested."""

    name: str
    source: Path
    per_class: int
    seed: int

    def paths(self, bench: Bench) -> tuple[Path, Path]:
        """The training and the test images, as every method gets them."""
        folder = bench.work / "splits" / f"{self.name}-{self.per_class}-{self.seed}"
        suffix = "" if self.source.suffix == ".zip" else ".npz"
        if not folder.exists():
            draft = folder.with_suffix(".tmp")
            draft.mkdir(parents=True, exist_ok=True)
            (self._write_arrays if suffix else self._write_files)(draft)
            draft.rename(folder)
        return folder / f"train{suffix}", folder / f"test{suffix}"

    def _parts(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        ranks = ranks_in_class(labels, self.seed)[0]
        trained = ranks < self.per_class
        return {"train": trained, "test": ~trained & (ranks < MOST_PER_CLASS)}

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
        def compute() -> Result:
            train, test = self.paths(bench)
            with TemporaryDirectory(dir=bench.work) as work:
                words = train, "--test", test, "--workdir", work, "--json", "--groups=none"
                cost = measure(hybridnet("run", *words, *options))
            return {"error": json.loads(cost.pop("output"))["error"]} | cost

        options = [f"--{name}={value}" for name, value in flags.items()]
        return bench.remembered([self.name, self.per_class, self.seed, *options], compute)

    def rival(self, bench: Bench, name: str) -> Result:
        """The first split gets a process of its own, like `run`, so that its time compares."""

        def compute() -> Result:
            if self.seed:
                return {"error": rival_error(name, *self.paths(bench))}
            words = "--rival", name, *self.paths(bench)
            cost = measure([sys.executable, "-m", "benchmarks.few_labels", *words])
            return {"error": float(cost.pop("output"))} | cost

        return bench.remembered([name, self.name, self.per_class, self.seed], compute)


_embedded: dict[tuple[str, bytes], np.ndarray] = {}


def rival_error(name: str, *train_and_test: Path) -> float:
    return small_cnn(*train_and_test) if name == "cnn" else frozen_network(name, *train_and_test)


def small_cnn(*train_and_test: Path) -> float:
    """Trained from nothing at up to 64×64, with mirror images unless the set has a handedness."""
    from benchmarks import rivals

    keep_freed_memory()
    sets = [open_images(path) for path in train_and_test]
    side = min(64, max(max(summary.size) for summary in sets[0].summaries))
    preprocessing = sets[0].preprocessing(ImageSettings(size=side))
    train, test = (each.load_all(preprocessing) for each in sets)
    labels, truth = (encode_labels(each.labels)[0] for each in sets)
    mirror = not train_and_test[0].parent.name.startswith(("omniglot", "sign_digits"))
    return float(np.mean(rivals.cnn(train, labels, test, mirror, pooled=2, epochs=8) != truth))


def frozen_network(name: str, *train_and_test: Path) -> float:
    """A linear SVM's error on a network's embeddings of whole images. Later splits reuse them."""
    from benchmarks import rivals

    def embedded(images: np.ndarray) -> np.ndarray:
        keys = [(name, sha256(image.tobytes()).digest()) for image in images]
        if new := [number for number, key in enumerate(keys) if key not in _embedded]:
            rows = rivals.embed(images[new], name)
            _embedded.update(zip([keys[number] for number in new], rows, strict=True))
        return np.stack([_embedded[key] for key in keys])

    sets = [open_images(path) for path in train_and_test]
    side = min(224, max(max(summary.size) for summary in sets[0].summaries))
    preprocessing = sets[0].preprocessing(ImageSettings(size=side))
    train, test = (embedded(each.load_all(preprocessing)) for each in sets)
    labels, truth = (encode_labels(each.labels)[0] for each in sets)
    return float(np.mean(rivals.linear_svm(train, labels, test) != truth))


METHODS: dict[str, Callable[[Split, Bench], Result]] = {
    "no flags": lambda split, bench: split.run(bench),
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
        name: [Split(name, *source, seed) for seed in range(SPLITS)]
        for name, source in sources.items()
    }


def real_errors(bench: Bench) -> str:
    """The methods take turns on each set. The last row has the CPU time of the first splits."""
    results = {
        name: [[method(split, bench) for split in splits] for method in METHODS.values()]
        for name, splits in real_sets(bench).items()
    }
    errors = {name: list(map(_error, by_method)) for name, by_method in results.items()}
    errors["mean"] = np.mean(list(errors.values()), axis=0)
    seconds = np.mean([[runs[0]["cpu"] for runs in row] for row in results.values()], axis=0)
    rows = [[name, *(f"{error:.1f}" for error in row)] for name, row in errors.items()]
    return table(["error", *METHODS], [*rows, ["CPU seconds a set", *map(round, seconds)]])


def other_errors(bench: Bench) -> str:
    rows = []
    for name, splits in other_sets(bench).items():
        methods = ["no flags", *["`dinov2-small`", "DINOv2-small alone"] * (name == "CIFAR-10")]
        errors = [_error([METHODS[method](split, bench) for split in splits]) for method in methods]
        cells = [f"{error:.1f}" for error in errors] + [""] * (3 - len(errors))
        rows.append([f"{name}, {splits[0].per_class}", *cells])
    return table(["set, images a class", "no flags", "`dinov2-small`", "DINOv2-small alone"], rows)


def _error(results: list[Result]) -> float:
    return 100 * fmean(result["error"] for result in results)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rival"]:
        print(rival_error(sys.argv[2], *map(Path, sys.argv[3:])))
    else:
        main("results.md", [real_errors, other_errors])
