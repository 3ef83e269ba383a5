"""Windows over two middle layers of a pretrained network."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import unquote

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.data.resampling import resampling_matrix, resampling_tensor
from hybridnet_cli.errors import HybridNetError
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
from hybridnet_cli.runtime.arrays import PRETRAINED, Array, like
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
        found = {"architecture": model.config["model_type"], "checksum": model.checksum}
        return super().configure(branch, {**given, **found})

    @classmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        pixels = [each.ravel()[sample(each.size, RANGE_PIXELS, seed)] for each in images]
        return stored_arrays("windows", unquote(branch.settings.model), np.concatenate(pixels))

    def torch_constants(self) -> dict[str, Any]:
        own = {k: v for k, v in self.arrays.items() if PRETRAINED not in k}
        return own | {"network": self.new_network()}

    @property
    def constants(self) -> Mapping[str, Any]:
        return self.arrays | {"network": self.network}

    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        import torch

        from hybridnet_cli.runtime.devices import using_torch

        if isinstance(image, np.ndarray):
            own = {"windows/range": torch.tensor(constants["windows/range"])}
            with using_torch(), torch.inference_mode():
                return self.maps_of(torch.tensor(image), {**constants, **own}).numpy()
        network, size = constants["network"], image.shape[1:]
        if torch.compiler.is_exporting() and network.model.config.model_type.endswith("registers"):
            # transformers would fix the graph to the one size that is traced.
            raise HybridNetError(
                "a DINOv2 with registers that reads windows cannot be exported; train with "
                "--pretrained dinov2-small"
            )
        if not network.convolutional:  # It would drop what does not fill a patch.
            patch = network.model.config.patch_size
            image = _resized(image, [patch * _patches(side, patch) for side in size])
        layers = network.layers(as_rgb(image[None], constants["windows/range"]))
        chosen = list(islice(layers, network.middle_layers[-1]))
        grid = list(map(places_along, size))
        maps = [_resized(chosen[n - 1][0][0].permute(2, 0, 1), grid) for n in network.middle_layers]
        return torch.cat(maps).permute(1, 2, 0).contiguous()

    def described(self, means: Any) -> Any:
        return means


class BackboneOddness(Oddness, BackboneWindows):
    axes, remembered, oddest = 128, 8192, 24  # A fault shows in more of its wide windows.


def _patches(side: Any, patch: int) -> Any:
    """round(side / patch), and at least 1, in whole numbers so that it can be exported."""
    import torch

    # A half is rounded to the even number.
    return torch.sym_max(1, (2 * side + patch - 1 + side // patch % 2) // (2 * patch))


def _resized(planes: Any, size: list[int]) -> Any:
    import torch

    for side in size:
        if torch.compiler.is_exporting():
            planes = resampling_tensor(planes.shape[1], side) @ planes
        elif planes.shape[1] != side:
            planes = like(planes, resampling_matrix(planes.shape[1], side)) @ planes
        planes = planes.transpose(1, 2)
    return planes
