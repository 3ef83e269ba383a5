"""The patch view, which says how strongly each typical patch, or *atom*, occurs in each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.features.families.atoms import contrast_gains, learn_atoms, torch_rectified
from hybridnet_cli.features.families.base import Branch, Examples, Tensor
from hybridnet_cli.features.families.layers import layer_arrays, layers_in
from hybridnet_cli.features.families.pooling import PooledFamily, count_cells, patch_and_block
from hybridnet_cli.features.views import MAX_COUNT, View, counts_view
from hybridnet_cli.kernels.convolve import Taps, make_taps, to_bundles
from hybridnet_cli.kernels.rectify import rectified_sums
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.fields import Settings, Size, same_setting
from hybridnet_cli.settings.network import NetworkSettings

THRESHOLD = 1.0  # Only the part of a response beyond this many deviations counts.
DEFAULT_ATOMS = 256

# Branches share their sums over a grid of this many tiles along each side. A finer grid would fit
# more poolings, and its sums would take more memory.
TILES_PER_SIDE = 8


@dataclass(frozen=True)
class PatchSettings(Settings):
    """The settings of the patch view."""

    patch: tuple[Size, ...] = same_setting(NetworkSettings, "patch")
    block: Size = same_setting(NetworkSettings, "block")
    overlap: float = same_setting(NetworkSettings, "overlap")
    pyramid: tuple[int, ...] = same_setting(NetworkSettings, "pyramid")
    atoms: int = same_setting(NetworkSettings, "atoms")


class _Responses(NamedTuple):
    """The images and their gains, with the sums so far. The responses are too large to keep."""

    bundle: Array
    gains: Array
    cached_sums: dict[bytes, Array]  # by their regions


class PatchNetwork(PooledFamily):
    """A network of one layer, whose filters are the atoms with the whitening folded in."""

    settings_class = PatchSettings
    ignored_settings = (NetworkSettings,)

    @classmethod
    def configure(cls, branch: Branch, options: Mapping[str, Any]) -> list[Branch]:
        options = dict(options)
        options["patch"] = options.get("patch", ())[:1]  # There is only one layer.
        options |= patch_and_block(branch.size, options)
        options["atoms"] = options.get("atoms") or DEFAULT_ATOMS
        return super().configure(branch, options)

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        cell_count = count_cells(branch.size, branch.settings)
        return [counts_view("patches", cell_count, 2 * branch.settings.atoms, MAX_COUNT)]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        settings = branch.settings
        atoms = learn_atoms(examples.images, settings.patch[0], settings.atoms, context.seed)
        return cls(branch, layer_arrays({"patches": [atoms]}))

    @cached_property
    def _taps(self) -> Taps:
        [atoms] = self.banks["patches"]
        return make_taps(atoms.weights, atoms.bias, factorize=False)

    @cached_property
    def _regions(self) -> tuple[Array, Array]:
        """Each pixel's region, H×W, and each region's weight in each cell, cells × regions.

        A region is a set of pixels that lie in the same cells. The regions are a fixed grid of
        tiles where that will do, so that other poolings can share their sums.
        """
        size = self.branch.size
        pixel_weights = self.pooling.pixel_weights(size)

        height, width = size
        tile_rows = np.arange(height) * TILES_PER_SIDE // height
        tile_columns = np.arange(width) * TILES_PER_SIDE // width
        grid = TILES_PER_SIDE * tile_rows[:, None] + tile_columns
        _, first_pixels, tiles = np.unique(grid, return_index=True, return_inverse=True)
        tiles_are_uniform = np.array_equal(
            pixel_weights, pixel_weights[:, first_pixels[tiles.ravel()]]
        )
        if tiles_are_uniform:
            return tiles.reshape(size), pixel_weights[:, first_pixels]

        region_weights, regions = np.unique(pixel_weights, return_inverse=True, axis=1)
        return regions.reshape(size), region_weights

    def respond(self, images: Array) -> _Responses:
        gains = contrast_gains(images, self.branch.settings.patch[0])
        return _Responses(to_bundles(images), to_bundles(gains), cached_sums={})

    def pool(self, responses: _Responses, out: Array, spans: Sequence[slice]) -> None:
        regions, region_weights = self._regions
        bundle, gains, cached_sums = responses
        key = regions.tobytes()
        sums = cached_sums.get(key)
        if sums is None:
            sums = rectified_sums(bundle, gains, self._taps, THRESHOLD, regions, len(out))
            if region_weights.shape[1] <= TILES_PER_SIDE**2:
                cached_sums[key] = sums

        sums = (region_weights @ sums).reshape(len(out), -1)
        largest = sums.max(axis=1, keepdims=True).clip(1e-20)
        out[:, spans[0]] = np.rint(sums * (MAX_COUNT / largest))

    def torch_constants(self) -> dict[str, Array]:
        return self.arrays | {"pixel_weights": self.pooling.pixel_weights(self.branch.size)}

    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        [atoms] = layers_in(constants, "patches")
        rectified = torch_rectified(images, atoms, THRESHOLD)
        sums = (constants["pixel_weights"] @ rectified.transpose(1, 2)).flatten(1)
        largest = sums.amax(dim=1, keepdim=True).clamp(1e-20)
        return [(sums * (MAX_COUNT / largest)).round()]
