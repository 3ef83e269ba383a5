"""The contrast view: an image's brightness, colour and contrast at every octave.

The other families normalise these away. An image is first divided by its mean, so exposure does
not count. The code serves NumPy arrays and torch tensors alike.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.features.families.base import Branch, Examples, Family
from hybridnet_cli.features.views import View, counts_view
from hybridnet_cli.runtime.arrays import Array, batches, namespace, taken
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.fields import Settings, Size, choice, setting

POOLINGS = "quantiles", "centre", "grid", "ranked"
QUANTILES = np.array([0.002, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.998])
GRID = 8  # cells a side
LEAST_SIDE = 6  # of an octave
LEVELS = 255
RANGE = 3  # deviations, beyond which a value saturates
SCALE_IMAGES = 128  # that settle each value's mean, and the deviation


@dataclass(frozen=True)
class ContrastSettings(Settings):
    pool: str = setting(choice(*POOLINGS), "What is kept of each map.", "quantiles")


class _Maps(NamedTuple):
    """Each is N×C×h×w."""

    levels: list[Any]  # brightness and colour
    bands: list[Any]  # by octave, what is lost by halving
    gradients: list[Any]


class Contrast(Family):
    """The view has each value as a count from 0 to 255, and then 255 less each.

    So every row has the same sum, and normalising it leaves a strong contrast strong.
    """

    settings_class = ContrastSettings

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        octaves, channels = len(_octave_sizes(branch.size)), branch.shape[0]
        if branch.settings.pool in ("grid", "ranked"):
            values = GRID**2 * octaves
        else:
            values = len(QUANTILES) * (1 + channels * (channels > 1) + 2 * octaves)
        return [counts_view("contrast", 1, 2 * values, LEVELS)]

    @classmethod
    def configure(cls, branch: Branch, given: Mapping[str, Any]) -> list[Branch]:
        """Tiny images are enlarged, so that there is an octave."""
        height, width = (max(side, LEAST_SIDE) for side in branch.size)
        return super().configure(replace(branch, shape=(branch.shape[0], height, width)), given)

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        return replace(super().before_pooling(branch), settings=ContrastSettings())

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        """The mean and scale of every pooling's values, since branches share their arrays."""
        images = examples.images[sample(len(examples.images), SCALE_IMAGES, context.seed)]
        maps, arrays = [_maps_of(images[batch]) for batch in batches(len(images), 8)], {}
        for pool in POOLINGS:
            values = np.concatenate([_pooled(batch, pool) for batch in maps])
            mean = values.mean(axis=0)
            deviation = max((values - mean).std(), 1e-3)
            arrays[f"contrast/{pool}/mean"] = mean
            arrays[f"contrast/{pool}/scale"] = np.array([1 / (RANGE * deviation)], np.float32)
        return cls(branch, arrays)

    def respond(self, images: Array) -> _Maps:
        return _maps_of(np.ascontiguousarray(images))

    def torch_respond(self, images: Any, constants: Mapping[str, Any]) -> _Maps:
        return _maps_of(images)

    def pool(self, responses: _Maps, out: Array, spans: Sequence[slice]) -> None:
        [out[:, spans[0]]] = self.torch_views(responses, self.arrays)

    def torch_views(self, images: Any, constants: Mapping[str, Any]) -> list[Any]:
        pool = self.branch.settings.pool
        mean, scale = (constants[f"contrast/{pool}/{name}"] for name in ("mean", "scale"))
        standard = (_pooled(images, pool) - mean) * scale
        xp = namespace(standard)
        counts = (LEVELS / 2 * (1 + xp.tanh(standard))).round()
        return [xp.concatenate([counts, LEVELS - counts], axis=1)]


def _octave_sizes(size: Size) -> list[Size]:
    sizes = []
    while min(size) >= LEAST_SIDE:
        sizes.append(size)
        size = size[0] // 2, size[1] // 2
    return sizes


def _maps_of(images: Any) -> _Maps:
    xp = namespace(images)
    images = images / abs(images).mean(axis=(1, 2, 3), keepdims=True).clip(1e-20)
    gray = images.mean(axis=1, keepdims=True)
    maps = _Maps([gray, images - gray] if images.shape[1] > 1 else [gray], [], [])
    for height, width in _octave_sizes(tuple(images.shape[2:])):
        half = resampled(gray, (height // 2, width // 2))
        maps.bands.append(gray - resampled(half, (height, width)))
        falling = gray[:, :, 1:, 1:] - gray[:, :, :-1, :-1]
        rising = gray[:, :, :-1, 1:] - gray[:, :, 1:, :-1]
        maps.gradients.append(xp.sqrt(falling * falling + rising * rising))
        gray = half
    return maps


def _pooled(maps: _Maps, pool: str) -> Any:
    """N × values, as signed square roots."""
    xp, every_map = namespace(maps.levels[0]), maps.levels + maps.bands + maps.gradients
    if pool == "quantiles":
        parts = [_quantiles(planes) for planes in every_map]
    elif pool == "centre":
        parts = [_quantiles(_centre(planes)) for planes in every_map]
    else:
        energies = (resampled(band * band, (GRID, GRID)) for band in maps.bands)
        parts = [xp.sqrt(energy).reshape(energy.shape[0], -1) for energy in energies]
        if pool == "ranked":
            parts = list(map(_sorted, parts))
    values = xp.concatenate(parts, axis=1)
    return xp.sign(values) * xp.sqrt(abs(values))


def _centre(planes: Any) -> Any:
    height, width = planes.shape[2:]
    return planes[:, :, height // 4 : height - height // 4, width // 4 : width - width // 4]


def _quantiles(planes: Any) -> Any:
    """N × (C · quantiles)."""
    values = _sorted(planes.reshape(*planes.shape[:2], -1))
    ranks = np.rint(QUANTILES * (values.shape[2] - 1)).astype(int)
    return taken(values, ranks, 2).reshape(planes.shape[0], -1)


def _sorted(values: Any) -> Any:
    """Along the last axis."""
    return np.sort(values) if isinstance(values, np.ndarray) else values.sort().values
