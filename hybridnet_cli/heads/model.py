"""The interface of a head, and the model that holds a trained one."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, Self

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.rows import Copies, Features
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.selection.folds import Folds
from hybridnet_cli.selection.heldout import HeldOutScores

# Imported on demand, so that an SVM never waits for torch.
CLASSES = {"svm": "svm.Svm", "attn": "attention.Attention", "knn": "knn.Knn", "mlp": "mlp.Mlp"}


class Head(Protocol):
    @classmethod
    def train(
        cls, features: Copies, folds: Folds, settings: Any, context: Context
    ) -> tuple[Self, HeldOutScores | None]:
        """The head, and its scores on any images that it held out. Every class has an image."""

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self: ...

    def parameters(self) -> Parameters: ...

    def scores(self, features: Array) -> Array:
        """float32 N × classes for features N×D; the highest wins."""


def head_class(name: str) -> type[Head]:
    module, attribute = CLASSES[name].split(".")
    return getattr(import_module(f"{__package__}.{module}"), attribute)


@dataclass(frozen=True)
class Model:
    """A head over rows that may hold several copies of an image."""

    kind: str
    head: Head
    layout: Layout
    classes: list[str]
    held_out: HeldOutScores | None = None  # from training

    @classmethod
    def train(
        cls,
        kind: str,
        features: Features,
        folds: Folds,
        classes: list[str],
        settings: Any,
        context: Context,
    ) -> Self:
        head, held_out = head_class(kind).train(Copies(features), folds, settings, context)
        return cls(kind, head, features.layout, classes, held_out)

    def scores(self, features: Array) -> Array:
        """N × classes: the mean of the head's scores over each image's copies."""
        scores = self.head.scores(features.reshape(-1, self.layout.single.size))
        if not np.isfinite(scores).all():
            raise HybridNetError(
                "the model gives scores that are no numbers; check the pixels' --scale, or train "
                "it again with a lower --learning-rate or another --c"
            )
        return scores.reshape(len(features), self.layout.copies, -1).mean(axis=1)

    def first_copy(self, features: Array) -> Array:
        """The features of the images themselves, without their augmented copies."""
        return np.ascontiguousarray(features[:, : self.layout.single.size])
