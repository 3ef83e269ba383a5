"""Settings of PCANet, TFNet and HybridNet."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.fields import (
    FRACTION,
    SIZE,
    Settings,
    Size,
    choice,
    listed,
    parse,
    repeated,
    setting,
    show_size,
    whole,
)
from hybridnet_cli.settings.general import ImageSettings

VIEWS = {
    "hybrid": ("pca", "tensor"),
    "pcanet": ("pca",),
    "tfnet": ("tensor",),
    "patches": ("patches",),
}
AUGMENTS = ("mirror", "shift", "zoom", "turn")
MOST_BITS = 16
USUAL_ATOMS = 256


@dataclass(frozen=True)
class NetworkSettings(Settings):
    net: str = setting(choice(*VIEWS), "The PCA and tensor views, or one view alone.", "hybrid")
    num_filters: tuple[int, ...] = setting(listed(whole(1)), "Filters in each layer.")
    patch: tuple[Size, ...] = setting(listed(SIZE), "Filter size in each layer, or one for all.")
    block: Size = setting(SIZE, "Size of the blocks in which codes are counted.")
    overlap: float = setting(FRACTION, "How far neighbouring blocks overlap.", 0.5)
    pyramid: tuple[int, ...] = setting(
        listed(whole(1), empty=True), "Pool blocks over these grids, such as 4,2,1, or none.", ()
    )
    smooth: int = setting(whole(1), "Average the maps between layers over N×N pixels.", 1)
    atoms: int = setting(whole(0, 2**14), "Add the patch view, with this many atoms.", 0)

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
        if settings.net == "patches":
            one = {"num_filters": (1,), "patch": patches[:1], "smooth": 1}
            settings = replace(settings, **one, atoms=settings.atoms or USUAL_ATOMS)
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
        if self.smooth > max(size):
            raise SettingsError(
                f"--smooth {self.smooth} is wider than the {show_size(size)} images"
            )
        if self.num_filters[-1] > MOST_BITS:
            raise SettingsError(
                f"each filter of the last layer doubles the features, so it may have {MOST_BITS} "
                f"at most, not {self.num_filters[-1]}; lower the last entry of --num-filters"
            )

    @property
    def views(self) -> tuple[str, ...]:
        return VIEWS[self.net]


@dataclass(frozen=True)
class Branch:
    """A network, and the size and contrast to which the working images are brought for it."""

    size: Size
    contrast: str
    network: NetworkSettings

    def text(self) -> str:
        """As --branch takes it."""
        own = (
            f"{each.name}={each.metadata['parser'].show(getattr(self.network, each.name))}"
            for each in fields(self.network)
        )
        return ":".join([f"size={show_size(self.size)}", f"contrast={self.contrast}", *own])


def setting_name(pair: str) -> str:
    """`num-filters=8,8` sets `num_filters`."""
    return pair.partition("=")[0].strip().replace("-", "_")


def branch_settings(text: str) -> dict[str, Any]:
    """`size=32:pyramid=2,1` as checked settings."""
    known = {each.name: each for each in fields(NetworkSettings)}
    known |= {
        each.name: each for each in fields(ImageSettings) if each.name in ("size", "contrast")
    }
    found = {}
    for pair in filter(None, text.split(":")):
        name, value = setting_name(pair), pair.partition("=")[2]
        if name not in known:
            raise SettingsError(f"--branch {text}: a branch takes {', '.join(known)}, not {name!r}")
        found[name] = parse(name, known[name].metadata["parser"], value)
    return found


@dataclass(frozen=True)
class BlendSettings(Settings):
    branch: tuple[str, ...] = setting(
        repeated("NAME=VALUE:..."),
        "One of several networks side by side, by what sets it apart, such as size=32:block=16. "
        "May be repeated.",
        (),
    )
    augment: tuple[str, ...] = setting(
        listed(choice(*AUGMENTS), empty=True),
        "Also train on, and average over, such copies of each image; or none.",
        (),
    )
    reduce: int = setting(whole(0), "Principal components a cell; 0 keeps the counts.", 0)


def branches_for(shape: tuple[int, int, int], given: Mapping[str, Any]) -> list[Branch]:
    """The branches that the settings ask for, over working images of shape C×H×W."""
    branches = []
    for own in map(branch_settings, given.get("branch") or [""]):
        size, contrast = own.get("size", shape[1:]), own.get("contrast", "none")
        chosen = NetworkSettings.own(given) | own
        parts = [chosen]
        if chosen.get("atoms") and chosen.get("net") != "patches":
            parts = [chosen | {"atoms": 0}, chosen | {"net": "patches"}]
        branches += [
            Branch(size, contrast, NetworkSettings.for_images((shape[0], size[0], size[1]), part))
            for part in parts
        ]
    return list(dict.fromkeys(branches))
