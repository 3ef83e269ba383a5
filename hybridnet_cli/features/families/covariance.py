"""The covariance view, which says what local patterns and colours occur together, anywhere."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.atoms import learn_atoms, square_means, square_weights
from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.colour import assign_colours, learn_palette
from hybridnet_cli.features.families.layers import layer_arrays, layers_in
from hybridnet_cli.features.families.maps import MapFamily, MapSettings, permuted_columns
from hybridnet_cli.runtime.arrays import Array, constant_like, namespace, take
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.fields import integer, setting

PATCH_SIDE = 5
THRESHOLD = 0.5  # Only the part of a response beyond this many deviations counts.
COLOUR_GAIN = 2  # This makes the few colour maps count beside the many maps of the atoms.

# Responses are averaged over tiles, to leave maps of about this side at most. Larger maps keep
# finer detail, and their covariance takes longer.
MAX_MAP_SIDE = 43


@dataclass(frozen=True)
class CovarianceSettings(MapSettings):
    """The settings of the covariance view."""

    atoms: int = setting(integer(4, 112), "Typical patches; each gives two maps.", 32)
    colours: int = setting(integer(1, 32), "Typical colours; each gives a map.", 8)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atoms % 4:
            raise SettingsError(
                f"with net=covariance, atoms must be a multiple of 4, not {self.atoms}"
            )


class Covariance(MapFamily):
    """The family whose maps are the rectified responses to atoms, and the colours of a palette."""

    settings_class = CovarianceSettings
    view_name = "covariance"

    @classmethod
    def map_count(cls, settings: CovarianceSettings) -> int:
        return 2 * settings.atoms + settings.colours

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        settings = branch.settings
        side = min(PATCH_SIDE, *branch.size)
        atoms = learn_atoms(examples.images, (side, side), settings.atoms, context.seed, turns=4)
        palette = learn_palette(examples.images, settings.colours, context.seed)
        stacks = {"covariance/atoms": [atoms], "covariance/palette": [palette]}
        return cls(branch, layer_arrays(stacks))

    @cached_property
    def _tile_side(self) -> int:
        return max(2, round(np.prod(self.branch.size) ** 0.5 / MAX_MAP_SIDE))

    @cached_property
    def _turned_columns(self) -> list[Array]:
        """The order of a cell's values after one, two and three quarter turns of the image."""
        settings = self.branch.settings
        atom_maps = np.arange(2 * settings.atoms)
        colour_maps = np.arange(len(atom_maps), self.map_count(settings))
        orders = []
        for turns in (1, 2, 3):
            turned_maps = np.roll(atom_maps, turns * len(atom_maps) // 4)
            map_order = np.concatenate([turned_maps, colour_maps])
            orders.append(permuted_columns(map_order, settings.pool))
        return orders

    def pool_over_turns(self, responses: Callable[[int], Any], turns: int) -> Any:
        """Pool the maps once, as turning an image only changes which atom gives which map."""
        upright = super().pool_over_turns(responses, 1)
        total = upright
        for columns in self._turned_columns[: turns - 1]:
            total = total + take(upright, columns, 2)
        return total

    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> Any:
        [atoms] = layers_in(constants, "covariance/atoms")
        atom_maps = square_means(images, atoms, THRESHOLD, self._tile_side)

        # The colours are those of the image averaged over the same tiles.
        [palette] = layers_in(constants, "covariance/palette")
        height, width = images.shape[2:]
        patch_side = atoms.weights.shape[2]
        down = constant_like(images, square_weights(height, patch_side, self._tile_side))
        across = constant_like(images, square_weights(width, patch_side, self._tile_side))
        colour_maps = COLOUR_GAIN**2 * assign_colours(down @ images @ across.T, palette)

        xp = namespace(images)
        return xp.sqrt(xp.concatenate([atom_maps, colour_maps], axis=3))
