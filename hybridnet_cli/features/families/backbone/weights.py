"""What families that use a pretrained network share: keeping its weights, and feeding it."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.backbone.hub import Checkpoint, checkpoint
from hybridnet_cli.runtime.arrays import PRETRAINED, Array, like

OUTLIERS = 0.001  # Of pixels that do not run from 0 to 1, this share at each end is clipped.


def quoted(name: str) -> str:
    """A model's name as a branch holds it."""
    return quote(name, "/~ ")


def named_checkpoint(net: str, given: Mapping[str, Any]) -> Checkpoint:
    if "model" not in given:
        raise SettingsError(f"a branch with net={net} needs a model, as in model=resnet18")
    return checkpoint(unquote(given["model"]))


def stored_arrays(view: str, name: str, pixels: Array) -> dict[str, Array]:
    """A model's arrays, and the values of these pixels that it is to see as black and as white."""
    arrays = {view + PRETRAINED + key: each for key, each in checkpoint(name).arrays().items()}
    return arrays | {f"{view}/range": _pixel_range(pixels)}


def built(view: str, name: str, arrays: Mapping[str, Array]) -> Any:
    """The `Network` of what `stored_arrays` gave."""
    from hybridnet_cli.features.families.backbone.network import Network

    start = view + PRETRAINED
    return Network(
        name, {k.removeprefix(start): v for k, v in arrays.items() if k.startswith(start)}
    )


def _pixel_range(images: Array) -> Array:
    if images.min() >= 0 and 0.25 < images.max() <= 1.001:
        return np.array([0, 1], np.float32)
    low, high = np.quantile(images, [OUTLIERS, 1 - OUTLIERS])
    return np.array([low, high if high > low else low + 1], np.float32)


def as_rgb(images: Any, limits: Any) -> Any:
    """Tensors N×C×H×W as three channels from 0 to 1. More bands are averaged in three groups."""
    channels = images.shape[1]
    if channels not in (1, 3):
        groups = np.arange(max(3, channels)) * 3 // max(3, channels) == np.arange(3)[:, None]
        mixing = groups if channels > 3 else np.array([[1, 0], [0, 1], [1, 1]])
        shares = like(images, mixing / mixing.sum(axis=1, keepdims=True))
        images = (shares @ images.flatten(2)).unflatten(2, images.shape[2:])
    return ((images - limits[0]) / (limits[1] - limits[0])).clamp(0, 1).expand(-1, 3, -1, -1)
