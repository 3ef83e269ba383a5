"""`run` as a scikit-learn estimator."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_consistent_length, column_or_1d

from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.commands.run import run_trials
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.tables.names import label_array, labels_from_array
from hybridnet_cli.estimators.arguments import ImageClassifierArguments
from hybridnet_cli.estimators.base import as_dataset, as_paths
from hybridnet_cli.estimators.classifiers import Classifier
from hybridnet_cli.pipeline.training_data import open_train_and_test
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import steps_as_details
from hybridnet_cli.settings.results import ProtocolSettings


@dataclass(eq=False, repr=False, kw_only=True)
class ImageClassifier(ImageClassifierArguments, Classifier):
    """A classifier that chooses its own features. It gives the model that `run` gives.

    X is a stack of images, a list of arrays or Pillow images of any sizes, or paths. The arguments
    are flags of `run`, and `config` takes any others, in a file or a dictionary.
    `find_groups=False` is `--groups none`, unless `fit` is given groups.

    After `fit`, `scores_` has the held-out scores, `predictions_` the held-out predictions, and
    `notes_` the text of every warning.
    """

    normal: Any = None  # It may be a number, as the labels may.
    config: Any = None  # It may be a dictionary.
    find_groups: bool = True

    @classmethod
    def _with_settings(cls, settings: dict[str, Any]) -> Self:
        """Make a classifier with these settings of `run`. Any that it lacks go into `config`."""
        classifier = cls()
        classifier._adopt(settings)
        arguments = classifier.get_params(deep=False)
        others = {name: value for name, value in settings.items() if name not in arguments}
        return classifier.set_params(config=others or None)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train and score. Without `y`, paths bring their labels, and arrays count as good."""
        if y is not None:
            y = column_or_1d(y, warn=True)
        keywords = self._as_keywords("find_groups")
        if isinstance(self.config, dict):
            given = {name: value for name, value in keywords.items() if value is not None}
            keywords = self.config | given | {"config": None}
        if groups is None and not self.find_groups:
            keywords["groups"] = "none"
        if self.normal is not None:
            [keywords["normal"]] = label_array([self.normal])

        with started("run", keywords) as job, steps_as_details():
            for name in job.values.keys() & {"workdir", "report"}:
                note(f"{name} has no effect, as ImageClassifier writes no file")
            images, test = _open(job, X, y)
            if groups is not None:
                images = _with_groups(images, groups)
            result = run_trials(job, keywords, images, test, assumes_good=y is None)

        model = result.outcome.model
        self._adopt_model(model)
        if y is not None and not model.task.normal:
            self.classes_ = np.unique(y)
        self.scores_ = result.scores
        self.notes_ = result.scores["notes"]
        self.predictions_ = result.outcome.predictions
        return self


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
