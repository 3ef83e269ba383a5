"""Applying a model to paths, and finding the predictions that `evaluate` scores."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.data.groups import join_exact_copies
from hybridnet_cli.data.opening import STDIN
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.extractor import FeatureTable
from hybridnet_cli.learn.drift import DriftMonitor
from hybridnet_cli.learn.evaluation import predict_and_mark_trained
from hybridnet_cli.learn.model import Model
from hybridnet_cli.pipeline.prediction_tables import read_prediction_tables
from hybridnet_cli.pipeline.reading import OpenedFeatures, Reader, regrouped
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.outputs import Outputs
from hybridnet_cli.store.predictions import (
    predictions_header,
    read_all_predictions,
    read_predictions,
    write_predictions,
)
from hybridnet_cli.store.shards import Shard, shard_setting
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.reasons import UNREADABLE, ReasonCounter
from hybridnet_cli.tasks.scoring import TestSet

PREDICTION_TABLE_SUFFIXES = ".csv", ".tsv", ".txt"


@contextmanager
def open_for_model(
    reader: Reader, paths: list[Path], model: Model, settings: PredictSettings
) -> Iterator[OpenedFeatures]:
    """Open images or stores for a model. Images that are all on the wrong scale are refused."""
    model.require_support(settings)
    reader = reader.for_labels(model.task.label_kind)
    with reader.open_features(paths, model.extractor, model.name) as opened:
        if opened.table.images is not None:
            model.require_scale(opened.table.images, settings)
        yield opened


def predict_paths(
    reader: Reader, paths: list[Path], model: Model, settings: PredictSettings, stream: bool
) -> Iterator[Predictions]:
    """Yield predictions a batch at a time.

    With `stream`, paths on standard input are answered as they arrive, if the settings allow it.
    """
    return with_warnings(_batches(reader, paths, model, settings, stream))


def with_warnings(batches: Iterable[Predictions]) -> Iterator[Predictions]:
    """Pass predictions on, and warn of any drift and of the images that got no label."""
    counter = ReasonCounter()
    drift = DriftMonitor()
    for batch in batches:
        drift.add(batch)
        counter.add(len(batch.ids), batch.reasons)
        yield batch
    counter.warn()


def _batches(
    reader: Reader, paths: list[Path], model: Model, settings: PredictSettings, stream: bool
) -> Iterator[Predictions]:
    source = reader.settings
    needs_all_paths = source.labels or source.limit or source.groups or source.group_pattern
    # An image that has a file for each channel is not whole when its first path arrives.
    has_whole_files = not model.extractor.preprocessing.channel_files
    if paths == [STDIN] and stream and has_whole_files and not needs_all_paths and not reader.shard:
        yield from _as_they_arrive(reader, model, settings)
    else:
        with open_for_model(reader, paths, model, settings) as opened:
            yield from model.predict_batches(opened.table, settings)


def _as_they_arrive(
    reader: Reader, model: Model, settings: PredictSettings
) -> Iterator[Predictions]:
    """Answer every path in order. With --on-error skip, an unreadable one gets a reason."""
    model.require_support(settings)
    preprocessing = model.extractor.preprocessing
    is_skipping = reader.settings.on_error == "skip"
    for images in reader.as_in_training(preprocessing).arriving():
        errors = images.read_errors(preprocessing) if is_skipping else {}
        start = 0
        for end in *errors, len(images):
            if start < end:
                yield from model.predict_batches(images[start:end], settings)
            if end in errors:
                reason = f"{UNREADABLE}: {errors[end].reason}"
                yield model.unanswered([errors[end].name], [reason], settings)
            start = end + 1


def predict_to_file(
    outputs: Outputs,
    model: Model,
    table: FeatureTable,
    settings: PredictSettings,
    out: Path,
    shard: Shard | None = None,
) -> Predictions:
    """Predict and write a predictions file, or read it if it is up to date."""
    samples = replace(table.samples, known_digests=table.samples.digests())
    samples = replace(samples, labels=model.task.respell_labels(samples.labels))
    recorded: dict[str, Any] = {"attention": settings.attention, "where": settings.where or None}
    recorded |= {"reject": settings.reject, "min_probability": settings.min_probability}
    if settings.threshold is not None:
        recorded["threshold"] = settings.threshold
    header = predictions_header(model.fingerprint, samples, recorded | shard_setting(shard))
    if not outputs.must_write_predictions(out, header, samples):
        return read_predictions(out)

    predictions = predict_and_mark_trained(model, replace(table, samples=samples), settings)
    write_predictions(out, header, predictions, samples.digests(), model.extractor.preprocessing)
    report_step(f"wrote {out}: {len(predictions.ids):,} predictions")
    return predictions


def read_test_set(reader: Reader, paths: list[Path]) -> tuple[TestSet, int | None]:
    """Read predictions that were made earlier, from files or from `classify`'s tables.

    A table has only the best classes of each image, so their number is returned too.
    """
    path = paths[0]
    kind = files.kind_of(path)
    is_table = path == STDIN or path.is_fifo() or path.suffix.lower() in PREDICTION_TABLE_SUFFIXES
    if kind == "features" or not (kind or is_table):
        raise SettingsError(f"{path}: these are not predictions; add --model to classify them")
    if reader.settings.limit or (kind and reader.settings.labels):
        raise SettingsError(f"{path}: give --labels and --limit to classify, not with predictions")

    listed_classes = None
    if kind:
        predictions, samples, _ = read_all_predictions(paths, complete=len(paths) > 1)
    else:
        predictions, listed_classes = read_prediction_tables(reader, paths)
        labels = np.array(predictions.truth, object)
        samples = Samples(
            name=str(path), labels=labels, known_ids=np.array(predictions.ids, object)
        )

    ignore_groups = reader.settings.ignores_groups
    samples = regrouped(samples, reader.settings)
    groups = samples.groups
    if kind and not ignore_groups:
        groups = join_exact_copies(groups, samples.digests())
    predictions = replace(predictions, groups=None if groups is None else groups.tolist())
    return TestSet.of(str(path), predictions, samples.grouped_by, ignore_groups), listed_classes
