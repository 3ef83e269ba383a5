"""Resizing and zooming float32 images N×C×H×W."""

from functools import cache

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size


@cache
def _weights(old: int, new: int, zoom: float) -> Array:
    """new × old: bilinear, anti-aliased, about the centre, with the image mirrored beyond it."""
    step = old / new / zoom
    centres = (np.arange(new) - (new - 1) / 2) * step + (old - 1) / 2
    weights = np.maximum(0, 1 - abs(np.arange(-old, 2 * old) - centres[:, None]) / max(1, step))
    before, within, after = np.split(weights / weights.sum(axis=1, keepdims=True), 3, axis=1)
    return (before[:, ::-1] + within + after[:, ::-1]).astype(np.float32)


def resampled(images: Array, size: Size | None = None, zoom: float = 1) -> Array:
    height, width = images.shape[2:]
    size = size or (height, width)
    if (size, zoom) == ((height, width), 1):
        return images
    return _weights(height, size[0], zoom) @ images @ _weights(width, size[1], zoom).T
