"""Screening: telling from its pixels alone that an image is not of the kind that was trained on.

An image's *profile* is its brightest pixel, its contrast, its colourfulness and its longer side,
and then its *texture*: its contrast at each octave and its tint, both blind to exposure.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import UNSHRUNK
from hybridnet_cli.data.preprocessing import SCALE_GAP, Preprocessing, within_area
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.ridge import inverse
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import even_sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.fields import Size

FOREIGN = "foreign"
MOST_EXAMPLES, MOST_AREA, CROP_SIDE = 400, 128 * 128, 128
OCTAVES = 5
IMAGES_A_STRAY = 50  # Among so many training images, one may be a stray frame.
PEAK, SPREAD, COLOUR, SIDE, TEXTURE = 0, 1, 2, 3, slice(4, None)  # the columns of a profile
# An image may be this many times beyond the training images in brightness, contrast or colour,
MARGIN, SIDE_MARGIN = 4, 1.6  # and this many times smaller.
TEXTURE_FLOOR = 0.1  # A change of focus or compression moves a texture's values this far.
WHITE_SLOPE = 0.5  # Each halving halves the contrast of white noise: 0.69 in its logarithm.
TEXTURE_MARGIN = 2  # times the distance of the oddest training image


@dataclass(frozen=True)
class Screen:
    preprocessing: Preprocessing  # the model's
    reads_originals: bool
    examples: Array  # the profiles of some training images
    spared: int = 0  # So many of the most extreme examples have no part in each limit.

    @classmethod
    def fit(cls, images: Dataset, extractor: Extractor, seed: int) -> Self:
        sample = images[even_sample(encode_labels(images.labels)[0], MOST_EXAMPLES, seed)]
        screen = cls(extractor.preprocessing, extractor.reads_originals, np.empty(0))
        examples = collect(lambda rows: screen.profiles(sample[rows]), len(sample), 16, "profiling")
        # A stray frame would widen the limits for all. A class that is mostly so is no stray.
        tightened = replace(screen, examples=examples, spared=1 + len(sample) // IMAGES_A_STRAY)
        odd = tightened._reasons(examples, scale_given=False) != ""
        labels = encode_labels(sample.labels)[0] + 1
        mostly_odd = 2 * np.bincount(labels, odd) >= np.bincount(labels)
        return replace(screen, examples=examples[~odd | mostly_odd[labels]])

    def reasons(self, images: Dataset) -> Array:
        """For each image, why a label would be a guess, or the empty string."""
        return self._reasons(self.profiles(images), bool(images.scale))

    def _reasons(self, profiles: Array, scale_given: bool) -> Array:
        ordered = np.sort(self.examples, axis=0)
        spared = min(self.spared, (len(ordered) - 1) // 2)
        low, high = ordered[spared], ordered[-1 - spared]
        radius = TEXTURE_MARGIN * max(np.sort(self._distances(self.examples))[-1 - spared], 3)
        too_low, too_high = profiles < low / MARGIN, profiles > high * MARGIN
        scale_counts = self.preprocessing.contrast == "none" and not scale_given
        least_side = low[SIDE] if self.reads_originals else min(low[SIDE], max(self._size))
        foreign = self._distances(profiles) > radius
        flat = profiles[:, SPREAD] * high[PEAK] < low[SPREAD] * profiles[:, PEAK] / MARGIN
        finest, next_finest = profiles[:, TEXTURE][:, :2].T
        tests = {
            "scale": too_high[:, PEAK] & scale_counts,
            "blank": flat | (profiles[:, SPREAD] == 0) & (low[SPREAD] > 0),
            "dark": too_low[:, PEAK] & (profiles[:, PEAK] * SCALE_GAP < high[PEAK]) & scale_counts,
            "gray": too_low[:, COLOUR],
            "magnification": profiles[:, SIDE] * SIDE_MARGIN < least_side,
            "noise": foreign & (finest > high[TEXTURE][0]) & (finest - next_finest > WHITE_SLOPE),
            FOREIGN: foreign,
        }
        return np.select(list(tests.values()), list(tests), "").astype(object)

    def profiles(self, images: Dataset) -> Array:
        """float32 N × values."""
        working = self.preprocessing
        least = UNSHRUNK if self.reads_originals else working.size
        pixels = images.load(Preprocessing(self._size, working.channels, "stretch"), least)
        gray = pixels.mean(axis=1)
        level = abs(gray).mean(axis=(1, 2)).clip(1e-20)[:, None]
        chroma = (pixels - gray[:, None]).reshape(*pixels.shape[:2], -1) / level[..., None]
        stacks = (images.decode(place, least) for place in range(len(images)))
        plain = [abs(pixels).max(axis=(1, 2, 3)), gray.std(axis=(1, 2)), abs(chroma).mean((1, 2))]
        measured = np.array([[max(s.shape[1:3]), *self._fine_texture(s)] for s in stacks])
        columns = *plain, measured[:, 0], _octaves(gray), chroma.mean(axis=2), measured[:, 1:]
        return np.column_stack(columns).astype(np.float32)

    def _fine_texture(self, stack: Array) -> Array:
        """Of the centre at full size, which shows the magnification to a model of windows."""
        if not self.reads_originals:
            return np.empty(0)
        top, left = (max(0, (side - CROP_SIDE) // 2) for side in stack.shape[1:3])
        crop = stack[:, top : top + CROP_SIDE, left : left + CROP_SIDE]
        return _octaves(crop.mean(axis=3, dtype=np.float32))[0]

    @property
    def _size(self) -> Size:
        return within_area(self.preprocessing.size, MOST_AREA)

    @cached_property
    def _whitening(self) -> tuple[Array, Array]:
        textures = self.examples[:, TEXTURE].astype(float)
        centred = textures - (mean := textures.mean(axis=0))
        return mean, inverse(centred.T @ centred / len(centred), TEXTURE_FLOOR**2)

    def _distances(self, profiles: Array) -> Array:
        mean, precision = self._whitening
        centred = profiles[:, TEXTURE] - mean
        return np.sqrt(np.einsum("nd,nd->n", centred @ precision, centred))


def _octaves(gray: Array) -> Array:
    """N × OCTAVES: the logarithm of the contrast that each halving of images N×H×W takes away."""
    gray = gray / abs(gray).mean(axis=(1, 2), keepdims=True).clip(1e-20)
    energies = np.zeros((len(gray), OCTAVES))
    for octave in range(OCTAVES):
        height, width = gray.shape[1:]
        if min(height, width) < 8:
            break
        even = gray[:, : height - height % 2, : width - width % 2]
        corners = [even[:, y::2, x::2] for y, x in np.ndindex(2, 2)]
        gray = np.mean(corners, axis=0)
        energies[:, octave] = sum(np.square(c - gray).mean(axis=(1, 2)) for c in corners) / 4
    return np.log(energies + 1e-5) / 2
