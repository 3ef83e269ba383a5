"""What figures are drawn from: one of our files, and perhaps images or stores."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os.path import realpath
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.opening import limited
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.heads.evidence import Evidence
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.pipeline.inputs import read_extractor, read_model
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.scoring import predictions_to_score
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import read_preprocessing
from hybridnet_cli.validation.predictions import Predictions

MOST_IMAGES = 60


class NothingToDraw(HybridNetError):
    """The inputs are sound, but this figure needs others."""


@dataclass
class FigureData:
    """A part that is not set is read or computed when first used."""

    job: Job
    file: Path
    inputs: list[Path]  # images or stores
    cross_validated: bool = False  # Then the predictions are not those of the model in `file`.

    def lacks(self, what: str) -> NothingToDraw:
        return NothingToDraw(f"{self.file}: this figure needs {what}")

    @cached_property
    def kind(self) -> str:
        if "predictions" in vars(self) and not files.kind_of(self.file):  # a table
            return "predictions"
        with files.open_file(self.file) as file:
            return files.read_header(file).kind

    @cached_property
    def extractor(self) -> Extractor:
        if self.kind == "predictions":
            raise self.lacks("an extractor, a store or a model, not predictions")
        with files.open_with_extractor(self.file) as file:
            return read_extractor(file)

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        if self.kind != "predictions":
            return self.extractor.preprocessing
        return read_preprocessing(self.file) if files.kind_of(self.file) else None

    @cached_property
    def model(self) -> Model | None:
        if self.kind != "model":
            return None
        with files.open_file(self.file) as file:
            return read_model(file)

    @cached_property
    def evidence(self) -> Evidence:
        if not self.model:
            raise self.lacks("a model")
        if lacking := (evidence := Evidence(self.extractor, self.model)).lacks:
            raise self.lacks(lacking)
        return evidence

    @cached_property
    def images(self) -> Dataset:
        if not self.inputs or files.kind_of(self.inputs[0]):
            raise self.lacks("images too; name them after the file")
        job = self.job.reading_as(self.preprocessing) if self.preprocessing else self.job
        return job.open(self.inputs, "test")

    @cached_property
    def predictions(self) -> Predictions:
        if self.kind == "predictions":
            return predictions_to_score(self.job, [self.file], None).predictions
        if self.kind == "model" and self.inputs:
            return predictions_to_score(self.job, self.inputs, self.file).predictions
        raise self.lacks("predictions, or a model and then images")

    @property
    def scored_inputs(self) -> list[Path]:
        if not self.inputs and self.kind != "features":
            raise self.lacks("a store, or this file and then images or stores")
        return self.inputs or [self.file]

    def sample_images(self, usual: int) -> tuple[Dataset, list[str]]:
        """A sample of the images, and a title for each."""
        count = min(MOST_IMAGES, self.job.given.get("limit", usual))
        sample = self.images[limited(self.images.labels, count, self.job.seed)]
        sample.require_scale(self.extractor.preprocessing)
        names = zip(sample.labels, sample.ids(), strict=True)
        return sample, [label or name for label, name in names]

    def predicted_images(self, rows: Iterable[int]) -> Dataset:
        """The images of these rows of the predictions, however their paths are written."""
        places = {realpath(name): place for place, name in enumerate(self.images.ids())}
        names = [self.predictions.ids[row] for row in rows]
        if missing := [name for name in names if realpath(name) not in places]:
            where = self.images.name
            raise HybridNetError(f"{where}: it lacks {missing[0]}, which {self.file} names")
        return self.images[np.array([places[realpath(name)] for name in names], int)]
