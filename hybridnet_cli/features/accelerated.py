"""An extractor in torch, from the families' modules: for GPUs, and for export."""

from collections.abc import Callable, Iterable, Sequence
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.augmentation import Augmentation
from hybridnet_cli.features.blend import Blend, inputs_for
from hybridnet_cli.features.families.torch_ops import concatenate
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.reduction import Axes, Reduction
from hybridnet_cli.features.views import HELLINGER, Layout, View
from hybridnet_cli.runtime.arrays import Array, taken
from hybridnet_cli.runtime.devices import open_device, using_torch


class RowsModule(nn.Module):
    """Normalises rows N×D, and reduces them if there is a reduction."""

    def __init__(self, layout: Layout, reduction: Reduction | None = None) -> None:
        super().__init__()
        self.layout, self.reduces = layout, reduction is not None
        for name, array in (reduction.arrays() if reduction else {}).items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, rows: Tensor) -> Tensor:
        views = [self._view(view, rows[:, span]) for view, span in self.layout.placed_views]
        return torch.cat(views, dim=1)

    def _view(self, view: View, values: Tensor) -> Tensor:
        unscaled = values.sqrt() if view.normalization == HELLINGER else values
        normalized = unscaled * view.scale(values.sum(dim=1, keepdim=True))
        if not self.reduces:
            return normalized
        bases, offsets = (self.get_buffer(f"reduction/{view.name}/{n}") for n in Axes._fields)
        cells = normalized.reshape(len(values), view.cells, -1).transpose(0, 1)
        return ((cells @ bases).transpose(0, 1) - offsets).flatten(1)


class BlendModule(nn.Module):
    """An extractor's blend and reduction. `families` has a module for each of `Blend.sharing`."""

    def __init__(self, blend: Blend, reduction: Reduction | None) -> None:
        super().__init__()
        self.blend = blend
        self.families = nn.ModuleList(
            first.family.module(*(other.family for other in others))
            for first, *others in blend.sharing
        )
        self.reduction = RowsModule(blend.layout, reduction) if reduction else nn.Identity()

    def forward(
        self,
        views_of: Callable[[int, list[Augmentation]], list[Tensor]],
        copies: Sequence[Augmentation],
    ) -> Tensor:
        """N × copies × D.

        `views_of` runs a numbered module on all the images of one copy, then of the next.
        """
        by_name = {}
        for number, members in enumerate(self.blend.sharing):
            inputs = inputs_for(members, copies)
            views = iter(views_of(number, inputs))
            for family, names, _ in members:
                places = np.array([inputs.index(family.input_for(copy)) for copy in copies])
                for name in names.values():
                    by_name[name] = taken(next(views).unflatten(0, (len(inputs), -1)), places, 0)
        rows = torch.cat([by_name[view.name] for view in self.blend.layout.views], dim=2)
        return self.reduction(rows.flatten(0, 1)).unflatten(0, rows.shape[:2]).transpose(0, 1)


class DeviceExtractor:
    def __init__(self, blend: Blend, reduction: Reduction | None, device: str) -> None:
        self.blend, self.device = blend, open_device(device)
        with using_torch():
            self.module = BlendModule(blend, reduction).to(self.device)
        self._in_use = Lock()  # One thread uses the device while others read and compress.

    def transform(self, pixels: Pixels, out: Array, copies: Sequence[Augmentation]) -> None:
        """Write the features of N images' copies to `out`, N × (copies · D)."""
        prepared = []
        for members in self.blend.sharing:
            branch, inputs = members[0].family.branch, inputs_for(members, copies)
            prepared.append(list(branch.prepare_each(pixels.source(branch), inputs)))
        kind = {"uint8": torch.uint8, "float32": torch.float32}.get(out.dtype.name, torch.int32)

        def views_of(number: int, _: list[Augmentation]) -> list[Tensor]:
            stacks = (part.to(self.device) for copy in prepared[number] for part in _stacks(copy))
            views = zip(*map(self.module.families[number], stacks), strict=True)
            return [concatenate(view).to(kind) for view in views]

        with using_torch(), torch.inference_mode():
            with self._in_use:
                rows = self.module(views_of, copies).flatten(1)
            out[:] = rows.cpu().numpy()


def _stacks(images: Array | Originals) -> Iterable[Tensor]:
    """Tensors N×C×H×W. Originals differ in size, so each is a stack of its own."""
    if isinstance(images, Originals):
        return (torch.from_numpy(image[None]) for image in images)
    return [torch.from_numpy(images.copy())]
