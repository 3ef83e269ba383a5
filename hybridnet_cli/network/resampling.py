"""Other sizes of float32 images N×C×H×W, and the copies of them that --augment adds."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.settings.fields import Size

Move = Callable[[Array], Array]

SHIFT = 1 / 24  # of each side, and at least a pixel
ZOOMS = (0.5, 0.7, 1.4, 2)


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


def _shifted(images: Array, down: int, across: int) -> Array:
    for axis, way in (2, down), (3, across):
        side = images.shape[axis]
        places = np.arange(side) - way * max(1, round(SHIFT * side))
        images = images.take(places, axis, mode="clip")
    return images


def _turned(images: Array, quarters: int) -> Array:
    return resampled(np.rot90(images, quarters, (2, 3)), images.shape[2:])


def _mirrored(images: Array, first: Move = np.asarray) -> Array:
    return first(images)[..., ::-1]


MOVES: dict[str, list[Move]] = {
    "shift": [partial(_shifted, down=y, across=x) for y, x in ((1, 0), (-1, 0), (0, 1), (0, -1))],
    "zoom": [partial(resampled, zoom=zoom) for zoom in ZOOMS],
    "turn": [partial(_turned, quarters=quarters) for quarters in (1, 2, 3)],
}


def moves(augment: Sequence[str]) -> list[Move]:
    """One move for each copy; the first leaves the image as it is.

    Kinds add up and do not multiply: `mirror` is one more copy, and mirrors every second other.
    """
    found = [move for kind, some in MOVES.items() if kind in augment for move in some]
    if "mirror" in augment:
        found = [
            _mirrored,
            *(partial(_mirrored, first=m) if n % 2 else m for n, m in enumerate(found)),
        ]
    return [np.asarray, *found]


def with_copies(images: Array, augment: Sequence[str]) -> Array:
    """Each image, followed by its copies."""
    copies = np.stack([move(images) for move in moves(augment)], axis=1)
    return copies.reshape(-1, *images.shape[1:])
