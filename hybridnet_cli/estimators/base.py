"""What the estimators have in common."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.sources.stacks import StackSource
from hybridnet_cli.data.tables.names import labels_of_array
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.pipeline.job import Job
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


def image_set(images: Any, labels: Any = None, job: Job | None = None) -> Dataset:
    """From a stack, a list of arrays or Pillow images of any sizes, or paths as a command takes."""
    if are_paths(images):
        job = job or Job({}, wants_labels=False, finds_groups=False)
        dataset = job.open(
            images if isinstance(images, str | os.PathLike) else list(images), "train"
        )
    elif (
        isinstance(images, list | tuple) and all(np.ndim(image) in (2, 3) for image in images)
    ) or getattr(images, "dtype", None) == np.dtype(object):
        dataset = Dataset.of([_source_of(image, number) for number, image in enumerate(images)])
        dataset = replace(dataset, name="X")
    else:
        dataset = Dataset.of([StackSource("X", np.asarray(images), None, SourceSettings())])
    if labels is None:
        return dataset
    if len(names := labels_of_array("y", labels)) != len(dataset):
        raise SettingsError(f"X: it has {len(dataset):,} images but {len(names):,} labels")
    return replace(dataset, labels=names)


def are_paths(images: Any) -> bool:
    if isinstance(images, str | os.PathLike):
        return True
    if not hasattr(images, "__len__"):
        raise SettingsError("X must hold several images; for one, give [image]")
    if not len(images):
        raise SettingsError("X: there are no images")
    return isinstance(next(iter(images)), str | os.PathLike)


def _source_of(image: Any, number: int) -> StackSource:
    if getattr(image, "mode", "") in ("1", "P", "LA", "RGBA", "CMYK", "YCbCr"):  # of Pillow
        image = image.convert("RGB")
    pixels = np.asarray(image)
    source = StackSource(
        "X", (pixels[..., None] if pixels.ndim == 2 else pixels)[None], None, SourceSettings()
    )
    source.numbers = [number]
    return source
