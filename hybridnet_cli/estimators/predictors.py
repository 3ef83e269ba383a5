"""What every fitted estimator can do: predict, explain and save, with its model in memory."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from hybridnet_cli.commands.job import started
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.names import label_array
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.estimators.base import Estimator, as_dataset, plain_reader
from hybridnet_cli.estimators.extractors import Transformer, as_transformer
from hybridnet_cli.estimators.stores import FeatureStore
from hybridnet_cli.features.extractor import FeatureTable
from hybridnet_cli.features.vectors import ArrayFeatures
from hybridnet_cli.learn.evaluation import predict_and_mark_trained
from hybridnet_cli.learn.model import FeatureModel, Model
from hybridnet_cli.pipeline.reading import Reader
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.runtime.threads import collect, limit_threads
from hybridnet_cli.settings.fields import PathLike
from hybridnet_cli.settings.keywords import ClassifyKeywords, PlotKeywords
from hybridnet_cli.settings.results import (
    ColumnSettings,
    CountSettings,
    PredictSettings,
    SortSettings,
)
from hybridnet_cli.store.models import model_header, save_model
from hybridnet_cli.store.outputs import Outputs
from hybridnet_cli.store.sorting import require_sortable, sort_into
from hybridnet_cli.store.stores import require_extractor
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.shares import with_shares

LABEL_EVERYTHING = PredictSettings(reject=False)


class Predictor(Estimator):
    """An estimator around a trained model."""

    threads: Any
    extractor_: Transformer | None  # the fitted extractor; None after `fit` on plain features
    _model: FeatureModel  # a whole `Model`, unless it was fitted on plain features

    def _adopt_model(self, model: Model) -> Self:
        """Become fitted with a model that was trained elsewhere."""
        self._model = model
        self.extractor_ = as_transformer(model.extractor)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        takes_images = bool(getattr(self, "extractor", True))
        tags.input_tags.two_d_array = not takes_images
        tags.input_tags.three_d_array = takes_images
        return tags

    # The commands' methods.

    def classify(self, X: Any, y: Any = None, **settings: Unpack[ClassifyKeywords]) -> Predictions:
        """Label images as the command does. Unlike `predict`, it gives no label that is a guess."""
        model = self._whole_model("classify")
        with started("classify", {"threads": self.threads} | settings) as job, closing_store(X):
            if job.settings(ColumnSettings).probabilities:
                model.require_probabilities()
            table = self._table(model, X, y, job.reader)
            if table.samples.known_digests is None and table.images is None:
                predictions = model.predict(table, job.settings(PredictSettings))
            else:
                predictions = predict_and_mark_trained(model, table, job.settings(PredictSettings))
            folder = job.settings(SortSettings).sort_into
            if folder:
                model.task.require_classes("sort_into")
                images = require_sortable(table.images, Path(folder))
                sort_into(Path(folder), images, predictions.labels, predictions.classes)
            if job.settings(CountSettings).per_group:
                predictions = with_shares(predictions, model.decision, model.name, job.seed)
            return replace(predictions, notes=notes_so_far())

    def plot(
        self, kind: str, X: Any = None, y: Any = None, **settings: Unpack[PlotKeywords]
    ) -> Any:
        """Return a matplotlib figure: of these images, or else of the held-out predictions."""
        from hybridnet_cli.commands.plot import empty_figure_data
        from hybridnet_cli.report.figure_data import NothingToDraw
        from hybridnet_cli.report.figures import FROM_PREDICTIONS, draw

        model = self._whole_model("plot")
        with started("plot", {"threads": self.threads} | settings) as job, closing_store(X):
            data = empty_figure_data(job, model.name).with_model(model)
            if X is None:
                data = replace(data, predictions=getattr(self, "predictions_", None))
            else:
                table = self._table(model, X, y, job.reader)
                predictions = model.predict(table) if kind in FROM_PREDICTIONS else None
                data = replace(data, images=table.images, features=table, predictions=predictions)
            try:
                return draw(kind, data)
            except NothingToDraw as error:
                advice = "give X and y" if X is None and error.advice else ""
                raise NothingToDraw(error.name, error.needs, advice) from None

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write the file that `classify --model` takes."""
        model = self._whole_model("save")
        header = replace(model_header(model.training), fingerprint=model.fingerprint)
        if Outputs(force).must_write(Path(path), header):
            save_model(model, Path(path))
        return Path(path)

    # From X to scores.

    def _whole_model(self, method: str) -> Model:
        check_is_fitted(self)
        if not isinstance(self._model, Model):
            raise HybridNetError(
                f"{method} needs a model that holds its extractor; fit with `extractor=`, or on a "
                "store"
            )
        return self._model

    def _scores(self, X: Any) -> Array:
        """Return the model's final scores, in which every image has a best class."""
        check_is_fitted(self)
        model = self._model
        with limit_threads(self.threads), closing_store(X):
            if not isinstance(model, Model):
                vectors = validate_data(self, X, dtype=np.float32, order="C", reset=False)
                return collect(
                    lambda batch: model.scores(vectors[batch]),
                    len(vectors),
                    MATMUL_ROWS,
                    "classifying",
                )

            table = self._table(model, X)
            if table.images is not None:
                table.images.require_scale(model.extractor.preprocessing)
                model.warn_of_swapped_colours(table.images)
            fallback = model.task.fallback_label
            if fallback is None:
                return model.predict(table, LABEL_EVERYTHING).scores
            predictions = Predictions.join(list(model.predict_batches(table)))
            scores = predictions.scores
            scores[~predictions.answered, model.task.classes.index(fallback)] = np.inf
            return scores

    def _table(
        self, model: Model, X: Any, y: Any = None, reader: Reader | None = None
    ) -> FeatureTable:
        """Take X as images, as a store, or as unnormalised features that were read from one."""
        extractor = model.extractor
        if isinstance(X, FeatureStore):
            store = X._store
            require_extractor(store.name, store.extractor, "the classifier", extractor.fingerprint)
            return FeatureTable.of_features(store.samples(), store)

        is_flat = getattr(X, "ndim", None) == 2
        if not is_flat or X.shape[1] == prod(extractor.preprocessing.shape):
            reader = (reader or plain_reader()).as_in_training(extractor.preprocessing)
            reader = replace(reader, wants_labels=False)
            images: Dataset = replace(as_dataset(X, y, reader), scale=reader.scale)
            return FeatureTable.of_images(images, extractor)

        features = np.ascontiguousarray(X)
        if features.shape[1] != model.layout.size or features.dtype != model.layout.dtype:
            raise SettingsError(
                "X: give a stack of images, such as [image] for one; or a FeatureStore, or "
                "rows of one that was opened with normalize=False"
            )
        ids = label_array(f"X:{index}" for index in range(len(features)))
        samples = Samples(name="X", labels=np.full(len(features), "", object), known_ids=ids)
        return FeatureTable.of_features(samples, ArrayFeatures(features, model.layout))


def closing_store(X: Any) -> AbstractContextManager[object]:
    """Close X's files after the block, if it is a store."""
    return X._store if isinstance(X, FeatureStore) else nullcontext()
