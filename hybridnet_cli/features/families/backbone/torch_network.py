"""A pretrained network as a torch module: for GPUs, and for export."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hybridnet_cli.features.families.backbone.architectures import Architecture

# The others have their own names in torch.
ACTIVATIONS: dict[str, Any] = {
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda values: values * torch.sigmoid(1.702 * values),
}


class TorchNetwork(nn.Module):
    """It supplies the `Operations` itself."""

    add, multiply = staticmethod(torch.add), staticmethod(torch.mul)

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        for name, array in architecture.weights.items():
            self.register_buffer(name.replace(".", "/"), torch.tensor(array))

    def layers(self, images: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
        return self.architecture.layers(images, partial(self.architecture.layer, self))

    def weight(self, name: str) -> Tensor:
        self.architecture.weight(name)  # It names one that is missing.
        return self.get_buffer(name.replace(".", "/"))

    def _weight_and_bias(self, name: str) -> tuple[Tensor, Tensor | None]:
        has_bias = self.architecture.has_bias(name)
        return self.weight(f"{name}.weight"), self.weight(f"{name}.bias") if has_bias else None

    def halves(self, tokens: Tensor) -> Any:
        return tokens.chunk(2, dim=2)

    def activate(self, values: Tensor, function: str) -> Tensor:
        return (ACTIVATIONS.get(function) or getattr(functional, function))(values)

    def convolve(self, maps: Tensor, name: str, stride: int, padding: int) -> Tensor:
        return functional.conv2d(maps, *self._weight_and_bias(name), stride, padding)

    def batch_norm(self, maps: Tensor, name: str) -> Tensor:
        mean, variance = self.weight(f"{name}.running_mean"), self.weight(f"{name}.running_var")
        return functional.batch_norm(maps, mean, variance, *self._weight_and_bias(name))

    def max_pool(self, maps: Tensor) -> Tensor:
        return functional.max_pool2d(maps, 3, 2, 1)

    def linear(self, tokens: Tensor, name: str) -> Tensor:
        return functional.linear(tokens, *self._weight_and_bias(name))

    def layer_norm(self, tokens: Tensor, name: str, epsilon: float) -> Tensor:
        weight, bias = self._weight_and_bias(name)
        return functional.layer_norm(tokens, weight.shape, weight, bias, epsilon)

    def attend(self, queries: Any, keys: Any, values: Any, heads: int, width: int) -> Tensor:
        by_head = (t.unflatten(2, (heads, width)).transpose(1, 2) for t in (queries, keys, values))
        return functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)

    def resize_like(self, maps: Tensor, other: Tensor, antialias: bool) -> Tensor:
        return functional.interpolate(maps, other.shape[2:], mode="bicubic", antialias=antialias)

    def tokens(self, leading: Tensor, maps: Tensor) -> Tensor:
        parts = leading.expand(maps.shape[0], -1, -1), maps.flatten(2).transpose(1, 2)
        return torch.cat(parts, dim=1)
