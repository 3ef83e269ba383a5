"""What the hybrid networks and the patch view share: filter banks, blocks and their candidates."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, ClassVar

from hybridnet_cli.data.preprocessing import USUAL_AREA, within_area
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.base import Branch, Candidate, Family, SearchScope
from hybridnet_cli.features.families.layers import Layer, layers_in
from hybridnet_cli.features.families.pooling import Pooling
from hybridnet_cli.kernels.convolve import Taps, bundled, convolve, taps_of, unbundled
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size, show_size

LEAST_BLOCK = 6  # Smaller blocks cost most, and hold too few pixels for a histogram.
LEAST_HALF = 14  # The search does not halve images to a shorter side than this.


class PooledFamily(Family):
    """A family of convolution filters whose responses are pooled over blocks."""

    # Each rank in the search, its filter settings, and the blocks a side to try with them.
    search_plan: ClassVar[list[tuple[int, dict[str, Any], tuple[int, ...]]]]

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
    def candidates(cls, scope: SearchScope) -> Iterator[Candidate]:
        for rank, filters, grids in cls.search_plan:
            size = within_area(scope.size, USUAL_AREA)
            if filters.get("size") == "half":
                size = size[0] // 2, size[1] // 2
                if min(size) < LEAST_HALF:
                    continue
            if size != scope.size:
                filters = filters | {"size": show_size(size)}
            for grid in grids:
                block = tuple(min(side, max(LEAST_BLOCK, side // grid)) for side in size)
                pooling: dict[str, Any] = {"block": show_size(block)}
                if grid == 8:
                    if max(size) < grid * LEAST_BLOCK:
                        continue
                    pooling["overlap"] = 0
                elif grid == 4 and scope.many_images:  # A pyramid has fewer cells to store.
                    pooling["pyramid"] = "4,2,1"
                yield Candidate(rank, filters | pooling)

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        unpooled = replace(branch.settings, block=(1, 1), overlap=0, pyramid=())
        return replace(branch, settings=unpooled, weight=1)

    @abstractmethod
    def pool(self, responses: Any, out: Array, spans: Sequence[slice]) -> None: ...

    def transform(self, images: Array, out: Array, spans: Sequence[slice]) -> None:
        self.pool(self.respond(images), out, spans)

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
