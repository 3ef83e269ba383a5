"""The same counts by the plain torch route: batched conv2d, then scatter_add."""

from math import prod

import numpy as np
import torch
from torch.nn.functional import conv2d

from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.families.hybrid.network import ROUNDING, HybridNetwork

BATCH_PIXELS = 2**18  # of the first layer's maps


class TorchBaseline:
    """A hybrid network in plain torch.

    On a CPU its batches suit the cache, and its last layer has the channels last.
    On a GPU, counts come back through pinned memory, from which all of torch's threads copy them.
    `benchmarks.devices` tries it with each `batch` and `channels_last`.
    """

    def __init__(self, blend: Blend, device: str = "cpu", channels_last: bool = True) -> None:
        self.device = torch.device(device)
        self.layout = blend.layout
        [network] = blend.families
        assert isinstance(network, HybridNetwork)
        branch = network.branch
        self.batch = max(8, BATCH_PIXELS // (branch.settings.num_filters[0] * prod(branch.size)))
        self.banks = [
            [tuple(map(self._tensor, bank)) for bank in layers] for layers in network.banks.values()
        ]
        if channels_last:
            for layers in self.banks:
                weights, bias = layers[-1]
                layers[-1] = weights.to(memory_format=torch.channels_last), bias

        pooling = network.pooling
        self.pixels = self._tensor(np.add.outer(pooling.corners, pooling.pixels))
        self.members = [
            self._tensor(np.flatnonzero((pooling.cells == cell).any(axis=1)))
            for cell in range(pooling.cell_count if pooling.cells.size else 0)
        ]

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    @torch.inference_mode()
    def transform(self, images: np.ndarray) -> np.ndarray:
        """Turn float32 images N×C×H×W into counts N×D."""
        counts = np.empty(
            (len(images), len(self.banks), self.layout.spans[0].stop), self.layout.dtype
        )
        out = torch.from_numpy(counts)
        for start in range(0, len(images), self.batch):
            batch = self._tensor(images[start : start + self.batch])
            for view, layers in enumerate(self.banks):
                values = self._view(batch, layers).flatten(1)
                if values.is_cuda:
                    pinned = torch.empty(values.shape, dtype=values.dtype, pin_memory=True)
                    values = pinned.copy_(values)
                out[start : start + self.batch, view] = values
        return counts.reshape(len(images), -1)

    def _view(self, images: torch.Tensor, layers: list[tuple[torch.Tensor, ...]]) -> torch.Tensor:
        maps = images
        for weights, bias in layers[:-1]:
            maps = conv2d(maps, weights, bias, padding="same").reshape(-1, 1, *images.shape[2:])
        weights, bias = layers[-1]
        bits = len(bias)
        responses = conv2d(maps, weights, bias, padding="same")
        responses = responses.permute(0, 2, 3, 1).reshape(len(images), -1, bits)

        zero = ROUNDING * images.abs().amax(dim=(1, 2, 3))
        place_values = 2.0 ** torch.arange(bits - 1, -1, -1, device=self.device)
        codes = (responses.gt_(zero[:, None, None]) @ place_values).long()
        codes = codes.view(len(images), -1, images[0, 0].numel())

        blocks = codes.index_select(2, self.pixels.ravel()).unflatten(2, self.pixels.shape)
        counts = blocks.new_zeros((*blocks.shape[:3], 2**bits), dtype=torch.uint8)
        counts.scatter_add_(3, blocks, counts.new_ones(()).expand_as(blocks))
        if self.members:
            cells = [counts.index_select(2, members).amax(dim=2) for members in self.members]
            return torch.stack(cells, dim=1)
        return counts.transpose(1, 2)
