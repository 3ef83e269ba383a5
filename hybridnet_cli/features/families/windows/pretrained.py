"""Windows over two middle layers of a pretrained network."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import unquote

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.data.resampling import resampling_matrix, resampling_tensor
from hybridnet_cli.features.families.backbone.family import TRANSFORMER_SIDE, BackboneSettings
from hybridnet_cli.features.families.backbone.weights import (
    PretrainedFamily,
    as_rgb,
    named_checkpoint,
    stored_arrays,
)
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.families.windows.family import (
    BORDER,
    Windows,
    WindowSettings,
    places_along,
)
from hybridnet_cli.features.families.windows.oddness import Oddness
from hybridnet_cli.runtime.arrays import Array, like, namespace
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.fields import same_setting

RANGE_PIXELS = 10_000  # of each image, to settle what is black and white


@dataclass(frozen=True)
class BackboneWindowSettings(WindowSettings):
    model: str = same_setting(BackboneSettings, "model")
    architecture: str = same_setting(BackboneSettings, "architecture")
    checksum: str = same_setting(BackboneSettings, "checksum")


class BackboneWindows(PretrainedFamily, Windows):
    settings_class = BackboneWindowSettings
    view_name = "windows"

    @property
    def block(self) -> int:
        """A transformer's time grows with the square of the pixels that it sees at once."""
        resnet = self.branch.settings.architecture == "resnet"
        return super().block if resnet else TRANSFORMER_SIDE - 2 * BORDER

    @classmethod
    def configure(cls, branch: Branch, given: Mapping[str, Any]) -> list[Branch]:
        model = named_checkpoint(branch.net, given)
        from_model = {"architecture": model.config["model_type"], "checksum": model.checksum}
        return super().configure(branch, {**given, **from_model})

    @classmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        pixels = [image.ravel()[sample(image.size, RANGE_PIXELS, seed)] for image in images]
        return stored_arrays("windows", unquote(branch.settings.model), np.concatenate(pixels))

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        network, size, xp = constants["network"], image.shape[1:], namespace(image)
        if patch := network.architecture.config.get("patch_size"):
            # A transformer would drop what does not fill a patch.
            image = _resized(image, [patch * _patches(side, patch) for side in size])
        layers = network.layers(as_rgb(image[None], constants["windows/range"]))
        wanted, grid = network.architecture.middle_layers, list(map(places_along, size))
        computed = [maps[0] for maps, _ in islice(layers, wanted[-1])]
        resized = [_resized(xp.moveaxis(computed[layer - 1], 2, 0), grid) for layer in wanted]
        return xp.concatenate([xp.moveaxis(planes, 0, 2) for planes in resized], axis=2)

    def described(self, means: Any) -> Any:
        return means


class BackboneOddness(Oddness, BackboneWindows):
    axes, remembered, oddest = 128, 8192, 24  # A fault shows in more of its wide windows.


def _patches(side: Any, patch: int) -> Any:
    """round(side / patch), and at least 1, in whole numbers so that it can be exported."""
    rounded = (2 * side + patch - 1 + side // patch % 2) // (2 * patch)  # A half goes to even.
    if isinstance(side, int):
        return max(1, rounded)
    import torch

    return torch.sym_max(1, rounded)


def _resized(planes: Any, size: list[int]) -> Any:
    exporting = namespace(planes) is not np and namespace(planes).compiler.is_exporting()
    for side in size:
        if exporting:
            planes = resampling_tensor(planes.shape[1], side) @ planes
        elif planes.shape[1] != side:
            planes = like(planes, resampling_matrix(planes.shape[1], side)) @ planes
        planes = planes.swapaxes(1, 2)
        planes = np.ascontiguousarray(planes) if isinstance(planes, np.ndarray) else planes
    return planes
