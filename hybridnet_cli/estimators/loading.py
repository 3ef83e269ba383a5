"""The command line's files as fitted estimators."""

from pathlib import Path
from typing import Any

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.estimators import heads
from hybridnet_cli.estimators.extractors import as_transformer
from hybridnet_cli.estimators.image_classifier import ImageClassifier
from hybridnet_cli.estimators.stores import FeatureStore
from hybridnet_cli.settings.fields import PathLike
from hybridnet_cli.store import files
from hybridnet_cli.store.models import load_extractor, load_model

HEAD_CLASSIFIERS = {
    "svm": heads.SvmClassifier,
    "attn": heads.AttentionClassifier,
    "knn": heads.KnnClassifier,
    "mlp": heads.MlpClassifier,
}


def load(path: PathLike) -> Any:
    """Open an extractor as a transformer, a model as a classifier, or a store as a FeatureStore.

    A model from `run` or from `ImageClassifier` gives an `ImageClassifier`. Any other model gives
    the estimator of its head.
    """
    with files.open_file(Path(path), "filters", "encoder", "model", "features") as file:
        header = files.read_header(file)
    if header.kind == "features":
        return FeatureStore(path)
    if header.kind != "model":
        return as_transformer(load_extractor(Path(path)), header)

    model = load_model(Path(path))
    if not model.task.is_categorical:
        raise HybridNetError(f"{path}: no estimator predicts {model.task.name}; use classify")
    if model.training.recipe:
        choices = model.training.recipe.choices | {"seed": header.settings["seed"]}
        return ImageClassifier._with_settings(choices)._adopt_model(model)

    classifier = HEAD_CLASSIFIERS[model.head.name]()._adopt_model(model)
    classifier.set_params(extractor=classifier.extractor_)
    classifier._adopt(header.settings)
    return classifier
