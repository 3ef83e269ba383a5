"""The heads as classifiers: of images if they have an `extractor`, and else of features."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from hybridnet_cli.commands.job import started
from hybridnet_cli.data.grouping import with_duplicates_grouped
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.names import labels_from_array
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.estimators import arguments
from hybridnet_cli.estimators.base import as_dataset
from hybridnet_cli.estimators.classifiers import Classifier
from hybridnet_cli.estimators.extractors import Transformer
from hybridnet_cli.estimators.predictors import closing_store
from hybridnet_cli.estimators.stores import FeatureStore
from hybridnet_cli.features.vectors import ArrayFeatures, Features
from hybridnet_cli.features.views import Layout, View
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.training import train_head, train_on_features
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.heads import HeadSettings
from hybridnet_cli.settings.tasks import RecallSettings
from hybridnet_cli.tasks.classes import Classes


@dataclass(eq=False, repr=False, kw_only=True)
class HeadClassifier(Classifier):
    """A classifier that trains one kind of head on the features that it is told to use."""

    _head: ClassVar[str]
    extractor: Transformer | None = field(default=None, kw_only=False)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train the head. `groups` keeps images together in validation; a store has its own."""
        if isinstance(X, FeatureStore):
            y = X.labels if y is None else y
            groups = X.groups if groups is None else groups
        elif not self.extractor:
            X, y = validate_data(self, X, y, dtype=np.float32, order="C")
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        check_consistent_length(X, y, groups)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        labels = np.array(self._class_names(), object)[class_indices]
        if len(set(labels)) < 2 or "" in labels:
            raise SettingsError("training needs a label for each row, and more than one class")

        keywords = self._as_keywords("extractor", "cells")
        with started(f"train-{self._head}", keywords) as job, closing_store(X):
            samples, features = self._training_features(X, labels)
            groups = None if groups is None else labels_from_array("groups", groups)
            samples = replace(samples, name="y", labels=labels, groups=groups)
            if self.extractor_:
                samples = with_duplicates_grouped(samples)
            task = Classes(samples.classes, min_recall=job.settings(RecallSettings).min_recall)
            targets = Targets.of(samples, task, job.seed)

            extractor = self.extractor_._extractor if self.extractor_ else None
            saw_labels = bool(extractor and extractor.trained_classes)
            # A class with one image is refused only if validation was asked for.
            asked = job.head if keywords.get("validation") else HeadSettings()
            task.check(samples, targets.folds, asked, saw_labels)
            if extractor:
                self._model = train_on_features(features, extractor, targets, job.head, job.context)
            else:
                self._model = train_head(features, targets, job.head, job.context)
        return self

    def _training_features(self, X: Any, labels: Array) -> tuple[Samples, Features]:
        """Fit any extractor, and return the training samples with their features."""
        if isinstance(X, FeatureStore):
            self.extractor_ = X.extractor
            return X._store.samples(), X._store
        if self.extractor:
            transformer = clone(self.extractor).fit(X, labels)
            self.extractor_ = transformer
            images = as_dataset(X).hashed()
            return images, ArrayFeatures(
                transformer._features(images), transformer._extractor.layout
            )

        self.extractor_ = None
        cells = getattr(self, "cells", 1)
        if cells < 1 or X.shape[1] % cells:
            raise SettingsError(f"rows of {X.shape[1]} features do not make {cells} equal cells")
        layout = Layout((View("rows", cells, X.shape[1] // cells),))
        return Samples(name="X", labels=labels), ArrayFeatures(X, layout)


@dataclass(eq=False, repr=False, kw_only=True)
class SvmClassifier(arguments.SvmClassifierArguments, HeadClassifier):
    """The linear SVM. The other arguments are the flags of `train-svm`."""

    _head = "svm"

    def decision_function(self, X: Any) -> Array:
        """Return the score of each class, or for two classes that of the second."""
        scores = self._in_class_order(self._scores(X))
        return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores


@dataclass(eq=False, repr=False, kw_only=True)
class KnnClassifier(arguments.KnnClassifierArguments, HeadClassifier):
    """Nearest neighbours. The other arguments are the flags of `train-knn`."""

    _head = "knn"


@dataclass(eq=False, repr=False, kw_only=True)
class MlpClassifier(arguments.MlpClassifierArguments, HeadClassifier):
    """A multilayer perceptron. The other arguments are the flags of `train-mlp`."""

    _head = "mlp"


@dataclass(eq=False, repr=False, kw_only=True)
class AttentionClassifier(arguments.AttentionClassifierArguments, HeadClassifier):
    """Attention fusion. A plain row is cut into `cells`; the rest are the flags of `train-attn`."""

    _head = "attn"
    cells: int = 1
