"""Sums of products of pixels over windows."""

import numpy as np

from hybridnet_cli.kernels.loops.simd import (
    add_products,
)
from hybridnet_cli.kernels.vectors import (
    DOUBLES,
)
from hybridnet_cli.runtime.arrays import Array


def window_sums(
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
            whole = length - length % DOUBLES
            for n in range(count):
                for p in range(0, whole, DOUBLES):
                    add_products(running, p + 1, images, n * size + p, n * size + p + lag)
                for p in range(whole, length):
                    running[p + 1] += np.float64(images[n, p]) * images[n, p + lag]
            for p in range(length):
                running[p + 1] += running[p]
        sums[pair] = 0
        for y in range(down):
            start = corners[pair] + y * width
            sums[pair] += running[start + across] - running[start]
