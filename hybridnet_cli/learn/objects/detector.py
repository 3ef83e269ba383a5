"""The detector: a model that finds the objects in an image, and names them."""

from dataclasses import dataclass, fields, replace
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
from hybridnet_cli.runtime.arrays import Array, Parameters, batches, is_gray
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.objects import BACKGROUND, Objects
from hybridnet_cli.tasks.reasons import BLANK, GRAY

CROPS_AT_ONCE = 512
MAX_RESIZING = 1.25  # Objects whose sides are off by a larger factor are often missed.
PREFIX = "objects"  # of the names of its own arrays among the head's


@dataclass(frozen=True, kw_only=True)
class Detector(Model):
    """A classifier of crops, whose last class is the background, with a means to find the crops.

    Its training record is of the whole images.
    """

    proposer: Proposer
    sizes: SizeModel
    image_sizes: Array  # the different heights and widths of the training images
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
            raise SettingsError("an object's score is from 0 to 1, so --threshold must be too")

    def find(self, image: WholeImage, threshold: float | None = None) -> Predictions:
        """Return a row for each object in an image. `threshold` replaces those of the model."""
        boxes, strengths = self.proposer.propose(image)
        scores = object_scores(strengths, self._probabilities(image, boxes))
        best = scores.max(axis=1)
        is_found = best >= (threshold or self.thresholds[scores.argmax(axis=1)])
        order = np.flatnonzero(is_found)[np.argsort(-best[is_found], kind="stable")]
        return self._as_predictions(image, boxes[order], scores[order])

    def find_or_decline(self, image: WholeImage, settings: PredictSettings) -> Predictions:
        """As `find`. But where a count could only be a guess, give one row with the reason."""
        self._warn_if_resized(image)
        reason = ""
        if image.pixels.min() == image.pixels.max():
            reason = BLANK
        elif is_gray(image.pixels) and self.extractor.preprocessing.channels == 3:
            reason = GRAY
        if not reason or settings.reject is False:
            return self.find(image, settings.threshold)
        whole = Boxes.of([(0, 0, *image.size[::-1])])
        zeros = np.zeros((1, len(self.classes)))
        return replace(self._as_predictions(image, whole, zeros), reasons=[reason])

    def _warn_if_resized(self, image: WholeImage) -> None:
        factors = np.log(image.size / self.image_sizes)
        has_same_shape = np.ptp(factors, axis=1) < 0.01
        if has_same_shape.any() and abs(factors).max(axis=1).min() > np.log(MAX_RESIZING):
            note(
                "some images have the shape of the training images, but another size. If they were "
                "resized or taken at another magnification, their counts are wrong",
                image.name,
            )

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
        arrays |= {"thresholds": self.thresholds, "image_sizes": self.image_sizes}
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
            image_sizes=arrays[f"{PREFIX}/image_sizes"],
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
