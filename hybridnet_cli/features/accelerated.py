"""These torch modules do the work of an extractor, on a GPU or for export."""

from collections.abc import Callable, Iterable, Sequence
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.augmentation import Augmentation
from hybridnet_cli.features.blend import Blend, Member, copies_to_compute
from hybridnet_cli.features.families.torch_ops import concatenate
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.reduction import Reduction
from hybridnet_cli.features.views import HELLINGER, Layout, View
from hybridnet_cli.runtime.arrays import Array, take
from hybridnet_cli.runtime.devices import open_device, using_torch

# The type in torch for each type of features. Counts that are wider than a byte take int32.
TORCH_DTYPES = {"uint8": torch.uint8, "float32": torch.float32}


class NormalizeModule(nn.Module):
    """A module that normalises features N×D, and reduces them if there is a reduction."""

    def __init__(self, layout: Layout, reduction: Reduction | None = None) -> None:
        super().__init__()
        self.layout = layout
        self.reduces = reduction is not None
        if reduction:
            for name, array in reduction.arrays().items():
                self.register_buffer(name, torch.tensor(array))

    def forward(self, features: Tensor) -> Tensor:
        views = []
        for view, span in self.layout.placed_views:
            values = _normalized(view, features[:, span])
            if self.reduces:
                values = self._reduced(view, values)
            views.append(values)
        return torch.cat(views, dim=1)

    def _reduced(self, view: View, normalized: Tensor) -> Tensor:
        """Project each cell of a view on its principal axes."""
        bases = self.get_buffer(f"reduction/{view.name}/bases")
        offsets = self.get_buffer(f"reduction/{view.name}/offsets")
        by_cell = normalized.reshape(len(normalized), view.cells, -1).transpose(0, 1)
        components = (by_cell @ bases).transpose(0, 1) - offsets
        return components.flatten(1)


def _normalized(view: View, values: Tensor) -> Tensor:
    unscaled = values.sqrt() if view.normalization == HELLINGER else values
    return unscaled * view.scale_for(values.sum(dim=1, keepdim=True))


class BlendModule(nn.Module):
    """An extractor's blend and reduction. Branches that share their responses share a module."""

    def __init__(self, blend: Blend, reduction: Reduction | None) -> None:
        super().__init__()
        self.blend = blend
        self.families = nn.ModuleList(map(_shared_module, blend.members_by_response))
        self.reduction = NormalizeModule(blend.layout, reduction) if reduction else nn.Identity()

    def forward(
        self,
        views_of: Callable[[int, list[Augmentation]], list[Tensor]],
        copies: Sequence[Augmentation],
    ) -> Tensor:
        """Return the features of N images, as N × copies × D.

        `views_of` takes the number of a module in `families`, and a list of copies. It runs that
        module on all the images of the first copy, then on those of the next, and joins the views.
        """
        views_by_name = {}  # each as copies × N × size
        for number, members in enumerate(self.blend.members_by_response):
            computed = copies_to_compute(members, copies)
            views = iter(views_of(number, computed))
            for member in members:
                positions = [computed.index(member.family.input_for(copy)) for copy in copies]
                for name in member.names.values():
                    by_copy = next(views).unflatten(0, (len(computed), -1))
                    views_by_name[name] = take(by_copy, np.array(positions), axis=0)

        features = torch.cat([views_by_name[view.name] for view in self.blend.layout.views], dim=2)
        reduced = self.reduction(features.flatten(0, 1))
        return reduced.unflatten(0, features.shape[:2]).transpose(0, 1)


def _shared_module(members: Sequence[Member]) -> nn.Module:
    """Return one module that gives the views of all these members, which share their responses."""
    first, *others = [member.family for member in members]
    return first.module(*others)


class DeviceExtractor:
    """A blend and its reduction on a torch device, which several threads may use in turn."""

    def __init__(self, blend: Blend, reduction: Reduction | None, device: str) -> None:
        self.blend = blend
        self.device = open_device(device)
        with using_torch():
            self.module = BlendModule(blend, reduction).to(self.device)
        self._device_lock = Lock()  # One thread uses the device while others read and compress.

    def transform(self, pixels: Pixels, out: Array, copies: Sequence[Augmentation]) -> None:
        """Write the features of N images' copies to `out`, N × (copies · D)."""
        prepared = []  # by module, and then by copy
        for members in self.blend.members_by_response:
            branch = members[0].family.branch
            computed = copies_to_compute(members, copies)
            prepared.append(list(pixels.prepared_copies(branch, computed)))
        dtype = TORCH_DTYPES.get(out.dtype.name, torch.int32)

        def views_of(number: int, _: list[Augmentation]) -> list[Tensor]:
            module = self.module.families[number]
            views_by_stack = list(map(module, self._stacks(prepared[number])))
            stacks_by_view = zip(*views_by_stack, strict=True)
            return [concatenate(stacks).to(dtype) for stacks in stacks_by_view]

        with using_torch(), torch.inference_mode():
            with self._device_lock:
                features = self.module(views_of, copies).flatten(1)
            out[:] = features.cpu().numpy()

    def _stacks(self, prepared_copies: Iterable[Array | Originals]) -> Iterable[Tensor]:
        """Yield the images of each copy as tensors N×C×H×W on the device.

        Originals differ in size, so each of those is a stack of its own.
        """
        for images in prepared_copies:
            if isinstance(images, Originals):
                for image in images:
                    yield torch.from_numpy(image[None]).to(self.device)
            else:
                yield torch.from_numpy(images.copy()).to(self.device)
