"""A trained encoder. All four kinds are stacks of dense layers, applied here without torch."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Self

import numpy as np

from hybridnet_cli.arrays import Array, Layout, Parameters, steady_product


class Dense(NamedTuple):
    weights: Array  # float32 inputs × outputs
    bias: Array


@dataclass(frozen=True)
class Encoder:
    """GELU lies between the layers of each half. The code and the output are linear."""

    net: str
    shape: tuple[int, int, int]
    encoder: list[Dense]
    decoder: list[Dense]
    losses: list[float]
    classes: tuple[str, ...] = ()  # those whose labels it learned from

    @property
    def layout(self) -> Layout:
        width = len(self.encoder[-1].bias) if self.encoder else prod(self.shape)
        return Layout.plain("code", width)

    def transform(self, images: Array, out: Array) -> None:
        """Write the codes of float32 images N×C×H×W to `out`."""
        out[:] = through(self.encoder, images.reshape(len(images), -1))

    def decode(self, codes: Array) -> Array:
        """The images, N×C×H×W, that codes are mapped to."""
        return through(self.decoder, codes).reshape(-1, *self.shape)

    def parameters(self) -> Parameters:
        arrays = {
            f"{half}/layer{number}/{name}": array
            for half, layers in (("encoder", self.encoder), ("decoder", self.decoder))
            for number, layer in enumerate(layers, 1)
            for name, array in layer._asdict().items()
        }
        return Parameters({"net": self.net, "losses": self.losses, "classes": self.classes}, arrays)

    @classmethod
    def restore(cls, stored: Parameters, shape: tuple[int, int, int]) -> Self:
        def half(name: str) -> list[Dense]:
            count = sum(key.startswith(f"{name}/") for key in stored.arrays) // len(Dense._fields)
            return [
                Dense(*(stored.arrays[f"{name}/layer{n + 1}/{part}"] for part in Dense._fields))
                for n in range(count)
            ]

        net, losses = stored.settings["net"], stored.settings["losses"]
        return cls(
            net, shape, half("encoder"), half("decoder"), losses, tuple(stored.settings["classes"])
        )


def through(layers: list[Dense], rows: Array) -> Array:
    for number, layer in enumerate(layers):
        rows = steady_product(_gelu(rows) if number else rows, layer.weights) + layer.bias
    return rows


def _gelu(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
