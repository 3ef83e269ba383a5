"""The patch view: how strongly each of some typical patches, the *atoms*, occurs in each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.features.families.atoms import contrast_gains, learn_atoms, torch_rectified
from hybridnet_cli.features.families.base import Branch, Examples, Tensor
from hybridnet_cli.features.families.layers import layer_arrays, layers_in
from hybridnet_cli.features.families.pooling import PooledFamily, cell_count
from hybridnet_cli.features.views import View, counts_view
from hybridnet_cli.kernels.convolve import Taps, make_taps, to_bundles
from hybridnet_cli.kernels.rectify import rectified_sums
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.fields import Settings, Size, same_setting
from hybridnet_cli.settings.network import NetworkSettings

THRESHOLD = 1.0  # in deviations of an atom's response
LEVELS = 255  # A view is normalised later, so its largest sum is stored as this count.
USUAL_ATOMS = 256
TILES = 8  # a side


@dataclass(frozen=True)
class PatchSettings(Settings):
    patch: tuple[Size, ...] = same_setting(NetworkSettings, "patch")
    block: Size = same_setting(NetworkSettings, "block")
    overlap: float = same_setting(NetworkSettings, "overlap")
    pyramid: tuple[int, ...] = same_setting(NetworkSettings, "pyramid")
    atoms: int = same_setting(NetworkSettings, "atoms")


class _Responses(NamedTuple):
    """The responses are too large to keep. So this has their inputs, and the sums made so far."""

    bundle: Array
    gains: Array
    sums: dict[bytes, Array]  # by their regions


class PatchNetwork(PooledFamily):
    """It has one layer, whose weights are the atoms with the whitening folded in."""

    settings_class = PatchSettings
    ignored_settings = (NetworkSettings,)

    @classmethod
    def configure(cls, branch: Branch, given: Mapping[str, Any]) -> list[Branch]:
        first_layer = {**given, "patch": given.get("patch", ())[:1]}
        sizes = cls.patch_and_block(branch.size, first_layer)
        atoms = {"atoms": given.get("atoms") or USUAL_ATOMS}
        return super().configure(branch, {**given, **sizes, **atoms})

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        cells = cell_count(branch.size, branch.settings)
        return [counts_view("patches", cells, 2 * branch.settings.atoms, LEVELS)]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        settings = branch.settings
        layer = learn_atoms(examples.images, settings.patch[0], settings.atoms, context.seed)
        return cls(branch, layer_arrays({"patches": [layer]}))

    @cached_property
    def _taps(self) -> Taps:
        return make_taps(*self.banks["patches"][0], factorize=False)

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

    def respond(self, images: Array) -> _Responses:
        gains = contrast_gains(images, self.branch.settings.patch[0])
        return _Responses(to_bundles(images), to_bundles(gains), {})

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

    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        rectified = torch_rectified(images, layers_in(constants, "patches")[0], THRESHOLD)
        sums = (constants["shares"] @ rectified.transpose(1, 2)).flatten(1)
        return [(sums * (LEVELS / sums.amax(dim=1, keepdim=True).clamp(1e-20))).round()]
