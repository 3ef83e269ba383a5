"""A pretrained network as a torch module, which serves GPUs and `export`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hybridnet_cli.features.families.backbone.architectures import Architecture


class TorchNetwork(nn.Module):
    """A module that holds a network's weights, and supplies the `Operations` on them."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        for name, array in architecture.weights.items():
            self.register_buffer(_buffer_name(name), torch.tensor(array))

    def layers(self, images: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield each layer's maps and any class token, as `Architecture.layers` does."""
        return self.architecture.layers(images, partial(self.architecture.layer, self))

    def weight(self, name: str) -> Tensor:
        self.architecture.weight(name)  # This raises an error that names a missing weight.
        return self.get_buffer(_buffer_name(name))

    def _weight_and_bias(self, name: str) -> tuple[Tensor, Tensor | None]:
        weight = self.weight(f"{name}.weight")
        bias = self.weight(f"{name}.bias") if self.architecture.has_bias(name) else None
        return weight, bias

    def add(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second

    def multiply(self, first: Tensor, second: Tensor) -> Tensor:
        return first * second

    def split_in_half(self, tokens: Tensor) -> Any:
        return tokens.chunk(2, dim=2)

    def activate(self, values: Tensor, function: str) -> Tensor:
        if function == "gelu_tanh":
            return functional.gelu(values, approximate="tanh")
        if function == "quick_gelu":
            return values * torch.sigmoid(1.702 * values)
        return getattr(functional, function)(values)  # The others have the same names in torch.

    def convolve(self, maps: Tensor, name: str, stride: int, padding: int) -> Tensor:
        weight, bias = self._weight_and_bias(name)
        return functional.conv2d(maps, weight, bias, stride, padding)

    def batch_norm(self, maps: Tensor, name: str) -> Tensor:
        mean = self.weight(f"{name}.running_mean")
        variance = self.weight(f"{name}.running_var")
        weight, bias = self._weight_and_bias(name)
        return functional.batch_norm(maps, mean, variance, weight, bias)

    def max_pool(self, maps: Tensor) -> Tensor:
        return functional.max_pool2d(maps, kernel_size=3, stride=2, padding=1)

    def linear(self, tokens: Tensor, name: str) -> Tensor:
        weight, bias = self._weight_and_bias(name)
        return functional.linear(tokens, weight, bias)

    def layer_norm(self, tokens: Tensor, name: str, epsilon: float) -> Tensor:
        weight, bias = self._weight_and_bias(name)
        return functional.layer_norm(tokens, weight.shape, weight, bias, epsilon)

    def attend(self, queries: Any, keys: Any, values: Any, heads: int, width: int) -> Tensor:
        def by_head(tokens: Tensor) -> Tensor:
            return tokens.unflatten(2, (heads, width)).transpose(1, 2)

        attended = functional.scaled_dot_product_attention(
            by_head(queries), by_head(keys), by_head(values)
        )
        return attended.transpose(1, 2).flatten(2)

    def resize_like(self, maps: Tensor, other: Tensor, antialias: bool) -> Tensor:
        return functional.interpolate(maps, other.shape[2:], mode="bicubic", antialias=antialias)

    def to_tokens(self, leading: Tensor, maps: Tensor) -> Tensor:
        leading_tokens = leading.expand(maps.shape[0], -1, -1)
        patch_tokens = maps.flatten(2).transpose(1, 2)
        return torch.cat([leading_tokens, patch_tokens], dim=1)


def _buffer_name(weight_name: str) -> str:
    """Replace the dots, which torch does not allow in the name of a buffer."""
    return weight_name.replace(".", "/")
