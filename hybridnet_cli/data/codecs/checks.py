"""The checks that every decoded image must pass."""

from collections.abc import Iterable

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array


class UnreadableImage(HybridNetError):
    """A fault of one image, which --on-error skip passes over."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}; mend or remove it, or give --on-error skip"


def require_pixels(name: str, size: Iterable[int], most: int, values: int = 0) -> None:
    """Refuse an image beyond --max-pixels. Of the `values` to decode, four count as a pixel."""
    height, width = size
    if height * width > most:
        raise UnreadableImage(name, f"its {height}x{width} pixels exceed --max-pixels {most:,}")
    if values > 4 * most:
        reason = f"its {values:,} values, 4 a pixel, exceed --max-pixels {most:,}"
        raise UnreadableImage(name, reason)


def require_finite(images: Array, names: Iterable[str]) -> Array:
    if images.dtype.kind == "f":
        with np.errstate(over="ignore"):
            finite = np.isfinite(images.astype(np.float32)).all(axis=(1, 2, 3))
        if not finite.all():
            name = list(names)[finite.argmin()]
            raise UnreadableImage(name, "it has pixels that are NaN or infinite")
    return images
