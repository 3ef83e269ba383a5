"""One large image in memory, and the parts that are cut from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.originals import FULL_SIZE
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.sources.base import Source, digest
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size


@dataclass(frozen=True)
class WholeImage:
    """An image as it was decoded. Only the parts that are asked for become floats."""

    dataset: Dataset  # of this image alone
    pixels: Array  # H×W×C

    @classmethod
    def read(cls, images: Dataset, index: int) -> Self:
        """Decode one image of a data set."""
        return cls(images[index : index + 1], images.decode(index, FULL_SIZE)[0])

    @property
    def name(self) -> str:
        """The image's id."""
        return self.dataset.ids()[0]

    @property
    def size(self) -> Size:
        """Its height and width."""
        return self.pixels.shape[:2]

    def orientation(self) -> int:
        """Return the EXIF orientation by which it was turned upright: 1 if there is none."""
        from PIL import ExifTags, Image, UnidentifiedImageError

        for path, opener in self.dataset.files(0):
            try:
                with opener(path) as file, Image.open(file) as image:
                    return int(image.getexif().get(ExifTags.Base.Orientation, 1))
            except (UnidentifiedImageError, Image.DecompressionBombError):
                break
        return 1

    def _parts(self, boxes: Boxes) -> list[Array]:
        return [
            self.pixels[y : y + height, x : x + width]
            for x, y, width, height in boxes.in_whole_pixels()
        ]

    def crops(self, boxes: Boxes) -> Dataset:
        """Return what is in each box, as a data set whose images all have this image's id."""
        source = CropSource(self.name, self._parts(boxes), [self.name] * len(boxes))
        return replace(Dataset.of([source]), scale=self.dataset.scale)

    def stretched(self, boxes: Boxes, size: Size, channels: int) -> Array:
        """Return what is in each box at this size, as float32 N×C×H×W."""
        from PIL import Image

        def resized(plane: Array) -> Array:
            floats = np.ascontiguousarray(self.dataset.floats(plane))
            return np.asarray(Image.fromarray(floats).resize(size[::-1], Image.Resampling.BILINEAR))

        # A plane at a time, so that a large part is never in floats as a whole.
        stack = np.empty((len(boxes), self.pixels.shape[2], *size), np.float32)
        for planes, part in zip(stack, self._parts(boxes), strict=True):
            planes[:] = [resized(plane) for plane in part.transpose(2, 0, 1)]
        try:
            return Preprocessing(size, channels).apply(stack.transpose(0, 2, 3, 1))
        except ValueError as error:
            raise HybridNetError(f"{self.name}: {error}") from None


class CropSource(Source):
    """Images H×W×C in memory, each of which goes by the id of the image that it was cut from."""

    def __init__(self, name: str, crops: Sequence[Array] | Array, ids: Sequence[str]) -> None:
        self.name = name
        self.labels = np.full(len(crops), "", object)
        self._crops = crops
        self._ids = ids

    def id(self, index: int) -> str:
        return self._ids[index]

    def read(self, indices: Array, size: Size, plane: str) -> Iterator[Array]:
        return (self._crops[index][None] for index in indices)

    def digests(self, indices: Array) -> list[bytes]:
        return [digest(self._crops[index].tobytes()) for index in indices]

    def detached(self, indices: Array) -> "CropSource":
        crops = [self._crops[index] for index in indices]
        return CropSource(self.name, crops, [self._ids[index] for index in indices])
