"""The presets: ready-made settings for the data sets of the papers."""

from typing import Any

_CIFAR = dict(
    size=32,
    gray=False,
    num_filters=(27, 8),
    patch=5,
    block=8,
    overlap=0.5,
    pyramid=(4, 2, 1),
    reduce=100,
)

PRESETS: dict[str, dict[str, Any]] = {
    "digits": dict(size=28, gray=True, num_filters=(9, 8), patch=7, block=7, overlap=0.5),
    "faces": dict(
        size=64, gray=True, contrast="unit", num_filters=(9, 8), patch=5, block=7, overlap=0
    ),
    "textures": dict(size=64, gray=True, num_filters=(8, 8), patch=5, block=64),
    "cifar10": _CIFAR,
    "objects": dict(
        _CIFAR,
        branch=[
            "net=pcanet:atoms=512",
            "net=patches:patch=3",
            "net=patches:atoms=512:size=16:block=4:pyramid=2,1",
        ],
        pyramid=(4,),
        augment="mirror",
        head="attn",
        fusion="mean",
        learning_rate=0.012,
    ),
}
