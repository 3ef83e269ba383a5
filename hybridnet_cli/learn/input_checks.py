"""Input checks: telling from its pixels alone that an image is unlike the training images.

The checks compare a few measurements of each image: its brightest pixel, its contrast, its colours,
its longer side, and its texture. `InputChecks.failures` is their only definition, which serves both
`classify` and an exported graph.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.data.codecs.pillow import DRAFT_MARGIN
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import FULL_SIZE
from hybridnet_cli.data.preprocessing import SCALE_GAP, Preprocessing, within_area
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.measurements import (
    COLOUR,
    CONTRAST,
    CROP_SIDE,
    OCTAVES,
    PEAK,
    SIDE,
    TEXTURE,
    Measurements,
    detail_ratio,
    has_octave,
    measure,
    octave_contrasts,
)
from hybridnet_cli.learn.ridge import inverse
from hybridnet_cli.runtime.arrays import Array, constant_like, namespace
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import even_sample
from hybridnet_cli.runtime.threads import map_batches
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.tasks.reasons import (
    BGR,
    BLANK,
    DARK,
    FOREIGN,
    GRAY,
    LIGHT,
    MAGNIFICATION,
    NOISE,
    SCALE,
)
from hybridnet_cli.validation.splits import Folds

MAX_EXAMPLES = 400  # training images whose statistics are kept
MAX_AREA = 128 * 128  # Images are shrunk to this many pixels before they are measured.
IMAGES_PER_OUTLIER = 50  # One in this many training images may be a stray frame.
ROUNDING = 1e-6  # Rounding can give a flat image this much contrast, and a gray one this colour.

# Wider margins reject fewer ordinary images, and let more foreign ones through.
MARGIN = 4  # An image may be this many times beyond the examples in brightness, contrast or colour.
SIDE_MARGIN = 1.6  # It may be this many times smaller.
LARGE_SIDE_MARGIN = 4  # It may be this many times larger, where the model shrinks it.
# A still larger image is a mere enlargement if its texture is typical, and its `detail_ratio` is
# below this.
MAX_ENLARGEMENT_DETAIL = 2
TEXTURE_MARGIN = 2  # Its texture may be this many times as distant as the most unusual example's.
MIN_TEXTURE_DISTANCE = 3  # The most unusual example counts as at least this distant.
TEXTURE_NOISE = 0.1  # A change of focus or compression moves the values of a texture this far.
# Halving an image of white noise halves its contrast, which lowers the logarithm by 0.69.
NOISE_SLOPE = 0.5
# Red and blue count as swapped if an image's colour signature is this far from every example's,
# and swapping them brings it this many times nearer to one.
MIN_COLOUR_DISTANCE = 0.06
SWAP_MARGIN = 3
LIGHT_MARGIN = 1.35  # An inspected image may be this many times darker or brighter on average.
HEADROOM_MARGIN = 3  # Its mean may be this many times nearer to white.
# An image is unusual, though it gets a label, if its peak or contrast is this many times beyond.
UNUSUAL_MARGIN = 1.1


class Screening(NamedTuple):
    """What the checks say of some images."""

    reasons: Array  # why each image's label would be a guess, or the empty string if it passes
    is_unusual: Array  # whether it lies beyond the examples, however slightly


class InspectionLimits(NamedTuple):
    """The range of the training images of a model with a good class."""

    darkest: float  # by the mean of an image
    brightest: float
    # A larger image shows a larger part, so only a square of this side at its centre is measured.
    side: int

    @property
    def max_brightness(self) -> float:
        """The mean above which an image is overexposed. Near white, clipping holds it back."""
        limit = self.brightest * LIGHT_MARGIN
        if self.brightest >= 1:
            return limit
        return min(limit, 1 - (1 - self.brightest) / HEADROOM_MARGIN)


@dataclass(frozen=True)
class InputChecks:
    """The range of some simple measurements among the training images."""

    preprocessing: Preprocessing  # the model's
    reads_originals: bool  # whether the model reads images whole
    examples: Array  # the statistics of some training images
    max_side: int | None = None  # Without it, images may be of any size above the smallest.
    colours: Array | None = None  # signatures of training images, for the order of red and blue
    inspection: InspectionLimits | None = None

    @classmethod
    def fit(cls, images: Dataset, folds: Folds, extractor: Extractor, inspects: bool) -> Self:
        """Measure a sample of the training images, and drop any stray frames among them.

        `inspects` says that the model has a good class, and that these are its good images.
        """
        preprocessing = extractor.preprocessing
        is_rgb = preprocessing.channels == 3
        checks = cls(preprocessing, extractor.reads_originals, np.empty(0))

        def measure_batch(batch: Array) -> Measurements:
            return checks._measure(images[batch], with_colours=is_rgb)

        indices = even_sample(folds.labels, MAX_EXAMPLES, folds.seed)
        parts = [part for _, part in map_batches(measure_batch, indices, 16, "measuring")]
        examples = np.concatenate([part.statistics for part in parts])
        checks = replace(checks, examples=examples)

        # A stray frame would widen the limits for all. But a whole class may be unusual.
        trimmed = 1 + len(indices) // IMAGES_PER_OUTLIER
        failures = checks.failures(Measurements(examples), trimmed=trimmed)
        is_outlier = np.any(list(failures.values()), axis=0)
        strata = folds.labels[indices]
        is_unusual_class = 2 * np.bincount(strata, is_outlier) >= np.bincount(strata)
        is_kept = ~is_outlier | is_unusual_class[strata]
        colours = np.concatenate([part.colours for part in parts]) if is_rgb else None
        checks = replace(checks, examples=examples[is_kept], colours=colours)

        side = int(examples[:, SIDE].max())
        if inspects:
            brightness = np.concatenate([part.brightness for part in parts])[is_kept]
            limits = InspectionLimits(*_range_without_strays(brightness, trimmed), side)
            return replace(checks, inspection=limits)
        if all(family.reads_originals for family in extractor.blend.families):
            return checks
        return replace(checks, max_side=max(LARGE_SIDE_MARGIN * side, *preprocessing.size))

    @property
    def size(self) -> Size:
        """The size to which images are stretched before they are measured."""
        return within_area(self.preprocessing.size, MAX_AREA)

    @property
    def crop_side(self) -> int:
        """The side of the central crop whose texture is measured at full size."""
        return min(CROP_SIDE, self.inspection.side) if self.inspection else CROP_SIDE

    def screen(self, images: Dataset) -> Screening:
        """Measure images, and put them through the checks."""
        measurements = self._measure(images, with_colours=self.colours is not None)
        failures = self.failures(measurements, has_scale=bool(images.scale))
        longest_side = measurements.statistics[:, SIDE].max()
        if self.inspection and longest_side > SIDE_MARGIN * self.inspection.side:
            note(
                "some images are far larger than the training images, and are taken for larger "
                "parts. If they are at a higher magnification instead, good parts will fail"
            )
        reasons = np.select(list(failures.values()), list(failures), "").astype(object)
        return Screening(reasons, (reasons != "") | self._are_unusual(measurements.statistics))

    def _are_unusual(self, statistics: Array) -> Array:
        is_unusual = self._texture_distances(statistics) > self._typical_distance()
        if self.preprocessing.contrast != "none" and not self.inspection:
            return is_unusual
        for column in PEAK, CONTRAST:
            values = statistics[:, column]
            is_unusual |= values < self.examples[:, column].min() / UNUSUAL_MARGIN
            is_unusual |= values > self.examples[:, column].max() * UNUSUAL_MARGIN
        return is_unusual

    def failures(
        self, measurements: Measurements, has_scale: bool = False, trimmed: int = 0
    ) -> dict[str, Any]:
        """Tell which images fail each check, under its reason. It serves arrays and tensors alike.

        The first check that an image fails gives its reason. The limits leave out the `trimmed`
        most extreme examples at each end.
        """
        ordered = np.sort(self.examples, axis=0)
        trimmed = min(trimmed, (len(ordered) - 1) // 2)
        low = ordered[trimmed].tolist()
        high = ordered[-1 - trimmed].tolist()
        statistics = measurements.statistics
        peak = statistics[:, PEAK]
        scale_matters = self.preprocessing.contrast == "none" and not has_scale

        typical_distance = self._typical_distance(trimmed)
        distances = self._texture_distances(statistics)
        is_foreign = distances > TEXTURE_MARGIN * typical_distance
        finest = statistics[:, TEXTURE.start]
        second_finest = statistics[:, TEXTURE.start + 1]
        is_noisy = (finest > high[TEXTURE.start]) & (finest - second_finest > NOISE_SLOPE)

        failures = {}
        if scale_matters:
            failures[SCALE] = peak > high[PEAK] * MARGIN
        if low[CONTRAST] > ROUNDING * high[PEAK]:
            failures[BLANK] = statistics[:, CONTRAST] <= peak * low[CONTRAST] / high[PEAK] / MARGIN
        if scale_matters:
            failures[DARK] = peak < min(low[PEAK] / MARGIN, high[PEAK] / SCALE_GAP)
        if self.inspection:
            # A large dark fault also lowers the mean, but it leaves the peak as it was.
            has_low_peak = peak * UNUSUAL_MARGIN < (low[PEAK] + high[PEAK]) / 2
            is_dim = measurements.brightness * LIGHT_MARGIN < self.inspection.darkest
            is_bright = measurements.brightness > self.inspection.max_brightness
            failures[LIGHT] = (is_dim & has_low_peak) | is_bright
        if low[COLOUR] > ROUNDING:
            failures[GRAY] = statistics[:, COLOUR] < low[COLOUR] / MARGIN
        has_unusual_texture = distances > typical_distance
        failures[MAGNIFICATION] = self._has_wrong_size(measurements, low[SIDE], has_unusual_texture)
        if self.colours is not None:
            failures[BGR] = _has_swapped_colours(measurements.colours, self.colours)
        failures[NOISE] = is_foreign & is_noisy
        failures[FOREIGN] = is_foreign
        return failures

    def _has_wrong_size(
        self, measurements: Measurements, smallest_side: float, has_unusual_texture: Any
    ) -> Any:
        """Tell which images are far smaller or far larger than the training images."""
        sides = measurements.statistics[:, SIDE]
        needed_side = smallest_side if self.reads_originals else min(smallest_side, max(self.size))
        is_too_small = sides * SIDE_MARGIN < needed_side
        if self.max_side is None:
            return is_too_small
        shows_more = has_unusual_texture | (measurements.detail_ratios > MAX_ENLARGEMENT_DETAIL)
        return is_too_small | ((sides > self.max_side) & shows_more)

    def _measure(self, images: Dataset, with_colours: bool) -> Measurements:
        min_size = FULL_SIZE if self.reads_originals else self.preprocessing.size
        channels = self.preprocessing.channels
        preparation = Preprocessing(self.size, channels, "stretch")
        pixels = np.array(images.load(preparation, min_size))

        sides = np.empty(len(images), np.float32)
        detail_ratios = np.zeros(len(images), np.float32)  # They matter only above `max_side`.
        crop_textures = []
        for index in range(len(images)):
            decoded = images.decode(index, min_size)
            decoded_size = decoded.shape[1:3]
            sides[index] = _stored_side(images, index, decoded_size, min_size)
            if self.max_side and sides[index] > self.max_side:
                [planes] = Preprocessing(decoded_size, channels).apply(images.floats(decoded))
                detail_ratios[index] = detail_ratio(planes, pixels[index])
            if self.inspection and sides[index] > self.inspection.side:
                centre = images.floats(_centre(decoded, self.inspection.side))
                [pixels[index]] = preparation.apply(centre)
            if self.reads_originals:
                crop_textures.append(_fine_texture(decoded, self.crop_side))

        fine_textures = np.concatenate(crop_textures) if crop_textures else None
        measurements = measure(pixels, sides, fine_textures, with_colours)
        return measurements._replace(detail_ratios=detail_ratios)

    @cached_property
    def _texture_gaussian(self) -> tuple[Array, Array]:
        """The mean and the inverse covariance of the examples' textures."""
        textures = self.examples[:, TEXTURE].astype(float)
        mean = textures.mean(axis=0)
        centred = textures - mean
        return mean, inverse(centred.T @ centred / len(centred), TEXTURE_NOISE**2)

    @cached_property
    def _example_distances(self) -> Array:
        """The distances of the examples' own textures, in ascending order."""
        return np.sort(self._texture_distances(self.examples))

    def _typical_distance(self, trimmed: int = 0) -> float:
        """Return how distant the examples' textures are, without the `trimmed` most distant."""
        return max(float(self._example_distances[-1 - trimmed]), MIN_TEXTURE_DISTANCE)

    def _texture_distances(self, statistics: Any) -> Any:
        """Return the Mahalanobis distance of each image's texture from the examples'."""
        mean, precision = (constant_like(statistics, part) for part in self._texture_gaussian)
        xp = namespace(statistics)
        textures = statistics[:, TEXTURE]
        centred = textures - mean
        if self.reads_originals:
            # At full size, one pixel less can cost an octave. Only those that both have count.
            is_shared = has_octave(textures[:, -OCTAVES:]) & has_octave(mean[-OCTAVES:])
            at_full_size = centred[:, -OCTAVES:] * is_shared
            centred = xp.concatenate([centred[:, :-OCTAVES], at_full_size], axis=1)
        return xp.sqrt(((centred @ precision) * centred).sum(axis=1))


def _range_without_strays(brightness: Array, trimmed: int) -> tuple[float, float]:
    """Return the lowest and highest value, unless the `trimmed` at an end lie far from the rest."""
    ordered = np.sort(brightness)
    trimmed = min(trimmed, (len(ordered) - 1) // 2)
    low = ordered[trimmed] / LIGHT_MARGIN
    high = ordered[-1 - trimmed] * LIGHT_MARGIN
    usual = ordered[(ordered >= low) & (ordered <= high)]
    return float(usual[0]), float(usual[-1])


def _has_swapped_colours(signatures: Any, examples: Array) -> Any:
    """Tell which colour signatures fit the examples only once red and blue are swapped."""
    distances = _distances_to_nearest(signatures, examples)
    swapped_distances = _distances_to_nearest(signatures, examples[:, :, ::-1].copy())
    return (distances > MIN_COLOUR_DISTANCE) & (distances > SWAP_MARGIN * swapped_distances)


def _distances_to_nearest(signatures: Any, examples: Array) -> Any:
    xp = namespace(signatures)
    differences = signatures[:, None] - constant_like(signatures, examples)
    return xp.sqrt(xp.amin(xp.square(differences).sum(axis=(2, 3)), axis=1))


def _fine_texture(original: Array, side: int) -> Array:
    """Measure the centre of an image 1×H×W×C at full size, which shows its magnification."""
    return octave_contrasts(_centre(original, side).mean(axis=3, dtype=np.float32))


def _centre(original: Array, side: int) -> Array:
    """Return as much of an image 1×H×W×C as lies in a central square of this side."""
    top, left = (max(0, (length - side) // 2) for length in original.shape[1:3])
    return original[:, top : top + side, left : left + side]


def _stored_side(images: Dataset, index: int, decoded_size: Size, min_size: Size) -> int:
    """Return an image's longer side as it is stored. A large JPEG is decoded smaller than that."""
    may_be_reduced = min(decoded_size) >= DRAFT_MARGIN * max(min_size)
    saved = images.file_format(index) if may_be_reduced else None
    return max(saved.size if saved and saved.size else decoded_size)
