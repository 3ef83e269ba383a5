"""The weights and the input of a pretrained network, for the families that use one."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from threading import Lock
from typing import Any, ClassVar
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

import numpy as np

from hybridnet_cli.errors import SettingsError, require_extra
from hybridnet_cli.features.families.backbone.architectures import Architecture, build_architecture
from hybridnet_cli.features.families.backbone.hub import LOCAL_NAME, Checkpoint, open_checkpoint
from hybridnet_cli.features.families.base import Family
from hybridnet_cli.runtime.arrays import PRETRAINED_MARK, Array, constant_like, namespace

# Of pixels that do not run from 0 to 1, this fraction at each end is clipped, so that a few
# outliers do not squeeze the range of all the others.
CLIPPED_FRACTION = 0.001

# The networks that are in use, by their checksum and config.
_networks: WeakValueDictionary[tuple[str, bytes], Any] = WeakValueDictionary()
_networks_lock = Lock()


def quote_model_name(name: str) -> str:
    """Return a model's name as a branch holds it, with colons and the like escaped."""
    return quote(name, safe="/~ ")


def checkpoint_for(net: str, options: Mapping[str, Any]) -> Checkpoint:
    """Return the model that a branch's settings name."""
    if "model" not in options:
        raise SettingsError(f"a branch with net={net} needs a model, as in model=resnet18")
    return open_checkpoint(unquote(options["model"]))


class PretrainedFamily(Family):
    """A family that keeps a pretrained network among its arrays."""

    view_name: ClassVar[str]
    pretrained = True

    @classmethod
    def pretrained_arrays(cls, settings: Any, pixels: Array) -> dict[str, Array]:
        """Return the model's arrays, and the values of these pixels to show as black and white."""
        checkpoint = open_checkpoint(unquote(settings.model))
        prefix = cls.view_name + PRETRAINED_MARK
        arrays = {prefix + name: array for name, array in checkpoint.arrays().items()}
        arrays[f"{cls.view_name}/range"] = _pixel_range(pixels)
        return arrays

    @classmethod
    def stored_settings(cls, settings: Any) -> dict[str, Any]:
        """Return the settings without the path of a model's folder, which no file may hold."""
        stored = asdict(settings)
        if Checkpoint(unquote(settings.model)).folder:
            stored["model"] = LOCAL_NAME
        return stored

    def architecture(self) -> Architecture:
        """Build the network from this family's arrays."""
        prefix = self.view_name + PRETRAINED_MARK
        arrays = {
            name.removeprefix(prefix): array
            for name, array in self.arrays.items()
            if name.startswith(prefix)
        }
        config = json.loads(arrays["config"].tobytes())

        model_name = unquote(self.branch.settings.model)
        if model_name == LOCAL_NAME:
            model_name = "the pretrained network"
        return build_architecture(model_name, config, arrays)

    @cached_property
    def network(self) -> Any:
        """The network on the CPU, which branches and threads share for as long as any uses it."""
        require_extra("pretrained", "a pretrained network")
        from hybridnet_cli.features.families.backbone.onnx_network import OnnxNetwork

        config = self.arrays[f"{self.view_name}{PRETRAINED_MARK}config"].tobytes()
        key = (self.branch.settings.checksum, config)
        with _networks_lock:
            network = _networks.get(key)
            if network is None:
                network = OnnxNetwork(self.architecture())
                _networks[key] = network
            return network

    @property
    def constants(self) -> Mapping[str, Any]:
        """The counterpart of `torch_constants` for NumPy arrays."""
        return self.arrays | {"network": self.network}

    def torch_constants(self) -> dict[str, Any]:
        from hybridnet_cli.features.families.backbone.torch_network import TorchNetwork

        learned = {
            name: array for name, array in self.arrays.items() if PRETRAINED_MARK not in name
        }
        return learned | {"network": TorchNetwork(self.architecture())}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the network out of a pickle, as it can be built again from the arrays."""
        return {name: value for name, value in vars(self).items() if name != "network"}


def _pixel_range(pixels: Array) -> Array:
    """Return the values that the network is to see as black and as white."""
    if pixels.min() >= 0 and 0.25 < pixels.max() <= 1.001:
        return np.array([0, 1], np.float32)
    black, white = np.quantile(pixels, [CLIPPED_FRACTION, 1 - CLIPPED_FRACTION])
    return np.array([black, white if white > black else black + 1], np.float32)


def as_rgb(images: Any, pixel_range: Any) -> Any:
    """Return images N×C×H×W as three channels that run from 0 to 1 over this range."""
    channels = images.shape[1]
    if channels not in (1, 3):
        mixing = constant_like(images, _mixing_matrix(channels))
        images = (mixing @ images.swapaxes(1, 2)).swapaxes(1, 2)

    black = pixel_range[0]
    white = pixel_range[1]
    scaled = ((images - black) / (white - black)).clip(0, 1)
    if channels == 1:
        return namespace(images).concatenate([scaled] * 3, axis=1)
    return scaled


def _mixing_matrix(channels: int) -> Array:
    """Return the matrix 3×C that averages channels in three groups, or adds the mean of two."""
    if channels == 2:
        members = np.array([[1, 0], [0, 1], [1, 1]])
    else:
        group_of_channel = np.arange(channels) * 3 // channels
        members = group_of_channel == np.arange(3)[:, None]
    return members / members.sum(axis=1, keepdims=True)
