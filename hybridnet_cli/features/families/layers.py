"""Layers of weights and biases, and the names under which a family saves them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.runtime.arrays import Array, batch_invariant_matmul


class Layer(NamedTuple):
    weights: Any  # a NumPy array or a tensor: filters L×C×h×w, or inputs × outputs if dense
    bias: Any


def layer_arrays(stacks: Mapping[str, Sequence[Layer]]) -> dict[str, Array]:
    """Each stack's layers as float32, under STACK/layerI/weights and STACK/layerI/bias."""
    return {
        f"{stack}/layer{number}/{name}": np.asarray(array, np.float32)
        for stack, layers in stacks.items()
        for number, layer in enumerate(layers, 1)
        for name, array in layer._asdict().items()
    }


def layers_in(arrays: Mapping[str, Any], stack: str) -> list[Layer]:
    count = sum(key.startswith(f"{stack}/layer") for key in arrays) // len(Layer._fields)
    return [
        Layer(*(arrays[f"{stack}/layer{number + 1}/{name}"] for name in Layer._fields))
        for number in range(count)
    ]


def apply_dense(layers: list[Layer], rows: Array) -> Array:
    """Rows after a stack of dense layers, with GELU between the layers."""
    for number, layer in enumerate(layers):
        rows = batch_invariant_matmul(_gelu(rows) if number else rows, layer.weights) + layer.bias
    return rows


def _gelu(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
