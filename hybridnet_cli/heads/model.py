"""What all heads have in common."""

from importlib import import_module
from typing import Any, Protocol, Self

from hybridnet_cli.arrays import Array, Layout, Parameters
from hybridnet_cli.context import Context
from hybridnet_cli.features import Features

# Imported on demand, so that an SVM never waits for torch.
CLASSES = {"svm": "Svm", "attn": "Attention", "knn": "Knn", "mlp": "Mlp"}


class Head(Protocol):
    @classmethod
    def train(cls, features: Features, labels: Array, settings: Any, context: Context) -> Self:
        """`labels` are class indexes, and every class occurs."""

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self: ...

    def parameters(self) -> Parameters: ...

    def scores(self, features: Array) -> Array:
        """float32 N × classes for features N×D; the highest wins."""


def head_class(name: str) -> type[Head]:
    return getattr(import_module(f"hybridnet_cli.heads.{name}"), CLASSES[name])
