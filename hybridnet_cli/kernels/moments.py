"""Sums over all unpadded patches, without building a patch.

Entry (i, j) of the second moment sums pixel × pixel-a-fixed-lag-away over a window of the image.
All pairs with one lag share that image of products, so k×k patches cost about 2k² products a
pixel, not k⁴/2.
"""

import numpy as np

from hybridnet_cli.kernels.compiling import kernel
from hybridnet_cli.kernels.vectors import U
from hybridnet_cli.runtime.arrays import Array


def patch_moments(images: Array, patch: tuple[int, int]) -> tuple[int, Array, Array]:
    """The number of patches in float32 images N×C×H×W, Σp and Σppᵀ (float64, side C·h·w)."""
    count, channels, height, width = images.shape
    down, across = height - patch[0] + 1, width - patch[1] + 1
    c, y, x = np.indices((channels, *patch)).reshape(3, -1)
    offsets = (c * height + y) * width + x

    summed = images.sum(axis=0, dtype=np.float64)
    windows = np.lib.stride_tricks.sliding_window_view(summed, (down, across), axis=(1, 2))

    i, j = np.triu_indices(len(offsets))
    by_lag = np.argsort(offsets[j] - offsets[i], kind="stable")
    i, j = i[by_lag], j[by_lag]
    sums = np.empty(len(i))
    flat = np.ascontiguousarray(images).reshape(count, -1)
    running = np.empty(flat.shape[1] + 1)
    _window_sums(flat, offsets[i], offsets[j] - offsets[i], (width, down, across), running, sums)
    second = np.empty((len(offsets), len(offsets)))
    second[i, j] = second[j, i] = sums
    return count * down * across, windows.sum(axis=(3, 4)).ravel(), second


@kernel
def _window_sums(
    images: Array,
    corners: Array,
    lags: Array,
    window: tuple[int, int, int],
    running: Array,
    sums: Array,
) -> None:
    """running[p] holds the sum of the products before pixel p."""
    (count, size), (width, down, across) = images.shape, window
    for pair in range(len(lags)):
        lag = lags[pair]
        if pair == 0 or lag != lags[pair - 1]:
            for p in range(size + 1):
                running[p] = 0
            length = size - lag
            for n in range(count):
                for p in range(length):
                    running[U(p + 1)] += np.float64(images[n, U(p)]) * images[n, U(p + lag)]
            for p in range(length):
                running[p + 1] += running[p]
        sums[pair] = 0
        for y in range(down):
            start = corners[pair] + y * width
            sums[pair] += running[start + across] - running[start]
