"""Windows over maps that need no pretrained weights: responses to atoms, or local contrast.

The code serves NumPy arrays and torch tensors alike, and in an export their sides may be symbolic.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.families.atoms import learn_atoms, square_means
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.families.layers import Layer, layer_arrays, layers_in
from hybridnet_cli.features.families.windows.anomaly import AnomalyScore
from hybridnet_cli.features.families.windows.family import (
    STRIDE,
    Windows,
    WindowSettings,
    map_side,
    with_unit_brightness,
)
from hybridnet_cli.kernels import bandpass
from hybridnet_cli.kernels.vectors import LANES
from hybridnet_cli.runtime.arrays import Array, batches, namespace
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads

ATOM_COUNT = 32  # at each scale. More tell more shapes apart, and take longer.
PATCH_SIDE = 7
THRESHOLD = 0.5  # Only the part of a response beyond this many deviations counts.

# With a floor this high, a patch's contrast is measured against the whole tile's, and so a fault's
# own strength counts.
CONTRAST_FLOOR = 2

TILE_SIDE = 64  # The kernels take images of one size, so an image is cut into tiles of this side.
PADDED_TILE_SIDE = TILE_SIDE + PATCH_SIDE - 1  # with the border that its patches reach into
TILES_PER_IMAGE = 16  # The atoms are learned from this many tiles of each image.

OCTAVES = 6  # Contrast is measured at scales from 1 pixel to 32.
CONTRAST_WEIGHT = 3  # In an anomaly score, contrast counts this much more, as it shows thin faults.
MIN_ENERGY = 1e-7  # This is about the energy of rounding to 8 bits.


class AtomWindows(Windows):
    """The window family whose maps are the rectified responses to atoms, at several scales."""

    settings_class = WindowSettings
    levels: ClassVar[range] = range(2)  # At level n, the atoms see the image halved n times.

    @classmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        """Learn the atoms of each level."""

        def sample_tiles(index: int) -> list[Array]:
            by_level = []
            for image in _pyramid(images.read(index), cls.levels):
                tiles = _as_batch(_cut_into_tiles(image))
                by_level.append(tiles[sample(len(tiles), TILES_PER_IMAGE, seed + index)])
            return by_level

        tiles_by_image = list(in_threads(sample_tiles, range(len(images))))
        patch = (PATCH_SIDE, PATCH_SIDE)
        atoms = []
        for index in range(len(cls.levels)):
            tiles = np.concatenate([by_level[index] for by_level in tiles_by_image])
            atoms.append(learn_atoms(tiles, patch, ATOM_COUNT, seed, floor=CONTRAST_FLOOR))
        return layer_arrays({"windows/atoms": atoms})

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        height = map_side(image.shape[1])
        width = map_side(image.shape[2])
        pyramid = _pyramid(image, self.levels)
        atoms_by_level = layers_in(constants, "windows/atoms")

        def maps_of_level(arguments: tuple[Any, Layer, int]) -> Any:
            scaled, atoms, level = arguments
            return _mean_responses(scaled, atoms, STRIDE // 2**level)

        # Where an image comes alone, its levels share the threads. torch has threads of its own.
        apply: Any = in_threads if isinstance(image, np.ndarray) else map
        maps = list(apply(maps_of_level, zip(pyramid, atoms_by_level, self.levels, strict=True)))

        # The last tiles reach beyond the image, and that part is left out.
        rows = _arange(height, image)
        columns = _arange(width, image)
        return namespace(image).concatenate([means[rows][:, columns] for means in maps], axis=2)


class ContrastWindows(Windows):
    """The window family whose maps say how much lighter or darker a spot is than its surroundings.

    They do so for each channel, at six scales. Atoms tell a fault by its shape, whereas these maps
    tell a stain, a pit or a chip by its tone and size.
    """

    settings_class = WindowSettings

    def normalise_exposure(self, image: Any) -> Any:
        return with_unit_brightness(image)

    @classmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        """Learn the factors that give every map the same mean."""

        def mean_energies(index: int) -> Array:
            return _contrast_energies(with_unit_brightness(images.read(index))).mean(axis=(0, 1))

        by_image = list(in_threads(mean_energies, range(len(images))))
        typical = np.median(by_image, axis=0)
        return {"windows/scales": 1 / typical.clip(MIN_ENERGY)}

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        return _contrast_energies(image) * constants["windows/scales"]


class WeightlessAnomalyScore(AnomalyScore, AtomWindows):
    """The anomaly score over atoms at three scales, contrast at every octave, and colour."""

    levels = range(1, 4)
    axis_count = 48
    memory_size = 4096
    scored_windows = 8

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        xp = namespace(image)
        [colour] = _pyramid(image.clip(0), range(3, 4))  # This level has one pixel per position.
        atom_maps = super().maps_of(image, constants)
        contrast_maps = _contrast_energies(image)
        return xp.concatenate([atom_maps, contrast_maps, xp.moveaxis(colour, 0, 2)], axis=2)

    def map_weights(self, windows: Array) -> Array:
        """Give each kind of map the same variance, and then weight the contrast more."""
        channels = self.branch.shape[0]
        # The kinds are the atoms of each level, the contrast and the colour.
        map_counts = [2 * ATOM_COUNT] * len(self.levels) + [2 * OCTAVES * channels, channels]
        weights = [1] * len(self.levels) + [CONTRAST_WEIGHT, 1]

        starts = np.cumsum([0, *map_counts[:-1]])
        variances = np.add.reduceat(windows.var(axis=0), starts)
        return np.repeat(weights / np.sqrt(variances).clip(1e-6), map_counts)


def _contrast_energies(image: Any) -> Any:
    """Return the squared band-pass responses of each sign, as maps h × w × (C · octaves · 2)."""
    xp = namespace(image)
    maps: list[Any] = []
    for octave in range(OCTAVES):
        # The image and the maps so far are halved until they have one pixel per position. From
        # then on they keep their size, and the blur widens instead.
        if 2**octave < STRIDE:
            maps = [*map(_halve, maps), _halved_energies(image)]
            image = _halve(image)
        else:
            blurred = _blur(image, 2**octave // STRIDE)
            maps.append(_energies(image, blurred))
            image = blurred
    return xp.moveaxis(xp.concatenate(maps), 0, 2)


def _energies(image: Any, blurred: Any) -> Any:
    """Return the squares of how much lighter an image is than its blur, and how much darker."""
    xp = namespace(image)
    return xp.square(xp.concatenate([image - blurred, blurred - image]).clip(0))


def _halved_energies(image: Any) -> Any:
    if isinstance(image, np.ndarray):
        return bandpass.halved_energies(image)
    return _halve(_energies(image, _blur(image, 1)))


def _blur(image: Any, radius: int) -> Any:
    """Average each pixel of an image C×H×W with those `radius` away, by 1:2:1 along each axis."""
    for _ in range(2):  # Each pass blurs along axis 1, and then swaps it with axis 2.
        side = image.shape[1]
        lines = _arange(side, image)
        before = image[:, _reflect(lines - radius, side)]
        after = image[:, _reflect(lines + radius, side)]
        image = ((before + after) / 4 + image / 2).swapaxes(1, 2)
    return image


def _halve(image: Any) -> Any:
    """Average an image C×H×W over squares of 2×2 pixels."""
    if isinstance(image, np.ndarray) and image.shape[1] % 2 == image.shape[2] % 2 == 0:
        rows = image[:, ::2] + image[:, 1::2]  # Slices are far quicker than the indices below.
        return (rows[:, :, ::2] + rows[:, :, 1::2]) / 4

    for _ in range(2):  # Each pass halves axis 1, and then swaps it with axis 2.
        side = image.shape[1]
        even = 2 * _arange((side + 1) // 2, image)
        odd = _reflect(even + 1, side)
        image = (image[:, even] + image[:, odd]).swapaxes(1, 2) / 2
    return image


def _pyramid(image: Any, levels: range) -> Iterator[Any]:
    """Yield an image C×H×W at each of these levels, where level n has been halved n times."""
    for level in range(levels.stop):
        if level > 0:
            image = _halve(image)
        if level in levels:
            yield image


def _arange(stop: Any, image: Any) -> Any:
    """Return `arange(stop)` of the kind that indexes this array or tensor."""
    return namespace(image).arange(stop, device=image.device)


def _reflect(indices: Any, side: int) -> Any:
    """Reflect the indices that lie beyond either end of a line back into it."""
    xp = namespace(indices)
    period = xp.zeros_like(indices) + 2 * side
    return xp.minimum(indices % period, (-1 - indices) % period)


def _cut_into_tiles(image: Any) -> Any:
    """Cut an image C×H×W into padded tiles, down × across × C × h × w."""
    offsets = _arange(PADDED_TILE_SIDE, image) - PATCH_SIDE // 2

    def pixel_indices(side: int) -> Any:
        """Return the pixels of each tile along a side, as tiles × PADDED_TILE_SIDE."""
        tile_count = (side + TILE_SIDE - 1) // TILE_SIDE
        starts = TILE_SIDE * _arange(tile_count, image)[:, None]
        return _reflect(starts + offsets, side)

    rows = pixel_indices(image.shape[1])
    columns = pixel_indices(image.shape[2])
    tiles = image[:, rows][..., columns]  # C × down × h × across × w
    return namespace(image).moveaxis(tiles, (0, 2), (2, 3))


def _as_batch(tiles: Any) -> Any:
    """Turn a grid of tiles into a batch N×C×h×w."""
    return tiles.reshape(-1, tiles.shape[2], PADDED_TILE_SIDE, PADDED_TILE_SIDE)


def _mean_responses(image: Any, atoms: Layer, square: int) -> Any:
    """Average the rectified responses over squares of this side, giving h × w × (atoms · 2)."""
    tiles = _cut_into_tiles(image)
    down, across = tiles.shape[:2]
    tiles = _as_batch(tiles)

    # The kernels take one bundle of tiles at a time, and torch takes them all.
    bundles = batches(len(tiles), LANES) if isinstance(tiles, np.ndarray) else [slice(None)]
    parts = [
        square_means(tiles[bundle], atoms, THRESHOLD, square, CONTRAST_FLOOR) for bundle in bundles
    ]

    side = TILE_SIDE // square
    means = namespace(image).concatenate(parts).reshape(down, across, side, side, 2 * ATOM_COUNT)
    return means.swapaxes(1, 2).reshape(down * side, across * side, 2 * ATOM_COUNT)
