"""The predictions that `evaluate` scores: from a model, a predictions file or a table."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.grouping import BY_PATTERN, COPIES, describe_groups
from hybridnet_cli.data.groups import group_numbers, with_copies
from hybridnet_cli.data.opening import STDIN
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.prediction_tables import read_prediction_tables
from hybridnet_cli.settings.general import RejectSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import read_all_predictions
from hybridnet_cli.store.stores import RowDetails
from hybridnet_cli.validation.evaluation import rows_to_score
from hybridnet_cli.validation.metrics import require_labels
from hybridnet_cli.validation.predictions import Predictions
from hybridnet_cli.validation.results import Scores


class ToScore(NamedTuple):
    predictions: Predictions  # without the images that are left out
    top: int | None  # the k of the top-k accuracy
    extras: Scores  # how the images were grouped, and how many were left out


def predictions_to_score(job: Job, paths: list[Path], model: Path | None) -> ToScore:
    name, top = str(paths[0]), job.given.get("top")
    if model:
        from hybridnet_cli.pipeline.predicting import predict_to_score

        predictions, grouped_by = predict_to_score(job, paths, model)
    else:
        predictions, rows, top = _read(job, paths)
        groups, grouped_by = job.groups_of(rows), rows.grouped_by
        if len(rows.digests) and not job.splits_by_image:
            groups = with_copies(groups, rows.digests)
        predictions = replace(predictions, groups=None if groups is None else groups.tolist())
    return to_score(job, name, predictions, grouped_by, top)


def to_score(
    job: Job, name: str, predictions: Predictions, grouped_by: tuple[str, ...], top: int | None
) -> ToScore:
    require_labels(name, predictions.truth)
    if normal := job.given.get("normal"):
        if normal not in predictions.classes:
            raise SettingsError(f"--normal: {name} has no class {normal!r}")
        predictions = replace(predictions, normal=normal)
    kept = predictions  # without any image that was trained on, or whose group was
    if (trained := predictions.trained_on) is not None:
        groups = group_numbers(predictions.groups)
        related = trained if groups is None else np.isin(groups, groups[trained])
        kept = kept.select(rows_to_score(name, kept.ids, trained, related, job.splits_by_image))
    extras: Scores = {"left_out": len(predictions.ids) - len(kept.ids)}
    if kept.groups is not None:
        if "group_pattern" in job.given:
            grouped_by = (BY_PATTERN,)
        grouped_by = grouped_by or ("what the file keeps", COPIES)
        extras["about"] = {"grouped": describe_groups(kept.groups, grouped_by)}
    return ToScore(kept, top, extras)


def _read(job: Job, paths: list[Path]) -> tuple[Predictions, RowDetails, int | None]:
    """The predictions in files or tables, their images, and the k of the top-k accuracy."""
    path, top = paths[0], job.given.get("top")
    kind = files.kind_of(path)
    table = path == STDIN or path.is_fifo() or path.suffix.lower() in (".csv", ".tsv", ".txt")
    if kind == "features" or not (kind or table):
        raise SettingsError(f"{path}: these are no predictions; add --model to classify them")
    if "limit" in job.given or (kind and "labels" in job.given):
        raise SettingsError(f"{path}: give --labels and --limit to classify, not with predictions")
    if RejectSettings.own(job.given):
        raise SettingsError(f"{path}: give --reject and --min-probability to classify")
    if kind:
        return *read_all_predictions(paths, whole=len(paths) > 1)[:2], top
    predictions, listed = read_prediction_tables(job, paths)
    if (top := top or listed) > listed:
        raise SettingsError(f"{path}: it lists {listed} classes an image; classify with --top")
    truth = np.array(predictions.truth, object)
    return predictions, RowDetails(str(path), predictions.ids, truth, np.empty(0), {}), top
