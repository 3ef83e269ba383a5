"""What figures are drawn from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os.path import realpath
from typing import Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.opening import indices_within_limit
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.extractor import Extractor, FeatureTable
from hybridnet_cli.learn.model import Model
from hybridnet_cli.report.objects import Panel
from hybridnet_cli.tasks.base import Predictions

MAX_IMAGES = 60  # in one figure


class NothingToDraw(HybridNetError):
    """The inputs are valid, but this figure needs others."""

    def __init__(self, name: str, needs: str, advice: str = "") -> None:
        super().__init__(name, needs, advice)
        self.name = name
        self.needs = needs
        self.advice = advice

    def __str__(self) -> str:
        message = f"{self.name}: this figure needs {self.needs}"
        return f"{message}; {self.advice}" if self.advice else message


@dataclass(frozen=True)
class FigureData:
    """Whatever is at hand for drawing. A `require_` method fails if its part is missing."""

    name: str  # of the model or file, for messages
    extractor: Extractor | None = None
    model: Model | None = None
    preprocessing: Preprocessing | None = None  # how the model prepared the images
    images: Dataset | None = None
    features: FeatureTable | None = None
    predictions: Predictions | None = None
    cross_validated: bool = False  # If so, the predictions are not those of `model`.
    panels: Sequence[Panel] = ()  # some of `images`, with the boxes of their objects or tiles
    seed: int = 0
    limit: int | None = None  # how many images to draw, if not the figure's default
    class_name: str | None = None  # the class of a heat map

    def with_extractor(self, extractor: Extractor) -> Self:
        """Add an extractor, with its preprocessing."""
        return replace(self, extractor=extractor, preprocessing=extractor.preprocessing)

    def with_model(self, model: Model) -> Self:
        """Add a model, with its extractor."""
        return replace(self.with_extractor(model.extractor), model=model)

    def lacks(self, needs: str, advice: str = "") -> NothingToDraw:
        """Return the error that says what a figure needs."""
        return NothingToDraw(self.name, needs, advice)

    def require_extractor(self) -> Extractor:
        """Return the extractor."""
        if not self.extractor:
            raise self.lacks("an extractor, a store or a model, not predictions")
        return self.extractor

    def require_explaining_model(self) -> Model:
        """Return the model, if it can give heat maps."""
        if not self.model:
            raise self.lacks("a model")
        if self.model.missing_for_heat_maps:
            raise self.lacks(self.model.missing_for_heat_maps)
        return self.model

    def require_images(self) -> Dataset:
        """Return the images."""
        if self.images is None:
            raise self.lacks("images too", "name them after the file")
        return self.images

    def require_features(self) -> FeatureTable:
        """Return the features of the images or stores."""
        extractor = self.require_extractor()
        if self.features is None:
            raise self.lacks("a store, or images", "name them after the file")
        if self.features.images is not None:
            self.features.images.require_scale(extractor.preprocessing, checks_each_image=True)
        return self.features

    def require_predictions(self) -> Predictions:
        """Return the predictions."""
        if not self.predictions:
            raise self.lacks("predictions", "give a file of them, or a model and then images")
        return self.predictions

    def require_predictions_of(self, label_kind: str) -> Predictions:
        """Return the predictions, if they are of classes, of numbers or of tags as required."""
        predictions = self.require_predictions()
        if predictions.task.label_kind != label_kind:
            raise self.lacks(f"a model of {label_kind}, and not of {predictions.task.label_kind}")
        return predictions

    def sample_images(self, default_count: int) -> tuple[Dataset, list[str]]:
        """Return a sample of the images, and a title for each."""
        preprocessing = self.require_extractor().preprocessing
        images = self.require_images()
        count = min(MAX_IMAGES, self.limit or default_count)
        sample = images[indices_within_limit(images.labels, count, self.seed)]
        sample.require_scale(preprocessing)
        titles = [label or name for label, name in zip(sample.labels, sample.ids(), strict=True)]
        return sample, titles

    def predicted_images(self, indices: Iterable[int]) -> Dataset:
        """Return the images of these predictions, however their paths are written."""
        images = self.require_images()
        positions = {realpath(name): position for position, name in enumerate(images.ids())}
        ids = self.require_predictions().ids
        names = [ids[index] for index in indices]
        for name in names:
            if realpath(name) not in positions:
                raise HybridNetError(f"{images.name}: it lacks {name}, which {self.name} names")
        return images[np.array([positions[realpath(name)] for name in names], int)]
