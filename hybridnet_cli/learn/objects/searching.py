"""Applying a model to the objects within whole images."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.objects.annotated import AnnotatedImages
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.learn.model import Model
from hybridnet_cli.learn.objects.detector import Detector
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.runtime.threads import map_batches
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.object_scores import SearchedImage, object_metrics
from hybridnet_cli.validation.results import Scores

MIN_SCORED_GROUPS = 4


class ImageObjects(NamedTuple):
    """The objects of one image, of which there may be none."""

    image_id: str
    predictions: Predictions


def search(
    model: Model,
    images: Dataset,
    settings: PredictSettings,
    boxes_of: Callable[[WholeImage], Boxes] | None = None,
) -> Iterator[ImageObjects]:
    """Label the boxes that `boxes_of` gives for each image, or else those that a detector finds."""

    def objects_in(indices: Array) -> ImageObjects:
        image = WholeImage.read(images, indices[0])
        if boxes_of:
            return ImageObjects(image.name, _label_boxes(model, image, boxes_of(image), settings))
        assert isinstance(model, Detector)
        return ImageObjects(image.name, model.find_or_decline(image, settings))

    for _, objects in map_batches(objects_in, len(images), 1, "searching"):
        yield objects


def _label_boxes(
    model: Model, image: WholeImage, boxes: Boxes, settings: PredictSettings
) -> Predictions:
    if isinstance(model, Detector):
        return model.name_boxes(image, boxes)
    predictions = Predictions.join(list(model.predict_batches(image.crops(boxes), settings)))
    return replace(predictions, truth=boxes.labels.tolist(), boxes=boxes.in_whole_pixels())


def search_annotated(
    detector: Detector, annotated: AnnotatedImages, threshold: float | None = None
) -> list[SearchedImage]:
    """Find the objects of each image, and also name its true boxes."""
    images = annotated.images
    images.require_scale(detector.extractor.preprocessing)
    truths = annotated.boxes
    groups = np.full(len(images), "") if images.groups is None else images.groups

    def searched(indices: Array) -> SearchedImage:
        [index] = indices
        image = WholeImage.read(images, index)
        named = detector.name_boxes(image, truths[index])
        found = detector.find(image, threshold)
        return SearchedImage(image.name, groups[index], truths[index], named, found)

    return [result for _, result in map_batches(searched, len(images), 1, "searching")]


def score_searched(name: str, searched: list[SearchedImage], classes: list[str]) -> Scores:
    """Compute the metrics, and warn of any class that the detector lacks."""
    scores = object_metrics(searched, classes)
    if 0 < scores.get("group_count", 0) < MIN_SCORED_GROUPS:
        note(
            f"{name}: the model was tested on very few images or groups, so its scores are only "
            "rough. Test it on more, or on all the marked images with `run --folds 5`"
        )
    if scores.get("unknown_classes"):
        names = some_of(list(map(quoted, scores["unknown_classes"])))
        note(f"{name}: the model lacks the classes {names}; their objects count as missed")
    return scores
