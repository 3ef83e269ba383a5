"""The command line's files as fitted estimators."""

from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.estimators import heads
from hybridnet_cli.estimators.extractors import transformer_in
from hybridnet_cli.estimators.stores import FeatureStore
from hybridnet_cli.pipeline.inputs import read_model, training_digests
from hybridnet_cli.settings.keywords import PathLike
from hybridnet_cli.store import files

CLASSIFIERS = (
    heads.SvmClassifier,
    heads.AttentionClassifier,
    heads.KnnClassifier,
    heads.MlpClassifier,
)


def load(path: PathLike) -> Any:
    """An extractor as a transformer, a model as a classifier, or a store as a FeatureStore."""
    with files.open_file(Path(path), "filters", "encoder", "model", "features") as file:
        header = files.read_header(file)
        if header.kind == "features":
            return FeatureStore(path)
        extractor = transformer_in(file)
        if header.kind != "model":
            return extractor
        model, digests = read_model(file), training_digests(file)
    classifier = next(kind for kind in CLASSIFIERS if kind._head == model.kind)(extractor)
    classifier._adopt(header.settings)
    classifier._header, classifier._model, classifier._digests = header, model, digests
    classifier.extractor_, classifier.classes_ = extractor, np.sort(model.classes)
    return classifier
