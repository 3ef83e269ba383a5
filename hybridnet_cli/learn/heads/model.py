"""The interface of a head, and the model that holds a trained one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.rows import Copies, Features, mean_over_copies
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.calibration import Calibration
from hybridnet_cli.learn.decision import Decision
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.novelty import NoveltyDetector
from hybridnet_cli.learn.screening import Screen
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.validation.splits import Folds

# Imported on demand, so that an SVM never waits for torch.
CLASSES = {"svm": "svm.Svm", "attn": "attention.Attention", "knn": "knn.Knn", "mlp": "mlp.Mlp"}


class Head(Protocol):
    gives_probabilities: ClassVar[bool]  # whether its scores are the output of a softmax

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
    decision: Decision
    novelty: NoveltyDetector | None = None
    screen: Screen | None = None  # if it was trained from images, and not from a store

    @classmethod
    def train(
        cls,
        kind: str,
        features: Features,
        folds: Folds,
        classes: list[str],
        settings: Any,
        context: Context,
        saw_labels: bool = False,
    ) -> Self:
        """If the extractor `saw_labels`, held-out scores would flatter, and are not used."""
        head, held_out = head_class(kind).train(Copies(features), folds, settings, context)
        if saw_labels:
            held_out = None
            getattr(head, "notes", {}).pop("validation_accuracy", None)
        decision = Decision.fit(held_out, classes, settings.min_recall, head.gives_probabilities)
        return cls(kind, head, features.layout, classes, decision)

    def able_to_reject(self, features: Features, folds: Folds) -> Self:
        """This model with a novelty detector of its training features."""
        return replace(self, novelty=NoveltyDetector.fit(features, folds))

    def parameters(self) -> Parameters:
        head = self.head.parameters()
        settings, arrays = head.settings | self.decision.describe(), dict(head.arrays)
        if self.novelty:
            settings["novelty_threshold"] = self.novelty.threshold
            arrays["novelty/examples"] = self.novelty.examples
            if self.novelty.foreign_threshold is not None:
                settings["foreign_threshold"] = self.novelty.foreign_threshold
        if self.screen:
            settings["screens_originals"] = self.screen.reads_originals
            arrays["screen/examples"] = self.screen.examples
        return Parameters(settings, arrays)

    @classmethod
    def restore(
        cls, kind: str, stored: Parameters, extractor: Mapping[str, Any], classes: list[str]
    ) -> Self:
        """`extractor` has the settings of the model's extractor."""
        layout = Layout.restore(extractor["layout"])
        decision, novelty, screen = Decision.restore(stored.settings), None, None
        settings = {k: v for k, v in stored.settings.items() if k not in decision.describe()}
        if "novelty_threshold" in settings:
            thresholds = settings.pop("novelty_threshold"), settings.pop("foreign_threshold", None)
            novelty = NoveltyDetector(layout, stored.arrays["novelty/examples"], *thresholds)
        if "screens_originals" in settings:
            how = Preprocessing.restore(extractor), settings.pop("screens_originals")
            screen = Screen(*how, stored.arrays["screen/examples"])
        head = head_class(kind).restore(
            Parameters(settings, stored.arrays), head_layout(layout, decision)
        )
        return cls(kind, head, layout, classes, decision, novelty, screen)

    def scores(self, features: Array) -> Array:
        """N × classes: the mean of the head's scores over each image's copies, with any offset."""
        scores = self.head.scores(self.head_rows(features))
        if not np.isfinite(scores).all():
            raise HybridNetError(
                "the model gives scores that are no numbers; check the pixels' --scale, or train "
                "it again with a lower --learning-rate or another --c"
            )
        scores = mean_over_copies(scores, len(features))
        if pass_fail := self.decision.pass_fail:
            return pass_fail.scores(scores, features[:, -1])
        return self.decision.scores(scores)

    def head_rows(self, features: Array) -> Array:
        """A row for each copy of each image, with the views that the head takes."""
        rows = features.reshape(-1, self.layout.single.size)
        if not self.decision.pass_fail:
            return rows
        layout = head_layout(self.layout, self.decision)
        return np.ascontiguousarray(rows[:, : layout.size], layout.dtype)

    @property
    def normal(self) -> str | None:
        """The good class, if it has one."""
        return self.classes[self.decision.pass_fail.normal] if self.decision.pass_fail else None

    @property
    def any_calibration(self) -> Calibration:
        """Its own, or else one that only ranks: the softmax of an SVM's scores, or the scores."""
        return self.decision.calibration or Calibration(
            1, logarithmic=self.kind != "svm" and not self.normal
        )

    def first_copy(self, features: Array) -> Array:
        """The features of the images themselves, without their augmented copies."""
        return self.head_rows(np.ascontiguousarray(features[:, : self.layout.single.size]))


def head_layout(layout: Layout, decision: Decision) -> Layout:
    """With a good class, the last view is the oddness. A head sees it only if there is no other."""
    return Layout(layout.views[:-1] or layout.views) if decision.pass_fail else layout.single


NO_PROBABILITIES = (
    "the model has no calibrated probabilities. To get them, train it again: with no good class, "
    "--validation 0 or discriminative encoder, and with a class that has two groups"
)
