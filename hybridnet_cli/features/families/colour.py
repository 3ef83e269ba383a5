"""The colour view: how much of each cell has each colour of a learned palette."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hybridnet_cli.features.augmentation import IDENTITY, Augmentation
from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.layers import Layer, layer_arrays, layers_in
from hybridnet_cli.features.families.maps import SYMMETRIC_CELLS, MapFamily, MapSettings
from hybridnet_cli.runtime.arrays import Array, namespace
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.fields import choice, setting, whole

SAMPLED_PIXELS, ROUNDS = 4000, 8  # of k-means
SOFTNESS = 2  # in mean squared distances from a pixel to its nearest colour
FAINTEST = -30  # Lower logits would give denormal numbers, which are slow.


@dataclass(frozen=True)
class ColourSettings(MapSettings):
    pool: str = setting(choice("mean"), "What is kept of a cell.", "mean")
    colours: int = setting(whole(1, 1024), "Colours in the palette.", 32)


class Colour(MapFamily):
    settings_class = ColourSettings
    view_name = "colour"

    @classmethod
    def channels(cls, settings: ColourSettings) -> int:
        return settings.colours

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        palette = learn_palette(examples.images, branch.settings.colours, context.seed)
        return cls(branch, layer_arrays({"colour": [palette]}))

    def input_for(self, copy: Augmentation) -> Augmentation:
        symmetric = self.branch.settings.cells in SYMMETRIC_CELLS
        return IDENTITY if symmetric and copy.kind != "zoom" else copy

    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> Any:
        return colour_shares(images, layers_in(constants, "colour")[0])


def learn_palette(images: Array, count: int, seed: int) -> Layer:
    """Colours by k-means, as a dense layer whose output falls with the distance from each."""
    random = np.random.default_rng(seed)
    n, y, x = (random.integers(0, images.shape[axis], SAMPLED_PIXELS) for axis in (0, 2, 3))
    pixels = images[n, :, y, x].astype(float)
    distinct = np.unique(pixels, axis=0)
    colours = distinct[random.choice(len(distinct), count, replace=len(distinct) < count)]
    for _ in range(ROUNDS):
        nearest = (pixels @ colours.T - np.square(colours).sum(axis=1) / 2).argmax(axis=1)
        sums = np.stack([np.bincount(nearest, channel, count) for channel in pixels.T], axis=1)
        colours = (colours + sums) / (1 + np.bincount(nearest, minlength=count))[:, None]
    spread = np.square(pixels - colours[nearest]).sum(axis=1).mean()
    spread = SOFTNESS * max(spread, 1e-3 * np.square(pixels).sum(axis=1).mean()) or 1
    return Layer(2 * colours.T / spread, -np.square(colours).sum(axis=1) / spread)


def colour_shares(images: Any, palette: Layer) -> Any:
    """N×H×W×colours: each pixel's share in each colour, for arrays or tensors N×C×H×W."""
    xp, (count, channels, height, width) = namespace(images), images.shape
    logits = palette.weights.T @ images.reshape(count, channels, -1) + palette.bias[:, None]
    odds = xp.exp((logits - xp.amax(logits, axis=1, keepdims=True)).clip(FAINTEST))
    shares = odds / odds.sum(axis=1, keepdims=True)
    return shares.swapaxes(1, 2).reshape(count, height, width, -1)
