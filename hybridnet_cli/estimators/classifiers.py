"""scikit-learn's methods of a classifier, for classes and for tags."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from hybridnet_cli.data.tables.names import encode_labels, label_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.estimators.predictors import Predictor
from hybridnet_cli.learn.model import Model
from hybridnet_cli.runtime.arrays import Array


class Classifier(ClassifierMixin, Predictor):
    """A scikit-learn classifier around a trained model."""

    classes_: Array

    def _adopt_model(self, model: Model) -> Self:
        """Become fitted with a model that was trained elsewhere. Its classes are strings."""
        classes = model.task.classes
        self.classes_ = np.sort(classes) if model.task.is_categorical else np.array(classes)
        return super()._adopt_model(model)

    def predict(self, X: Any) -> Array:
        """Name a class for every image, even if it is a guess. Tags give a matrix of 0 and 1."""
        scores = self._in_class_order(self._scores(X))
        if not self._model.task.is_categorical:
            return (scores > 0).astype(int)
        return self.classes_[scores.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities. Lacking those, any head but the SVM gives its scores."""
        scores = self._scores(X)
        probabilities = self._model.decision.probabilities(scores)
        if probabilities is None and (self._model.task.normal or not self._model.head.sums_to_one):
            raise HybridNetError(self._model.why_no_probabilities)
        return self._in_class_order(scores if probabilities is None else probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. If the classes are strings, the labels are taken as strings too."""
        check_is_fitted(self)
        if self.classes_.dtype.kind == "U" and self._model.task.is_categorical:
            y = label_array(np.ravel(y).tolist()).astype(str)
        return super().score(X, y, sample_weight)

    def _class_names(self) -> list[str]:
        return label_array(self.classes_.tolist()).tolist()

    def _in_class_order(self, scores: Array) -> Array:
        """Order the columns as `classes_`, which unlike a model has "10" before "2".

        A tag that was not learned gets a column of zeros.
        """
        padded = np.pad(scores, [(0, 0), (0, 1)])
        return padded[:, encode_labels(self._class_names(), self._model.task.classes)[0]]
