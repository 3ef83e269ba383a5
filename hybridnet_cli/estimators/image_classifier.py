"""`run` as a scikit-learn estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, Unpack

import numpy as np
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from hybridnet_cli.commands.run import run_on_datasets
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.tables.names import label_array, labels_of_array
from hybridnet_cli.estimators.base import as_paths, image_set
from hybridnet_cli.estimators.heads import Classifier
from hybridnet_cli.estimators.loading import load
from hybridnet_cli.pipeline.inputs import image_input
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import Outputs
from hybridnet_cli.pipeline.predicting import Predictor, with_shares
from hybridnet_cli.pipeline.protocol import open_train_and_test
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.settings.keywords import ClassifyKeywords, PathLike, PlotKeywords
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import write_bytes
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.validation.predictions import Predictions


@dataclass(eq=False, repr=False, kw_only=True)
class ImageClassifier(Classifier):
    """It chooses its own features, and gives the model that `run` gives.

    X is a stack of images, a list of arrays or Pillow images of any sizes, or paths. The arguments
    are flags of `run`, and `config` takes a file with any others. `find_groups=False` is
    `--groups none`, unless `fit` is given groups. After `fit`, `scores_` has the held-out scores,
    `predictions_` the held-out predictions, and `notes_` the text of every warning.
    """

    pretrained: Any = None
    normal: Any = None
    max_false_alarms: float | None = None
    min_recall: Any = None
    balance: bool | None = None
    effort: int | None = None
    size: Any = None
    folds: int | None = None
    find_groups: bool = True
    config: PathLike | None = None
    device: str | None = None
    memory: Any = None
    seed: int = 0
    threads: int | None = None

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Without `y`, paths have their own labels, and other images are all taken for good."""
        settings = self._settings("find_groups")
        if groups is None and not self.find_groups:
            settings["groups"] = "none"
        if self.normal is not None:
            [settings["normal"]] = label_array([self.normal])
        with TemporaryDirectory() as folder, started("run", settings | {"workdir": folder}) as job:
            if y is None and (paths := as_paths(X)):
                images, test = open_train_and_test(job, paths, None)
            else:
                images, test = image_set(X, y, replace(job, wants_labels=False)).hashed(), None
            if groups is not None:
                check_consistent_length(images.labels, groups)
                names = labels_of_array("groups", groups)
                columns = Columns({"groups": names.copy})
                images = replace(images, groups=names, grouped_by=("groups",), columns=columns)
            self.scores_ = run_on_datasets(job, images, test, settings)
            path, held_out = Path(self.scores_["model"]), Path(folder, "preds.h5")
            self.predictions_ = read_predictions(held_out) if held_out.exists() else None
            self._file_content, loaded = path.read_bytes(), load(path)
        for scores in self.scores_, *self.scores_["trials"]:
            scores.pop("model", None)
        self.notes_, self.extractor_ = self.scores_["notes"], loaded.extractor_
        self._model, self._header = loaded._model, loaded._header
        self.classes_ = loaded.classes_ if y is None or self._model.normal else np.unique(y)
        return self

    def classify(self, X: Any, y: Any = None, **settings: Unpack[ClassifyKeywords]) -> Predictions:
        """As the command: unlike `predict`, it gives no label where that would be a guess."""
        with (
            self._saved() as path,
            started("classify", settings) as job,
            files.open_file(path) as file,
        ):
            predictor = Predictor(job, file)
            predictions = predictor.whole(image_input(predictor.extractor, self._images(X, y)))
            if job.given.get("per_group"):
                predictions = with_shares(job, predictions, path)
            return replace(predictions, notes=notes_so_far())

    def plot(
        self, kind: str, X: Any = None, y: Any = None, **settings: Unpack[PlotKeywords]
    ) -> Any:
        """A matplotlib figure: of these images, or else of the held-out predictions."""
        from hybridnet_cli.commands.plot import draw
        from hybridnet_cli.report.figure_data import FigureData, NothingToDraw

        with self._saved() as path, started("plot", settings) as job:
            data = FigureData(job, path, [])
            if X is not None:
                data.images, data.predictions = self._images(X, y), self.classify(X, y)
            elif self.predictions_:
                data.predictions = self.predictions_
            try:
                return draw(kind, data)
            except NothingToDraw as error:
                cause = str(error).removeprefix(f"{path}: ").partition(";")[0]
                raise NothingToDraw(f"{cause}; give X and y" if X is None else cause) from None

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write the file that `classify --model` takes."""
        check_is_fitted(self)
        if Outputs(force).must_write(Path(path), self._header):
            write_bytes(Path(path), [self._file_content])
        return Path(path)

    @contextmanager
    def _saved(self) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            yield self.save(Path(folder, "model.h5"))
