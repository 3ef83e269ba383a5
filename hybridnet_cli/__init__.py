"""hybridnet: image classifiers in seconds on a CPU, from few labels and no pretrained weights.

The names in `__all__` are the public interface; the modules behind them are not. Each is imported
on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "AttentionClassifier": "estimators.heads",
    "DiscriminativeEncoder": "estimators.extractors",
    "FeatureStore": "estimators.stores",
    "HybridNet": "estimators.extractors",
    "HybridNetError": "errors",
    "KnnClassifier": "estimators.heads",
    "MlpClassifier": "estimators.heads",
    "Predictions": "evaluation.predictions",
    "SettingsError": "errors",
    "SvmClassifier": "estimators.heads",
    "classify": "stages.classify",
    "dump": "stages.dump",
    "evaluate": "stages.evaluate",
    "extract": "stages.extract",
    "info": "stages.info",
    "learn_filters": "stages.learn_filters",
    "load": "estimators.loading",
    "merge": "stages.merge",
    "plot": "stages.plot",
    "run": "stages.run",
    "train_attn": "stages.train",
    "train_encoder": "stages.train_encoder",
    "train_knn": "stages.train",
    "train_mlp": "stages.train",
    "train_svm": "stages.train",
    "tune": "stages.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
