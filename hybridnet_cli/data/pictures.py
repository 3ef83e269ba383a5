"""A picture is a copy of an image that a browser can show: smaller, and in 8-bit gray or colour."""

from collections.abc import Iterable
from io import BytesIO
from math import isqrt
from typing import NamedTuple

import numpy as np
from PIL import Image

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing, within_area
from hybridnet_cli.runtime.arrays import Array

THUMBNAIL_AREA = 200 * 200  # pixels
# A picture with more pixels is a JPEG. As PNGs, such pictures would take hundreds of megabytes.
MAX_PNG_AREA = 64 * 64
JPEG_QUALITY = 88
# This share of the images may be darker than black, and as many brighter than white.
CLIPPED_SHARE = 0.02


class Picture(NamedTuple):
    """The content of a PNG or JPEG file."""

    content: bytes
    media_type: str


def read_shrunk(images: Dataset, index: int, area: int = THUMBNAIL_AREA) -> Array:
    """Read a whole image, shrunk to fit in this area. It is C×H×W, with one or three channels."""
    side = isqrt(area)
    stack = images.decode(index, (side, side))
    size = within_area(stack.shape[1:3], area)
    channels = 3 if stack.shape[3] == 3 else 1
    return Preprocessing(size, channels, "stretch").apply(images.floats(stack))[0]


def brightness_range(images: Iterable[Array]) -> tuple[float, float]:
    """Return the values to show as black and white in all these images, ignoring extreme ones."""
    ranges = [(image.min(), image.max()) for image in images]
    darkest, brightest = np.transpose(ranges or [(0, 1)])
    black = np.quantile(darkest, CLIPPED_SHARE, method="nearest")
    white = np.quantile(brightest, 1 - CLIPPED_SHARE, method="nearest")
    return black, white


def is_tiny(image: Array) -> bool:
    """Tell whether an image C×H×W is small enough to be kept and shown pixel for pixel."""
    return image[0].size <= MAX_PNG_AREA


def as_picture(image: Array, black: float, white: float) -> Picture:
    """Encode an image C×H×W, given the values to show as black and white."""
    shades = ((image - black) / (white - black or 1)).clip(0, 1)
    pixels = np.rint(255 * shades).astype(np.uint8)
    pixels = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)

    file_format = "png" if is_tiny(image) else "jpeg"
    file = BytesIO()
    Image.fromarray(pixels).save(file, file_format, quality=JPEG_QUALITY)
    return Picture(file.getvalue(), f"image/{file_format}")
