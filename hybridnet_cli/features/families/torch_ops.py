"""The torch modules and operations that families share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from hybridnet_cli.runtime.arrays import batch_size_within

# The memory for the patches of one matrix product. With less, more GPU kernels have to be started.
MAX_UNFOLDED_BYTES = 2**28


class Constants(nn.Module):
    """A family's `torch_constants`, which move with this module to a device."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        super().__init__()
        for name, value in constants.items():
            if isinstance(value, nn.Module):
                self.add_module(name, value)
            else:
                self.register_buffer(name, torch.tensor(value))

    def by_name(self) -> dict[str, Any]:
        """Return the tensors and modules, on the device where they now are."""
        return dict(self.named_buffers(recurse=False)) | dict(self.named_children())


class FamilyModule(nn.Module):
    """A module that computes the views of some families, and holds the constants of each."""

    def __init__(
        self,
        compute_views: Callable[[Tensor, list[dict[str, Any]]], list[Tensor]],
        constants: Sequence[Mapping[str, Any]],
    ) -> None:
        super().__init__()
        self.compute_views = compute_views
        self.constants: Any = nn.ModuleList(map(Constants, constants))

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.compute_views(images, [module.by_name() for module in self.constants])


def pad_for_patch(maps: Tensor, patch: Sequence[int]) -> Tensor:
    """Pad maps N×C×H×W with zeros, by as much as a patch reaches beyond the pixel at its centre."""
    rows, columns = patch
    return pad(maps, (columns // 2, (columns - 1) // 2, rows // 2, (rows - 1) // 2))


def correlate(maps: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Correlate zero-padded maps N×C×H×W with filters L×C×h×w, giving N × L × pixels.

    It is a matrix product over unfolded patches. For a convolution cuDNN may choose Winograd or
    FFTs, whose rounding would set bits in flat regions.
    """
    rows, columns = weights.shape[2:]
    padded = pad_for_patch(maps, (rows, columns))
    if torch.compiler.is_exporting():  # onnxruntime's own convolution has no such rounding.
        return conv2d(padded, weights, bias).flatten(2)

    # torch's `unfold` function would start a GPU kernel for each map.
    windows = padded.unfold(2, rows, 1).unfold(3, columns, 1).permute(0, 1, 4, 5, 2, 3)
    maps_at_once = batch_size_within(MAX_UNFOLDED_BYTES, maps[0].nbytes * rows * columns, len(maps))
    filters = weights.flatten(1)
    responses = []
    for batch in windows.split(maps_at_once):
        batch_filters = filters.expand(len(batch), -1, -1)
        responses.append(bias[:, None].baddbmm(batch_filters, batch.flatten(1, 3).flatten(2)))
    return concatenate(responses)


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate tensors like `torch.cat`. If there is only one, return it without a copy."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))
