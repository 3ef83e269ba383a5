"""classify: stores or images, and a model, to predictions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.predicting import predict, write_classified
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.settings.keywords import ClassifyKeywords, PathLike, Paths
from hybridnet_cli.validation.predictions import Predictions
from hybridnet_cli.validation.text import DELIMITERS, prediction_tables


def classify(
    inputs: Paths,
    model: PathLike,
    out: PathLike | None = None,
    **settings: Unpack[ClassifyKeywords],
) -> Predictions:
    """Classify images or feature stores.

    With `out`, also write them: as a table if it ends in .csv or .tsv, and else as HDF5.
    """
    with started("classify", settings) as job:
        if out is None:
            return _with_notes(Predictions.join(list(predict(job, inputs, Path(model)))))
        path = output_path(out, inputs, model)
        if not (delimiter := DELIMITERS.get(path.suffix.lower()[1:])):
            return _with_notes(write_classified(job, inputs, Path(model), path))
        found = Predictions.join(list(predict(job, inputs, Path(model))))
        [table] = prediction_tables([found], job.given, delimiter)
        job.outputs.write_table(path, table.encode())
        return _with_notes(found)


def _with_notes(predictions: Predictions) -> Predictions:
    return replace(predictions, notes=notes_so_far())


def classify_stream(
    inputs: Paths, model: PathLike, **settings: Unpack[ClassifyKeywords]
) -> Iterator[Predictions]:
    """As `classify`, but yields each batch of predictions as soon as it is ready."""
    with started("classify", settings) as job:
        yield from predict(job, inputs, Path(model))
