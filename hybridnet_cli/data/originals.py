"""Originals are images that are read whole, at their own sizes, and only one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, prod
from typing import Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.fields import Size

# A source never decodes an image below the size that it is asked for, so this size gets it whole.
FULL_SIZE = (2**30, 2**30)
# So many lines are converted at a time, so that no whole image is held in floats twice.
STRIP_LINES = 128
# The typical area is measured on this many images. Each has to be decoded whole.
MEASURED_IMAGES = 13
# An image with a shorter side than this is a mere strip, and counts as having no area.
MIN_SIDE = 16


@dataclass(frozen=True)
class Originals:
    """A sequence of whole images, whose sizes may differ. Each is read when it is asked for."""

    images: Dataset
    channels: int
    shrink: int = 1  # Each side is divided by this, rounding up.

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, indices: Array | slice) -> Self:
        return replace(self, images=self.images[indices])

    def __iter__(self) -> Iterator[Array]:
        return map(self.read, range(len(self)))

    def read(self, index: int) -> Array:
        """Read one image, as float32 C×H×W."""
        stack = self.images.decode(index, FULL_SIZE)
        height = ceil(stack.shape[1] / self.shrink)
        width = ceil(stack.shape[2] / self.shrink)

        out = np.empty((self.channels, height, width), np.float32)
        for lines in batches(height, STRIP_LINES):
            original_lines = slice(lines.start * self.shrink, lines.stop * self.shrink)
            strip = self.images.floats(stack[:, original_lines])
            try:
                [planes] = Preprocessing(strip.shape[1:3], self.channels).apply(strip)
            except ValueError as error:
                [image_id] = self.images[index : index + 1].ids()
                raise HybridNetError(f"{image_id}: {error}") from None
            out[:, lines] = _shrunk(planes, self.shrink)
        return out


def _shrunk(planes: Array, factor: int) -> Array:
    """Average float32 planes C×H×W over squares of factor × factor pixels."""
    from PIL import Image

    if factor == 1:
        return planes
    return np.array([Image.fromarray(plane).reduce(factor) for plane in planes])


def original_size(images: Dataset, index: int) -> Size:
    """Decode one image whole, and return its height and width."""
    return images.decode(index, FULL_SIZE).shape[1:3]


def typical_area(images: Dataset) -> int:
    """Return the upper quartile of the pixel counts of a few of the images.

    The images are decoded anew, since their summaries may be of JPEGs that were decoded smaller.
    """
    indices = sample(len(images), MEASURED_IMAGES, seed=0)
    sizes = in_threads(partial(original_size, images), indices)
    areas = [prod(size) if min(size) >= MIN_SIDE else 0 for size in sizes]
    return int(np.quantile(areas, 0.75))
