"""The MLP head is a multilayer perceptron."""

from itertools import pairwise
from typing import Any

from torch import nn

from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.heads.neural import NeuralHead
from hybridnet_cli.runtime.training.loop import Schedule, require_trainable


class Mlp(NeuralHead):
    """The head that has fully connected layers, with GELU between them."""

    name = "mlp"
    schedule = Schedule(rate=3e-3, decay=0.05, epochs=10, steps=500)

    @staticmethod
    def build_body(layout: Layout, fitted_settings: dict[str, Any]) -> nn.Module:
        sizes = [layout.size, *fitted_settings["hidden"], fitted_settings["classes"]]
        weight_count = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
        require_trainable(weight_count, "--hidden")

        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(sizes):
            if layers:
                layers.append(nn.GELU())
            layers.append(nn.Linear(inputs, outputs))
        return nn.Sequential(*layers)
