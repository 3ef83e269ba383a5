"""The detector: a model that finds the objects in an image, and names them."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.pixels import CropSource, WholeImage
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.dense import DenseFeatures
from hybridnet_cli.learn.model import Model
from hybridnet_cli.learn.objects.network import Network
from hybridnet_cli.learn.objects.proposals import Geometry, Proposer
from hybridnet_cli.learn.objects.sizes import SizeModel
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.objects import BACKGROUND, Objects

CROPS_AT_ONCE = 512
PREFIX = "objects"  # of the names of its own arrays among the head's


@dataclass(frozen=True, kw_only=True)
class Detector(Model):
    """A classifier of crops, whose last class is the background, with a means to find the crops.

    Its training record is of the whole images.
    """

    proposer: Proposer
    sizes: SizeModel
    thresholds: Array  # for each class, the least score of an object that is reported

    @property
    def classes(self) -> list[str]:
        """The classes of the objects."""
        return self.task.classes[:-1]

    def require_support(self, settings: PredictSettings) -> None:
        if settings.asks_to_reject or settings.where or settings.attention:
            raise SettingsError(
                f"{self.name}: it finds objects, for which there is only --threshold"
            )
        if settings.threshold and settings.threshold > 1:
            raise SettingsError("--threshold must be at most 1, as the scores of objects are")

    def find(self, image: WholeImage, threshold: float | None = None) -> Predictions:
        """Return a row for each object in an image. `threshold` replaces those of the model."""
        boxes, strengths = self.proposer.propose(image)
        scores = object_scores(strengths, self._probabilities(image, boxes))
        best = scores.max(axis=1)
        is_found = best >= (threshold or self.thresholds[scores.argmax(axis=1)])
        order = np.flatnonzero(is_found)[np.argsort(-best[is_found], kind="stable")]
        return self._as_predictions(image, boxes[order], scores[order])

    def name_boxes(self, image: WholeImage, boxes: Boxes) -> Predictions:
        """Return a row for each of these boxes, which are known to hold objects."""
        probabilities = self._probabilities(image, boxes).clip(1e-12)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return self._as_predictions(image, boxes, probabilities)

    def _probabilities(self, image: WholeImage, boxes: Boxes) -> Array:
        """Return boxes × classes. What a row lacks of 1 is the probability of the background."""
        size = self.extractor.preprocessing.size
        probabilities = np.empty((len(boxes), len(self.classes)))
        for batch in batches(len(boxes), CROPS_AT_ONCE):
            crops = image.stretched(boxes[batch], size, self.proposer.features.channels)
            dataset = crops_as_dataset(image.name, crops, [image.name] * len(crops))
            predictions = self.predict(dataset, PredictSettings(reject=False))
            assert predictions.probabilities is not None
            probabilities[batch] = predictions.probabilities[:, :-1]
        return self.sizes.update(probabilities, boxes)

    def _as_predictions(self, image: WholeImage, boxes: Boxes, scores: Array) -> Predictions:
        scores = scores.astype(np.float32)
        return Predictions(
            [image.name] * len(boxes),
            Objects(self.classes),
            scores,
            boxes.labels.tolist(),
            probabilities=scores,
            boxes=boxes.in_whole_pixels(),
        )

    # As plain data.

    @cached_property
    def head_parameters(self) -> Parameters:
        """Those of the classifier, with the arrays of all the other parts."""
        proposer = self.proposer
        parts = proposer.geometry, proposer.features, proposer.network, self.sizes
        arrays = {name: array for part in parts for name, array in vars(part).items()}
        arrays["thresholds"] = self.thresholds
        head = Model(**_fields_of_model(self)).head_parameters
        named = {f"{PREFIX}/{name}": array for name, array in arrays.items()}
        return Parameters(head.settings, head.arrays | named)

    @classmethod
    def of_classifier(cls, classifier: Model, **parts: Any) -> Self:
        """Add the other parts to a classifier of crops."""
        assert classifier.task.classes[-1] == BACKGROUND
        return cls(**_fields_of_model(classifier), **parts)

    @classmethod
    def of_restored(cls, classifier: Model) -> Self:
        """Complete a classifier that was restored from a detector's `head_parameters`."""
        arrays = classifier.head_parameters.arrays

        def restored(part: Any) -> Any:
            return part(*(arrays[f"{PREFIX}/{field.name}"] for field in fields(part)))

        detector = cls.of_classifier(
            classifier,
            proposer=Proposer(*map(restored, [Geometry, DenseFeatures, Network])),
            sizes=restored(SizeModel),
            thresholds=arrays[f"{PREFIX}/thresholds"],
        )
        vars(detector)["head_parameters"] = classifier.head_parameters
        return detector


def _fields_of_model(model: Model) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(Model)}


def object_scores(strengths: Array, probabilities: Array) -> Array:
    """Return the geometric mean of what the two stages say, as proposals × classes."""
    return np.sqrt(strengths[:, None] * probabilities)


def crops_as_dataset(name: str, crops: Array, ids: list[str]) -> Dataset:
    """Make a data set of crops N×C×H×W, each with the id of its image."""
    return Dataset.of([CropSource(name, crops.transpose(0, 2, 3, 1), ids)])
