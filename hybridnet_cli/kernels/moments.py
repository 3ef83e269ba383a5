"""The first and second moments of all unpadded patches, computed without building a patch.

Entry (i, j) of the second moment sums, over a window of the image, the product of each pixel with
the pixel at a fixed lag from it. All pairs with one lag share that image of products, so k×k
patches cost about 2k² products for each pixel, not k⁴/2.
"""

import numpy as np
from numpy import uint64
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet_cli.kernels.compiling import kernel
from hybridnet_cli.runtime.arrays import Array


def patch_moments(images: Array, patch: tuple[int, int]) -> tuple[int, Array, Array]:
    """Return the number of patches p in float32 images N×C×H×W, and the sums Σp and Σppᵀ.

    The sums are float64, with a side of C·h·w.
    """
    count, _, height, width = images.shape
    # As a patch slides over an image, each of its elements visits a window of this size.
    window = (height - patch[0] + 1, width - patch[1] + 1)

    summed_image = images.sum(axis=0, dtype=np.float64)
    first = sliding_window_view(summed_image, window, axis=(1, 2)).sum(axis=(3, 4)).ravel()
    second = _second_moment(images, patch, window)
    return count * window[0] * window[1], first, second


def _second_moment(images: Array, patch: tuple[int, int], window: tuple[int, int]) -> Array:
    count, channels, height, width = images.shape
    channel, y, x = np.indices((channels, *patch)).reshape(3, -1)
    offsets = (channel * height + y) * width + x  # of a patch's elements, in a flat image

    # The kernel takes the entries (i, j) of the upper triangle, sorted by their lag.
    i, j = np.triu_indices(len(offsets))
    by_lag = np.argsort(offsets[j] - offsets[i], kind="stable")
    i, j = i[by_lag], j[by_lag]
    lags = offsets[j] - offsets[i]

    # Blank images add nothing, and make the count a multiple of four for the kernel.
    flat_images = np.pad(np.ascontiguousarray(images).reshape(count, -1), [(0, -count % 4), (0, 0)])
    running = np.empty(flat_images.shape[1] + 1)
    sums = np.empty(len(lags))
    _window_sums(flat_images, width, offsets[i], lags, window, running, sums)

    second = np.empty((len(offsets), len(offsets)))
    second[i, j] = sums
    second[j, i] = sums
    return second


@kernel
def _window_sums(
    images: Array,
    width: int,
    corners: Array,
    lags: Array,
    window: tuple[int, int],
    running: Array,
    sums: Array,
) -> None:
    """Sum the products of pixels that are lags[pair] apart, over the window at corners[pair].

    running[p] holds the sum of the current lag's products before pixel p.
    """
    count, size = images.shape
    window_height, window_width = window
    for pair in range(len(lags)):
        lag = lags[pair]
        if pair == 0 or lag != lags[pair - 1]:
            for p in range(size + 1):
                running[p] = 0
            length = size - lag
            for first in range(0, count, 4):  # Four images share each load and store of a sum.
                for p in range(length):
                    total = running[uint64(p + 1)]
                    for offset in range(4):
                        n = uint64(first + offset)
                        total += np.float64(images[n, uint64(p)]) * images[n, uint64(p + lag)]
                    running[uint64(p + 1)] = total
            for p in range(length):
                running[p + 1] += running[p]

        sums[pair] = 0
        for y in range(window_height):
            start = corners[pair] + y * width
            sums[pair] += running[start + window_width] - running[start]
