"""What the hybrid networks and the patch view share: filter banks and blocks."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.families.layers import Layer, layers_in
from hybridnet_cli.features.families.pooling import Pooling
from hybridnet_cli.kernels.convolve import Taps, bundled, convolve, taps_of, unbundled
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size, show_size


class PooledFamily(Family):
    """A family of convolution filters whose responses are pooled over blocks."""

    @staticmethod
    def patch_and_block(size: Size, given: Mapping[str, Any]) -> dict[str, Any]:
        """These two settings as given, or else as suits the size of the images."""
        side = 5 if min(size) >= 16 else 3
        patches = given.get("patch") or ((min(side, size[0]), min(side, size[1])),)
        block = given.get("block") or tuple(min(n, max(4, round(n / 4))) for n in size)
        for name, window in [*(("patch", each) for each in patches), ("block", block)]:
            if window[0] > size[0] or window[1] > size[1]:
                raise SettingsError(
                    f"a {name} of {show_size(window)} is larger than the {show_size(size)} "
                    f"images; lower --{name} or raise --size"
                )
        return {"patch": patches, "block": block}

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        unpooled = replace(branch.settings, block=(1, 1), overlap=0, pyramid=())
        return replace(super().before_pooling(branch), settings=unpooled)

    @cached_property
    def pooling(self) -> Pooling:
        return Pooling.over(self.branch.size, self.branch.settings)

    @cached_property
    def banks(self) -> dict[str, list[Layer]]:
        """By view, then layer."""
        return {view.name: layers_in(self.arrays, view.name) for view in self.views}

    def coverage(self) -> Array:
        return self.pooling.shares(self.branch.size).reshape(-1, *self.branch.size)

    def filter_banks(self) -> dict[str, list[Array]]:
        return {view: [bank.weights for bank in layers] for view, layers in self.banks.items()}

    def first_maps(self, image: Array) -> dict[str, Array]:
        return {
            view: maps_after(image, [taps_of(*layers[0], separate=False)])
            for view, layers in self.banks.items()
        }


def maps_after(images: Array, layers: list[Taps]) -> Array:
    """Images after some layers, each map as an image of its own."""
    maps = unbundled(reduce(convolve, layers, bundled(images)), len(images))
    return maps.reshape(-1, *maps.shape[2:])
