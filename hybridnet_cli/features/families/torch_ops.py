"""The pieces of torch that families share."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, unfold

from hybridnet_cli.runtime.arrays import Array, rows_within

UNFOLDED_BYTES = 2**28


class FamilyModule(nn.Module):
    """A family's `torch_views`, with its constants as buffers."""

    def __init__(
        self,
        views: Callable[[Tensor, Mapping[str, Tensor]], list[Tensor]],
        constants: Mapping[str, Array],
    ) -> None:
        super().__init__()
        self.views = views
        for name, array in constants.items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.views(images, dict(self.named_buffers()))


def correlate(maps: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Zero-padded correlation of maps N×C×H×W with filters L×C×h×w. Gives N × L × pixels.

    It is a matrix product over unfolded patches. For a convolution cuDNN may choose Winograd or
    FFTs, whose rounding would set bits on flat ground.
    """
    rows, columns = weights.shape[2:]
    padded = pad(maps, (columns // 2, (columns - 1) // 2, rows // 2, (rows - 1) // 2))
    at_once = rows_within(UNFOLDED_BYTES, maps[0].nbytes * rows * columns, len(maps))
    patches = (unfold(some, (rows, columns)) for some in padded.split(at_once))
    return torch.cat([weights.flatten(1) @ some + bias[:, None] for some in patches])
