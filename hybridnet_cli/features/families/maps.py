"""What the covariance, colour and backbone families share: pooling feature maps into one view.

The pooling is written once, for NumPy arrays and torch tensors alike.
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
from hybridnet_cli.features.views import View, counts_view
from hybridnet_cli.kernels import reference, roots
from hybridnet_cli.runtime.arrays import Array, like, namespace, taken
from hybridnet_cli.settings.fields import Settings, Size, choice, setting, whole

LEVELS = 255  # A view is normalised later, so its largest value is stored as this count.
MOST_CHANNELS = 256  # For a covariance, more are averaged in groups.
# Newton-Schulz steps for eigenvalues up to 1. Their scales make four do the work of seven, and
# eigenvalues under 0.005 stay damped.
ROOT_STEPS = np.array([(1.5 * s, 0.5 * s**3) for s in (1.67, 1.578, 1.385, 1.139)], np.float32)
FLAT = 1e-4  # Maps whose variance is below this share of their energy count as constant.
MOST_COPIED_PIXELS = 5000  # A larger view sees no copies but the mirror image, to save time.
SYMMETRIC_CELLS = "whole", "rings"  # A turn or a mirror leaves these where they are.
CELLS_A_SIDE = {"whole": 1, "quarters": 2, "grid": 4}


@dataclass(frozen=True)
class MapSettings(Settings):
    pool: str = setting(choice("covariance", "mean"), "What is kept of a cell.", "covariance")
    cells: str = setting(choice(*CELLS_A_SIDE, "rings"), "How the image is divided.", "whole")
    turns: int = setting(whole(1, 4), "Average the view over so many quarter turns: 1, 2 or 4.", 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.turns not in (1, 2, 4):
            raise SettingsError(f"a branch's turns must be 1, 2 or 4, not {self.turns}")
        if self.turns > 1 and self.cells not in SYMMETRIC_CELLS:
            raise SettingsError(f"turns above 1 need cells=whole or cells=rings, not {self.cells}")


class MapFamily(Family):
    """A family that makes maps N×h×w×C of images, and keeps each cell's mean or covariance.

    The view holds each value's positive and negative part, as counts.
    """

    view_name: ClassVar[str]

    @classmethod
    @abstractmethod
    def channels(cls, settings: Any) -> int:
        """How many maps there are."""

    @abstractmethod
    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> Any:
        """The maps of images N×C×H×W, which may have been turned."""

    def own_maps(self, shared: Any) -> Any:
        """This branch's maps, from what `maps_of` gave to the branches that share it."""
        return shared

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        settings = branch.settings
        width = cls.channels(settings)
        if settings.pool == "covariance":
            width //= ceil(width / MOST_CHANNELS)
            width = width * (width + 1) // 2
        cells = len(cell_masks(settings.cells, branch.size))
        return [counts_view(cls.view_name, cells, 2 * width, LEVELS)]

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        unpooled = replace(branch.settings, pool="mean", cells="whole", turns=1)
        return replace(super().before_pooling(branch), settings=unpooled)

    def input_for(self, copy: Augmentation) -> Augmentation:
        settings = self.branch.settings
        ignored = {"turn": settings.turns == 4, "shift": settings.cells in SYMMETRIC_CELLS}
        too_slow = prod(self.branch.size) > MOST_COPIED_PIXELS
        return Augmentation(mirrored=copy.mirrored) if too_slow or ignored.get(copy.kind) else copy

    def respond(self, images: Array) -> Callable[[int], Any]:
        """A function from a number of quarter turns to the maps, which it makes on demand."""
        return self.torch_respond(np.ascontiguousarray(images), self.arrays)

    def torch_respond(self, images: Any, constants: Mapping[str, Any]) -> Callable[[int], Any]:
        turned = namespace(images).rot90
        return cache(lambda turns: self.maps_of(turned(images, turns, (2, 3)), constants))

    def pool(self, responses: Any, out: Array, spans: Sequence[slice]) -> None:
        [out[:, spans[0]]] = self.torch_views(responses, self.arrays)

    def pooled(self, responses: Callable[[int], Any], turns: int) -> Any:
        """N × cells × values, summed over the first so many quarter turns."""
        settings = self.branch.settings
        pool = _covariances if settings.pool == "covariance" else _means
        return sum(pool(self.own_maps(responses(turn)), settings.cells) for turn in range(turns))

    def torch_views(self, images: Any, constants: Mapping[str, Any]) -> list[Any]:
        values = self.pooled(images, self.branch.settings.turns)
        xp = namespace(values)
        largest = xp.amax(abs(values), axis=(1, 2), keepdims=True).clip(FLAT**0.5)
        counts = (values * (LEVELS / largest)).round()
        positive = (counts + abs(counts)) / 2
        return [xp.concatenate([positive, positive - counts], axis=2).reshape(values.shape[0], -1)]

    def coverage(self) -> Array:
        masks = cell_masks(self.branch.settings.cells, self.branch.size)
        return (masks / masks.sum(axis=(1, 2), keepdims=True)).astype(np.float32)


@cache
def cell_masks(cells: str, size: Size) -> Array:
    """cells × h × w, boolean. Cells overlap where they must, so that none is empty."""
    if cells == "rings":
        down, across = ((2 * np.arange(side) + 1 - side) / side for side in size)
        radius = np.hypot(down[:, None], across).round(6)
        return np.stack([radius <= np.median(radius), radius >= np.median(radius)])
    count, bands = CELLS_A_SIDE[cells], []
    for side in size:
        places, band = np.arange(side), np.arange(count)[:, None]
        bands.append(((places + 1) * count > band * side) & (places * count < (band + 1) * side))
    return (bands[0][:, None, :, None] & bands[1][:, None]).reshape(-1, *size)


def _means(maps: Any, cells: str) -> Any:
    """N × cells × C."""
    count, height, width, channels = maps.shape
    masks = cell_masks(cells, (height, width)).reshape(-1, height * width)
    shares = like(maps, masks / masks.sum(axis=1, keepdims=True))
    return shares @ maps.reshape(count, height * width, channels)


def _covariances(maps: Any, cells: str) -> Any:
    """N × cells × C(C+1)/2: the upper triangle of the square root of each cell's covariance."""
    count, height, width, channels = maps.shape
    maps = maps.reshape(count, height * width, channels)
    if (group := ceil(channels / MOST_CHANNELS)) > 1:
        channels //= group
        maps = maps[..., : channels * group].reshape(count, -1, channels, group).sum(axis=3)
    places, factors = _upper_triangle(channels)
    by_cell = [
        _root_of_covariance(maps if mask.all() else taken(maps, np.flatnonzero(mask), 1))
        for mask in cell_masks(cells, (height, width))
    ]
    flat = [taken(root.reshape(count, -1), places, 1) for root in by_cell]
    return namespace(maps).stack(flat, axis=1) * like(maps, factors)


@cache
def _upper_triangle(side: int) -> tuple[Array, Array]:
    """The triangle's flat places, and the factors that give it the whole matrix's length."""
    rows, columns = np.triu_indices(side)
    return rows * side + columns, np.where(rows == columns, 1, 2**0.5).astype(np.float32)


def columns_after(order: Array, pool: str) -> Array:
    """The order of a cell's values when the maps are put in this order."""
    if pool == "mean":
        return order
    numbers, (rows, columns) = np.zeros((len(order),) * 2, int), np.triu_indices(len(order))
    numbers[rows, columns] = numbers[columns, rows] = np.arange(len(rows))
    return numbers[order[rows], order[columns]]


def _root_of_covariance(samples: Any) -> Any:
    """N×C×C from samples N×P×C. The covariance is first scaled to unit trace."""
    count, channels = samples.shape[1:]
    mean = like(samples, np.full((1, count), 1 / count)) @ samples
    centred, few = samples - mean, count < channels
    flipped = centred.swapaxes(1, 2)
    products = centred @ flipped if few else flipped @ centred
    trace = products.diagonal(0, 1, 2).sum(axis=1)[:, None, None]
    trace = trace + FLAT * count * (mean * mean).sum(axis=2, keepdims=True) + 1e-20
    tuned = isinstance(samples, np.ndarray)
    inverse = (roots if tuned else reference).inverse_roots(products / trace, ROOT_STEPS) / trace
    return flipped @ (inverse @ centred) if few else products @ inverse
