"""The covariance view: which local patterns and colours occur together, wherever they lie."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hybridnet_cli.features.families.atoms import learn_atoms, tile_means, tiling
from hybridnet_cli.features.families.base import Branch, Candidate, Examples, SearchScope
from hybridnet_cli.features.families.colour import colour_shares, learn_palette
from hybridnet_cli.features.families.layers import layer_arrays, layers_in
from hybridnet_cli.features.families.maps import MapFamily, MapSettings
from hybridnet_cli.images.preprocessing import USUAL_AREA, within_area
from hybridnet_cli.kernels.vectors import LANES
from hybridnet_cli.runtime.arrays import like, namespace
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
    atoms: int = setting(whole(1, 2**10), "Typical patches; each gives two maps.", 32)
    colours: int = setting(whole(1, 2**10), "Typical colours; each gives a map.", 8)


class Covariance(MapFamily):
    settings_class = CovarianceSettings
    view_name = "covariance"
    batch_size = LANES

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
        stacks = {
            "covariance/atoms": [learn_atoms(images, (side, side), settings.atoms, context.seed)],
            "covariance/palette": [learn_palette(images, settings.colours, context.seed)],
        }
        return cls(branch, layer_arrays(stacks))

    @cached_property
    def _tile(self) -> int:
        return max(2, round(np.prod(self.branch.size) ** 0.5 / MAP_SIDE))

    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> Any:
        [atoms], [palette] = (layers_in(constants, f"covariance/{n}") for n in ("atoms", "palette"))
        patterns = tile_means(images, atoms, THRESHOLD, self._tile)
        patch = atoms.weights.shape[2]
        down, across = (like(images, tiling(n, patch, self._tile)) for n in images.shape[2:])
        colours = COLOUR_GAIN**2 * colour_shares(down @ images @ across.T, palette)
        xp = namespace(images)
        return xp.sqrt(xp.concatenate([patterns, colours], axis=3))
