"""Windows over two middle layers of a pretrained network."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.data.resampling import resampling_matrix, resampling_tensor
from hybridnet_cli.features.families.backbone.family import TRANSFORMER_SIDE, BackboneSettings
from hybridnet_cli.features.families.backbone.weights import (
    PretrainedFamily,
    as_rgb,
    checkpoint_for,
)
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.families.windows.anomaly import AnomalyScore
from hybridnet_cli.features.families.windows.family import BORDER, Windows, WindowSettings, map_side
from hybridnet_cli.runtime.arrays import Array, constant_like, namespace
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.fields import same_setting

SAMPLED_PIXELS = 10_000  # This many pixels of each image settle what counts as black and white.


@dataclass(frozen=True)
class BackboneWindowSettings(WindowSettings):
    """The settings of windows over a pretrained network."""

    model: str = same_setting(BackboneSettings, "model")
    architecture: str = same_setting(BackboneSettings, "architecture")
    checksum: str = same_setting(BackboneSettings, "checksum")


class BackboneWindows(PretrainedFamily, Windows):
    """The window family whose maps are two middle layers of a pretrained network."""

    settings_class = BackboneWindowSettings
    view_name = "windows"

    @property
    def block_side(self) -> int:
        if self.branch.settings.architecture == "resnet":
            return super().block_side
        # A transformer's time grows with the square of the pixels that it sees at once.
        return TRANSFORMER_SIDE - 2 * BORDER

    @classmethod
    def configure(cls, branch: Branch, options: Mapping[str, Any]) -> list[Branch]:
        options = dict(options)
        model = checkpoint_for(branch.net, options)
        options["architecture"] = model.config["model_type"]
        options["checksum"] = model.checksum
        return super().configure(branch, options)

    @classmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        pixels = [image.ravel()[sample(image.size, SAMPLED_PIXELS, seed)] for image in images]
        return cls.pretrained_arrays(branch.settings, np.concatenate(pixels))

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        xp = namespace(image)
        network = constants["network"]
        size = image.shape[1:]
        patch = network.architecture.config.get("patch_size")
        if patch:  # A transformer would drop the pixels that do not fill a patch.
            image = _resize(image, [patch * _patch_count(side, patch) for side in size])

        layers = network.layers(as_rgb(image[None], constants["windows/range"]))
        middle_layers = network.architecture.middle_layers
        outputs = [maps[0] for maps, _ in islice(layers, middle_layers[-1])]

        map_size = [map_side(side) for side in size]
        resized = []
        for layer in middle_layers:
            channels_first = xp.moveaxis(outputs[layer - 1], 2, 0)
            resized.append(xp.moveaxis(_resize(channels_first, map_size), 0, 2))
        return xp.concatenate(resized, axis=2)

    def describe_windows(self, means: Any) -> Any:
        return means


class BackboneAnomalyScore(AnomalyScore, BackboneWindows):
    """The anomaly score over the windows of a pretrained network."""

    axis_count = 128
    memory_size = 8192
    scored_windows = 24  # A network sees further around each window, so a fault shows in more.


def _patch_count(side: Any, patch: int) -> Any:
    """Return round(side / patch), and at least 1, by integer arithmetic that can be exported."""
    parity = side // patch % 2  # This rounds a half to the even number, as `round` does.
    rounded = (2 * side + patch - 1 + parity) // (2 * patch)
    if isinstance(side, int):
        return max(1, rounded)

    import torch

    return torch.sym_max(1, rounded)


def _resize(planes: Any, size: list[int]) -> Any:
    """Resample an array or a tensor C×H×W. In an export, its sides may be symbolic."""
    is_array = isinstance(planes, np.ndarray)
    is_exporting = not is_array and namespace(planes).compiler.is_exporting()
    for side in size:  # Each pass resamples axis 1, and then swaps it with axis 2.
        if is_exporting:
            planes = resampling_tensor(planes.shape[1], side) @ planes
        elif planes.shape[1] != side:
            planes = constant_like(planes, resampling_matrix(planes.shape[1], side)) @ planes
        planes = planes.swapaxes(1, 2)
        if is_array:
            planes = np.ascontiguousarray(planes)
    return planes
