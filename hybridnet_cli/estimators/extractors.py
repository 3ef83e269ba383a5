"""The extractors as transformers of images N×H×W or N×H×W×C."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.estimators.base import Estimator, image_set
from hybridnet_cli.features.branches import branch_text
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.families.layers import layers_in
from hybridnet_cli.pipeline.extractors import (
    ExtractorOutput,
    encoder_output,
    filters_output,
    write_extractor,
)
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.workers import batch_for
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.runtime.threads import for_each, limit_threads
from hybridnet_cli.settings.keywords import PathLike
from hybridnet_cli.store import files
from hybridnet_cli.store.files import Header


@dataclass(eq=False, repr=False, kw_only=True)
class Transformer(TransformerMixin, Estimator):
    _command: ClassVar[str]
    net: str | None = None
    size: Any = None
    gray: bool | None = None
    fit_mode: str | None = None
    contrast: str | None = None
    max_features: int | None = None
    config: PathLike | None = None
    device: str | None = None
    seed: int | None = None
    threads: int | None = None

    def _output(self, job: Job, X: Any, y: Any) -> ExtractorOutput:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        with started(self._command, self._settings("normalize")) as job:
            header, learn = self._output(job, X, y)
            return self._set_fitted(header, learn(job.context))

    def _set_fitted(
        self, header: Header, extractor: Extractor, stored: Parameters | None = None
    ) -> Self:
        """`stored` is the extractor as a file had it, whose fingerprint its stores name."""
        self._header, self._extractor = header, extractor
        self._parameters = stored or extractor.parameters()
        self.n_features_out_ = extractor.layout.size
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        with limit_threads(self.threads):
            return self._features(image_set(X), getattr(self, "normalize", False))

    def _features(self, images: Dataset, normalizing: bool = False) -> Array:
        if self.device and self.device != self._extractor.device:  # It was set after `fit`.
            self._extractor = replace(self._extractor, device=self.device)
        extractor = self._extractor
        images.require_scale(extractor.preprocessing)
        layout = extractor.layout
        out = np.empty((len(images), layout.size), np.float32 if normalizing else layout.dtype)

        def fill(batch: slice) -> None:
            if normalizing:
                layout.normalize(extractor.transform(images[batch]), out[batch])
            else:
                extractor.transform(images[batch], out[batch])

        size = extractor.task_size(len(images), batch_for(extractor))
        for_each(fill, batches(len(images), size))
        return out

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """A name for each column, as VIEW_CELL_INDEX; for an augmented copy, after `copyN_`."""
        check_is_fitted(self)
        layout = self._extractor.layout
        copies = ["", *(f"copy{number}_" for number in range(1, layout.copies))]
        names = [
            f"{copy}{view.name}_{cell}_{index}"
            for copy in copies
            for view in layout.views
            for cell in range(view.cells)
            for index in range(view.width)
        ]
        return np.array(names, object)

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write the file that `extract --filters` takes."""
        check_is_fitted(self)
        job = Job({"force": force})
        write_extractor(job, Path(path), self._header, lambda _: self._parameters)
        return Path(path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = []
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class HybridNet(Transformer):
    """PCANet, TFNet or HybridNet. `fit` uses no labels.

    `transform` gives float32 rows ready for a classifier or, with `normalize=False`, what a store
    would hold. The other arguments are the flags of `learn-filters`; None leaves one unset.
    """

    _command = "learn-filters"
    preset: str | None = field(default=None, kw_only=False)
    num_filters: Any = None
    patch: Any = None
    block: Any = None
    overlap: float | None = None
    pyramid: Any = None
    smooth: int | None = None
    atoms: int | None = None
    branch: Any = None
    pretrained: Any = None
    augment: Any = None
    reduce: int | None = None
    normalize: bool = True
    memory: Any = None

    def _output(self, job: Job, X: Any, y: Any) -> ExtractorOutput:
        return filters_output(job, image_set(X))


@dataclass(eq=False, repr=False, kw_only=True)
class DiscriminativeEncoder(Transformer):
    """The Discriminative Encoder, or a baseline. The arguments are the flags of `train-encoder`."""

    _command = "train-encoder"
    layers: Any = field(default=None, kw_only=False)
    ideal: Any = None
    noise: float | None = None
    stack: bool | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    preset: str | None = None

    def _output(self, job: Job, X: Any, y: Any) -> ExtractorOutput:
        return encoder_output(job, image_set(X, y))


def transformer_in(file: files.File) -> Transformer:
    """The extractor that one of our files is or contains, as a fitted transformer."""
    header, stored = files.read_header(file), files.read_parameters(file, "extractor")
    extractor, settings = Extractor.restore(stored), dict(stored.settings)
    kind = "filters" if "branches" in settings else "encoder"
    if "extractor" in header.parents:  # A store or a model does not say how its extractor was made.
        header = Header(kind, {"net": settings["net"]}, {}, header.parents["extractor"])
    settings |= header.settings | {"gray": settings["channels"] == 1}
    estimator = HybridNet() if kind == "filters" else DiscriminativeEncoder()
    if kind == "filters":
        settings["branch"] = [branch_text(family.branch) for family in extractor.blend.families]
        del settings["net"]  # Each branch names its own.
        widest = max(view.width for view in extractor.layout.views)
        settings["reduce"] = widest if extractor.reduction else 0
    elif layers := layers_in(extractor.blend.families[0].arrays, "encoder"):
        settings.setdefault("layers", [len(layer.bias) for layer in layers])
    estimator._adopt(settings)
    return estimator._set_fitted(header, extractor, stored)
