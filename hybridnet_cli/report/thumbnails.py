"""These functions turn images into thumbnails that an HTML page can hold."""

from base64 import b64encode
from collections.abc import Iterable
from io import BytesIO
from math import isqrt

import numpy as np
from matplotlib.image import imsave

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing, within_area
from hybridnet_cli.runtime.arrays import Array

THUMBNAIL_AREA = 200 * 200  # pixels
# A picture with more pixels is a JPEG. As PNGs, such pictures would take hundreds of megabytes.
MAX_PNG_AREA = 64 * 64
# This share of the images may be darker than black, and as many brighter than white.
CLIPPED_SHARE = 0.02


def read_thumbnail(images: Dataset, index: int, area: int = THUMBNAIL_AREA) -> Array:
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


def is_tiny(thumbnail: Array) -> bool:
    """Tell whether a thumbnail is small enough to be kept and shown pixel for pixel."""
    return thumbnail[0].size <= MAX_PNG_AREA


def as_data_url(thumbnail: Array, black: float, white: float) -> str:
    """Encode a thumbnail as a data URL, given the values to show as black and white."""
    shades = ((thumbnail - black) / (white - black or 1)).clip(0, 1)
    if len(shades) == 1:
        shades = shades.repeat(3, axis=0)

    file_format = "png" if is_tiny(thumbnail) else "jpeg"
    file = BytesIO()
    imsave(file, shades.transpose(1, 2, 0).copy(), format=file_format)
    return f"data:image/{file_format};base64,{b64encode(file.getvalue()).decode()}"
