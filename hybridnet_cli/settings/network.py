"""Settings of PCANet, TFNet and HybridNet."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.fields import (
    FRACTION,
    SIZE,
    Settings,
    Size,
    choice,
    listed,
    setting,
    show_size,
    whole,
)

VIEWS = {"hybrid": ("pca", "tensor"), "pcanet": ("pca",), "tfnet": ("tensor",)}
MOST_BITS = 16


@dataclass(frozen=True)
class NetworkSettings(Settings):
    net: str = setting(choice(*VIEWS), "Both views, the PCA view or the tensor view.", "hybrid")
    num_filters: tuple[int, ...] = setting(listed(whole(1)), "Filters in each layer.")
    patch: tuple[Size, ...] = setting(listed(SIZE), "Filter size in each layer, or one for all.")
    block: Size = setting(SIZE, "Size of the blocks in which codes are counted.")
    overlap: float = setting(FRACTION, "How far neighbouring blocks overlap.", 0.5)
    pyramid: tuple[int, ...] = setting(
        listed(whole(1), empty=True), "Pool blocks over these grids, such as 4,2,1, or none.", ()
    )
    reduce: int = setting(whole(0), "Principal components a cell; 0 keeps the counts.", 0)

    @classmethod
    def for_images(cls, shape: tuple[int, int, int], given: Mapping[str, Any]) -> Self:
        """The given settings, completed and checked for images of shape C×H×W."""
        channels, height, width = shape
        side = 5 if min(height, width) >= 16 else 3
        chosen: dict[str, Any] = {"patch": ((min(side, height), min(side, width)),)} | cls.own(
            given
        )
        patches = chosen["patch"]
        depth = len(chosen.get("num_filters", patches if len(patches) > 1 else range(2)))
        chosen["patch"] = patches = patches * depth if len(patches) == 1 else patches
        chosen.setdefault("block", tuple(min(n, max(4, round(n / 4))) for n in (height, width)))
        usual = [min(8, max(1, rows * columns - 1)) for rows, columns in patches]
        if channels > 1 and depth > 1:
            usual[0] *= 2
        chosen.setdefault("num_filters", usual)
        settings = cls(**chosen)
        settings._check(shape)
        return settings

    def _check(self, shape: tuple[int, int, int]) -> None:
        channels, size = shape[0], shape[1:]
        if len(self.patch) != len(self.num_filters):
            raise SettingsError(
                f"--patch lists {len(self.patch)} layers and --num-filters "
                f"{len(self.num_filters)}; give one entry a layer in each"
            )
        for name, window in [("block", self.block), *(("patch", each) for each in self.patch)][
            ::-1
        ]:
            if window[0] > size[0] or window[1] > size[1]:
                raise SettingsError(
                    f"a {name} of {show_size(window)} is larger than the {show_size(size)} "
                    f"images; lower --{name} or raise --size"
                )
        for layer, (count, patch) in enumerate(zip(self.num_filters, self.patch, strict=True)):
            # Centring a patch costs the PCA view one dimension a channel.
            most = (channels if layer == 0 else 1) * (patch[0] * patch[1] - ("pca" in self.views))
            if count > most:
                raise SettingsError(
                    f"layer {layer + 1} asks for {count} filters, but a {show_size(patch)} patch "
                    f"allows {most}; lower --num-filters or raise --patch"
                )
        if self.num_filters[-1] > MOST_BITS:
            raise SettingsError(
                f"each filter of the last layer doubles the features, so it may have {MOST_BITS} "
                f"at most, not {self.num_filters[-1]}; lower the last entry of --num-filters"
            )

    @property
    def views(self) -> tuple[str, ...]:
        return VIEWS[self.net]
