"""The copies of float32 images N×C×H×W that --augment adds, of arrays or of tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.runtime.arrays import Array, namespace, taken
from hybridnet_cli.settings.fields import Size

Move = Callable[[Array, Size], Array]  # It also brings the images to that size.

SHIFT = 1 / 24  # of each side, and at least a pixel
ZOOMS = (0.5, 0.7, 1.4, 2)


def _shifted(images: Array, size: Size, down: int, across: int) -> Array:
    for axis, way in (2, down), (3, across):
        side = images.shape[axis]
        places = np.arange(side) - way * max(1, round(SHIFT * side))
        images = taken(images, places.clip(0, side - 1), axis)
    return resampled(images, size)


def _turned(images: Array, size: Size, quarters: int) -> Array:
    """A turned image is stretched to the shape that it had."""
    sizes = [(w, h) for h, w in (images.shape[2:], size)] if quarters % 2 else [size]
    return namespace(images).rot90(resampled(images, *sizes), quarters, (2, 3))


MOVES: dict[str, list[Move]] = {
    "shift": [partial(_shifted, down=y, across=x) for y, x in ((1, 0), (-1, 0), (0, 1), (0, -1))],
    "zoom": [partial(resampled, zoom=zoom) for zoom in ZOOMS],
    "turn": [partial(_turned, quarters=quarters) for quarters in (1, 2, 3)],
}


@dataclass(frozen=True, order=True)
class Augmentation:
    """Makes one copy of images. With no `kind` and not mirrored, it leaves them as they are."""

    kind: str = ""
    number: int = 0
    mirrored: bool = False

    def __call__(self, images: Any, size: Size | None = None) -> Any:
        if self == IDENTITY and not size:
            return images
        move = MOVES[self.kind][self.number] if self.kind else resampled
        moved = move(images, size or images.shape[2:])
        return namespace(moved).flip(moved, (3,)) if self.mirrored else moved

    @property
    def inverse(self) -> "Augmentation":
        """Of a turn or a mirror image. A mirrored turn undoes itself."""
        turned_back = self.kind == "turn" and not self.mirrored
        return Augmentation("turn", 2 - self.number) if turned_back else self


IDENTITY = Augmentation()
MIRROR = Augmentation(mirrored=True)
TURNS = [
    Augmentation("turn", number, mirrored) for number in range(3) for mirrored in (False, True)
]

# For each value of a branch's `average`, the copies whose features are added up.
SYMMETRIES = {"none": [IDENTITY], "mirror": [IDENTITY, MIRROR], "turns": [IDENTITY, MIRROR, *TURNS]}


def augmentations_for(augment: Sequence[str]) -> list[Augmentation]:
    """The copies of these kinds, after the image itself.

    Kinds add up and do not multiply: `mirror` is one more copy, and mirrors every second other.
    """
    mirror = "mirror" in augment
    copies = [IDENTITY, MIRROR] if mirror else [IDENTITY]
    for kind, moves in MOVES.items():
        for number in range(len(moves) if kind in augment else 0):
            copies.append(Augmentation(kind, number, mirrored=mirror and len(copies) % 2 == 1))
    return copies
