"""The back end for a GPU: the same counts and components as the kernels', in torch.

Correlation is a matrix product over unfolded patches. cuDNN may choose TF32, Winograd or FFTs,
whose rounding would set bits on flat ground.
"""

from collections.abc import Iterator
from threading import Lock

import torch
from torch import Tensor
from torch.nn.functional import pad, unfold

from hybridnet_cli.arrays import Array, batches, rows_within
from hybridnet_cli.network import patches
from hybridnet_cli.network.blend import Blend, prepared
from hybridnet_cli.network.filters import Bank
from hybridnet_cli.network.hybrid import ROUNDING, Network
from hybridnet_cli.network.patches import PatchNetwork
from hybridnet_cli.network.reduction import Reduction
from hybridnet_cli.neural.devices import open_device, using_torch

UNFOLDED_BYTES = 2**28


class TorchBlend:
    def __init__(self, blend: Blend, reduction: Reduction | None, device: str) -> None:
        self.blend, self.reduction, self.device = blend, reduction, open_device(device)
        self._constants: dict[int, tuple[Array, Tensor]] = {}
        self._turn = Lock()  # Other threads read and compress meanwhile.

    def _on_device(self, constant: Array) -> Tensor:
        if id(constant) not in self._constants:
            self._constants[id(constant)] = constant, torch.tensor(constant, device=self.device)
        return self._constants[id(constant)][1]

    @torch.inference_mode()
    def transform(self, images: Array, out: Array) -> None:
        """Write the features of float32 images N×C×H×W to `out`, N×D."""
        inputs = {front: prepared(images, front).copy() for front in self.blend.groups}
        with self._turn, using_torch():
            counts = torch.zeros(len(images), self.blend.layout.size, device=self.device)
            for front, members in self.blend.groups.items():
                for span, some in self._views(inputs[front], members):
                    counts[:, span] = some.flatten(1)
            kind = {"uint8": torch.uint8, "float32": torch.float32}.get(out.dtype.name)
            out[:] = self._reduced(counts).to(kind or torch.int32).cpu().numpy()

    def _views(
        self, images: Array, members: list[tuple[Network | PatchNetwork, list[slice]]]
    ) -> Iterator[tuple[slice, Tensor]]:
        pixels = torch.from_numpy(images).to(self.device)
        for view, layers in enumerate(members[0][0].banks.values()):
            maps = pixels
            for bank in layers:
                maps = self._correlated(maps, bank).reshape(-1, 1, *images.shape[2:])
            responses = maps.reshape(len(images), -1, len(layers[-1].bias), images[0, 0].size)
            zero = ROUNDING * pixels.abs().amax(dim=(1, 2, 3))
            for network, spans in members:
                if isinstance(network, Network):
                    yield (
                        spans[view],
                        self._histograms(network, responses > zero[:, None, None, None]),
                    )
                else:
                    yield spans[view], self._rectified(network, responses[:, 0], images)

    def _correlated(self, maps: Tensor, bank: Bank) -> Tensor:
        weights, bias = map(self._on_device, bank)
        rows, columns = weights.shape[2:]
        padded = pad(maps, (columns // 2, (columns - 1) // 2, rows // 2, (rows - 1) // 2))
        at_once = rows_within(UNFOLDED_BYTES, maps[0].nbytes * rows * columns, len(maps))
        return torch.cat(
            [
                weights.flatten(1) @ unfold(padded[batch], (rows, columns)) + bias[:, None]
                for batch in batches(len(maps), at_once)
            ]
        )

    def _histograms(self, network: Network, bits: Tensor) -> Tensor:
        """Bits N × maps × filters × pixels give counts N × cells × maps × bins."""
        pooling, filters = network.pooling, bits.shape[2]
        places = 2 ** torch.arange(filters - 1, -1, -1, device=self.device, dtype=torch.int32)
        codes = (bits * places[:, None]).sum(dim=2)
        members = self._on_device(pooling.corners)[:, None] + self._on_device(pooling.pixels)
        blocks = codes[:, :, members].transpose(1, 2)
        counts = torch.zeros(*blocks.shape[:3], 2**filters, device=self.device)
        counts.scatter_add_(3, blocks, counts.new_ones(()).expand_as(blocks))
        if not pooling.cells.size:
            return counts
        cells = counts.new_zeros(len(counts), pooling.cell_count, *counts.shape[2:])
        for level in self._on_device(pooling.cells).T:
            cells.scatter_reduce_(1, level[None, :, None, None].expand_as(counts), counts, "amax")
        return cells

    def _rectified(self, network: PatchNetwork, responses: Tensor, images: Array) -> Tensor:
        regions, shares = map(self._on_device, network.regions)
        scaled = (
            responses * torch.from_numpy(network.gains(images)).to(self.device).flatten(1)[:, None]
        )
        both = torch.stack([scaled, -scaled], dim=2).flatten(1, 2).sub_(patches.THRESHOLD).relu_()
        sums = (shares[:, regions.flatten()] @ both.transpose(1, 2)).flatten(1)
        return (sums * (patches.LEVELS / sums.amax(dim=1, keepdim=True).clamp(1e-20))).round()

    def _reduced(self, counts: Tensor) -> Tensor:
        if not self.reduction:
            return counts
        views = []
        for span, (bases, offsets) in zip(
            self.blend.layout.spans, self.reduction.axes, strict=True
        ):
            roots = (counts[:, span] / counts[:, span].sum(dim=1, keepdim=True).clamp(1)).sqrt()
            cells = roots.reshape(len(roots), len(bases), -1).transpose(0, 1)
            components = (cells @ self._on_device(bases)).transpose(0, 1) - self._on_device(offsets)
            views.append(components.flatten(1))
        return torch.cat(views, dim=1)
