"""The contrast view, which keeps an image's brightness, colour and contrast at every octave.

The other families normalise these away. An image is first divided by its mean, so exposure does
not count. The code serves NumPy arrays and torch tensors alike.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.features.families.base import Branch, Examples, Family
from hybridnet_cli.features.views import MAX_COUNT, View, counts_view
from hybridnet_cli.runtime.arrays import Array, batches, namespace, take
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.fields import Settings, Size, choice, setting

POOLINGS = ("quantiles", "centre", "grid", "ranked")
QUANTILES = np.array([0.002, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.998])
GRID_SIDE = 8  # The `grid` and `ranked` poolings have this many cells along each side.
MIN_OCTAVE_SIDE = 6  # An image is halved until a side is shorter than this.

# A value saturates beyond this many deviations. With more, small differences get fewer counts.
SATURATION = 3
SAMPLED_IMAGES = 128  # These settle each value's mean, and the deviation. More take longer.
LEARNING_BATCH = 8


@dataclass(frozen=True)
class ContrastSettings(Settings):
    """The settings of the contrast view."""

    pool: str = setting(choice(*POOLINGS), "What is kept of each map.", "quantiles")


class _Maps(NamedTuple):
    """The maps of a batch of images, each N×C×h×w."""

    tones: list[Any]  # the brightness, and any colour
    bands: list[Any]  # by octave, the band-pass response: what is lost by halving
    gradients: list[Any]  # by octave, the size of the gradient


class Contrast(Family):
    """The family that pools brightness, colour, band-pass responses and gradients.

    The view has each value as a count from 0 to 255, and then 255 minus each. So every image's
    counts have the same sum, and normalising them leaves a strong contrast strong.
    """

    settings_class = ContrastSettings

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        octaves = len(_octave_sizes(branch.size))
        if branch.settings.pool in ("grid", "ranked"):
            value_count = GRID_SIDE**2 * octaves
        else:
            channels = branch.shape[0]
            tone_maps = 1 + channels if channels > 1 else 1
            value_count = len(QUANTILES) * (tone_maps + 2 * octaves)
        return [counts_view("contrast", 1, 2 * value_count, MAX_COUNT)]

    @classmethod
    def configure(cls, branch: Branch, options: Mapping[str, Any]) -> list[Branch]:
        """Complete the settings, and enlarge tiny images so that they have an octave."""
        channels, height, width = branch.shape
        shape = (channels, max(height, MIN_OCTAVE_SIDE), max(width, MIN_OCTAVE_SIDE))
        return super().configure(replace(branch, shape=shape), options)

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        return replace(super().before_pooling(branch), settings=ContrastSettings())

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        """Learn the mean and scale for every pooling, since branches share their arrays."""
        images = examples.images[sample(len(examples.images), SAMPLED_IMAGES, context.seed)]
        maps_by_batch = [_maps_of(images[batch]) for batch in batches(len(images), LEARNING_BATCH)]

        arrays = {}
        for pool in POOLINGS:
            values = np.concatenate([_pool_maps(maps, pool) for maps in maps_by_batch])
            mean = values.mean(axis=0)
            deviation = max((values - mean).std(), 1e-3)
            arrays[f"contrast/{pool}/mean"] = mean
            arrays[f"contrast/{pool}/scale"] = np.array([1 / (SATURATION * deviation)], np.float32)
        return cls(branch, arrays)

    def respond(self, images: Array) -> _Maps:
        return _maps_of(np.ascontiguousarray(images))

    def torch_respond(self, images: Any, constants: Mapping[str, Any]) -> _Maps:
        return _maps_of(images)

    def pool(self, responses: _Maps, out: Array, spans: Sequence[slice]) -> None:
        out[:, spans[0]] = self._counts(responses, self.arrays)

    def torch_views(self, responses: Any, constants: Mapping[str, Any]) -> list[Any]:
        return [self._counts(responses, constants)]

    def _counts(self, maps: _Maps, constants: Mapping[str, Any]) -> Any:
        pool = self.branch.settings.pool
        mean = constants[f"contrast/{pool}/mean"]
        scale = constants[f"contrast/{pool}/scale"]
        standardised = (_pool_maps(maps, pool) - mean) * scale

        xp = namespace(standardised)
        counts = (MAX_COUNT / 2 * (1 + xp.tanh(standardised))).round()
        return xp.concatenate([counts, MAX_COUNT - counts], axis=1)


def _octave_sizes(size: Size) -> list[Size]:
    sizes = []
    while min(size) >= MIN_OCTAVE_SIDE:
        sizes.append(size)
        size = (size[0] // 2, size[1] // 2)
    return sizes


def _maps_of(images: Any) -> _Maps:
    xp = namespace(images)
    exposure = abs(images).mean(axis=(1, 2, 3), keepdims=True).clip(1e-20)
    images = images / exposure
    gray = images.mean(axis=1, keepdims=True)
    tones = [gray, images - gray] if images.shape[1] > 1 else [gray]

    bands = []
    gradients = []
    for height, width in _octave_sizes(tuple(images.shape[2:])):
        half = resampled(gray, (height // 2, width // 2))
        bands.append(gray - resampled(half, (height, width)))

        # The gradient is measured along the two diagonals.
        falling = gray[:, :, 1:, 1:] - gray[:, :, :-1, :-1]
        rising = gray[:, :, :-1, 1:] - gray[:, :, 1:, :-1]
        gradients.append(xp.sqrt(falling * falling + rising * rising))
        gray = half
    return _Maps(tones, bands, gradients)


def _pool_maps(maps: _Maps, pool: str) -> Any:
    """Return the signed square roots of the pooled values, as N × values."""
    all_maps = maps.tones + maps.bands + maps.gradients
    if pool == "quantiles":
        parts = [_quantiles(planes) for planes in all_maps]
    elif pool == "centre":
        parts = [_quantiles(_central_half(planes)) for planes in all_maps]
    elif pool == "grid":
        parts = [_grid_amplitudes(band) for band in maps.bands]
    else:
        parts = [_sort_last_axis(_grid_amplitudes(band)) for band in maps.bands]

    xp = namespace(parts[0])
    values = xp.concatenate(parts, axis=1)
    return xp.sign(values) * xp.sqrt(abs(values))


def _central_half(planes: Any) -> Any:
    height, width = planes.shape[2:]
    return planes[:, :, height // 4 : height - height // 4, width // 4 : width - width // 4]


def _quantiles(planes: Any) -> Any:
    """Return the quantiles of each of the planes N×C×h×w, as N × (C · quantiles)."""
    count, channels = planes.shape[:2]
    values = _sort_last_axis(planes.reshape(count, channels, -1))
    ranks = np.rint(QUANTILES * (values.shape[2] - 1)).astype(int)
    return take(values, ranks, 2).reshape(count, -1)


def _grid_amplitudes(band: Any) -> Any:
    """Return the root mean square of a band in each cell of the grid, as N × cells."""
    energy = resampled(band * band, (GRID_SIDE, GRID_SIDE))
    return namespace(band).sqrt(energy).reshape(energy.shape[0], -1)


def _sort_last_axis(values: Any) -> Any:
    return np.sort(values) if isinstance(values, np.ndarray) else values.sort().values
