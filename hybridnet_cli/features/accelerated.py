"""Extraction on a GPU, through the families' torch modules."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from threading import Lock

import torch
from torch import Tensor, nn

from hybridnet_cli.features.augmentation import ITSELF, Copy
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.reduction import Axes, Reduction
from hybridnet_cli.features.views import HELLINGER, View
from hybridnet_cli.images.originals import Originals
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.devices import open_device, using_torch


class BlendModule(nn.Module):
    """An extractor's blend and reduction."""

    def __init__(self, blend: Blend, reduction: Reduction | None) -> None:
        super().__init__()
        self.blend = blend
        self.families = nn.ModuleList(
            first.family.module(*(each.family for each in others))
            for first, *others in blend.sharing
        )
        for name, array in (reduction.arrays() if reduction else {}).items():
            self.register_buffer(name, torch.tensor(array))

    def forward(
        self, prepared: Callable[[Branch, Copy], Iterable[Tensor]], copies: Sequence[Copy]
    ) -> Tensor:
        """N × (copies · D). `prepared` gives stacks of a copy of the images, for a branch."""

        @cache
        def views_of_set(number: int, copy: Copy) -> dict[str, Tensor]:
            members = self.blend.sharing[number]
            names = [name for member in members for name in member.names.values()]
            views = map(self.families[number], prepared(members[0].family.branch, copy))
            return {name: torch.cat(parts) for name, *parts in zip(names, *views, strict=True)}

        reduces, columns = next(self.buffers(recurse=False), None) is not None, []
        for copy in copies:
            found = {
                name: views_of_set(number, member.family.input_for(copy))[name]
                for number, members in enumerate(self.blend.sharing)
                for member in members
                for name in member.names.values()
            }
            for view in self.blend.layout.views:
                columns.append(
                    self._reduced(view, found[view.name]) if reduces else found[view.name]
                )
        return torch.cat(columns, dim=1)

    def _reduced(self, view: View, values: Tensor) -> Tensor:
        bases, offsets = (self.get_buffer(f"reduction/{view.name}/{n}") for n in Axes._fields)
        unscaled = values.sqrt() if view.normalization == HELLINGER else values
        normalized = unscaled * view.scale(values.sum(dim=1, keepdim=True))
        cells = normalized.reshape(len(values), view.cells, -1).transpose(0, 1)
        return ((cells @ bases).transpose(0, 1) - offsets).flatten(1)


class DeviceExtractor:
    def __init__(self, blend: Blend, reduction: Reduction | None, device: str) -> None:
        self.blend, self.device = blend, open_device(device)
        with using_torch():
            self.module = BlendModule(blend, reduction).to(self.device)
        self._turn = Lock()  # One thread uses the device while the others read and compress.

    def transform(self, pixels: Pixels, out: Array, copies: Sequence[Copy] = (ITSELF,)) -> None:
        """Write the features of N images' copies to `out`, N × (copies · D)."""
        inputs = {
            (branch, copy): _stacks(branch.prepare(pixels.source(branch), copy))
            for members in self.blend.sharing
            for branch in [members[0].family.branch]
            for copy in {member.family.input_for(each) for member in members for each in copies}
        }
        kind = {"uint8": torch.uint8, "float32": torch.float32}.get(out.dtype.name, torch.int32)
        with self._turn, using_torch(), torch.inference_mode():
            rows = self.module(lambda *key: (each.to(self.device) for each in inputs[key]), copies)
            out[:] = rows.to(kind).cpu().numpy()


def _stacks(images: Array | Originals) -> Iterable[Tensor]:
    """Tensors N×C×H×W. Originals differ in size, so each is a stack of its own."""
    if isinstance(images, Originals):
        return (torch.from_numpy(image[None]) for image in images)
    return [torch.from_numpy(images.copy())]
