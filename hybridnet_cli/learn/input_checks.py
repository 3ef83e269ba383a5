"""Input checks: telling from its pixels alone that an image is unlike the training images.

The checks compare a few statistics of each image: its brightest pixel, its contrast, its
colourfulness, its longer side, and its texture. The texture is the contrast at each octave and the
tint, neither of which depends on the exposure.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import FULL_SIZE
from hybridnet_cli.data.preprocessing import SCALE_GAP, Preprocessing, within_area
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.ridge import inverse
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import even_sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.tasks.reasons import FOREIGN, NOISE
from hybridnet_cli.validation.splits import Folds

# The columns of an image's statistics.
PEAK = 0
CONTRAST = 1
COLOUR = 2
SIDE = 3
TEXTURE = slice(4, None)

MAX_EXAMPLES = 400  # training images whose statistics are kept
MAX_AREA = 128 * 128  # Images are shrunk to this many pixels before they are measured.
CROP_SIDE = 128  # of the central crop whose texture is measured at full size
OCTAVES = 5
IMAGES_PER_OUTLIER = 50  # One in this many training images may be a stray frame.

# Wider margins reject fewer ordinary images, and let more foreign ones through.
MARGIN = 4  # An image may be this many times beyond the examples in brightness, contrast or colour.
SIDE_MARGIN = 1.6  # It may be this many times smaller.
TEXTURE_MARGIN = 2  # Its texture may be this many times as distant as the most unusual example's.
MIN_TEXTURE_DISTANCE = 3  # The most unusual example counts as at least this distant.
TEXTURE_NOISE = 0.1  # A change of focus or compression moves the values of a texture this far.
# Halving an image of white noise halves its contrast, which lowers the logarithm by 0.69.
NOISE_SLOPE = 0.5


@dataclass(frozen=True)
class InputChecks:
    """The range of some simple statistics among the training images."""

    preprocessing: Preprocessing  # the model's
    reads_originals: bool  # whether the model reads images whole
    examples: Array  # the statistics of some training images

    @classmethod
    def fit(cls, images: Dataset, folds: Folds, extractor: Extractor) -> Self:
        """Measure a sample of the training images, and drop any stray frames among them."""
        indices = even_sample(folds.labels, MAX_EXAMPLES, folds.seed)
        checks = cls(extractor.preprocessing, extractor.reads_originals, np.empty(0))
        examples = collect(lambda batch: checks.statistics(images[batch]), indices, 16, "measuring")
        checks = replace(checks, examples=examples)

        # A stray frame would widen the limits for all. But a whole class may be unusual.
        trimmed = 1 + len(indices) // IMAGES_PER_OUTLIER
        is_outlier = checks._reasons(examples, has_scale=False, trimmed=trimmed) != ""
        strata = folds.labels[indices]
        is_unusual_class = 2 * np.bincount(strata, is_outlier) >= np.bincount(strata)
        return replace(checks, examples=examples[~is_outlier | is_unusual_class[strata]])

    def reasons(self, images: Dataset) -> Array:
        """Say why each image's label would be a guess. The empty string means that it passes."""
        return self._reasons(self.statistics(images), has_scale=bool(images.scale))

    def _reasons(self, statistics: Array, has_scale: bool, trimmed: int = 0) -> Array:
        """Check statistics against the examples, without the `trimmed` most extreme at each end."""
        ordered = np.sort(self.examples, axis=0)
        trimmed = min(trimmed, (len(ordered) - 1) // 2)
        low = ordered[trimmed]
        high = ordered[-1 - trimmed]
        peak = statistics[:, PEAK]
        contrast = statistics[:, CONTRAST]

        scale_matters = self.preprocessing.contrast == "none" and not has_scale
        is_too_bright = peak > high[PEAK] * MARGIN
        is_too_dark = (peak < low[PEAK] / MARGIN) & (peak * SCALE_GAP < high[PEAK])
        is_flat = contrast * high[PEAK] < low[CONTRAST] * peak / MARGIN
        is_uniform = (contrast == 0) & (low[CONTRAST] > 0)
        min_side = low[SIDE] if self.reads_originals else min(low[SIDE], max(self._size))

        farthest = np.sort(self._texture_distances(self.examples))[-1 - trimmed]
        radius = TEXTURE_MARGIN * max(farthest, MIN_TEXTURE_DISTANCE)
        is_foreign = self._texture_distances(statistics) > radius
        finest, second_finest = statistics[:, TEXTURE][:, :2].T
        is_noisy = (finest > high[TEXTURE][0]) & (finest - second_finest > NOISE_SLOPE)

        # The first check that an image fails gives its reason.
        failures = {
            "scale": is_too_bright & scale_matters,
            "blank": is_flat | is_uniform,
            "dark": is_too_dark & scale_matters,
            "gray": statistics[:, COLOUR] < low[COLOUR] / MARGIN,
            "magnification": statistics[:, SIDE] * SIDE_MARGIN < min_side,
            NOISE: is_foreign & is_noisy,
            FOREIGN: is_foreign,
        }
        return np.select(list(failures.values()), list(failures), "").astype(object)

    def statistics(self, images: Dataset) -> Array:
        """Measure images, as float32 images × statistics."""
        min_size = FULL_SIZE if self.reads_originals else self.preprocessing.size
        shrinking = Preprocessing(self._size, self.preprocessing.channels, "stretch")
        pixels = images.load(shrinking, min_size)
        gray = pixels.mean(axis=1)
        brightness = abs(gray).mean(axis=(1, 2)).clip(1e-20)
        chroma = (pixels - gray[:, None]).reshape(*pixels.shape[:2], -1) / brightness[:, None, None]

        sides = []
        fine_textures = []
        for index in range(len(images)):
            original = images.decode(index, min_size)
            sides.append(max(original.shape[1:3]))
            fine_textures.append(self._fine_texture(original))

        columns = [
            abs(pixels).max(axis=(1, 2, 3)),
            gray.std(axis=(1, 2)),
            abs(chroma).mean(axis=(1, 2)),
            np.array(sides),
            _octave_contrasts(gray),
            chroma.mean(axis=2),
            np.array(fine_textures),
        ]
        return np.column_stack(columns).astype(np.float32)

    def _fine_texture(self, original: Array) -> Array:
        """Measure the centre at full size, which shows a change of magnification."""
        if not self.reads_originals:
            return np.empty(0)
        top, left = (max(0, (side - CROP_SIDE) // 2) for side in original.shape[1:3])
        crop = original[:, top : top + CROP_SIDE, left : left + CROP_SIDE]
        return _octave_contrasts(crop.mean(axis=3, dtype=np.float32))[0]

    @property
    def _size(self) -> Size:
        return within_area(self.preprocessing.size, MAX_AREA)

    @cached_property
    def _texture_gaussian(self) -> tuple[Array, Array]:
        """The mean and the inverse covariance of the examples' textures."""
        textures = self.examples[:, TEXTURE].astype(float)
        mean = textures.mean(axis=0)
        centred = textures - mean
        return mean, inverse(centred.T @ centred / len(centred), TEXTURE_NOISE**2)

    def _texture_distances(self, statistics: Array) -> Array:
        """Return the Mahalanobis distance of each image's texture from the examples'."""
        mean, precision = self._texture_gaussian
        centred = statistics[:, TEXTURE] - mean
        return np.sqrt(np.einsum("nd,nd->n", centred @ precision, centred))


def _octave_contrasts(gray: Array) -> Array:
    """Return N × OCTAVES: the logarithm of the contrast that each halving of N×H×W removes."""
    gray = gray / abs(gray).mean(axis=(1, 2), keepdims=True).clip(1e-20)
    energies = np.zeros((len(gray), OCTAVES))
    for octave in range(OCTAVES):
        height, width = gray.shape[1:]
        if min(height, width) < 8:
            break
        even = gray[:, : height - height % 2, : width - width % 2]
        corners = [even[:, y::2, x::2] for y, x in np.ndindex(2, 2)]
        gray = np.mean(corners, axis=0)
        errors = [np.square(corner - gray).mean(axis=(1, 2)) for corner in corners]
        energies[:, octave] = sum(errors) / 4
    return np.log(energies + 1e-5) / 2
