"""Ways to even out the contrast of float32 images N×C×H×W, each image by itself."""

from collections.abc import Callable

import numpy as np

from hybridnet_cli.runtime.arrays import Array

IMAGE = (1, 2, 3)
NEIGHBOURHOOD = 1 / 15  # The deviation of the local window, as a share of the shorter side.
FLOOR = 0.1  # Local contrast below this share of the image's is not raised further.


def _divided(images: Array, by: Array) -> Array:
    return images / np.where(by > 0, by, 1).astype(np.float32)


def unit(images: Array) -> Array:
    return _divided(images, np.sqrt(np.square(images, dtype=float).sum(IMAGE, keepdims=True)))


def standard(images: Array) -> Array:
    centred = images - images.mean(IMAGE, np.float64, keepdims=True).astype(np.float32)
    return unit(centred) * np.float32(images[0].size ** 0.5)


def local(images: Array) -> Array:
    """Each pixel less its neighbourhood's mean, over its neighbourhood's deviation."""
    from scipy.ndimage import gaussian_filter

    def blurred(values: Array) -> Array:
        return gaussian_filter(values, NEIGHBOURHOOD * min(images.shape[2:]), axes=(2, 3))

    detail = images - blurred(images)
    spread = np.sqrt(blurred(np.square(detail).mean(axis=1, keepdims=True)))
    return _divided(detail, spread + FLOOR * spread.mean(IMAGE, keepdims=True))


CONTRASTS: dict[str, Callable[[Array], Array]] = {
    "none": lambda images: images,
    "unit": unit,
    "standard": standard,
    "local": local,
}
