"""Verification of people who were not trained on, and recognition under occlusion."""

from pathlib import Path
from typing import Any

import numpy as np

import hybridnet_cli as api
from benchmarks.harness import Bench, Result, main, table
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.sampling import ranks_in_class
from hybridnet_cli.settings.images import ImageSettings

EXTRACTORS: dict[str, dict[str, Any]] = {
    "HybridNet, `faces`": {"preset": "faces"},
    "Discriminative Encoder": {"net": "discriminative", "size": 30},
    "pixels": {"net": "pixels", "size": 30},
}
COVERED = 0, 0.2, 0.4, 0.6, 0.8


def people(bench: Bench) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    sets = {"ORL": open_images(bench.orl), "Yale B": open_images(bench.yale)}
    return {
        name: (own.load_all(own.preprocessing(ImageSettings()))[:, 0], encode_labels(own.labels)[0])
        for name, own in sets.items()
    }


def saved(bench: Bench, name: str, images: np.ndarray, labels: np.ndarray) -> Path:
    bench.work.mkdir(parents=True, exist_ok=True)
    np.savez(path := bench.work / f"{name}.npz", images=images, labels=labels)
    return path


def verification(bench: Bench) -> str:
    """Learn on the first half of the people, and score all pairs of images of the others."""
    rows = []
    for name, (images, labels) in people(bench).items():
        first = labels <= labels.max() // 2
        seen = saved(bench, f"{name}-seen", images[first], labels[first])
        unseen = saved(bench, f"{name}-unseen", images[~first], labels[~first])
        for method, settings in EXTRACTORS.items():

            def compute(seen: Path = seen, unseen: Path = unseen, own: Any = settings) -> Result:
                learn = api.train_encoder if "net" in own else api.learn_filters
                extractor = learn(seen, bench.work / "extractor.h5", force=True, **own)
                return api.evaluate(unseen, extractor, verification=True)

            found = bench.remembered(["verification", name, settings], compute)
            figures = f"{found['auc']:.3f}", f"{100 * found['equal_error_rate']:.1f}"
            rows.append([name, f"{found['pairs']:,}", method, *figures])
    return table(["set", "pairs", "features", "AUC", "equal error rate"], rows)


def occluded(images: np.ndarray, share: float, covers: np.ndarray) -> np.ndarray:
    """A square of an unrelated texture, at a random place, over this share of each image."""
    random, images = np.random.default_rng(0), images.copy()
    side = round(images.shape[1] * share**0.5)
    for image in images:
        y, x = random.integers(len(image) - side + 1, size=2)
        image[y : y + side, x : x + side] = covers[random.integers(len(covers)), :side, :side]
    return images


def occlusion(bench: Bench) -> str:
    rows, covers = [], np.load(bench.kth)["images"] / 255
    for (name, (images, labels)), count in zip(people(bench).items(), (4, 20), strict=True):
        known = ranks_in_class(labels, 0)[0] < count
        train = saved(bench, f"{name}-clean", images[known], labels[known])
        tests = [
            saved(bench, f"{name}-{share}", occluded(images[~known], share, covers), labels[~known])
            for share in COVERED
        ]
        for method, settings in EXTRACTORS.items():
            errors = [bench.run(train, "--test", test, **settings)["error"] for test in tests]
            rows.append([f"{name}, {count}", method, *(f"{100 * error:.1f}" for error in errors)])
    return table(["set, images a person", "features", *(f"{s:.0%}" for s in COVERED)], rows)


if __name__ == "__main__":
    main("papers.md", [verification, occlusion])
