"""The colour view, which says how much of each cell has each colour of a learned palette."""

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
from hybridnet_cli.settings.fields import choice, integer, setting

# More pixels and more rounds of k-means settle the palette better, and take longer.
SAMPLED_PIXELS = 4000
KMEANS_ROUNDS = 8

# The softmax's temperature, in mean squared distances from a pixel to its nearest colour. A higher
# one spreads a pixel over more colours.
TEMPERATURE = 2
MIN_LOGIT = -30  # Lower logits would give denormal numbers, which are slow.


@dataclass(frozen=True)
class ColourSettings(MapSettings):
    """The settings of the colour view."""

    pool: str = setting(choice("mean"), "What is kept of a cell.", "mean")
    colours: int = setting(integer(1, 1024), "Colours in the palette.", 32)


class Colour(MapFamily):
    """The family whose maps are each pixel's soft assignment to the colours of a palette."""

    settings_class = ColourSettings
    view_name = "colour"

    @classmethod
    def map_count(cls, settings: ColourSettings) -> int:
        return settings.colours

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        palette = learn_palette(examples.images, branch.settings.colours, context.seed)
        return cls(branch, layer_arrays({"colour": [palette]}))

    def input_for(self, copy: Augmentation) -> Augmentation:
        """Return the plain image if the cells are symmetric, as only a zoom changes them then."""
        is_symmetric = self.branch.settings.cells in SYMMETRIC_CELLS
        return IDENTITY if is_symmetric and copy.kind != "zoom" else copy

    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> Any:
        [palette] = layers_in(constants, "colour")
        return assign_colours(images, palette)


def learn_palette(images: Array, count: int, seed: int) -> Layer:
    """Find colours by k-means, as a dense layer whose outputs fall with the distance from each."""
    random = np.random.default_rng(seed)
    image_count, _, height, width = images.shape
    image_indices = random.integers(0, image_count, SAMPLED_PIXELS)
    y = random.integers(0, height, SAMPLED_PIXELS)
    x = random.integers(0, width, SAMPLED_PIXELS)
    pixels = images[image_indices, :, y, x].astype(float)

    distinct = np.unique(pixels, axis=0)
    colours = distinct[random.choice(len(distinct), count, replace=len(distinct) < count)]
    for _ in range(KMEANS_ROUNDS):
        nearest = (pixels @ colours.T - np.square(colours).sum(axis=1) / 2).argmax(axis=1)
        sums = [np.bincount(nearest, channel, minlength=count) for channel in pixels.T]
        sizes = np.bincount(nearest, minlength=count)
        # A colour counts as one of its own pixels, so one that has no others stays where it is.
        colours = (colours + np.stack(sums, axis=1)) / (1 + sizes)[:, None]

    squared_distance = np.square(pixels - colours[nearest]).sum(axis=1).mean()
    min_squared_distance = 1e-3 * np.square(pixels).sum(axis=1).mean()
    temperature = (TEMPERATURE * max(squared_distance, min_squared_distance)) or 1

    # This is −|pixel − colour|² / temperature, without the term that all colours have in common.
    return Layer(2 * colours.T / temperature, -np.square(colours).sum(axis=1) / temperature)


def assign_colours(images: Any, palette: Layer) -> Any:
    """Return each pixel's softmax over the palette, N×H×W×colours, for an array or a tensor."""
    xp = namespace(images)
    count, channels, height, width = images.shape
    logits = palette.weights.T @ images.reshape(count, channels, -1) + palette.bias[:, None]
    odds = xp.exp((logits - xp.amax(logits, axis=1, keepdims=True)).clip(MIN_LOGIT))
    assignments = odds / odds.sum(axis=1, keepdims=True)
    return assignments.swapaxes(1, 2).reshape(count, height, width, -1)
