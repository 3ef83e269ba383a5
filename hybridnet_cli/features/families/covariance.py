"""The covariance view: which local patterns and colours occur together, wherever they lie."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.preprocessing import USUAL_AREA, within_area
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.atoms import learn_atoms, tile_means, tiling
from hybridnet_cli.features.families.base import Branch, Candidate, Examples, SearchScope
from hybridnet_cli.features.families.colour import colour_shares, learn_palette
from hybridnet_cli.features.families.layers import layer_arrays, layers_in
from hybridnet_cli.features.families.maps import MapFamily, MapSettings, columns_after
from hybridnet_cli.features.memo import Remembers
from hybridnet_cli.runtime.arrays import Array, like, namespace, taken
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.fields import setting, show_size, whole

PATCH = 5
THRESHOLD = 0.5  # in deviations of an atom's response
COLOUR_GAIN = 2  # makes the few colour maps count beside the many of the atoms
MAP_SIDE = 43  # Responses are averaged over tiles, to leave maps of about this side at most.
LEAST_SIDE = 14  # The search does not shrink images to a shorter side than this.
POOLINGS: list[dict[str, Any]] = [
    {},
    {"cells": "rings", "turns": 4},
    {"cells": "quarters"},
    {"turns": 4},
]


@dataclass(frozen=True)
class CovarianceSettings(MapSettings):
    atoms: int = setting(whole(4, 112), "Typical patches; each gives two maps.", 32)
    colours: int = setting(whole(1, 32), "Typical colours; each gives a map.", 8)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atoms % 4:
            raise SettingsError(f"a covariance's atoms come in fours, so not {self.atoms}")


class Covariance(Remembers, MapFamily):
    settings_class = CovarianceSettings
    view_name = "covariance"
    learned_prefix = "covariance/"

    @classmethod
    def candidates(cls, scope: SearchScope) -> Iterator[Candidate]:
        usual = within_area(scope.size, USUAL_AREA)
        sizes = [usual, (usual[0] // 2, usual[1] // 2), within_area(scope.size, 4 * USUAL_AREA)]
        for rank, size in zip((0.5, 1.2, 1.5), sizes, strict=True):
            for pooling in POOLINGS if size == usual or min(size) >= LEAST_SIDE else []:
                yield Candidate(rank, {"net": "covariance", "size": show_size(size)} | pooling)

    @classmethod
    def channels(cls, settings: CovarianceSettings) -> int:
        return 2 * settings.atoms + settings.colours

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        images, settings, side = examples.images, branch.settings, min(PATCH, *branch.size)
        atoms = learn_atoms(images, (side, side), settings.atoms, context.seed, turns=4)
        stacks = {
            "covariance/atoms": [atoms],
            "covariance/palette": [learn_palette(images, settings.colours, context.seed)],
        }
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
        return sum((taken(values, each, 2) for each in self._turned_columns[: turns - 1]), values)

    def respond(self, images: Array) -> Any:
        images = np.ascontiguousarray(images)
        return self.keys_for(images), super().respond(images)

    def pool(self, responses: Any, out: Array, spans: Sequence[slice]) -> None:
        keys, maps = responses
        out[:, spans[0]] = self.remembered(keys, lambda: self._counts(maps).astype(np.uint8))

    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> Any:
        [atoms], [palette] = (layers_in(constants, f"covariance/{n}") for n in ("atoms", "palette"))
        patterns = tile_means(images, atoms, THRESHOLD, self._tile)
        patch = atoms.weights.shape[2]
        down, across = (like(images, tiling(n, patch, self._tile)) for n in images.shape[2:])
        colours = COLOUR_GAIN**2 * colour_shares(down @ images @ across.T, palette)
        xp = namespace(images)
        return xp.sqrt(xp.concatenate([patterns, colours], axis=3))
