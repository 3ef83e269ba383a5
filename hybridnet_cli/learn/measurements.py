"""The measurements of images that the input checks compare.

The functions that take pixels serve NumPy arrays and torch tensors alike, so that an exported graph
measures what `classify` measures.
"""

from math import log, prod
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
MIN_ENERGY = 1e-5  # This is added to an octave's energy, so that it has a logarithm.
MIN_OCTAVE_SIDE = 8  # An image with a shorter side than this has no further octave.
CROP_SIDE = 128  # of the central crop whose texture is measured at full size
# In a colour signature, the variation within the image counts this many times as much as the tint.
# A higher weight better tells a swap of channels from a new white balance, but finds fewer swaps.
COLOUR_VARIATION_WEIGHT = 3
TINY = 1e-20  # Divisors are at least this.


class Measurements(NamedTuple):
    """All that the input checks need to know of N images, as arrays or tensors."""

    statistics: Any  # N × columns
    brightness: Any = None  # N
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
    brightness = abs(gray).mean(axis=(1, 2))
    chroma = (flat - gray) / brightness[:, None, None].clip(TINY)
    tint = chroma.mean(axis=2)
    centred_gray = gray - gray.mean(axis=2, keepdims=True)
    contrast = _root_mean_square(centred_gray)

    columns = [
        xp.amax(abs(flat), axis=(1, 2))[:, None],
        contrast,
        abs(chroma).mean(axis=(1, 2))[:, None],
        sides[:, None],
        octave_contrasts(gray.reshape(count, height, width)),
        tint,
    ]
    if fine_textures is not None:
        columns.append(fine_textures)
    statistics = xp.concatenate(columns, axis=1)
    if not with_colours:
        return Measurements(statistics, brightness)

    # A colour signature has each channel's mean chroma, how that chroma varies with the brightness,
    # and how much it varies in all.
    trend = (chroma * centred_gray).mean(axis=2) / contrast.clip(TINY)
    spread = _root_mean_square(chroma - tint[:, :, None])
    signature = [tint, COLOUR_VARIATION_WEIGHT * trend, COLOUR_VARIATION_WEIGHT * spread]
    return Measurements(statistics, brightness, xp.stack(signature, axis=1))


def _root_mean_square(values: Any) -> Any:
    xp = namespace(values)
    return xp.sqrt(xp.square(values).mean(axis=2))


def octave_contrasts(gray: Any, size: Any = None) -> Any:
    """Return N × OCTAVES: the logarithm of the contrast that each halving of N×H×W removes.

    A graph needs fixed shapes, so the images may be padded with zeros. `size` then has their true
    height and width, as floats.
    """
    xp = namespace(gray)
    area = prod(gray.shape[1:]) if size is None else size[0] * size[1]
    brightness = abs(gray).sum(axis=(1, 2), keepdims=True) / area
    gray = gray / brightness.clip(TINY)

    energies: list[Any] = []
    while len(energies) < OCTAVES and min(gray.shape[1:]) >= MIN_OCTAVE_SIDE:
        height, width = gray.shape[1:]
        rows = [gray[:, y : height - 1 + y : 2] for y in range(2)]
        corners = xp.stack([row[:, :, x : width - 1 + x : 2] for row in rows for x in range(2)])
        gray = corners.mean(axis=0)
        errors = xp.square(corners - gray).mean(axis=0)
        if size is None:
            energies.append(errors.mean(axis=(1, 2)))
        else:
            is_large_enough = size.min() >= MIN_OCTAVE_SIDE
            size = xp.floor(size / 2)
            energies.append(_mean_within(errors, size) * is_large_enough)

    energies += [xp.zeros_like(brightness[:, 0, 0])] * (OCTAVES - len(energies))
    return xp.log(xp.stack(energies, axis=1) + MIN_ENERGY) / 2


def has_octave(contrasts: Any) -> Any:
    """Tell which of the `octave_contrasts` were measured. A small image lacks the last ones."""
    return contrasts > log(MIN_ENERGY) / 2 + 1e-4


def _mean_within(values: Any, size: Any) -> Any:
    """Average values N×H×W over the top left corner of this size."""
    height, width = values.shape[1:]
    is_inside_row = constant_like(values, np.arange(height)[:, None]) < size[0]
    is_inside_column = constant_like(values, np.arange(width)) < size[1]
    total = (values * (is_inside_row & is_inside_column)).sum(axis=(1, 2))
    return total / (size[0] * size[1]).clip(1)


def detail_ratio(original: Any, shrunk: Any) -> Any:
    """Return how many times more detail an image C×H×W has than its shrunken version."""
    return _detail(original) / _detail(shrunk).clip(TINY)


def _detail(image: Any) -> Any:
    """Return the total variation along a row and a column, times the variance.

    Enlarging changes neither. Shrinking lowers the first for textures, and the second for lines.
    """
    gray = image.mean(axis=0)
    vertical = abs(gray[1:] - gray[:-1]).sum(axis=0).mean()
    horizontal = abs(gray[:, 1:] - gray[:, :-1]).sum(axis=1).mean()
    variance = namespace(image).square(gray - gray.mean()).mean()
    return (vertical + horizontal) * variance
