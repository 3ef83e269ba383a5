"""Extraction on a GPU, through the families' torch modules."""

from threading import Lock

import torch
from torch import Tensor, nn

from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.reduction import Axes, Reduction
from hybridnet_cli.features.views import HELLINGER, View
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.devices import open_device, using_torch


class BlendModule(nn.Module):
    """From each branch's prepared images to rows of features."""

    def __init__(self, blend: Blend, reduction: Reduction | None) -> None:
        super().__init__()
        self.layout = blend.layout
        self.families = nn.ModuleList(family.module() for family in blend.families)
        for name, array in (reduction.arrays() if reduction else {}).items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, *inputs: Tensor) -> Tensor:
        views = [v for module, x in zip(self.families, inputs, strict=True) for v in module(x)]
        if next(self.buffers(recurse=False), None) is not None:
            views = list(map(self._reduced, self.layout.views, views))
        return torch.cat(views, dim=1)

    def _reduced(self, view: View, values: Tensor) -> Tensor:
        bases, offsets = (self.get_buffer(f"reduction/{view.name}/{n}") for n in Axes._fields)
        unscaled = values.sqrt() if view.normalization == HELLINGER else values
        normalized = unscaled * view.scale(values.sum(dim=1, keepdim=True))
        cells = normalized.reshape(len(values), view.cells, -1).transpose(0, 1)
        return ((cells @ bases).transpose(0, 1) - offsets).flatten(1)


class DeviceExtractor:
    def __init__(self, blend: Blend, reduction: Reduction | None, device: str) -> None:
        self.branches, self.device = [each.branch for each in blend.families], open_device(device)
        with using_torch():
            self.module = BlendModule(blend, reduction).to(self.device)
        self._turn = Lock()  # One thread uses the device while the others read and compress.

    def transform(self, pixels: Pixels, out: Array) -> None:
        """Write the features of N images to `out`, N×D."""
        inputs = [branch.prepare(pixels.source(branch)).copy() for branch in self.branches]
        kind = {"uint8": torch.uint8, "float32": torch.float32}.get(out.dtype.name, torch.int32)
        with self._turn, using_torch(), torch.inference_mode():
            rows = self.module(*(torch.from_numpy(each).to(self.device) for each in inputs))
            out[:] = rows.to(kind).cpu().numpy()
