"""These functions normalise the contrast of float32 images N×C×H×W, each image by itself."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet_cli.runtime.arrays import Array

IMAGE_AXES = (1, 2, 3)  # the axes of one image
# This is the standard deviation of the local window, as a fraction of the shorter side. A smaller
# window removes more uneven lighting, and also more of the image's coarse structure.
LOCAL_SIGMA_FRACTION = 1 / 15
# Local contrast below this fraction of the image's mean is not raised further. A lower floor
# brings out fainter detail, and more noise in flat regions.
LOCAL_CONTRAST_FLOOR = 0.1


def _divide_unless_zero(images: Array, divisors: Array) -> Array:
    return images / np.where(divisors > 0, divisors, 1).astype(np.float32)


def scale_to_unit_norm(images: Array) -> Array:
    """Divide each image by its Euclidean norm."""
    norms = np.sqrt(np.square(images, dtype=float).sum(axis=IMAGE_AXES, keepdims=True))
    return _divide_unless_zero(images, norms)


def standardise(images: Array) -> Array:
    """Give each image a mean of 0 and a standard deviation of 1."""
    means = images.mean(axis=IMAGE_AXES, dtype=np.float64, keepdims=True)
    centred = images - means.astype(np.float32)
    return scale_to_unit_norm(centred) * np.float32(images[0].size ** 0.5)


@cache
def blur_matrices(height: int, width: int) -> tuple[Array, Array]:
    """Return the Gaussian blur of an image's columns and that of its rows, as float64 matrices."""
    sigma = LOCAL_SIGMA_FRACTION * min(height, width)
    radius = int(4 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)

    def matrix(side: int) -> Array:
        sources = sliding_window_view(np.pad(np.arange(side), radius, "symmetric"), len(weights))
        return np.array([np.bincount(row, weights, side) for row in sources]) / weights.sum()

    return matrix(height), matrix(width)


def normalise_locally(images: Array) -> Array:
    """Subtract the mean of each pixel's neighbourhood, and divide by its standard deviation."""
    vertical, horizontal = blur_matrices(*images.shape[2:])

    def blur(values: Array) -> Array:
        # The sums are of float64, so that flat ground stays exactly flat once they are rounded.
        blurred_vertically = (vertical @ values).astype(np.float32)
        return (blurred_vertically @ horizontal.T).astype(np.float32)

    detail = images - blur(images)
    deviation = np.sqrt(blur(np.square(detail).mean(axis=1, keepdims=True)))
    floor = LOCAL_CONTRAST_FLOOR * deviation.mean(axis=IMAGE_AXES, keepdims=True)
    return _divide_unless_zero(detail, deviation + floor)


# The keys are the values of --contrast.
CONTRASTS: dict[str, Callable[[Array], Array]] = {
    "none": lambda images: images,
    "unit": scale_to_unit_norm,
    "standard": standardise,
    "local": normalise_locally,
}
