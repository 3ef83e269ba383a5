"""The interface of a head, and the register of heads."""

from importlib import import_module
from typing import Any, ClassVar, Protocol, Self

from hybridnet_cli.features.vectors import Copies
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.validation.held_out import HeldOutScores

# Each head's module and class. They are imported on demand, so that an SVM never waits for torch.
HEAD_CLASSES = {
    "svm": ("svm", "Svm"),
    "attn": ("attention", "Attention"),
    "knn": ("knn", "Knn"),
    "mlp": ("mlp", "Mlp"),
}


class Head(Protocol):
    """A classifier or regressor of feature vectors."""

    name: ClassVar[str]  # as --head gives it
    gives_probabilities: ClassVar[bool]  # whether its scores are the output of a softmax
    sums_to_one: ClassVar[bool]  # whether an image's scores are positive and sum to 1

    @classmethod
    def train(
        cls, features: Copies, targets: Targets, settings: Any, context: Context
    ) -> tuple[Self, HeldOutScores | None]:
        """Train a head, and return it with its scores on any images that it held out."""

    def scores(self, features: Array) -> Array:
        """Score features N×D, as float32 N × outputs."""

    def parameters(self) -> Parameters:
        """Return its settings and arrays, as they are saved."""

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        """Rebuild a head from its `parameters`, for features of this layout."""


def head_class(name: str) -> type[Head]:
    """Import the head of this name."""
    module, class_name = HEAD_CLASSES[name]
    return getattr(import_module(f"{__package__}.{module}"), class_name)
