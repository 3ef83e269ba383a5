"""The patch view: how strongly each of some typical patches, the *atoms*, occurs in each cell.

After Coates, Lee and Ng (2011), and Thiry, Arbel, Belilovsky and Oyallon (2021).
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.layers import Layer, layer_arrays, layers_in
from hybridnet_cli.features.families.pooled import PooledFamily
from hybridnet_cli.features.families.pooling import cell_count
from hybridnet_cli.features.views import View, counts_view
from hybridnet_cli.kernels.convolve import Taps, bundled, taps_of
from hybridnet_cli.kernels.rectify import rectified_sums
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.fields import Settings, Size, same_setting
from hybridnet_cli.settings.network import NetworkSettings

PATCHES_PER_ATOM, LEAST_PATCHES = 100, 20_000
ROUNDS, ASSIGNED_AT_ONCE = 8, 1536  # of k-means
FLOOR = 0.2  # Contrast below this share of the whole image's is not raised further.
WHITENING_FLOOR = 0.1  # Nor are directions with less than this share of the mean variance.
THRESHOLD = 1.0  # in deviations of an atom's response
LEVELS = 255  # A view is normalised later, so its largest sum is stored as this count.
USUAL_ATOMS = 256
TILES = 8  # a side

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class PatchSettings(Settings):
    patch: tuple[Size, ...] = same_setting(NetworkSettings, "patch")
    block: Size = same_setting(NetworkSettings, "block")
    overlap: float = same_setting(NetworkSettings, "overlap")
    pyramid: tuple[int, ...] = same_setting(NetworkSettings, "pyramid")
    atoms: int = same_setting(NetworkSettings, "atoms")


class _Responses(NamedTuple):
    """Responses are too large to keep, so each pooling computes their sums, or finds them here."""

    bundle: Array
    gains: Array
    sums: dict[bytes, Array]  # by their regions


class PatchNetwork(PooledFamily):
    """It has one layer, whose weights are the atoms with the whitening folded in."""

    settings_class = PatchSettings
    ignored_settings = (NetworkSettings,)
    search_plan: ClassVar = [
        (1, {"net": "patches"}, (4, 1, 8, 2)),
        (10, {"net": "patches", "patch": 7}, (4, 2, 1)),
        (11, {"net": "patches", "patch": 3}, (4, 2, 1)),
        (13, {"net": "patches", "size": "half"}, (4, 2, 1)),
        (14, {"net": "patches", "contrast": "local"}, (8, 4, 2, 1)),
    ]

    @classmethod
    def configure(cls, branch: Branch, given: Mapping[str, Any]) -> list[Branch]:
        first_layer = {**given, "patch": given.get("patch", ())[:1]}
        sizes = cls.patch_and_block(branch.size, first_layer)
        atoms = {"atoms": given.get("atoms") or USUAL_ATOMS}
        return super().configure(branch, {**given, **sizes, **atoms})

    @classmethod
    def stored_settings(cls, settings: PatchSettings) -> dict[str, Any]:
        """The file format gives it the same keys as a hybrid network."""
        return asdict(settings) | {"num_filters": (1,), "smooth": 1}

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        cells = cell_count(branch.size, branch.settings)
        return [counts_view("patches", cells, 2 * branch.settings.atoms, LEVELS)]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        images, settings = examples.images, branch.settings
        random, patch = np.random.default_rng(context.seed), settings.patch[0]
        windows = sliding_window_view(images, patch, axis=(2, 3))
        count = max(LEAST_PATCHES, PATCHES_PER_ATOM * settings.atoms)
        n, y, x = (random.integers(0, windows.shape[axis], count) for axis in (0, 2, 3))
        patches = windows[n, :, y, x].reshape(count, -1)
        patches -= patches.mean(axis=1, keepdims=True)
        patches *= _gain(patches.var(axis=1), images.var(axis=(1, 2, 3))[n])[:, None]
        energy, axes = np.linalg.eigh(patches.T.astype(np.float64) @ patches / count)
        whitening = axes / np.sqrt(abs(energy) + (WHITENING_FLOOR * energy.mean() or 1)) @ axes.T
        atoms = (
            _spherical_kmeans(patches @ whitening.astype(np.float32), settings.atoms, random)
            @ whitening
        )
        atoms -= atoms.mean(axis=1, keepdims=True)
        atoms /= np.sqrt(np.mean(np.square(patches[:LEAST_PATCHES] @ atoms.T))) or 1
        layer = Layer(atoms.reshape(len(atoms), -1, *patch), np.zeros(len(atoms)))
        return cls(branch, layer_arrays({"patches": [layer]}))

    @cached_property
    def _taps(self) -> Taps:
        return taps_of(*self.banks["patches"][0], separate=False)

    @cached_property
    def _regions(self) -> tuple[Array, Array]:
        """Regions are sets of pixels that lie in the same cells.

        Gives each pixel's region, H×W, and each region's weight in each cell, cells × regions.
        They are a fixed grid of tiles where that will do, so that other poolings can share them.
        """
        size, shares = self.branch.size, self.pooling.shares(self.branch.size)
        down, across = (np.arange(side) * TILES // side for side in size)
        _, first, tiles = np.unique(TILES * down[:, None] + across, True, True)
        if np.array_equal(shares, shares[:, first[tiles.ravel()]]):
            return tiles.reshape(size), shares[:, first]
        weights, regions = np.unique(shares, return_inverse=True, axis=1)
        return regions.reshape(size), weights

    def _gains(self, images: Array) -> Array:
        """N×H×W: the factor that gives the patch at each pixel unit contrast; 0 at the border."""
        patch = self.branch.settings.patch[0]
        gains = np.zeros((len(images), *self.branch.size), np.float32)
        centred = images - images.mean(axis=(1, 2, 3), keepdims=True)
        squares = np.square(centred).mean(axis=1)
        variance = _box_means(squares, patch) - np.square(_box_means(centred.mean(axis=1), patch))
        inner = gains[:, patch[0] // 2 :, patch[1] // 2 :][
            :, : variance.shape[1], : variance.shape[2]
        ]
        inner[:] = _gain(variance, squares.mean(axis=(1, 2), keepdims=True))
        return gains

    def respond(self, images: Array) -> _Responses:
        return _Responses(bundled(images), bundled(self._gains(images)[:, None]), {})

    def pool(self, responses: _Responses, out: Array, spans: Sequence[slice]) -> None:
        (regions, weights), (bundle, gains, known) = self._regions, responses
        if (sums := known.get(key := regions.tobytes())) is None:
            sums = rectified_sums(bundle, gains, self._taps, THRESHOLD, regions, len(out))
            if weights.shape[1] <= TILES**2:
                known[key] = sums
        sums = (weights @ sums).reshape(len(out), -1)
        out[:, spans[0]] = np.rint(sums * (LEVELS / sums.max(axis=1, keepdims=True).clip(1e-20)))

    def torch_constants(self) -> dict[str, Array]:
        return self.arrays | {"shares": self.pooling.shares(self.branch.size)}

    def torch_views(self, images: "Tensor", constants: Mapping[str, "Tensor"]) -> list["Tensor"]:
        import torch
        from torch.nn.functional import avg_pool2d, pad

        from hybridnet_cli.features.families.torch_ops import correlate

        rows, columns = patch = self.branch.settings.patch[0]
        centred = images - images.mean(dim=(1, 2, 3), keepdim=True)
        means, squares = (each.mean(dim=1, keepdim=True) for each in (centred, centred.square()))
        variance = avg_pool2d(squares, patch, 1) - avg_pool2d(means, patch, 1).square()
        spread = (variance.relu() + FLOOR**2 * squares.mean(dim=(2, 3), keepdim=True)).sqrt()
        gains = torch.where(spread > 0, 1 / spread, 0)
        gains = pad(gains, (columns // 2, (columns - 1) // 2, rows // 2, (rows - 1) // 2))
        scaled = correlate(images, *layers_in(constants, "patches")[0]) * gains.flatten(2)
        both = torch.stack([scaled, -scaled], dim=2).flatten(1, 2).sub_(THRESHOLD).relu_()
        sums = (constants["shares"] @ both.transpose(1, 2)).flatten(1)
        return [(sums * (LEVELS / sums.amax(dim=1, keepdim=True).clamp(1e-20))).round()]


def _gain(variance: Array, overall: Array) -> Array:
    spread = np.sqrt(np.maximum(variance, 0) + FLOOR**2 * overall)
    return np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


def _box_means(planes: Array, box: Size) -> Array:
    down, across = planes.shape[1] - box[0] + 1, planes.shape[2] - box[1] + 1
    lines = np.sum([planes[:, y : y + down] for y in range(box[0])], axis=0)
    return np.sum([lines[:, :, x : x + across] for x in range(box[1])], axis=0) / (box[0] * box[1])


def _spherical_kmeans(points: Array, count: int, random: np.random.Generator) -> Array:
    """Unit vectors by spherical k-means in which a point and its negative are alike."""
    lines = random.standard_normal((count, points.shape[1]), np.float32)
    columns = np.ascontiguousarray(points.T)

    def assign(batch: slice) -> tuple[Array, Array]:
        """Each point's nearest line, and its product with that."""
        products = points[batch] @ lines.T
        nearest = np.abs(products).argmax(axis=1)
        return nearest, products[np.arange(len(nearest)), nearest]

    for _ in range(ROUNDS):
        lines /= np.linalg.norm(lines, axis=1, keepdims=True)
        parts = in_threads(assign, batches(len(points), ASSIGNED_AT_ONCE))
        nearest, products = map(np.concatenate, zip(*parts, strict=True))
        lines += np.stack([np.bincount(nearest, each * products, count) for each in columns], 1)
    return lines / np.linalg.norm(lines, axis=1, keepdims=True)
