"""What the estimators have in common."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.sources.stacks import StackSource
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.sources import SourceSettings


class Estimator(BaseEstimator):
    def _keep(self, arguments: dict[str, Any]) -> None:
        """scikit-learn wants each argument of `__init__` kept, untouched, under its own name."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def _settings(self, *others: str) -> dict[str, Any]:
        """The arguments that are a command's flags."""
        own = self.get_params(deep=False).items()
        return {name.removesuffix("_mode"): value for name, value in own if name not in others}

    def _adopt(self, settings: dict[str, Any]) -> None:
        """Take a file's settings as arguments, so that a clone trains alike."""
        names = {name.removesuffix("_mode"): name for name in self._get_param_names()}
        self.set_params(**{names[key]: settings[key] for key in names.keys() & settings})


def image_set(images: Any, labels: Any = None) -> Dataset:
    labels = None if labels is None else np.asarray(labels)
    if not len(images):
        raise SettingsError("X: there are no images")
    source = StackSource("X", np.asarray(images), labels, SourceSettings())
    return Dataset.of([source])
