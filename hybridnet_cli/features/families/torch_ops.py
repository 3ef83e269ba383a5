"""The pieces of torch that families share."""

from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from hybridnet_cli.features.families.base import Family
from hybridnet_cli.runtime.arrays import rows_within

UNFOLDED_BYTES = 2**28


class Constants(nn.Module):
    """A family's `torch_constants`, which move with it to a device."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        super().__init__()
        for name, value in constants.items():
            if isinstance(value, nn.Module):
                self.add_module(name, value)
            else:
                self.register_buffer(name, torch.tensor(value))

    def by_name(self) -> dict[str, Any]:
        return dict(self.named_buffers(recurse=False)) | dict(self.named_children())


class FamilyModule(nn.Module):
    """The views of branches that share their responses."""

    def __init__(self, families: Sequence[Family]) -> None:
        super().__init__()
        self.families = families
        # Only the first needs a pretrained network, which makes the responses of all.
        self.constants: Any = nn.ModuleList(
            Constants({} if number and family.pretrained else family.torch_constants())
            for number, family in enumerate(families)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        constants = [module.by_name() for module in self.constants]
        first, views = self.families[0], list[Tensor]()
        respond = cache(lambda symmetry: first.torch_respond(symmetry(images), constants[0]))
        for family, named in zip(self.families, constants, strict=True):
            copies = [family.torch_views(respond(s), named) for s in family.branch.symmetries]
            views += [reduce(torch.add, view) for view in zip(*copies, strict=True)]
        return views


def correlate(maps: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Zero-padded correlation of maps N×C×H×W with filters L×C×h×w. Gives N × L × pixels.

    It is a matrix product over unfolded patches. For a convolution cuDNN may choose Winograd or
    FFTs, whose rounding would set bits on flat ground.
    """
    rows, columns = weights.shape[2:]
    padded = pad(maps, (columns // 2, (columns - 1) // 2, rows // 2, (rows - 1) // 2))
    if torch.compiler.is_exporting():  # onnxruntime's own convolution has no such rounding.
        return conv2d(padded, weights, bias).flatten(2)
    at_once = rows_within(UNFOLDED_BYTES, maps[0].nbytes * rows * columns, len(maps))
    # torch's `unfold` function would start a GPU kernel for each map.
    windows = padded.unfold(2, rows, 1).unfold(3, columns, 1).permute(0, 1, 4, 5, 2, 3)
    patches = (part.flatten(1, 3).flatten(2) for part in windows.split(at_once))
    filters = weights.flatten(1)
    return joined([bias[:, None].baddbmm(filters.expand(len(p), -1, -1), p) for p in patches])


def joined(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, without its copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)
