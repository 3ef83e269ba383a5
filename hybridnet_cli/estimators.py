"""The scikit-learn interface."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from hybridnet_cli.arrays import Array, batches
from hybridnet_cli.context import Context
from hybridnet_cli.extractor import Plan
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.stacks import StackSource
from hybridnet_cli.network.reduction import normalize
from hybridnet_cli.parallel import for_each, limit_threads, serial_blas
from hybridnet_cli.settings.commands import gather
from hybridnet_cli.settings.sources import SourceSettings


class HybridNet(TransformerMixin, BaseEstimator):
    """PCANet, TFNet or HybridNet as a transformer of images N×H×W or N×H×W×C.

    `transform` gives float32 rows ready for a classifier or, with `normalize=False`, what a store
    would hold. The other arguments are the flags of `learn-filters`; None leaves one unset.
    """

    def __init__(
        self,
        preset: str | None = None,
        *,
        net: str | None = None,
        num_filters: Any = None,
        patch: Any = None,
        block: Any = None,
        overlap: float | None = None,
        pyramid: Any = None,
        smooth: int | None = None,
        atoms: int | None = None,
        branch: Any = None,
        augment: Any = None,
        reduce: int | None = None,
        size: Any = None,
        gray: bool | None = None,
        fit_mode: str | None = None,
        contrast: str | None = None,
        normalize: bool = True,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the filters. Labels are not used."""
        settings = self.get_params()
        del settings["normalize"]
        settings["fit"] = settings.pop("fit_mode")
        given, images = gather("learn-filters", settings), _image_set(X)
        with limit_threads(self.threads):
            self.extractor_ = Plan.for_images(images, given).learn(images, Context(self.seed))
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        images, extractor = _image_set(X), self.extractor_
        images.require_scale(extractor.preprocessing)
        layout = extractor.layout
        normalizing = self.normalize and layout.counts
        out = np.empty((len(images), layout.size), np.float32 if normalizing else layout.dtype)

        def fill(batch: slice) -> None:
            if normalizing:
                normalize(extractor.transform(images[batch]), layout, out[batch])
            else:
                extractor.transform(images[batch], out[batch])

        with limit_threads(self.threads), serial_blas():
            for_each(fill, batches(len(images), extractor.batch))
        return out


def keep_arguments(estimator: BaseEstimator, arguments: dict[str, Any]) -> None:
    """scikit-learn wants each argument of `__init__` kept, untouched, under its own name."""
    for name in estimator._get_param_names():
        setattr(estimator, name, arguments[name])


def _image_set(images: Any) -> ImageSet:
    source = StackSource("X", np.asarray(images), None, SourceSettings())
    return replace(ImageSet.of([source]), scale=1)  # Another scale gets a warning, not an error.
