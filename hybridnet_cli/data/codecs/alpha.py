"""Transparency."""

import numpy as np

from hybridnet_cli.runtime.arrays import Array


def on_white(colour: Array, alpha: Array, premultiplied: bool = False) -> Array:
    """Lay an image H×W×C on a white ground, keeping its type."""
    real = colour.dtype.kind == "f"
    white = 1 if real else np.iinfo(colour.dtype).max
    if (alpha == white).all():
        return colour
    share = alpha / np.float32(white)
    ink = (white * share - colour).clip(0) if premultiplied else (white - colour) * share
    return (white - (ink if real else np.rint(ink))).astype(colour.dtype)
