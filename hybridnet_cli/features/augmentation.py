"""Augmentation makes altered copies of float32 images N×C×H×W, which may be arrays or tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.runtime.arrays import Array, namespace, take
from hybridnet_cli.settings.fields import Size

# A function that alters images, and also brings them to a size.
Transform = Callable[[Array, Size], Array]

SHIFT = 1 / 24  # A shift moves an image by this share of its side, and by at least a pixel.
ZOOMS = (0.5, 0.7, 1.4, 2)


def _shifted(images: Array, size: Size, down: int, across: int) -> Array:
    """Shift images in the directions −1, 0 or 1. The edge is repeated to fill the gap."""
    for axis, direction in [(2, down), (3, across)]:
        side = images.shape[axis]
        distance = max(1, round(SHIFT * side))
        indices = np.arange(side) - direction * distance
        images = take(images, indices.clip(0, side - 1), axis)
    return resampled(images, size)


def _turned(images: Array, size: Size, quarters: int) -> Array:
    """Turn images by some quarters. A turned image is stretched to the shape that it had."""
    if quarters % 2:  # The turn will swap the sides, so they are swapped before it too.
        height, width = images.shape[2:]
        new_height, new_width = size
        resized = resampled(images, (width, height), (new_width, new_height))
    else:
        resized = resampled(images, size)
    return namespace(images).rot90(resized, quarters, (2, 3))


# For each kind that --augment names, the transforms that make its copies.
TRANSFORMS: dict[str, list[Transform]] = {
    "shift": [
        partial(_shifted, down=1, across=0),
        partial(_shifted, down=-1, across=0),
        partial(_shifted, down=0, across=1),
        partial(_shifted, down=0, across=-1),
    ],
    "zoom": [partial(resampled, zoom=zoom) for zoom in ZOOMS],
    "turn": [partial(_turned, quarters=quarters) for quarters in (1, 2, 3)],
}


@dataclass(frozen=True, order=True)
class Augmentation:
    """One way to copy images. With no `kind` and not mirrored, it leaves them as they are."""

    kind: str = ""  # a key of TRANSFORMS
    number: int = 0  # among the transforms of that kind
    mirrored: bool = False

    def __call__(self, images: Any, size: Size | None = None) -> Any:
        """Return this copy of the images, at `size` or else at their own size."""
        if self == IDENTITY and not size:
            return images
        transform = TRANSFORMS[self.kind][self.number] if self.kind else resampled
        copy = transform(images, size or images.shape[2:])
        return namespace(copy).flip(copy, (3,)) if self.mirrored else copy

    @property
    def inverse(self) -> "Augmentation":
        """The augmentation that undoes this one, which must be a turn or a mirror image."""
        if self.kind == "turn" and not self.mirrored:
            return Augmentation("turn", 2 - self.number)  # One quarter and three undo each other.
        return self  # Anything that is mirrored undoes itself.


IDENTITY = Augmentation()
MIRROR = Augmentation(mirrored=True)
TURNS = [
    Augmentation("turn", number, mirrored) for number in range(3) for mirrored in (False, True)
]

# For each value of a branch's `average`, the copies whose features are added up.
SYMMETRIES = {
    "none": [IDENTITY],
    "mirror": [IDENTITY, MIRROR],
    "turns": [IDENTITY, MIRROR, *TURNS],
}


def augmentations_for(augment: Sequence[str]) -> list[Augmentation]:
    """Return the image itself, followed by the copies of the kinds that --augment names.

    Kinds add up, and do not multiply. `mirror` adds one copy, and mirrors every second one of the
    others.
    """
    mirrors = "mirror" in augment
    copies = [IDENTITY, MIRROR] if mirrors else [IDENTITY]
    for kind, transforms in TRANSFORMS.items():
        if kind not in augment:
            continue
        for number in range(len(transforms)):
            is_second = len(copies) % 2 == 1
            copies.append(Augmentation(kind, number, mirrored=mirrors and is_second))
    return copies
