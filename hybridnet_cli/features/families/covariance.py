"""The covariance view: which local patterns and colours occur together, wherever they lie."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.atoms import learn_atoms, tile_means, tiling
from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.colour import colour_shares, learn_palette
from hybridnet_cli.features.families.layers import layer_arrays, layers_in
from hybridnet_cli.features.families.maps import MapFamily, MapSettings, columns_after
from hybridnet_cli.runtime.arrays import Array, like, namespace, taken
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.fields import setting, whole

PATCH = 5
THRESHOLD = 0.5  # in deviations of an atom's response
COLOUR_GAIN = 2  # makes the few colour maps count beside the many of the atoms
MAP_SIDE = 43  # Responses are averaged over tiles, to leave maps of about this side at most.


@dataclass(frozen=True)
class CovarianceSettings(MapSettings):
    atoms: int = setting(whole(4, 112), "Typical patches; each gives two maps.", 32)
    colours: int = setting(whole(1, 32), "Typical colours; each gives a map.", 8)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atoms % 4:
            raise SettingsError(f"a covariance's atoms come in fours, so not {self.atoms}")


class Covariance(MapFamily):
    settings_class = CovarianceSettings
    view_name = "covariance"

    @classmethod
    def channels(cls, settings: CovarianceSettings) -> int:
        return 2 * settings.atoms + settings.colours

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        images, settings, side = examples.images, branch.settings, min(PATCH, *branch.size)
        atoms = learn_atoms(images, (side, side), settings.atoms, context.seed, turns=4)
        palette = learn_palette(images, settings.colours, context.seed)
        stacks = {"covariance/atoms": [atoms], "covariance/palette": [palette]}
        return cls(branch, layer_arrays(stacks))

    @cached_property
    def _tile(self) -> int:
        return max(2, round(np.prod(self.branch.size) ** 0.5 / MAP_SIDE))

    @cached_property
    def _turned_columns(self) -> list[Array]:
        settings = self.branch.settings
        patterns, colours = np.split(np.arange(self.channels(settings)), [2 * settings.atoms])
        orders = (np.r_[np.roll(patterns, t * len(patterns) // 4), colours] for t in (1, 2, 3))
        return [columns_after(order, settings.pool) for order in orders]

    def pooled(self, responses: Callable[[int], Any], turns: int) -> Any:
        """Turning an image only changes which atom gives which map, so one pass serves for all."""
        values = super().pooled(responses, 1)
        orders = self._turned_columns[: turns - 1]
        return sum((taken(values, order, 2) for order in orders), values)

    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> Any:
        [atoms], [palette] = (layers_in(constants, f"covariance/{n}") for n in ("atoms", "palette"))
        patterns = tile_means(images, atoms, THRESHOLD, self._tile)
        patch = atoms.weights.shape[2]
        down, across = (like(images, tiling(n, patch, self._tile)) for n in images.shape[2:])
        colours = COLOUR_GAIN**2 * colour_shares(down @ images @ across.T, palette)
        xp = namespace(images)
        return xp.sqrt(xp.concatenate([patterns, colours], axis=3))
