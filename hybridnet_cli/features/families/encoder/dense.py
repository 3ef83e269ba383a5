"""Stacks of dense layers, applied without torch. GELU lies between the layers."""

import numpy as np

from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.runtime.arrays import Array, batch_invariant_matmul


def apply_dense(layers: list[Layer], rows: Array) -> Array:
    for number, layer in enumerate(layers):
        rows = batch_invariant_matmul(_gelu(rows) if number else rows, layer.weights) + layer.bias
    return rows


def _gelu(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
