"""Pieces of work that `speed` times, each in a process of its own.

`python -m benchmarks.workloads NAME REPEATS ARGUMENT...` prints the seconds of the first call and
of the quickest. A workload sets up, and returns the call.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

import hybridnet_cli as api
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.runtime.arrays import batches
from hybridnet_cli.settings.images import ImageSettings

Call = Callable[[], Any]
GEMM_SIDE = 2048
# A workload may leave calls here. They are made after the timing, and their results are printed.
AFTERWARDS: dict[str, Call] = {}


def _images(source: str, count: str) -> np.ndarray:
    """Read the first images of a source, as float32 N×C×H×W."""
    images = open_images(source)[: int(count)]
    return images.load_all(images.preprocessing(ImageSettings()))


def _fitted(images: np.ndarray, preset: str, **settings: Any) -> Any:
    return api.HybridNet(preset, normalize=False, reduce=0, **settings).fit(images[:500])


def transform(source: str, count: str, preset: str, threads: str | None = None) -> Call:
    images = _images(source, count)
    net = _fitted(images, preset, threads=int(threads) if threads else None)
    return lambda: net.transform(images)


def torch_transform(source: str, count: str, preset: str) -> Call:
    from benchmarks.torch_baseline import TorchBaseline

    images = _images(source, count)
    baseline = TorchBaseline(_fitted(images, preset)._extractor.blend)
    return lambda: baseline.transform(images)


def scattering(source: str, count: str, preset: str) -> Call:
    import torch
    from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D

    images = torch.from_numpy(_images(source, count))
    scatter = ScatteringTorch2D(J=2, shape=images.shape[2:])
    return lambda: [scatter(batch) for batch in images.split(32)]


def learn(source: str, count: str, net: str) -> Call:
    images = _images(source, count)
    return lambda: api.HybridNet(net=net, num_filters=9, patch=7).fit(images)


def peer_learn(source: str, count: str, net: str) -> Call:
    """Learn the same single layer with a library, from explicit patches."""
    from sklearn.decomposition import PCA
    from tensorly.decomposition import partial_tucker

    windows = sliding_window_view(_images(source, count)[:, 0], (7, 7), axis=(1, 2))

    def pca() -> Any:
        patches = windows.reshape(-1, 49)
        return PCA(9).fit(patches - patches.mean(axis=1, keepdims=True))

    def tucker() -> Any:
        patches = windows.reshape(-1, 7, 7)
        return partial_tucker(patches - patches.mean(axis=0), [3, 3], [1, 2], 10, tol=1e-6)

    return pca if net == "pcanet" else tucker


def gemm(threads: str) -> Call:
    threadpool_limits(int(threads))
    matrix = np.ones((GEMM_SIDE, GEMM_SIDE), np.float32)
    return lambda: matrix @ matrix


def convolution(source: str, count: str, preset: str) -> Call:
    """Run the PCA view's layers and hashing, on one thread."""
    images = _images(source, count)
    [network] = _fitted(images, preset, net="pcanet")._extractor.blend.families

    def respond() -> None:
        for batch in batches(len(images), network.batch_size):
            network.respond(images[batch])

    return respond


def liblinear(train: str, test: str, c: str) -> Call:
    """Fit scikit-learn's linear SVM. Only the fit is timed, and its error joins the result."""
    from scipy import sparse
    from sklearn.svm import LinearSVC

    seen = api.FeatureStore(train)
    unseen = api.FeatureStore(test)
    features = sparse.vstack(
        [sparse.csr_array(seen[batch]) for batch in batches(len(seen), 200)], dtype=float
    )
    svm = LinearSVC(C=float(c), random_state=0)

    def error() -> float:
        guesses = [svm.predict(unseen[batch]) for batch in batches(len(unseen), 200)]
        return float(np.mean(np.concatenate(guesses) != unseen.targets))

    AFTERWARDS["error"] = error
    return lambda: svm.fit(features, seen.targets)


if __name__ == "__main__":
    name, repeats, *arguments = sys.argv[1:]
    call = globals()[name](*arguments)
    seconds = []
    for _ in range(int(repeats) + 1):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    times = {"first": seconds[0], "seconds": min(seconds)}
    print(json.dumps(times | {name: find() for name, find in AFTERWARDS.items()}))
