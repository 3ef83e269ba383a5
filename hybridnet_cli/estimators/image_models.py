"""`run` as scikit-learn estimators."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, column_or_1d

from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.commands.run import run_trials
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.tables.names import label_array, labels_from_array
from hybridnet_cli.data.tables.tags import as_tag_list, split_tags
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.estimators.arguments import ImageClassifierArguments, ImageRegressorArguments
from hybridnet_cli.estimators.base import as_dataset, as_paths
from hybridnet_cli.estimators.classifiers import Classifier
from hybridnet_cli.estimators.predictors import Predictor
from hybridnet_cli.pipeline.training_data import open_train_and_test
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import steps_as_details
from hybridnet_cli.settings.results import ProtocolSettings
from hybridnet_cli.settings.tasks import CLASSES, NUMBERS, TAGS


class FromRun(Predictor):
    """An estimator whose model is the one that `run` gives."""

    config: Any
    find_groups: bool

    @classmethod
    def _with_settings(cls, settings: dict[str, Any]) -> Self:
        """Make an estimator with these settings of `run`. Any that it lacks go into `config`."""
        estimator = cls()
        estimator._adopt(settings)
        arguments = estimator.get_params(deep=False)
        others = {name: value for name, value in settings.items() if name not in arguments}
        others.pop("task", None)  # The estimator and its labels decide that.
        return estimator.set_params(config=others or None)

    def _run(self, X: Any, y: Any, groups: Any, **changes: Any) -> None:
        """Train and score, with these changes to the settings of `run`."""
        keywords = self._as_keywords("find_groups")
        if isinstance(self.config, dict):
            given = {name: value for name, value in keywords.items() if value is not None}
            keywords = self.config | given | {"config": None}
        if groups is None and not self.find_groups:
            keywords["groups"] = "none"
        keywords |= changes

        with started("run", keywords) as job, steps_as_details():
            for name in job.values.keys() & {"workdir", "report"}:
                note(f"{name} has no effect, as {type(self).__name__} writes no file")
            images, test = _open(job, X, y)
            if images.label_kind == NUMBERS and isinstance(self, Classifier):
                raise SettingsError(f"{images.name}: its labels are numbers, so use ImageRegressor")
            if groups is not None:
                images = _with_groups(images, groups)
            result = run_trials(job, keywords, images, test, assumes_good=y is None)

        self._adopt_model(result.outcome.model)
        self.scores_ = result.scores
        self.notes_ = result.scores["notes"]
        self.predictions_ = result.outcome.predictions


@dataclass(eq=False, repr=False, kw_only=True)
class ImageClassifier(ImageClassifierArguments, Classifier, FromRun):
    """A classifier that chooses its own features. It gives the model that `run` gives.

    X is a stack of images, a list of arrays or Pillow images of any sizes, or paths. y has a class
    for each image, or is a matrix of 0 and 1 with a column for each tag. The arguments are flags of
    `run`, and `config` takes any others, in a file or a dictionary. `find_groups=False` is
    `--groups none`, unless `fit` is given groups.

    After `fit`, `scores_` has the held-out scores, `predictions_` the held-out predictions, and
    `notes_` the text of every warning.
    """

    normal: Any = None  # It may be a number, as the labels may.
    config: Any = None  # It may be a dictionary.
    find_groups: bool = True

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train and score. Without `y`, paths bring their labels, and arrays count as good."""
        changes = {}
        if self.normal is not None:
            [changes["normal"]] = label_array([self.normal])
        if y is None:
            self._run(X, y, groups, **changes)
        elif type_of_target(y) == "multilabel-indicator":
            tags, labels = _tags_and_labels(y)
            self._run(X, labels, groups, task=TAGS, **changes)
            self.classes_ = tags
        else:
            y = column_or_1d(y, warn=True)
            self._run(X, y, groups, task=CLASSES, **changes)
            if not self._model.task.normal:
                self.classes_ = np.unique(y)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class ImageRegressor(ImageRegressorArguments, RegressorMixin, FromRun):
    """A regressor that chooses its own features. It gives the model of `run --task numbers`.

    X, the arguments and the attributes after `fit` are as for `ImageClassifier`.
    """

    config: Any = None  # It may be a dictionary.
    find_groups: bool = True

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train and score. Without `y`, paths bring their numbers."""
        self._run(X, None if y is None else column_or_1d(y, warn=True), groups, task=NUMBERS)
        return self

    def predict(self, X: Any) -> Array:
        """Return a number for every image, even if it is a guess."""
        return self._scores(X)[:, 0].astype(float)

    def predict_interval(self, X: Any) -> Array:
        """Return the low and the high end of each image's 90% interval, as N×2."""
        return self._scores(X)[:, 1:].astype(float)


def _tags_and_labels(matrix: Any) -> tuple[Array, list[str]]:
    """Return the names of a matrix's columns, and each row as a label that lists its tags."""
    has_tag = np.asarray(matrix.toarray() if issparse(matrix) else matrix) > 0
    tags = np.asarray(getattr(matrix, "columns", range(has_tag.shape[1])))
    names = label_array(tags.tolist())
    for name in names:
        if split_tags(name) != [name]:
            raise SettingsError(f"y: {name!r} cannot be the name of a tag; rename that column")
    return tags, [as_tag_list(names[row]) for row in has_tag]


def _open(job: Job, X: Any, y: Any) -> tuple[Dataset, Dataset | None]:
    """Return the training images, and the test split if X is a source that has one."""
    paths = as_paths(X)
    if paths and y is None:
        use_test_split = not job.settings(ProtocolSettings).folds
        return open_train_and_test(job.reader, paths, None, use_test_split)
    return as_dataset(X, y, replace(job.reader, wants_labels=False)).hashed(), None


def _with_groups(images: Dataset, groups: Any) -> Dataset:
    check_consistent_length(images.labels, groups)
    names = labels_from_array("groups", groups)
    columns = Columns({"groups": names.copy})
    return replace(images, groups=names, grouped_by=("groups",), columns=columns)
