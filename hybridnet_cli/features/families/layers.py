"""Layers of weights and biases, and the names under which a family saves them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.runtime.arrays import Array, batch_invariant_matmul


class Layer(NamedTuple):
    """The weights and biases of one layer, as NumPy arrays or as tensors."""

    weights: Any  # filters L×C×h×w, or inputs × outputs if the layer is dense
    bias: Any


def layer_arrays(stacks: Mapping[str, Sequence[Layer]]) -> dict[str, Array]:
    """Return each stack's layers as float32, named STACK/layerI/weights and STACK/layerI/bias."""
    arrays = {}
    for stack, layers in stacks.items():
        for number, layer in enumerate(layers, 1):
            arrays[f"{stack}/layer{number}/weights"] = np.asarray(layer.weights, np.float32)
            arrays[f"{stack}/layer{number}/bias"] = np.asarray(layer.bias, np.float32)
    return arrays


def layers_in(arrays: Mapping[str, Any], stack: str) -> list[Layer]:
    """Return the layers of one stack, from arrays that are named as by `layer_arrays`."""
    prefix = f"{stack}/layer"
    count = len([name for name in arrays if name.startswith(prefix)]) // len(Layer._fields)
    return [
        Layer(arrays[f"{prefix}{number}/weights"], arrays[f"{prefix}{number}/bias"])
        for number in range(1, count + 1)
    ]


def apply_dense(layers: list[Layer], values: Array) -> Array:
    """Pass values N×D through a stack of dense layers, with GELU between the layers."""
    for index, layer in enumerate(layers):
        if index > 0:
            values = _gelu(values)
        values = batch_invariant_matmul(values, layer.weights) + layer.bias
    return values


def _gelu(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
