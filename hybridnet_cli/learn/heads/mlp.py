"""A multilayer perceptron as a head."""

from itertools import pairwise
from math import prod
from typing import Any

from torch import nn

from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.heads.neural import NeuralHead
from hybridnet_cli.runtime.training.loop import Schedule, require_trainable


class Mlp(NeuralHead):
    name = "mlp"
    schedule = Schedule(rate=3e-3, decay=0.05, epochs=10, steps=500)

    @staticmethod
    def body(layout: Layout, notes: dict[str, Any]) -> nn.Module:
        sizes = [layout.size, *notes["hidden"]]
        require_trainable(sum(map(prod, pairwise([*sizes, notes["classes"]]))), "--hidden")
        hidden = [module for pair in pairwise(sizes) for module in (nn.Linear(*pair), nn.GELU())]
        return nn.Sequential(*hidden, nn.Linear(sizes[-1], notes["classes"]))
