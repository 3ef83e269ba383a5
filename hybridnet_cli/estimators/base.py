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
    """Each subclass is a dataclass, whose fields scikit-learn takes for its arguments.

    They are made with `eq=False` and `repr=False`, which leaves those to scikit-learn.
    """

    def _settings(self, *excluded: str) -> dict[str, Any]:
        """The arguments as a command's keywords. `fit_mode` is --fit."""
        arguments = self.get_params(deep=False).items()
        return {key.removesuffix("_mode"): value for key, value in arguments if key not in excluded}

    def _adopt(self, settings: dict[str, Any]) -> None:
        """Take a file's settings as arguments, so that a clone trains alike."""
        names = {name.removesuffix("_mode"): name for name in self._get_param_names()}
        self.set_params(**{names[key]: settings[key] for key in names.keys() & settings})


def image_set(images: Any, labels: Any = None, job: Job | None = None) -> Dataset:
    """From a stack, a list of arrays or Pillow images of any sizes, or paths as a command takes."""
    if paths := as_paths(images):
        dataset = (job or Job({}, wants_labels=False, finds_groups=False)).open(paths, "train")
    elif _are_separate(images):
        dataset = Dataset.of([_source_of(image, number) for number, image in enumerate(images)])
        dataset = replace(dataset, name="X")
    else:
        dataset = Dataset.of([StackSource("X", np.asarray(images), None, SourceSettings())])
    if labels is None:
        return dataset
    if len(names := labels_of_array("y", labels)) != len(dataset):
        raise SettingsError(f"X: it has {len(dataset):,} images but {len(names):,} labels")
    return replace(dataset, labels=names)


def as_paths(images: Any) -> list[Any]:
    """X as a list of paths, which is empty if X holds pixels."""
    if isinstance(images, str | os.PathLike):
        return [images]
    if not hasattr(images, "__len__"):
        raise SettingsError("X must hold several images; for one, give [image]")
    if not len(images):
        raise SettingsError("X: there are no images")
    return list(images) if isinstance(next(iter(images)), str | os.PathLike) else []


def _are_separate(images: Any) -> bool:
    """Whether each image is an array of its own, so that their sizes may differ."""
    if isinstance(images, list | tuple):
        return all(np.ndim(image) in (2, 3) for image in images)
    return getattr(images, "dtype", None) == np.dtype(object)


def _source_of(image: Any, number: int) -> StackSource:
    if getattr(image, "mode", "") in ("1", "P", "LA", "RGBA", "CMYK", "YCbCr"):  # of Pillow
        image = image.convert("RGB")
    pixels = np.asarray(image)
    stack = pixels[None, ..., None] if pixels.ndim == 2 else pixels[None]
    source = StackSource("X", stack, None, SourceSettings())
    source.numbers = [number]
    return source
