"""Making one upright, opaque image of the planes or frames in a file."""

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
    example = f"{name}, of {len(steps)}"
    note(f"some files are stacks, and each becomes one image by --plane {plane}", example)
    if plane == "max":
        return reduce(np.maximum, map(read, steps))
    image = read(steps[len(steps) // 2 if plane == "middle" else 0])
    if plane != "mean":
        return image
    mean = sum(map(read, steps[1:]), image.astype(float)) / len(steps)
    return (mean if image.dtype.kind == "f" else np.rint(mean)).astype(image.dtype)


def upright(samples: Array, turn: int) -> Array:
    """`turn` is the value of the orientation tag."""
    samples = samples.swapaxes(0, 1) if turn in (5, 6, 7, 8) else samples
    return samples[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def on_white(colour: Array, alpha: Array, premultiplied: bool = False) -> Array:
    """Lay an image H×W×C on a white ground, keeping its type."""
    real = colour.dtype.kind == "f"
    white = 1 if real else np.iinfo(colour.dtype).max
    if (alpha == white).all():
        return colour
    share = alpha / np.float32(white)
    ink = (white * share - colour).clip(0) if premultiplied else (white - colour) * share
    return (white - (ink if real else np.rint(ink))).astype(colour.dtype)
