"""The measurements of images that the input checks compare.

The functions that take pixels serve NumPy arrays and torch tensors alike, so that an exported graph
measures what `classify` measures.
"""

from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.runtime.arrays import constant_like, namespace

# The columns of an image's statistics. Its texture is the contrast at each octave and the tint,
# neither of which depends on the exposure.
PEAK = 0
CONTRAST = 1
COLOUR = 2
SIDE = 3
TEXTURE = slice(4, None)

OCTAVES = 5
MIN_OCTAVE_SIDE = 8  # An image with a shorter side than this has no further octave.
CROP_SIDE = 128  # of the central crop whose texture is measured at full size
# In a colour signature, the variation within the image counts this many times as much as the tint.
# A higher weight better tells a swap of channels from a new white balance, but finds fewer swaps.
COLOUR_VARIATION_WEIGHT = 3
TINY = 1e-20  # Divisors are at least this.


class Measurements(NamedTuple):
    """All that the input checks need to know of N images, as arrays or tensors."""

    statistics: Any  # N × columns
    colours: Any = None  # N×3×C colour signatures, if the checks use them
    detail_ratios: Any = None  # N, if the checks have a largest side


def measure(pixels: Any, sides: Any, fine_textures: Any, with_colours: bool) -> Measurements:
    """Measure images N×C×H×W that were brought to one size.

    `sides` has the longer side that each had. `fine_textures`, N × OCTAVES, has the contrasts of
    their central crops at full size, or is None.
    """
    xp = namespace(pixels)
    count, channels, height, width = pixels.shape
    flat = pixels.reshape(count, channels, -1)
    gray = flat.mean(axis=1, keepdims=True)
    chroma = (flat - gray) / abs(gray).mean(axis=2, keepdims=True).clip(TINY)
    tint = chroma.mean(axis=2)
    centred_gray = gray - gray.mean(axis=2, keepdims=True)
    contrast = _root_mean_square(centred_gray)

    size = constant_like(pixels, np.array([height, width]))
    columns = [
        xp.amax(abs(flat), axis=(1, 2))[:, None],
        contrast,
        abs(chroma).mean(axis=(1, 2))[:, None],
        sides[:, None],
        octave_contrasts(gray.reshape(count, height, width), size),
        tint,
    ]
    if fine_textures is not None:
        columns.append(fine_textures)
    statistics = xp.concatenate(columns, axis=1)
    if not with_colours:
        return Measurements(statistics)

    # A colour signature says, for each channel, how its share of the light lies on average, how it
    # varies with the brightness, and how much it varies in all.
    trend = (chroma * centred_gray).mean(axis=2) / contrast.clip(TINY)
    spread = _root_mean_square(chroma - tint[:, :, None])
    signature = [tint, COLOUR_VARIATION_WEIGHT * trend, COLOUR_VARIATION_WEIGHT * spread]
    return Measurements(statistics, xp.stack(signature, axis=1))


def _root_mean_square(values: Any) -> Any:
    xp = namespace(values)
    return xp.sqrt(xp.square(values).mean(axis=2))


def octave_contrasts(gray: Any, size: Any) -> Any:
    """Return N × OCTAVES: the logarithm of the contrast that each halving of N×H×W removes.

    `size` has the images' height and width as floats. They may be padded beyond that with zeros,
    because a graph needs fixed shapes.
    """
    xp = namespace(gray)
    brightness = abs(gray).sum(axis=(1, 2), keepdims=True) / (size[0] * size[1])
    gray = gray / brightness.clip(TINY)

    energies = []
    while len(energies) < OCTAVES and min(gray.shape[1:]) >= MIN_OCTAVE_SIDE:
        height = gray.shape[1] // 2
        width = gray.shape[2] // 2
        corners = [gray[:, y : 2 * height : 2, x : 2 * width : 2] for y, x in np.ndindex(2, 2)]
        gray = sum(corners) / 4
        errors = sum(xp.square(corner - gray) for corner in corners) / 4

        has_octave = size.min() >= MIN_OCTAVE_SIDE
        size = xp.floor(size / 2)
        is_inside_row = constant_like(gray, np.arange(height))[:, None] < size[0]
        is_inside_column = constant_like(gray, np.arange(width)) < size[1]
        total = (errors * (is_inside_row & is_inside_column)).sum(axis=(1, 2))
        energies.append(total * has_octave / (size[0] * size[1]).clip(1))

    energies += [xp.zeros_like(gray[:, 0, 0])] * (OCTAVES - len(energies))
    return xp.log(xp.stack(energies, axis=1) + 1e-5) / 2


def detail_ratio(original: Any, shrunk: Any) -> Any:
    """Return how many times more detail an image C×H×W has than its shrunken version.

    Detail is the total variation along a row and a column, which enlarging does not change.
    """
    return _total_variation(original) / _total_variation(shrunk).clip(TINY)


def _total_variation(image: Any) -> Any:
    gray = image.mean(axis=0)
    vertical = abs(gray[1:] - gray[:-1]).sum(axis=0).mean()
    horizontal = abs(gray[:, 1:] - gray[:, :-1]).sum(axis=1).mean()
    return vertical + horizontal
