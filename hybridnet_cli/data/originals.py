"""Images whole and at their own sizes, which may differ. Only one is read at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.fields import Size

FULL_SIZE = 2**30, 2**30  # A source never decodes an image below the size that it is asked for.
# Lines are converted so many at a time, so that no whole image is held in floats twice.
STRIP = 128
MEASURED = 13  # images, for the typical area
LEAST_SIDE = 16


@dataclass(frozen=True)
class Originals:
    images: Dataset
    channels: int
    shrink: int = 1  # Each side is divided by this, rounding up.

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, which: Array | slice) -> Self:
        return replace(self, images=self.images[which])

    def __iter__(self) -> Iterator[Array]:
        return map(self.read, range(len(self)))

    def read(self, place: int) -> Array:
        """float32 C×H×W."""
        stack = self.images.decode(place, FULL_SIZE)
        height, width = (-(-side // self.shrink) for side in stack.shape[1:3])
        out = np.empty((self.channels, height, width), np.float32)
        for lines in batches(height, STRIP):
            first, last = lines.start * self.shrink, lines.stop * self.shrink
            strip = self.images.floats(stack[:, first:last])
            try:
                [planes] = Preprocessing(strip.shape[1:3], self.channels).apply(strip)
            except ValueError as error:
                raise HybridNetError(f"{self.images[place:].ids()[0]}: {error}") from None
            out[:, lines] = _shrunk(planes, self.shrink)
        return out


def _shrunk(planes: Array, factor: int) -> Array:
    """float32 C×H×W, averaged over squares of factor × factor pixels."""
    from PIL import Image

    return planes if factor == 1 else np.array([Image.fromarray(p).reduce(factor) for p in planes])


def original_size(images: Dataset, place: int) -> Size:
    return images.decode(place, FULL_SIZE).shape[1:3]


def typical_area(images: Dataset) -> int:
    """The upper quartile of a few images' pixel counts. A mere strip counts as none.

    The images are decoded anew, since their summaries may be of JPEGs that were decoded smaller.
    """
    sizes = in_threads(partial(original_size, images), sample(len(images), MEASURED, 0))
    areas = [prod(size) if min(size) >= LEAST_SIDE else 0 for size in sizes]
    return int(np.quantile(areas, 0.75))
