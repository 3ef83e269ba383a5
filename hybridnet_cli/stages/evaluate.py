"""evaluate: predictions to scores."""

from pathlib import Path
from typing import Any

from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.evaluation.metrics import score
from hybridnet_cli.evaluation.predictions import Predictions
from hybridnet_cli.images.opening import PathLike, Paths, path_list
from hybridnet_cli.progress import log
from hybridnet_cli.stages.job import Job, started
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import read_all_predictions


def evaluate(inputs: Paths, model: PathLike | None = None, **settings: Any) -> dict[str, Any]:
    """Score predictions files, or a model on labelled images or stores. Figures are fractions."""
    with started("evaluate", settings) as job:
        paths = path_list(inputs)
        return scored(job, str(paths[0]), _predictions(job, paths, model))


def _predictions(job: Job, paths: list[Path], model: PathLike | None) -> Predictions:
    if model is not None:
        from hybridnet_cli.stages.classify import predict

        return Predictions.join(list(predict(job, paths, Path(model))))
    if files.kind_of(paths[0]) in (None, "features"):
        raise SettingsError(f"{paths[0]}: these are no predictions; add --model to classify them")
    if job.given.keys() & {"labels", "limit"}:
        raise SettingsError(
            f"{paths[0]}: give --labels and --limit to classify, not with predictions"
        )
    return read_all_predictions(paths, whole=len(paths) > 1)[0]


def scored(job: Job, name: str, predictions: Predictions) -> dict[str, Any]:
    require_labels(name, predictions.truth)
    scores = score(predictions, job.given.get("top"))
    if scores["unlabelled"]:
        log.warning(f"{name}: {scores['unlabelled']:,} images have no label and are not scored")
    if unknown := scores["unknown_classes"]:
        log.warning(
            f"{name}: the model lacks the classes {unknown}; their images count as mistakes"
        )
    return scores


def require_labels(name: str, labels: Any) -> None:
    if not any(labels):
        raise HybridNetError(
            f"{name}: the images have no labels to score against; use class folders or --labels"
        )
