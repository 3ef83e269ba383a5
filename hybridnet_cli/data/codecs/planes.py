"""These steps make one upright, opaque image from the planes or frames in a file."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note

ORIENTATION_TAG = 274  # TIFF and Exif use the same number.


def project_stack(
    name: str, keys: Sequence[Any], read_plane: Callable[[Any], Array], plane: str
) -> Array:
    """Reduce a stack to the one image that --plane asks for, in the dtype of its planes.

    `read_plane` reads the plane that one of `keys` stands for. Planes are read one at a time.
    """
    if len(keys) == 1:
        return read_plane(keys[0])
    example = f"{name} ({len(keys)} planes)"
    note(f"some files are stacks, and each becomes one image by --plane {plane}", example)

    if plane == "max":
        return reduce(np.maximum, map(read_plane, keys))
    if plane == "middle":
        return read_plane(keys[len(keys) // 2])
    first = read_plane(keys[0])
    if plane != "mean":
        return first

    mean = sum(map(read_plane, keys[1:]), first.astype(float)) / len(keys)
    if first.dtype.kind != "f":
        mean = np.rint(mean)
    return mean.astype(first.dtype)


def apply_orientation(samples: Array, orientation: int) -> Array:
    """Turn an image H×W×C upright, given the value of its orientation tag."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    return samples


def composite_on_white(colour: Array, alpha: Array, premultiplied: bool = False) -> Array:
    """Lay an image H×W×C on a white background, keeping its dtype."""
    is_float = colour.dtype.kind == "f"
    white = 1 if is_float else np.iinfo(colour.dtype).max
    if (alpha == white).all():
        return colour

    opacity = alpha / np.float32(white)
    darkness = (white * opacity - colour).clip(0) if premultiplied else (white - colour) * opacity
    if not is_float:
        darkness = np.rint(darkness)
    return (white - darkness).astype(colour.dtype)
