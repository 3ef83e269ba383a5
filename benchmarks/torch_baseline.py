"""The same counts by the plain torch route: batched conv2d, then scatter_add."""

from math import prod

import numpy as np
import torch
from torch.nn.functional import conv2d

from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.families.hybrid.network import ROUNDING, HybridNetwork

BATCH_PIXELS = 2**18  # of the first layer's maps


class TorchBaseline:
    """On a CPU its batches suit the cache, and its last layer has the channels last.

    On a GPU, counts come back through pinned memory, from which all of torch's threads copy them.
    `benchmarks.devices` tries it with each `batch` and `channels_last`.
    """

    def __init__(self, blend: Blend, device: str = "cpu", channels_last: bool = True) -> None:
        self.device = torch.device(device)
        [network], self.layout = blend.families, blend.layout
        assert isinstance(network, HybridNetwork)
        branch = network.branch
        self.batch = max(8, BATCH_PIXELS // (branch.settings.num_filters[0] * prod(branch.size)))
        self.banks = [
            [tuple(map(self._tensor, bank)) for bank in layers] for layers in network.banks.values()
        ]
        for layers in self.banks if channels_last else ():
            layers[-1] = layers[-1][0].to(memory_format=torch.channels_last), layers[-1][1]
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
        """float32 images N×C×H×W give counts N×D."""
        counts = np.empty(
            (len(images), len(self.banks), self.layout.spans[0].stop), self.layout.dtype
        )
        out = torch.from_numpy(counts)
        for start in range(0, len(images), self.batch):
            batch = self._tensor(images[start : start + self.batch])
            for view, layers in enumerate(self.banks):
                found = self._view(batch, layers).flatten(1)
                if found.is_cuda:
                    found = torch.empty(found.shape, dtype=found.dtype, pin_memory=True).copy_(
                        found
                    )
                out[start : start + self.batch, view] = found
        return counts.reshape(len(images), -1)

    def _view(self, images: torch.Tensor, layers: list[tuple[torch.Tensor, ...]]) -> torch.Tensor:
        maps = images
        for weights, bias in layers[:-1]:
            maps = conv2d(maps, weights, bias, padding="same").reshape(-1, 1, *images.shape[2:])
        weights, bias = layers[-1]
        responses, bits = conv2d(maps, weights, bias, padding="same"), len(bias)
        responses = responses.permute(0, 2, 3, 1).reshape(len(images), -1, bits)
        zero = ROUNDING * images.abs().amax(dim=(1, 2, 3))
        places = 2.0 ** torch.arange(bits - 1, -1, -1, device=self.device)
        codes = (responses.gt_(zero[:, None, None]) @ places).long()
        codes = codes.view(len(images), -1, images[0, 0].numel())
        blocks = codes.index_select(2, self.pixels.ravel()).unflatten(2, self.pixels.shape)
        counts = blocks.new_zeros((*blocks.shape[:3], 2**bits), dtype=torch.uint8)
        counts.scatter_add_(3, blocks, counts.new_ones(()).expand_as(blocks))
        if self.members:
            return torch.stack([counts.index_select(2, m).amax(dim=2) for m in self.members], 1)
        return counts.transpose(1, 2)
