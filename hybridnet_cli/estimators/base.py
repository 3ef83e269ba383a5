"""What the estimators have in common."""

import os
from collections.abc import Mapping
from typing import Any

from sklearn.base import BaseEstimator

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.pipeline.reading import Reader
from hybridnet_cli.settings.sources import SourceSettings


class Estimator(BaseEstimator):
    """An estimator whose arguments are a command's settings.

    Each subclass is a dataclass, whose fields scikit-learn takes for its arguments. It is made with
    `eq=False` and `repr=False`, which leaves those methods to scikit-learn.
    """

    def _as_keywords(self, *excluded: str) -> dict[str, Any]:
        """Return the arguments as a command's keywords. `fit_mode` is --fit."""
        arguments = self.get_params(deep=False)
        return {
            name.removesuffix("_mode"): value
            for name, value in arguments.items()
            if name not in excluded
        }

    def _adopt(self, settings: Mapping[str, Any]) -> None:
        """Take a file's settings as arguments, so that a clone trains in the same way."""
        for name in self.get_params(deep=False):
            setting = name.removesuffix("_mode")
            if setting in settings:
                self.set_params(**{name: settings[setting]})


def plain_reader() -> Reader:
    """Return a reader of paths that looks for neither labels nor groups."""
    return Reader(SourceSettings(), wants_labels=False, finds_groups=False)


def as_dataset(images: Any, labels: Any = None, reader: Reader | None = None) -> Dataset:
    """Make a data set of a stack, of arrays or Pillow images of any sizes, or of paths."""
    paths = as_paths(images)
    if paths:
        dataset = (reader or plain_reader()).open(paths, "train")
    else:
        dataset = Dataset.from_arrays(images)
    return dataset if labels is None else dataset.with_labels(labels)


def as_paths(images: Any) -> list[Any]:
    """Return X as a list of paths, which is empty if X holds pixels."""
    if isinstance(images, str | os.PathLike):
        return [images]
    if not hasattr(images, "__len__"):
        raise SettingsError("X must hold several images; for one, give [image]")
    if not len(images):
        raise SettingsError("X: there are no images")
    first = next(iter(images))
    return list(images) if isinstance(first, str | os.PathLike) else []
