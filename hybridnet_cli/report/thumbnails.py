"""Images as pictures that a page can hold."""

from base64 import b64encode
from collections.abc import Iterable
from io import BytesIO
from math import isqrt

import numpy as np
from matplotlib.image import imsave

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing, within_area
from hybridnet_cli.runtime.arrays import Array

THUMBNAIL_AREA = 200 * 200
MOST_LOSSLESS = 64 * 64  # pixels. Larger pictures would make a page of hundreds of megabytes.


def shrunk(images: Dataset, row: int, area: int = THUMBNAIL_AREA) -> Array:
    """A whole image within this area: C×H×W, with one or three channels."""
    stack = images.decode(row, (isqrt(area),) * 2)
    size, channels = within_area(stack.shape[1:3], area), 3 if stack.shape[3] == 3 else 1
    return Preprocessing(size, channels, "stretch").apply(images.floats(stack))[0]


def brightness_range(images: Iterable[Array]) -> tuple[float, float]:
    """Black and white for all of these images. A few extreme ones do not set them."""
    lows, highs = np.transpose([(image.min(), image.max()) for image in images] or [(0, 1)])
    return np.quantile(lows, 0.02, method="nearest"), np.quantile(highs, 0.98, method="nearest")


def picture(image: Array, low: float, high: float) -> str:
    """An image from `shrunk` as a data URL, with `low` as black and `high` as white."""
    kind = "png" if image[0].size <= MOST_LOSSLESS else "jpeg"
    shades = ((image - low) / (high - low or 1)).clip(0, 1).repeat(3 // len(image), axis=0)
    imsave(file := BytesIO(), shades.transpose(1, 2, 0).copy(), format=kind)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
