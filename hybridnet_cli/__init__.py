"""hybridnet trains image classifiers in seconds on a CPU, with few labels and no pretraining.

The names in `__all__` are the public interface; the modules behind them are not. Each is imported
on first use, so that the command line starts quickly.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# onnxruntime and the Hugging Face hub send telemetry unless these are set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# The module that defines each public name.
_MODULE_OF = {
    "AttentionClassifier": "estimators.heads",
    "DiscriminativeEncoder": "estimators.extractors",
    "FeatureStore": "estimators.stores",
    "FileInfo": "store.contents",
    "Finding": "commands.audit",
    "HybridNet": "estimators.extractors",
    "HybridNetError": "errors",
    "ImageClassifier": "estimators.image_models",
    "ImageRegressor": "estimators.image_models",
    "KnnClassifier": "estimators.heads",
    "MlpClassifier": "estimators.heads",
    "Predictions": "tasks.base",
    "Scores": "validation.results",
    "SettingsError": "errors",
    "Suggestion": "commands.suggest",
    "SvmClassifier": "estimators.heads",
    "audit": "commands.audit",
    "classify": "commands.classify",
    "dump": "commands.dump",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "extract": "commands.extract",
    "info": "commands.info",
    "learn_filters": "commands.learn_filters",
    "load": "estimators.loading",
    "merge": "commands.merge",
    "plot": "commands.plot",
    "run": "commands.run",
    "suggest": "commands.suggest",
    "train_attn": "commands.train",
    "train_encoder": "commands.train_encoder",
    "train_knn": "commands.train",
    "train_mlp": "commands.train",
    "train_svm": "commands.train",
    "tune": "commands.tune",
}

if TYPE_CHECKING:
    from hybridnet_cli.commands.audit import Finding as Finding
    from hybridnet_cli.commands.audit import audit as audit
    from hybridnet_cli.commands.classify import classify as classify
    from hybridnet_cli.commands.dump import dump as dump
    from hybridnet_cli.commands.evaluate import evaluate as evaluate
    from hybridnet_cli.commands.export import export as export
    from hybridnet_cli.commands.extract import extract as extract
    from hybridnet_cli.commands.info import info as info
    from hybridnet_cli.commands.learn_filters import learn_filters as learn_filters
    from hybridnet_cli.commands.merge import merge as merge
    from hybridnet_cli.commands.plot import plot as plot
    from hybridnet_cli.commands.run import run as run
    from hybridnet_cli.commands.suggest import Suggestion as Suggestion
    from hybridnet_cli.commands.suggest import suggest as suggest
    from hybridnet_cli.commands.train import train_attn as train_attn
    from hybridnet_cli.commands.train import train_knn as train_knn
    from hybridnet_cli.commands.train import train_mlp as train_mlp
    from hybridnet_cli.commands.train import train_svm as train_svm
    from hybridnet_cli.commands.train_encoder import train_encoder as train_encoder
    from hybridnet_cli.commands.tune import tune as tune
    from hybridnet_cli.errors import HybridNetError as HybridNetError
    from hybridnet_cli.errors import SettingsError as SettingsError
    from hybridnet_cli.estimators.extractors import DiscriminativeEncoder as DiscriminativeEncoder
    from hybridnet_cli.estimators.extractors import HybridNet as HybridNet
    from hybridnet_cli.estimators.heads import AttentionClassifier as AttentionClassifier
    from hybridnet_cli.estimators.heads import KnnClassifier as KnnClassifier
    from hybridnet_cli.estimators.heads import MlpClassifier as MlpClassifier
    from hybridnet_cli.estimators.heads import SvmClassifier as SvmClassifier
    from hybridnet_cli.estimators.image_models import ImageClassifier as ImageClassifier
    from hybridnet_cli.estimators.image_models import ImageRegressor as ImageRegressor
    from hybridnet_cli.estimators.loading import load as load
    from hybridnet_cli.estimators.stores import FeatureStore as FeatureStore
    from hybridnet_cli.store.contents import FileInfo as FileInfo
    from hybridnet_cli.tasks.base import Predictions as Predictions
    from hybridnet_cli.validation.results import Scores as Scores
else:
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_MODULE_OF[name]}")
        return getattr(module, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
