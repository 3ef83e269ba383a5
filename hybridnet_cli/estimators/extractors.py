"""The extractors as scikit-learn transformers of images N×H×W or N×H×W×C."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from hybridnet_cli.commands.job import started
from hybridnet_cli.commands.train_encoder import encoder_inputs
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.estimators.arguments import DiscriminativeEncoderArguments, HybridNetArguments
from hybridnet_cli.estimators.base import Estimator, as_dataset
from hybridnet_cli.features.branches import branch_text
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.families.layers import layers_in
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.encoders import learn_encoder
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.threads import for_each, limit_threads
from hybridnet_cli.settings import keywords
from hybridnet_cli.settings.fields import PathLike
from hybridnet_cli.store.files import Header
from hybridnet_cli.store.models import extractor_header, save_extractor
from hybridnet_cli.store.outputs import Outputs


class Transformer(TransformerMixin, Estimator):
    """A transformer that holds an extractor once it is fitted."""

    device: Any
    threads: Any

    def _set_fitted(self, extractor: Extractor, header: Header) -> Self:
        self._extractor = extractor
        self._header = header  # of the file that `save` writes
        self.n_features_out_ = extractor.layout.size
        return self

    def transform(self, X: Any) -> Array:
        """Compute the features of images."""
        check_is_fitted(self)
        with limit_threads(self.threads):
            return self._features(as_dataset(X), getattr(self, "normalize", False))

    def _features(self, images: Dataset, normalize: bool = False) -> Array:
        if self.device and self.device != self._extractor.device:  # It was set after `fit`.
            self._extractor = Extractor.restore(self._extractor.parameters, self.device)
        extractor = self._extractor
        images.require_scale(extractor.preprocessing)
        layout = extractor.layout
        out = np.empty((len(images), layout.size), np.float32 if normalize else layout.dtype)

        def fill(batch: slice) -> None:
            if normalize:
                layout.normalize(extractor.transform(images[batch]), out[batch])
            else:
                extractor.transform(images[batch], out[batch])

        task_size = extractor.task_size(len(images), extractor.device_batch_size)
        for_each(fill, batches(len(images), task_size))
        return out

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name each column as VIEW_CELL_INDEX. Those of an augmented copy start with `copyN_`."""
        check_is_fitted(self)
        layout = self._extractor.layout
        prefixes = ["", *(f"copy{number}_" for number in range(1, layout.copies))]
        names = [
            f"{prefix}{view.name}_{cell}_{index}"
            for prefix in prefixes
            for view in layout.views
            for cell, index in np.ndindex(view.cells, view.width)
        ]
        return np.array(names, object)

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write the file that `extract --filters` takes."""
        check_is_fitted(self)
        if Outputs(force).must_write(Path(path), self._header):
            save_extractor(self._extractor, Path(path), self._header)
        return Path(path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class HybridNet(HybridNetArguments, Transformer):
    """PCANet, TFNet or HybridNet.

    `transform` gives float32 features that are ready for a classifier. With `normalize=False` it
    gives what a store would hold. The other arguments are the flags of `learn-filters`, and None
    leaves one unset.
    """

    preset: keywords.Text = field(default=None, kw_only=False)
    normalize: bool = True

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the filters from images. The labels are not used."""
        with started("learn-filters", self._as_keywords("normalize")) as job:
            images = as_dataset(X)
            plan = Plan.of_network(images, job.features)
            header = extractor_header(images, plan, job.seed)
            return self._set_fitted(plan.learn(images, job.context), header)


@dataclass(eq=False, repr=False, kw_only=True)
class DiscriminativeEncoder(DiscriminativeEncoderArguments, Transformer):
    """The Discriminative Encoder, or a baseline. The arguments are the flags of `train-encoder`."""

    layers: keywords.Several = field(default=None, kw_only=False)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the encoder on images. Only the baselines can do without labels."""
        with started("train-encoder", self._as_keywords()) as job:
            images = as_dataset(X, y)
            plan = Plan.of_network(images, job.features)
            inputs = encoder_inputs(job, images)
            header = extractor_header(images, plan, job.seed, inputs)
            return self._set_fitted(learn_encoder(images, plan, inputs, job.context), header)


def as_transformer(extractor: Extractor, header: Header | None = None) -> Transformer:
    """Wrap an extractor as a fitted transformer.

    `header` is that of the extractor's own file. A store or a model does not say how its extractor
    was made, so there is none for theirs.
    """
    settings = dict(extractor.parameters.settings)
    kind = "filters" if "branches" in settings else "encoder"
    header = header or Header(kind, {"net": settings["net"]}, {}, extractor.fingerprint)
    settings |= header.settings
    settings["gray"] = settings["channels"] == 1

    transformer: Transformer
    if kind == "filters":
        transformer = HybridNet()
        settings["branch"] = [branch_text(family.branch) for family in extractor.blend.families]
        del settings["net"]  # Each branch names its own.
        widest = max(view.width for view in extractor.layout.views)
        settings["reduce"] = widest if extractor.reduction else 0
    else:
        transformer = DiscriminativeEncoder()
        layers = layers_in(extractor.blend.families[0].arrays, "encoder")
        if layers:
            settings.setdefault("layers", [len(layer.bias) for layer in layers])
    transformer._adopt(settings)
    return transformer._set_fitted(extractor, header)
