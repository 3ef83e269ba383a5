"""Sums over all unpadded patches, without building a patch.

Entry (i, j) of the second moment sums pixel × pixel-a-fixed-lag-away over a window of the image.
All pairs with one lag share that image of products, so k×k patches cost about 2k² products a
pixel, not k⁴/2.
"""

import numpy as np

from hybridnet_cli.kernels.calling import Loop
from hybridnet_cli.runtime.arrays import Array

_window_sums = Loop("moments.window_sums")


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
