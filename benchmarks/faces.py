"""Verification of people who were not trained on, and recognition under occlusion."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import hybridnet_cli as api
from benchmarks.harness import Bench, Result, load, main, table
from hybridnet_cli.runtime.sampling import ranks_in_class

EXTRACTORS: dict[str, dict[str, Any]] = {
    "HybridNet, `faces`": {"preset": "faces"},
    "Discriminative Encoder": {"net": "discriminative", "size": 30},
    "pixels": {"net": "pixels", "size": 30},
}
COVERED = 0, 0.2, 0.4, 0.6, 0.8  # shares of an image
TRAINING_IMAGES = {"ORL": 4, "Yale B": 20}  # of each person, in the experiment on occlusion


def people(bench: Bench) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each set's images N×H×W and labels."""
    sets = {}
    for name, path in ("ORL", bench.orl), ("Yale B", bench.yale):
        images, labels = load(path)
        sets[name] = images[:, 0], labels
    return sets


def save(bench: Bench, name: str, images: np.ndarray, labels: np.ndarray) -> Path:
    bench.work.mkdir(parents=True, exist_ok=True)
    path = bench.work / f"{name}.npz"
    np.savez(path, images=images, labels=labels)
    return path


def verification(bench: Bench) -> str:
    """Learn on the first half of the people, and score all pairs of images of the others."""

    def verify(seen: Path, unseen: Path, settings: dict[str, Any]) -> Result:
        learn = api.train_encoder if "net" in settings else api.learn_filters
        extractor = learn(seen, bench.work / "extractor.h5", force=True, **settings)
        return dict(api.evaluate(unseen, extractor, verification=True))

    rows = []
    for name, (images, labels) in people(bench).items():
        is_seen = labels <= labels.max() // 2
        seen = save(bench, f"{name}-seen", images[is_seen], labels[is_seen])
        unseen = save(bench, f"{name}-unseen", images[~is_seen], labels[~is_seen])
        for method, settings in EXTRACTORS.items():
            key = ["verification", name, settings]
            scores = bench.remembered(key, partial(verify, seen, unseen, settings))
            figures = f"{scores['auc']:.3f}", f"{100 * scores['equal_error_rate']:.1f}"
            rows.append([name, f"{scores['pairs']:,}", method, *figures])
    return table(["set", "pairs", "features", "AUC", "equal error rate"], rows)


def occluded(images: np.ndarray, share: float, covers: np.ndarray) -> np.ndarray:
    """Cover this share of each image with a square of an unrelated texture, at a random place."""
    random = np.random.default_rng(0)
    images = images.copy()
    side = round(images.shape[1] * share**0.5)
    for image in images:
        y, x = random.integers(len(image) - side + 1, size=2)
        image[y : y + side, x : x + side] = covers[random.integers(len(covers)), :side, :side]
    return images


def occlusion(bench: Bench) -> str:
    """Train on clean faces, and test on faces that are more and more covered."""
    covers = np.load(bench.kth)["images"] / 255
    rows = []
    for name, (images, labels) in people(bench).items():
        count = TRAINING_IMAGES[name]
        is_trained = ranks_in_class(labels, 0)[0] < count
        train = save(bench, f"{name}-clean", images[is_trained], labels[is_trained])
        tests = []
        for share in COVERED:
            covered = occluded(images[~is_trained], share, covers)
            tests.append(save(bench, f"{name}-{share}", covered, labels[~is_trained]))
        for method, settings in EXTRACTORS.items():
            errors = [bench.run(train, "--test", test, **settings)["error"] for test in tests]
            rows.append([f"{name}, {count}", method, *(f"{100 * error:.1f}" for error in errors)])
    titles = [f"{share:.0%}" for share in COVERED]
    return table(["set, images a person", "features", *titles], rows)


if __name__ == "__main__":
    main("papers.md", [verification, occlusion])
