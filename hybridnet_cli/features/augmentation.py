"""The copies of float32 images N×C×H×W that --augment adds."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hybridnet_cli.images.resampling import resampled
from hybridnet_cli.runtime.arrays import Array

Move = Callable[[Array], Array]

SHIFT = 1 / 24  # of each side, and at least a pixel
ZOOMS = (0.5, 0.7, 1.4, 2)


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
    """A function that makes each copy; the first leaves the image as it is.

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
