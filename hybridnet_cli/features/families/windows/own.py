"""Windows over our own filters: rectified responses to atoms, at full size and at half."""

from collections.abc import Iterator, Mapping
from math import ceil
from typing import Any

import numpy as np

from hybridnet_cli.features.families.atoms import learn_atoms, tile_means
from hybridnet_cli.features.families.base import Branch, Candidate, SearchScope
from hybridnet_cli.features.families.layers import Layer, layer_arrays, layers_in
from hybridnet_cli.features.families.windows.family import STRIDE, Windows, WindowSettings
from hybridnet_cli.images.originals import Originals
from hybridnet_cli.kernels.vectors import LANES
from hybridnet_cli.runtime.arrays import Array, batches, namespace
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads

ATOMS, PATCH, SCALES = 32, 7, 2
THRESHOLD = 0.5  # in deviations of an atom's response
FLOOR = 2  # So contrast is measured against the whole tile's, and a fault's own strength counts.
TILE = 64  # The kernels take images of one size, so an image is cut into tiles of this side.
TILES_AN_IMAGE = 16  # that the atoms are learned from


class AtomWindows(Windows):
    settings_class = WindowSettings

    @classmethod
    def candidates(cls, scope: SearchScope) -> Iterator[Candidate]:
        return (Candidate(-1, {"net": "windows"} | own) for own in cls.settings_to_try(scope))

    @classmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        def some_tiles(place: int) -> list[Array]:
            scaled = (
                _tiles(each).reshape(-1, *_tile_shape(each)) for each in _scales(images.read(place))
            )
            return [tiles[sample(len(tiles), TILES_AN_IMAGE, seed + place)] for tiles in scaled]

        by_scale = zip(*in_threads(some_tiles, range(len(images))), strict=True)
        atoms = [
            learn_atoms(np.concatenate(own), (PATCH, PATCH), ATOMS, seed, floor=FLOOR)
            for own in by_scale
        ]
        return layer_arrays({"windows/atoms": atoms})

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        height, width = (ceil(side / STRIDE) for side in image.shape[1:])
        banks = zip(_scales(image), layers_in(constants, "windows/atoms"), strict=True)
        maps = [_means(*bank, STRIDE >> level)[:height, :width] for level, bank in enumerate(banks)]
        return namespace(image).concatenate(maps, axis=2)


def _scales(image: Any) -> Iterator[Any]:
    """An image C×H×W, and then each time half as large."""
    yield image
    for _ in range(SCALES - 1):
        for _ in range(2):
            lines = _mirrored(np.arange(image.shape[1] + image.shape[1] % 2), image.shape[1])
            image = (image[:, lines[::2]] + image[:, lines[1::2]]).swapaxes(1, 2) / 2
        yield image


def _tile_shape(image: Any) -> tuple[int, int, int]:
    return len(image), TILE + PATCH - 1, TILE + PATCH - 1


def _tiles(image: Any) -> Any:
    """down × across × C × h × w. Each has the border that its patches reach into."""
    within = np.arange(TILE + PATCH - 1) - PATCH // 2
    rows, columns = (_mirrored(np.arange(0, n, TILE)[:, None] + within, n) for n in image.shape[1:])
    return namespace(image).moveaxis(image[:, rows][..., columns], (0, 2), (2, 3))


def _mirrored(places: Array, side: int) -> Array:
    """Places beyond either end of a line, reflected into it."""
    return np.minimum(places % (2 * side), (-1 - places) % (2 * side))


def _means(image: Any, atoms: Layer, square: int) -> Any:
    """h × w × (atoms · 2): the rectified responses, averaged over squares of this side."""
    down, across = (tiles := _tiles(image)).shape[:2]
    tiles, side = tiles.reshape(-1, *_tile_shape(image)), TILE // square
    parts = [
        tile_means(tiles[some], atoms, THRESHOLD, square, FLOOR)
        for some in batches(len(tiles), LANES)
    ]
    means = namespace(image).concatenate(parts).reshape(down, across, side, side, -1)
    return means.swapaxes(1, 2).reshape(down * side, across * side, -1)
