"""What families that use a pretrained network share: keeping its weights, and feeding it."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from threading import Lock
from typing import Any, ClassVar
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

import numpy as np

from hybridnet_cli.errors import HybridNetError, SettingsError, require_extra
from hybridnet_cli.features.families.backbone.architectures import Architecture, ResNet, Transformer
from hybridnet_cli.features.families.backbone.hub import Checkpoint, checkpoint
from hybridnet_cli.features.families.base import Family
from hybridnet_cli.runtime.arrays import PRETRAINED, Array, like, namespace

LOCAL = "local"  # what a file calls a network that came from a folder
OUTLIERS = 0.001  # Of pixels that do not run from 0 to 1, this share at each end is clipped.

_networks: WeakValueDictionary[tuple[str, bytes], Any] = WeakValueDictionary()
_building = Lock()


def quoted(name: str) -> str:
    """A model's name as a branch holds it."""
    return quote(name, "/~ ")


def named_checkpoint(net: str, given: Mapping[str, Any]) -> Checkpoint:
    if "model" not in given:
        raise SettingsError(f"a branch with net={net} needs a model, as in model=resnet18")
    return checkpoint(unquote(given["model"]))


def stored_arrays(view: str, name: str, pixels: Array) -> dict[str, Array]:
    """A model's arrays, and the values of these pixels that it is to see as black and as white."""
    arrays = {view + PRETRAINED + key: array for key, array in checkpoint(name).arrays().items()}
    return arrays | {f"{view}/range": _pixel_range(pixels)}


class PretrainedFamily(Family):
    """A family whose arrays include what `stored_arrays` gave."""

    view_name: ClassVar[str]
    pretrained = True

    @classmethod
    def stored_settings(cls, settings: Any) -> dict[str, Any]:
        """A file never holds the path of a model's folder."""
        local = Checkpoint(unquote(settings.model)).folder
        return asdict(settings) | ({"model": LOCAL} if local else {})

    def architecture(self) -> Architecture:
        start = self.view_name + PRETRAINED
        arrays = {k.removeprefix(start): v for k, v in self.arrays.items() if k.startswith(start)}
        config = json.loads(arrays["config"].tobytes())
        kind = ResNet if config["model_type"] == "resnet" else Transformer
        name = unquote(self.branch.settings.model)
        name = "the pretrained network" if name == LOCAL else name
        try:
            return kind(name, config, arrays)
        except (ValueError, TypeError, IndexError) as error:
            raise HybridNetError(f"{name}: its weights do not fit its config ({error})") from None

    @cached_property
    def network(self) -> Any:
        """On the CPU. Branches and threads share it for as long as any of them is in use."""
        require_extra("pretrained", "a pretrained network")
        from hybridnet_cli.features.families.backbone.onnx_network import OnnxNetwork

        config = self.arrays[f"{self.view_name}{PRETRAINED}config"].tobytes()
        key = self.branch.settings.checksum, config
        with _building:
            return _networks.get(key) or _networks.setdefault(key, OnnxNetwork(self.architecture()))

    @property
    def constants(self) -> Mapping[str, Any]:
        return self.arrays | {"network": self.network}

    def torch_constants(self) -> dict[str, Any]:
        from hybridnet_cli.features.families.backbone.torch_network import TorchNetwork

        learned = {name: array for name, array in self.arrays.items() if PRETRAINED not in name}
        return learned | {"network": TorchNetwork(self.architecture())}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "network"}


def _pixel_range(images: Array) -> Array:
    if images.min() >= 0 and 0.25 < images.max() <= 1.001:
        return np.array([0, 1], np.float32)
    low, high = np.quantile(images, [OUTLIERS, 1 - OUTLIERS])
    return np.array([low, high if high > low else low + 1], np.float32)


def as_rgb(images: Any, limits: Any) -> Any:
    """Images N×C×H×W as three channels from 0 to 1. More bands are averaged in three groups."""
    channels = images.shape[1]
    if channels not in (1, 3):
        groups = np.arange(max(3, channels)) * 3 // max(3, channels) == np.arange(3)[:, None]
        mixing = groups if channels > 3 else np.array([[1, 0], [0, 1], [1, 1]])
        shares = like(images, mixing / mixing.sum(axis=1, keepdims=True))
        images = (shares @ images.swapaxes(1, 2)).swapaxes(1, 2)
    scaled = ((images - limits[0]) / (limits[1] - limits[0])).clip(0, 1)
    return namespace(images).concatenate([scaled] * 3, axis=1) if channels == 1 else scaled
