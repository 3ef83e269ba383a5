"""What all heads have in common."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, Self

import numpy as np

from hybridnet_cli.arrays import Array, Layout, Parameters
from hybridnet_cli.context import Context
from hybridnet_cli.features import Copies, Features

# Imported on demand, so that an SVM never waits for torch.
CLASSES = {"svm": "Svm", "attn": "Attention", "knn": "Knn", "mlp": "Mlp"}


class Head(Protocol):
    @classmethod
    def train(cls, features: Copies, labels: Array, settings: Any, context: Context) -> Self:
        """`labels` are class indexes, one a copy, and every class occurs."""

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self: ...

    def parameters(self) -> Parameters: ...

    def scores(self, features: Array) -> Array:
        """float32 N × classes for features N×D; the highest wins."""


def head_class(name: str) -> type[Head]:
    return getattr(import_module(f"hybridnet_cli.heads.{name}"), CLASSES[name])


@dataclass(frozen=True)
class Model:
    """A head over rows that may hold several copies of an image."""

    kind: str
    head: Head
    layout: Layout
    classes: list[str]

    @classmethod
    def train(
        cls,
        kind: str,
        features: Features,
        labels: Array,
        classes: list[str],
        settings: Any,
        context: Context,
    ) -> Self:
        copies = Copies(features)
        head = head_class(kind).train(copies, labels.repeat(copies.each), settings, context)
        return cls(kind, head, features.layout, classes)

    def scores(self, features: Array) -> Array:
        """The mean over each image's copies."""
        scores = self.head.scores(features.reshape(-1, self.layout.single.size))
        return scores.reshape(len(features), self.layout.copies, -1).mean(axis=1)

    def first_copy(self, features: Array) -> Array:
        """The features of the images as they are."""
        return np.ascontiguousarray(features[:, : self.layout.single.size])
