"""The heads as classifiers: of images if they have an `extractor`, else of stores or plain rows."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import group_numbers, with_copies
from hybridnet_cli.data.tables.names import encode_labels, label_array, labels_of_array
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.estimators.base import Estimator, image_set
from hybridnet_cli.estimators.extractors import Transformer
from hybridnet_cli.estimators.stores import FeatureStore
from hybridnet_cli.features.extractor import ImageFeatures
from hybridnet_cli.features.rows import ArrayFeatures, Features
from hybridnet_cli.features.views import Layout, View
from hybridnet_cli.learn.heads.model import NO_PROBABILITIES, Model
from hybridnet_cli.learn.pass_fail import as_anomalies
from hybridnet_cli.learn.screening import Screen
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.models import check_training_set, model_header, save_model
from hybridnet_cli.pipeline.outputs import Outputs
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.threads import collect, limit_threads
from hybridnet_cli.settings.heads import HEADS, HeadSettings
from hybridnet_cli.settings.keywords import PathLike
from hybridnet_cli.store.fingerprints import of_parameters
from hybridnet_cli.store.stores import RowDetails, require_extractor
from hybridnet_cli.validation.splits import Folds


class Classifier(ClassifierMixin, Estimator):
    _head: ClassVar[str]
    extractor: Transformer | None
    extractor_: Transformer | None  # the fitted one; None after `fit` on plain rows
    threads: int | None

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """`groups` keeps rows together in validation. A store has its own labels and groups."""
        if isinstance(X, FeatureStore):
            y, groups = X.labels if y is None else y, X.groups if groups is None else groups
        elif not self.extractor:
            X, y = validate_data(self, X, y, dtype=np.float32, order="C")
        check_classification_targets(y := column_or_1d(y, warn=True))
        check_consistent_length(X, y, groups)
        groups = None if groups is None else labels_of_array("groups", groups)
        self.classes_, places = np.unique(y, return_inverse=True)
        names = np.array(self._class_names())[places]
        labels, classes = encode_labels(names.tolist())
        if len(classes) < 2 or labels.min() < 0:
            raise SettingsError("training needs a label for each row, and more than one class")
        given = self._settings("extractor", "cells")
        with started(f"train-{self._head}", given) as job, _closing(X):
            settings = HEADS[self._head].pick(job.given)
            features, digests = self._training_features(X, names)
            groups = with_copies(groups, digests) if len(digests) else groups
            folds = Folds(labels, group_numbers(groups), job.seed)
            notes = self.extractor_._extractor.blend.families[0].notes if self.extractor_ else {}
            saw_labels = bool(notes.get("classes"))
            # A lone image is refused only if validation was asked for.
            asked = settings if given.get("validation") else HeadSettings.pick(job.given)
            check_training_set("y", names, groups, asked, saw_labels)
            self._model = Model.train(
                self._head, features, folds, classes, settings, job.context, saw_labels
            )
            if self.extractor_:
                self._model = self._model.able_to_reject(features, folds)
            if self.extractor_ and not isinstance(X, FeatureStore):
                screen = Screen.fit(image_set(X, names), self.extractor_._extractor, job.seed)
                self._model = replace(self._model, screen=screen)
        fingerprint = of_parameters(self.extractor_._parameters) if self.extractor_ else ""
        rows, self._digests = RowDetails("X", [], names, digests, {}, groups), digests
        self._header = model_header(rows, fingerprint, self._head, asdict(settings), job.seed)
        return self

    def _class_names(self) -> list[str]:
        return label_array(self.classes_.tolist()).tolist()

    def _training_features(self, X: Any, y: Array) -> tuple[Features, Array]:
        """The features to train on, and the digests of their images."""
        if isinstance(X, FeatureStore):
            self.extractor_ = X.extractor
            return X._store, X._store.digests()
        if self.extractor:
            self.extractor_, images = (fitted := clone(self.extractor).fit(X, y)), image_set(X)
            features = ArrayFeatures(fitted._features(images), fitted._extractor.layout)
            return features, images.digests()
        self.extractor_, cells = None, getattr(self, "cells", 1)
        if cells < 1 or X.shape[1] % cells:
            raise SettingsError(f"rows of {X.shape[1]} features do not make {cells} equal cells")
        layout = Layout((View("rows", cells, X.shape[1] // cells),))
        return ArrayFeatures(X, layout), np.empty(0)

    def _features_to_score(self, X: Any) -> Features:
        """Of plain rows, a store, a store's rows or images."""
        layout = self._model.layout
        if not self.extractor_:
            rows = validate_data(self, X, dtype=np.float32, order="C", reset=False)
            return ArrayFeatures(rows, layout)
        if isinstance(X, FeatureStore):
            wanted = self._header.parents["extractor"]
            require_extractor(X._store.name, X._store.extractor, "the classifier", wanted)
            return X._store
        extractor = self.extractor_._extractor
        if getattr(X, "ndim", None) != 2 or X.shape[1] == prod(extractor.preprocessing.shape):
            (images := self._images(X)).require_scale(extractor.preprocessing)
            return ImageFeatures(images, extractor)
        if (np.shape(X)[1], np.asarray(X).dtype) != (layout.size, layout.dtype):
            raise SettingsError(
                "X: give a stack of images, such as [image] for one; or a FeatureStore, or "
                "rows of one that was opened with normalize=False"
            )
        return ArrayFeatures(np.ascontiguousarray(X), layout)

    def _model_scores(self, X: Any) -> Array:
        check_is_fitted(self)
        features, model = self._features_to_score(X), self._model

        def scores_of(rows: Array) -> Array:
            scores = model.scores(features.read(rows))
            if model.normal and model.screen and isinstance(features, ImageFeatures):
                unjudged = model.screen.reasons(features.images[rows]) != ""  # They never pass.
                return as_anomalies(scores, unjudged, model.classes)
            return scores

        with limit_threads(self.threads), _closing(X):
            return collect(scores_of, len(features), MATMUL_ROWS, "classifying")

    def _images(self, X: Any, y: Any = None) -> Dataset:
        """New images, read as the training images were."""
        assert self.extractor_
        job = Job({}, wants_labels=False, finds_groups=False)
        return image_set(X, y, job.reading_as(self.extractor_._extractor.preprocessing))

    def _in_order(self, scores: Array) -> Array:
        """Columns in the order of `classes_`, which has "10" before "2", unlike a model."""
        return scores[:, encode_labels(self._class_names(), self._model.classes)[0]]

    def predict(self, X: Any) -> Array:
        best = self._in_order(self._model_scores(X)).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities. Lacking them, any head but the SVM gives its own scores."""
        scores = self._model_scores(X)
        probabilities = self._model.decision.probabilities(scores)
        if probabilities is None and self._model.kind == "svm":
            raise HybridNetError(NO_PROBABILITIES)
        return self._in_order(scores if probabilities is None else probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. A file's classes are names, so then the labels are taken as names too."""
        check_is_fitted(self)
        if self.classes_.dtype.kind == "U":
            y = label_array(np.ravel(y).tolist()).astype(str)
        return super().score(X, y, sample_weight)

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write the file that `classify --model` takes."""
        check_is_fitted(self)
        if not self.extractor_:
            raise HybridNetError(
                f"{path}: a model file holds its extractor; fit with `extractor=`, or on a store"
            )
        if Outputs(force).must_write(Path(path), self._header):
            extractor = self.extractor_._parameters
            save_model(Path(path), self._header, extractor, self._model, self._digests)
        return Path(path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        takes_images = bool(getattr(self, "extractor", True))
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = not takes_images, takes_images
        return tags


def _closing(X: Any) -> AbstractContextManager[object]:
    return X._store if isinstance(X, FeatureStore) else nullcontext()


@dataclass(eq=False, repr=False, kw_only=True)
class _HeadClassifier(Classifier):
    extractor: Transformer | None = field(default=None, kw_only=False)
    balance: bool = False
    min_recall: Any = None
    memory: Any = None
    seed: int = 0
    threads: int | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class SvmClassifier(_HeadClassifier):
    """The linear SVM. The other arguments are the flags of `train-svm`."""

    _head = "svm"
    c: float | None = None
    loss: str | None = None

    def decision_function(self, X: Any) -> Array:
        scores = self._in_order(self._model_scores(X))
        return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores


@dataclass(eq=False, repr=False, kw_only=True)
class KnnClassifier(_HeadClassifier):
    """Nearest neighbours. The other arguments are the flags of `train-knn`."""

    _head = "knn"
    k: int | None = None
    components: int | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class _NeuralClassifier(_HeadClassifier):
    components: int | None = None
    validation: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    device: str | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class MlpClassifier(_NeuralClassifier):
    """A multilayer perceptron. The other arguments are the flags of `train-mlp`."""

    _head = "mlp"
    hidden: Any = None


@dataclass(eq=False, repr=False, kw_only=True)
class AttentionClassifier(_NeuralClassifier):
    """Attention fusion. A plain row is cut into `cells`; the rest are the flags of `train-attn`."""

    _head = "attn"
    cells: int = 1
    preset: str | None = None
    fusion: str | None = None
    dim: int | None = None
