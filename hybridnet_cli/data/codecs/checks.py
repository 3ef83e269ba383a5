"""Every decoded image must pass these checks of its size and its values."""

from collections.abc import Iterable

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

VALUES_PER_PIXEL = 4  # In an image with many bands, this many values count as one pixel.


class UnreadableImage(HybridNetError):
    """An error in a single image, which --on-error skip passes over."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}; repair or remove it, or give --on-error skip"


def require_pixel_limit(
    name: str, size: tuple[int, int], max_pixels: int, value_count: int = 0
) -> None:
    """Refuse an image that exceeds --max-pixels.

    `size` is its height and width, and `value_count` is the number of values to be decoded.
    """
    height, width = size
    if height * width > max_pixels:
        reason = f"its {height}x{width} pixels exceed --max-pixels {max_pixels:,}"
        raise UnreadableImage(name, reason)
    if value_count > VALUES_PER_PIXEL * max_pixels:
        reason = (
            f"its {value_count:,} values exceed --max-pixels {max_pixels:,}, which counts "
            f"{VALUES_PER_PIXEL} values as one pixel"
        )
        raise UnreadableImage(name, reason)


def require_finite(images: Array, names: Iterable[str]) -> Array:
    """Return the images N×H×W×C, unless one has a value that is not finite as a float32."""
    if images.dtype.kind == "f":
        with np.errstate(over="ignore"):
            is_finite = np.isfinite(images.astype(np.float32)).all(axis=(1, 2, 3))
        if not is_finite.all():
            name = list(names)[is_finite.argmin()]
            raise UnreadableImage(name, "it has pixels that are NaN or infinite")
    return images
