"""Windows over our own maps: responses to atoms, or contrast at every octave."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.families.atoms import learn_atoms, tile_means
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.families.layers import Layer, layer_arrays, layers_in
from hybridnet_cli.features.families.windows.family import (
    STRIDE,
    Windows,
    WindowSettings,
    places_along,
)
from hybridnet_cli.features.families.windows.oddness import Oddness
from hybridnet_cli.kernels.vectors import LANES
from hybridnet_cli.runtime.arrays import Array, batches, namespace
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads

ATOMS, PATCH = 32, 7
THRESHOLD = 0.5  # in deviations of an atom's response
FLOOR = 2  # So contrast is measured against the whole tile's, and a fault's own strength counts.
TILE = 64  # The kernels take images of one size, so an image is cut into tiles of this side.
TILES_AN_IMAGE = 16  # that the atoms are learned from
OCTAVES = 6  # of contrast, from a pixel to 32
CONTRAST_WEIGHT = 3
LEAST_ENERGY = 1e-7  # about that of rounding to 8 bits


class AtomWindows(Windows):
    settings_class = WindowSettings
    halvings: ClassVar[range] = range(2)  # The atoms see an image after each of so many.

    @classmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        def sample_tiles(place: int) -> list[Array]:
            scales = _scales(images.read(place), cls.halvings)
            tiled = (_tiles(image).reshape(-1, *_tile_shape(image)) for image in scales)
            return [tiles[sample(len(tiles), TILES_AN_IMAGE, seed + place)] for tiles in tiled]

        by_image = in_threads(sample_tiles, range(len(images)))
        by_scale = map(np.concatenate, zip(*by_image, strict=True))
        atoms = [learn_atoms(tiles, (PATCH, PATCH), ATOMS, seed, floor=FLOOR) for tiles in by_scale]
        return layer_arrays({"windows/atoms": atoms})

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        height, width = map(places_along, image.shape[1:])
        scales, banks = _scales(image, self.halvings), layers_in(constants, "windows/atoms")
        maps = [
            _means(scaled, atoms, STRIDE >> level)
            for scaled, atoms, level in zip(scales, banks, self.halvings, strict=True)
        ]
        rows, columns = _indexes(image, height), _indexes(image, width)
        return namespace(image).concatenate([means[rows][:, columns] for means in maps], axis=2)


class ContrastWindows(Windows):
    """How much lighter or darker each channel is than its surroundings, at six scales.

    Atoms tell a fault by its shape. These tell a stain, a pit or a chip by its tone and size.
    """

    settings_class = WindowSettings

    @staticmethod
    def exposed(image: Any) -> Any:
        return image / abs(image).mean().clip(1e-20)

    @classmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        """The factors that give every map the same mean."""

        def means(place: int) -> Array:
            return _contrast_energies(cls.exposed(images.read(place))).mean(axis=(0, 1))

        typical = np.median(list(in_threads(means, range(len(images)))), axis=0)
        return {"windows/scales": 1 / typical.clip(LEAST_ENERGY)}

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        return _contrast_energies(image) * constants["windows/scales"]


class OwnOddness(Oddness, AtomWindows):
    """A window is its atoms at three scales, its contrast at every octave, and its colour."""

    halvings = range(1, 4)
    axes, remembered, oddest = 48, 4096, 8

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        [colour] = _scales(image.clip(0), range(3, 4))
        xp, patterns = namespace(image), super().maps_of(image, constants)
        maps = patterns, _contrast_energies(image), xp.moveaxis(colour, 0, 2)
        return xp.concatenate(maps, axis=2)

    def weights_of(self, windows: Array) -> Array:
        """Each kind of map gets the same variance, but the contrast more: it shows thin faults."""
        channels = self.branch.shape[0]
        sizes = [2 * ATOMS] * len(self.halvings) + [2 * OCTAVES * channels, channels]
        variances = np.add.reduceat(windows.var(axis=0), np.cumsum([0, *sizes[:-1]]))
        weights = [1] * len(self.halvings) + [CONTRAST_WEIGHT, 1]
        return np.repeat(weights / np.sqrt(variances).clip(1e-6), sizes)


def _contrast_energies(image: Any) -> Any:
    """h × w × (C · scales · 2): squared band-pass responses of each sign, at each place."""
    xp, maps = namespace(image), list[Any]()
    level = image
    for octave in range(OCTAVES):
        at_places = 2**octave >= STRIDE  # From here on, the blur widens and the image stays.
        smooth = _blurred(level, max(1, 2**octave // STRIDE))
        lighter, darker = (level - smooth).clip(0), (smooth - level).clip(0)
        maps += [lighter * lighter, darker * darker]
        if at_places:
            level = smooth
        else:
            level, maps = _halved(level), [_halved(xp.concatenate(maps))]
    return xp.moveaxis(xp.concatenate(maps), 0, 2)


def _blurred(image: Any, reach: int) -> Any:
    """Each pixel of an image C×H×W with those `reach` away, weighted 1, 2, 1 along each axis."""
    for _ in range(2):
        lines = _indexes(image, image.shape[1])
        before, after = (image[:, _mirrored(lines + n, image.shape[1])] for n in (-reach, reach))
        image = ((before + after) / 4 + image / 2).swapaxes(1, 2)
    return image


def _halved(image: Any) -> Any:
    for _ in range(2):
        even = 2 * _indexes(image, (image.shape[1] + 1) // 2)
        odd = _mirrored(even + 1, image.shape[1])
        image = (image[:, even] + image[:, odd]).swapaxes(1, 2) / 2
    return image


def _indexes(image: Any, stop: Any) -> Any:
    """`arange(stop)` for indexing this array or tensor. In an export, `stop` may be symbolic."""
    return namespace(image).arange(stop, device=image.device)


def _scales(image: Any, halvings: range) -> Iterator[Any]:
    """An image C×H×W after each of these numbers of halvings."""
    for count in range(halvings.stop):
        image = _halved(image) if count else image
        if count in halvings:
            yield image


def _tile_shape(image: Any) -> tuple[int, int, int]:
    return image.shape[0], TILE + PATCH - 1, TILE + PATCH - 1


def _tiles(image: Any) -> Any:
    """down × across × C × h × w. Each has the border that its patches reach into."""
    within = _indexes(image, TILE + PATCH - 1) - PATCH // 2
    rows, columns = (
        _mirrored(TILE * _indexes(image, (side + TILE - 1) // TILE)[:, None] + within, side)
        for side in image.shape[1:]
    )
    return namespace(image).moveaxis(image[:, rows][..., columns], (0, 2), (2, 3))


def _mirrored(places: Array, side: int) -> Array:
    """Places beyond either end of a line, reflected into it."""
    period = (xp := namespace(places)).zeros_like(places) + 2 * side
    return xp.minimum(places % period, (-1 - places) % period)


def _means(image: Any, atoms: Layer, square: int) -> Any:
    """h × w × (atoms · 2): the rectified responses, averaged over squares of this side."""
    down, across = (tiles := _tiles(image)).shape[:2]
    tiles, side = tiles.reshape(-1, *_tile_shape(image)), TILE // square
    bundles = batches(len(tiles), LANES) if isinstance(tiles, np.ndarray) else [slice(None)]
    parts = [tile_means(tiles[bundle], atoms, THRESHOLD, square, FLOOR) for bundle in bundles]
    means = namespace(image).concatenate(parts).reshape(down, across, side, side, 2 * ATOMS)
    return means.swapaxes(1, 2).reshape(down * side, across * side, 2 * ATOMS)
