"""The command line's files as fitted estimators."""

from pathlib import Path
from typing import Any

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.estimators import heads
from hybridnet_cli.estimators.extractors import as_transformer
from hybridnet_cli.estimators.image_models import ImageClassifier, ImageRegressor
from hybridnet_cli.estimators.stores import FeatureStore
from hybridnet_cli.settings.fields import PathLike
from hybridnet_cli.settings.tasks import CLASSES, NUMBERS, TAGS
from hybridnet_cli.store import files
from hybridnet_cli.store.models import load_extractor, load_model

HEAD_CLASSIFIERS = {
    "svm": heads.SvmClassifier,
    "attn": heads.AttentionClassifier,
    "knn": heads.KnnClassifier,
    "mlp": heads.MlpClassifier,
}
RUN_ESTIMATORS: dict[str, type[ImageClassifier | ImageRegressor]] = {
    CLASSES: ImageClassifier,
    TAGS: ImageClassifier,
    NUMBERS: ImageRegressor,
}


def load(path: PathLike) -> Any:
    """Open an extractor as a transformer, a model as a classifier, or a store as a FeatureStore.

    A model of numbers gives an `ImageRegressor`. One of tags, or one from `run` or from
    `ImageClassifier`, gives an `ImageClassifier`. Any other gives the estimator of its head.
    """
    with files.open_file(Path(path), "filters", "encoder", "model", "features") as file:
        header = files.read_header(file)
    if header.kind == "features":
        return FeatureStore(path)
    if header.kind != "model":
        return as_transformer(load_extractor(Path(path)), header)

    model = load_model(Path(path))
    estimator = RUN_ESTIMATORS.get(model.task.label_kind)
    if not estimator:
        raise HybridNetError(f"{path}: no estimator predicts {model.task.name}; use classify")
    recipe = model.training.recipe
    if recipe or not model.task.is_categorical:
        choices = (recipe.choices if recipe else {}) | {"seed": header.settings["seed"]}
        return estimator._with_settings(choices)._adopt_model(model)

    classifier = HEAD_CLASSIFIERS[model.head.name]()._adopt_model(model)
    classifier.set_params(extractor=classifier.extractor_)
    classifier._adopt(header.settings)
    return classifier
