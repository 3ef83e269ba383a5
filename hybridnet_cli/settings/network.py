"""Settings of the features: the networks of filters, and how they are combined."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hybridnet_cli.settings.encoder import EncoderSettings
from hybridnet_cli.settings.families import FAMILIES, FILTER_NETS
from hybridnet_cli.settings.fields import (
    FRACTION,
    PATH,
    SIZE,
    Settings,
    Size,
    choice,
    integer,
    listed,
    repeated,
    setting,
)
from hybridnet_cli.settings.images import ImageSettings

AUGMENTS = ("mirror", "shift", "zoom", "turn")
NET_HELP = "The kind of features; hybrid is pcanet and tfnet together."


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """The shape of one network of filters."""

    net: str = setting(choice(*FILTER_NETS), NET_HELP, "hybrid")
    num_filters: tuple[int, ...] = setting(listed(integer(1)), "How many filters each layer has.")
    patch: tuple[Size, ...] = setting(
        listed(SIZE), "The size of the filters in each layer, or one size for all."
    )
    block: Size = setting(SIZE, "The size of the blocks in which codes are counted.")
    overlap: float = setting(FRACTION, "How far neighbouring blocks overlap.", 0.5)
    pyramid: tuple[int, ...] = setting(
        listed(integer(1), empty=True),
        "Pool the blocks over these grids, such as 4,2,1, or none.",
        (),
    )
    smooth: int = setting(integer(1), "Average the maps between layers over N×N pixels.", 1)
    atoms: int = setting(
        integer(0, 2**14), "Also measure how strongly this many typical patches occur.", 0
    )


@dataclass(frozen=True)
class NetChoice(Settings):
    """The --net of `run`, which may name filters or an encoder."""

    net: str = setting(choice(*FAMILIES), NET_HELP, "hybrid")


@dataclass(frozen=True)
class PretrainedSettings(Settings):
    """The pretrained networks to use."""

    pretrained: tuple[str, ...] = setting(
        listed(PATH, empty=True)._replace(metavar="NAME,..."),
        "Also use a pretrained network, which is slower but often more accurate. Try dinov2-small, "
        "or the quicker resnet18 for inspection. NAME may also be another ResNet, ViT or DINOv2 "
        "on the Hugging Face hub, or a folder that holds one.",
        (),
    )


@dataclass(frozen=True)
class BlendSettings(PretrainedSettings):
    """The networks that work side by side, and what is done with their features."""

    branch: tuple[str, ...] = setting(
        repeated("NAME=VALUE:..."),
        "Add a network with these settings, such as size=32:block=16. Repeat it to use several "
        "networks side by side.",
        (),
    )
    augment: tuple[str, ...] = setting(
        listed(choice(*AUGMENTS), empty=True),
        "Also train on such copies of each image, and average the predictions over them.",
        (),
    )
    reduce: int = setting(
        integer(0),
        "Keep this many principal components of each image region; 0 keeps all features.",
        0,
    )


@dataclass(frozen=True)
class EffortSettings(Settings):
    """How many of the candidate views are weighed."""

    effort: int | None = setting(
        integer(0),
        "Try only the first N kinds of features (views). Fewer are quicker, and may be less "
        "accurate. In run, 0 takes a single network, as a preset or a network's flag does. "
        "[default: all]",
    )


@dataclass(frozen=True)
class FeatureOptions:
    """Everything that a user has said about the features."""

    image: ImageSettings = field(default_factory=ImageSettings)
    blend: BlendSettings = field(default_factory=BlendSettings)
    # The settings of `NetworkSettings` that hold for every branch. Each family chooses the others.
    network: Mapping[str, Any] = field(default_factory=dict)
    effort: int | None = None
    encoder: EncoderSettings | None = None  # if the features are those of an encoder

    @property
    def weighs_views(self) -> bool:
        """Whether the candidate views are weighed, as they are unless one network is described."""
        if self.encoder:
            return False
        if self.effort is not None:
            return self.effort > 0
        describes_network = any(name != "net" for name in self.network)
        return not describes_network and not self.blend.branch


def branch_pairs(text: str) -> dict[str, str]:
    """Split the text of a --branch, such as `size=32:num-filters=8,8`, into names and values."""
    values = {}
    for pair in filter(None, text.split(":")):
        name, _, value = pair.partition("=")
        values[name.strip().replace("-", "_")] = value
    return values
