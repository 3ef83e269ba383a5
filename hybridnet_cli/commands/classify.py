"""classify: from images or stores, and a model, to predictions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.commands.objects import coco_results, looks_within_images, open_search, shares_of
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.learn.drift import DriftMonitor
from hybridnet_cli.learn.model import Model
from hybridnet_cli.pipeline.predicting import (
    open_for_model,
    predict_paths,
    predict_to_file,
    with_warnings,
)
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.runtime.paths import names_folder
from hybridnet_cli.runtime.text import DELIMITERS
from hybridnet_cli.settings.fields import PathLike, Paths
from hybridnet_cli.settings.keywords import ClassifyKeywords
from hybridnet_cli.settings.results import (
    ColumnSettings,
    CountSettings,
    PredictSettings,
    SortSettings,
)
from hybridnet_cli.store.models import load_any_model
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.store.sorting import require_sortable, sort_into
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.shares import with_shares
from hybridnet_cli.tasks.tables import prediction_lines, share_lines


def classify(
    inputs: Paths,
    model: PathLike,
    out: PathLike | None = None,
    **settings: Unpack[ClassifyKeywords],
) -> Predictions:
    """Classify images or feature stores.

    With `out`, the predictions are also written: as a table if its name ends in .csv or .tsv, and
    otherwise as HDF5.
    """
    with started("classify", settings) as job:
        if out is not None and names_folder(out):
            raise SettingsError(
                f"{out}: this names a folder; give the name of a file to write, or use --sort-into "
                "to copy the images into a folder for each class"
            )
        path = None if out is None else output_path(out, inputs, model)
        delimiter = DELIMITERS.get(path.suffix.lower()[1:]) if path else None
        if path and not delimiter and job.settings(CountSettings).per_group:
            raise SettingsError(f"{path}: --per-group writes a table, so name it .csv or .tsv")
        paths = path_list(inputs)
        loaded = load_for_table(job, model)

        if looks_within_images(job, loaded):
            return replace(_classify_objects(job, paths, loaded, path), notes=notes_so_far())
        predictions = _predict_all(job, paths, loaded, None if delimiter else path)
        if path and delimiter:
            job.outputs.write_text(path, "".join(_table(job, iter([predictions]), delimiter)))
        return replace(predictions, notes=notes_so_far())


def classify_to_text(
    inputs: Paths, model: PathLike, **settings: Unpack[ClassifyKeywords]
) -> Iterator[str]:
    """Classify, and yield the table in pieces, each as soon as it is ready."""
    with started("classify", settings) as job:
        paths = path_list(inputs)
        loaded = load_for_table(job, model)
        if looks_within_images(job, loaded) and job.settings(CountSettings).per_group:
            batches = iter([_classify_objects(job, paths, loaded)])
        elif looks_within_images(job, loaded):
            images, search = open_search(job, paths, loaded)
            batches = (objects.predictions for objects in search(images))
        elif job.settings(CountSettings).per_group or job.settings(SortSettings).sort_into:
            batches = iter([_predict_all(job, paths, loaded)])
        else:
            batches = predict_paths(job.reader, paths, loaded, job.settings(PredictSettings), True)
        yield from _table(job, batches, "\t")


def load_for_table(job: Job, path: PathLike) -> Model:
    """Load a model, and refuse it if it cannot fill the columns that were asked for."""
    model = load_any_model(Path(path), job.device)
    if job.settings(ColumnSettings).probabilities:
        model.require_probabilities()
    if job.settings(ColumnSettings).top:
        model.task.require_classes("--top")
    return model


def _predict_all(job: Job, paths: list[Path], model: Model, out: Path | None = None) -> Predictions:
    """Predict every image, and do whatever needs them all. `out` is a predictions file to write."""
    per_group = job.settings(CountSettings).per_group
    if out or job.settings(SortSettings).sort_into:
        predictions = _predict_to_files(job, paths, model, out)
    else:
        options = job.settings(PredictSettings)
        batches = predict_paths(job.reader, paths, model, options, stream=not per_group)
        predictions = Predictions.join(list(batches))
    if per_group:
        return with_shares(predictions, model.decision, model.name, job.seed)
    return predictions


def _predict_to_files(job: Job, paths: list[Path], model: Model, out: Path | None) -> Predictions:
    """Predict, and write the predictions file, the sorted copies or both."""
    options = job.settings(PredictSettings)
    folder = job.settings(SortSettings).sort_into
    if folder:
        model.task.require_classes("--sort-into")

    with open_for_model(job.reader, paths, model, options) as (table, shard):
        images = require_sortable(table.images, Path(folder)) if folder else None
        if out:
            predictions = predict_to_file(job.outputs, model, table, options, out, shard)
            DriftMonitor().add(predictions)
        else:
            predictions = Predictions.join(
                list(with_warnings(model.predict_batches(table, options)))
            )
        if folder and images:
            sort_into(Path(folder), images, predictions.labels, predictions.classes)
    return predictions


def _classify_objects(
    job: Job, paths: list[Path], model: Model, out: Path | None = None
) -> Predictions:
    """Label the objects or the tiles of every image, and write any table or COCO results."""
    suffix = out.suffix.lower()[1:] if out else ""
    if out and suffix not in (*DELIMITERS, "json"):
        raise SettingsError(f"{out}: objects and tiles can be saved only as .csv, .tsv or .json")
    images, search = open_search(job, paths, model)
    results = list(search(images))
    predictions = Predictions.join([objects.predictions for objects in results])
    if job.settings(CountSettings).per_group:
        shares = list(shares_of(job, model, images, results))
        predictions = replace(predictions, shares=shares)

    if out and suffix == "json":
        job.outputs.write_text(out, coco_results(job, paths, results))
    elif out:
        job.outputs.write_text(out, "".join(_table(job, iter([predictions]), DELIMITERS[suffix])))
    return predictions


def _table(job: Job, batches: Iterator[Predictions], delimiter: str) -> Iterator[str]:
    if job.settings(CountSettings).per_group:
        return (share_lines(batch.shares or (), delimiter) for batch in batches)
    is_skipping = job.reader.settings.on_error == "skip"
    with_reasons = job.settings(PredictSettings).asks_to_reject or is_skipping
    return prediction_lines(batches, job.settings(ColumnSettings), with_reasons, delimiter)
