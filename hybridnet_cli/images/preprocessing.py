"""From an image as it was read to the float32 planes that an extractor takes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.images.contrast import CONTRASTS
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.general import ImageSettings

LARGEST_DEFAULT_AREA = 64 * 64


@dataclass(frozen=True)
class Preprocessing:
    size: Size
    channels: int
    fit: str = "crop"
    contrast: str = "none"

    @classmethod
    def suit(cls, images: Sequence[Array], settings: ImageSettings) -> Self:
        """Complete the settings from a sample of images H×W×C."""
        sizes = Counter(image.shape[:2] for image in images)
        height, width = max(sizes, key=lambda size: (sizes[size], size))
        shrink = min(1, (LARGEST_DEFAULT_AREA / (height * width)) ** 0.5)
        size = settings.size or (max(1, round(height * shrink)), max(1, round(width * shrink)))
        channels = max(image.shape[2] for image in images)
        if settings.gray is not None:
            channels = 1 if settings.gray else max(3, channels)
        return cls(size, channels, settings.fit, settings.contrast or "none")

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        values = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        values["size"] = tuple(values["size"])
        return cls(**values)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, *self.size

    def apply(self, images: Array) -> Array:
        """Images N×H×W×C of one shape and type, as float32 N×C×H×W of the working shape."""
        planes = as_floats(images).transpose(0, 3, 1, 2)
        if not np.isfinite(planes).all():
            raise ValueError("it has pixels that are NaN or infinite")
        if self.channels == 1:
            planes = _gray(planes)
        if planes.shape[1] not in (1, self.channels):
            raise ValueError(f"it has {planes.shape[1]} channels, and {self.channels} are expected")
        if planes.shape[2:] != self.size:
            planes = np.array([[self._resize(plane) for plane in image] for image in planes])
        out = np.empty((len(planes), *self.shape), np.float32)
        out[:] = planes
        return CONTRASTS[self.contrast](out)

    def _resize(self, plane: Array) -> Array:
        from PIL import Image, ImageOps

        image, size = Image.fromarray(np.ascontiguousarray(plane)), self.size[::-1]
        resize = {"crop": ImageOps.fit, "pad": ImageOps.pad, "stretch": Image.Image.resize}[
            self.fit
        ]
        return np.asarray(resize(image, size, Image.Resampling.BILINEAR))  # type: ignore[operator]


def as_floats(images: Array) -> Array:
    """Unsigned integers are divided by their type's maximum; other numbers stay as they are."""
    floats = images.astype(np.float32)
    if images.dtype.kind == "u":
        floats /= np.float32(np.iinfo(images.dtype).max)
    return floats


def _gray(planes: Array) -> Array:
    if planes.shape[1] == 1:
        return planes
    if planes.shape[1] != 3:
        return planes.mean(axis=1, keepdims=True)
    # Rec. 601 luma, arranged so that gray saved as RGB comes back exactly.
    red, green, blue = planes[:, :1], planes[:, 1:2], planes[:, 2:]
    return green + 0.299 * (red - green) + 0.114 * (blue - green)
