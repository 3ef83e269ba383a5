"""Making one upright image of the planes or frames in a file."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note

ORIENTATION = 274  # the tag, in TIFF and in Exif


def flattened(name: str, steps: Sequence[Any], read: Callable[[Any], Array], plane: str) -> Array:
    """The image that --plane asks for, in the planes' type. They are read one at a time."""
    if len(steps) == 1:
        return read(steps[0])
    note(
        f"some files are stacks, and each becomes one image by --plane {plane}",
        f"{name}, of {len(steps)}",
    )
    if plane == "max":
        return reduce(np.maximum, map(read, steps))
    image = read(steps[len(steps) // 2 if plane == "middle" else 0])
    if plane != "mean":
        return image
    mean = sum(map(read, steps[1:]), image.astype(float)) / len(steps)
    return (mean if image.dtype.kind == "f" else np.rint(mean)).astype(image.dtype)


def upright(samples: Array, turn: int) -> Array:
    samples = samples.swapaxes(0, 1) if turn in (5, 6, 7, 8) else samples
    return samples[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
