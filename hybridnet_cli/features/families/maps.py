"""The pooling of feature maps into one view, for the covariance, colour and backbone families.

It is written once, for NumPy arrays and torch tensors alike.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import ceil, prod
from typing import Any, ClassVar

import numpy as np

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.augmentation import Augmentation
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.views import MAX_COUNT, View, counts_view
from hybridnet_cli.kernels import reference, roots
from hybridnet_cli.runtime.arrays import Array, constant_like, namespace, take
from hybridnet_cli.settings.fields import Settings, Size, choice, integer, setting

# A covariance grows with the square of the number of maps, so more than this are merged in groups.
MAX_COVARIANCE_MAPS = 256

# Newton-Schulz steps for eigenvalues up to 1. Their scales make four do the work of seven, and
# eigenvalues under 0.005 stay damped.
ROOT_SCALES = (1.67, 1.578, 1.385, 1.139)
ROOT_STEPS = np.array([(1.5 * scale, 0.5 * scale**3) for scale in ROOT_SCALES], np.float32)

VARIANCE_FLOOR = 1e-4  # Maps with less variance than this fraction of their energy count as flat.
# For a branch with more pixels than this, the only augmentation is mirroring, to save time.
MAX_AUGMENTED_PIXELS = 5000
SYMMETRIC_CELLS = ("whole", "rings")  # A turn or a mirror leaves these where they are.
CELLS_PER_SIDE = {"whole": 1, "quarters": 2, "grid": 4}


@dataclass(frozen=True)
class MapSettings(Settings):
    """The settings that say how maps are pooled."""

    pool: str = setting(choice("covariance", "mean"), "What is kept of a cell.", "covariance")
    cells: str = setting(choice(*CELLS_PER_SIDE, "rings"), "How the image is divided.", "whole")
    turns: int = setting(
        integer(1, 4), "Average the view over so many quarter turns: 1, 2 or 4.", 1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.turns not in (1, 2, 4):
            raise SettingsError(f"a branch's turns must be 1, 2 or 4, not {self.turns}")
        if self.turns > 1 and self.cells not in SYMMETRIC_CELLS:
            raise SettingsError(
                f"a branch with turns={self.turns} needs cells=whole or cells=rings, not "
                f"cells={self.cells}"
            )


class MapFamily(Family):
    """A family that makes maps N×h×w×C of images, and keeps each cell's mean or covariance.

    The view holds each value's positive and negative part, as counts.
    """

    view_name: ClassVar[str]

    @classmethod
    @abstractmethod
    def map_count(cls, settings: Any) -> int:
        """Return the number of maps, C."""

    @abstractmethod
    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> Any:
        """Return the maps of images N×C×H×W, which may have been turned."""

    def select_maps(self, shared: Any) -> Any:
        """Return this branch's maps, from what `maps_of` gave to all the branches that share it."""
        return shared

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        settings = branch.settings
        value_count = cls.map_count(settings)
        if settings.pool == "covariance":
            side = value_count // _group_size(value_count)
            value_count = side * (side + 1) // 2
        cell_count = len(cell_masks(settings.cells, branch.size))
        return [counts_view(cls.view_name, cell_count, 2 * value_count, MAX_COUNT)]

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        unpooled = replace(branch.settings, pool="mean", cells="whole", turns=1)
        return replace(super().before_pooling(branch), settings=unpooled)

    def input_for(self, copy: Augmentation) -> Augmentation:
        """Keep only the copy's mirroring, if the rest would hardly matter or take too long."""
        settings = self.branch.settings
        ignored_turn = copy.kind == "turn" and settings.turns == 4
        ignored_shift = copy.kind == "shift" and settings.cells in SYMMETRIC_CELLS
        too_slow = prod(self.branch.size) > MAX_AUGMENTED_PIXELS
        if ignored_turn or ignored_shift or too_slow:
            return Augmentation(mirrored=copy.mirrored)
        return copy

    def respond(self, images: Array) -> Callable[[int], Any]:
        """Return a function that makes the maps for a number of quarter turns, on demand."""
        return self.torch_respond(np.ascontiguousarray(images), self.arrays)

    def torch_respond(self, images: Any, constants: Mapping[str, Any]) -> Callable[[int], Any]:
        @cache
        def maps_after(turns: int) -> Any:
            turned = namespace(images).rot90(images, turns, (2, 3))
            return self.maps_of(turned, constants)

        return maps_after

    def pool(self, responses: Any, out: Array, spans: Sequence[slice]) -> None:
        out[:, spans[0]] = self._counts(responses)

    def torch_views(self, responses: Any, constants: Mapping[str, Any]) -> list[Any]:
        return [self._counts(responses)]

    def pool_over_turns(self, responses: Callable[[int], Any], turns: int) -> Any:
        """Return the values N × cells × values, summed over the first so many quarter turns."""
        settings = self.branch.settings
        pool = _cell_covariances if settings.pool == "covariance" else _cell_means
        return sum(pool(self.select_maps(responses(turn)), settings.cells) for turn in range(turns))

    def _counts(self, responses: Callable[[int], Any]) -> Any:
        """Return the view, N×size, in which a cell has its positive and then its negative parts."""
        values = self.pool_over_turns(responses, self.branch.settings.turns)
        xp = namespace(values)
        largest = xp.amax(abs(values), axis=(1, 2), keepdims=True).clip(VARIANCE_FLOOR**0.5)
        counts = (values * (MAX_COUNT / largest)).round()
        positive = (counts + abs(counts)) / 2
        negative = positive - counts
        return xp.concatenate([positive, negative], axis=2).reshape(values.shape[0], -1)

    def coverage(self) -> Array:
        masks = cell_masks(self.branch.settings.cells, self.branch.size)
        return (masks / masks.sum(axis=(1, 2), keepdims=True)).astype(np.float32)


@cache
def cell_masks(cells: str, size: Size) -> Array:
    """Return the boolean masks cells × h × w for a value of the setting `cells`.

    Cells overlap where they must, so that none is empty.
    """
    height, width = size
    if cells == "rings":
        y = (2 * np.arange(height) + 1 - height) / height
        x = (2 * np.arange(width) + 1 - width) / width
        radius = np.hypot(y[:, None], x).round(6)
        median = np.median(radius)
        return np.stack([radius <= median, radius >= median])

    row_masks = _band_masks(height, CELLS_PER_SIDE[cells])
    column_masks = _band_masks(width, CELLS_PER_SIDE[cells])
    return (row_masks[:, None, :, None] & column_masks[None, :, None, :]).reshape(-1, height, width)


def _band_masks(side: int, count: int) -> Array:
    """Return which pixels along a side reach into each of `count` equal bands, as count × side."""
    pixel = np.arange(side)
    band = np.arange(count)[:, None]
    ends_after_start = (pixel + 1) * count > band * side
    starts_before_end = pixel * count < (band + 1) * side
    return ends_after_start & starts_before_end


def _cell_means(maps: Any, cells: str) -> Any:
    """Return each map's mean in each cell, as N × cells × C."""
    count, height, width, channels = maps.shape
    masks = cell_masks(cells, (height, width)).reshape(-1, height * width)
    weights = constant_like(maps, masks / masks.sum(axis=1, keepdims=True))
    return weights @ maps.reshape(count, height * width, channels)


def _cell_covariances(maps: Any, cells: str) -> Any:
    """Return the upper triangle of each cell's root of covariance, as N × cells × C(C+1)/2."""
    count, height, width, channels = maps.shape
    maps = maps.reshape(count, height * width, channels)
    group_size = _group_size(channels)
    if group_size > 1:
        channels //= group_size
        maps = maps[..., : channels * group_size]
        maps = maps.reshape(count, -1, channels, group_size).sum(axis=3)

    triangle, factors = _upper_triangle(channels)
    by_cell = []
    for mask in cell_masks(cells, (height, width)):
        root = root_of_covariance(maps if mask.all() else take(maps, np.flatnonzero(mask), 1))
        by_cell.append(take(root.reshape(count, -1), triangle, 1))
    return namespace(maps).stack(by_cell, axis=1) * constant_like(maps, factors)


def _group_size(map_count: int) -> int:
    """Return how many maps are merged into one before their covariance is taken."""
    return ceil(map_count / MAX_COVARIANCE_MAPS)


@cache
def _upper_triangle(side: int) -> tuple[Array, Array]:
    """Return the triangle's flat indices, and the factors that give it the whole matrix's norm."""
    rows, columns = np.triu_indices(side)
    factors = np.where(rows == columns, 1, 2**0.5).astype(np.float32)
    return rows * side + columns, factors


def permuted_columns(map_order: Array, pool: str) -> Array:
    """Return the order of a cell's values when the maps are put in this order."""
    if pool == "mean":
        return map_order
    side = len(map_order)
    rows, columns = np.triu_indices(side)
    value_indices = np.zeros((side, side), int)
    value_indices[rows, columns] = np.arange(len(rows))
    value_indices[columns, rows] = np.arange(len(rows))
    return value_indices[map_order[rows], map_order[columns]]


def root_of_covariance(samples: Any) -> Any:
    """Return the matrix square roots N×C×C of the covariances of samples N×P×C.

    Each covariance is first scaled to unit trace.
    """
    count, channels = samples.shape[1:]
    mean = constant_like(samples, np.full((1, count), 1 / count)) @ samples
    centred = samples - mean
    transposed = centred.swapaxes(1, 2)

    # With fewer samples than channels, their Gram matrix is smaller, and leads to the same root.
    use_gram = count < channels
    products = centred @ transposed if use_gram else transposed @ centred
    trace = products.diagonal(0, 1, 2).sum(axis=1)[:, None, None]
    trace = trace + VARIANCE_FLOOR * count * (mean * mean).sum(axis=2, keepdims=True) + 1e-20

    is_array = isinstance(samples, np.ndarray)
    inverse_roots = roots.inverse_roots if is_array else reference.inverse_roots
    inverse_root = inverse_roots(products / trace, ROOT_STEPS) / trace
    if use_gram:
        return transposed @ (inverse_root @ centred)
    return products @ inverse_root
