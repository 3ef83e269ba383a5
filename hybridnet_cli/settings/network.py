"""The flags that shape an extractor of filters."""

from dataclasses import dataclass

from hybridnet_cli.settings.families import FILTER_NETS
from hybridnet_cli.settings.fields import (
    FRACTION,
    PATH,
    SIZE,
    Settings,
    Size,
    choice,
    listed,
    repeated,
    setting,
    whole,
)

AUGMENTS = ("mirror", "shift", "zoom", "turn")


@dataclass(frozen=True)
class NetworkSettings(Settings):
    net: str = setting(
        choice(*FILTER_NETS), "The kind of features; hybrid is pcanet and tfnet together.", "hybrid"
    )
    num_filters: tuple[int, ...] = setting(listed(whole(1)), "Filters in each layer.")
    patch: tuple[Size, ...] = setting(listed(SIZE), "Filter size in each layer, or one for all.")
    block: Size = setting(SIZE, "Size of the blocks in which codes are counted.")
    overlap: float = setting(FRACTION, "How far neighbouring blocks overlap.", 0.5)
    pyramid: tuple[int, ...] = setting(
        listed(whole(1), empty=True), "Pool blocks over these grids, such as 4,2,1, or none.", ()
    )
    smooth: int = setting(whole(1), "Average the maps between layers over N×N pixels.", 1)
    atoms: int = setting(
        whole(0, 2**14), "Also measure how strongly this many typical patches occur.", 0
    )


def branch_pairs(text: str) -> dict[str, str]:
    """The text of a --branch, such as `size=32:num-filters=8,8`, as names and unparsed values."""
    pairs = (pair.partition("=") for pair in text.split(":") if pair)
    return {name.strip().replace("-", "_"): value for name, _, value in pairs}


@dataclass(frozen=True)
class BlendSettings(Settings):
    branch: tuple[str, ...] = setting(
        repeated("NAME=VALUE:..."),
        "One of several networks side by side, by what sets it apart, such as size=32:block=16. "
        "May be repeated.",
        (),
    )
    pretrained: tuple[str, ...] = setting(
        listed(PATH, empty=True)._replace(metavar="NAME,..."),
        "Also use a pretrained network: slower, but often more accurate. Try dinov2-small. "
        "(resnet18 is quicker, and suits inspection.) NAME may also be another ResNet, ViT or "
        "DINOv2 of the Hugging Face hub, or a folder of one.",
        (),
    )
    augment: tuple[str, ...] = setting(
        listed(choice(*AUGMENTS), empty=True),
        "Also train on, and average over, such copies of each image; or none.",
        (),
    )
    reduce: int = setting(
        whole(0),
        "Keep this many principal components of each image region; 0 keeps all features.",
        0,
    )
