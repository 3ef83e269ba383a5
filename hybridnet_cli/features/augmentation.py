"""The copies of float32 images N×C×H×W that --augment adds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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


MOVES: dict[str, list[Move]] = {
    "shift": [partial(_shifted, down=y, across=x) for y, x in ((1, 0), (-1, 0), (0, 1), (0, -1))],
    "zoom": [partial(resampled, zoom=zoom) for zoom in ZOOMS],
    "turn": [partial(_turned, quarters=quarters) for quarters in (1, 2, 3)],
}


@dataclass(frozen=True, order=True)
class Copy:
    """Makes one copy of images. With no `kind` and not mirrored, it leaves them as they are."""

    kind: str = ""
    number: int = 0
    mirrored: bool = False

    def __call__(self, images: Array) -> Array:
        moved = MOVES[self.kind][self.number](images) if self.kind else images
        return moved[..., ::-1] if self.mirrored else moved


def copy_functions(augment: Sequence[str]) -> list[Copy]:
    """The copies of these kinds, after the image itself.

    Kinds add up and do not multiply: `mirror` is one more copy, and mirrors every second other.
    """
    found = [(kind, n) for kind, some in MOVES.items() if kind in augment for n in range(len(some))]
    mirror = "mirror" in augment
    moved = [Copy(*each, mirror and place % 2 == 1) for place, each in enumerate(found)]
    return [Copy(), *[Copy(mirrored=True)] * mirror, *moved]
