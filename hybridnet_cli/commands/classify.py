"""classify: stores or images, and a model, to predictions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.predicting import predict, with_shares, write_classified
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.settings.keywords import ClassifyKeywords, PathLike, Paths
from hybridnet_cli.validation.predictions import Predictions
from hybridnet_cli.validation.text import DELIMITERS, prediction_tables, shares_table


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
        path = None if out is None else output_path(out, inputs, model)
        delimiter = path and DELIMITERS.get(path.suffix.lower()[1:])
        if path and not delimiter:
            if job.given.get("per_group"):
                raise SettingsError(f"{path}: --per-group writes a table, so name it .csv or .tsv")
            predictions = write_classified(job, inputs, Path(model), path)
        else:
            predictions = Predictions.join(list(predict(job, inputs, Path(model))))
        if job.given.get("per_group"):
            predictions = with_shares(job, predictions, Path(model))
        if path and delimiter and predictions.shares:
            job.outputs.write_table(path, shares_table(predictions.shares, delimiter).encode())
        elif path and delimiter:
            [table] = prediction_tables([predictions], job.given, delimiter)
            job.outputs.write_table(path, table.encode())
        return replace(predictions, notes=notes_so_far())


def classify_stream(
    inputs: Paths, model: PathLike, **settings: Unpack[ClassifyKeywords]
) -> Iterator[Predictions]:
    """As `classify`, but yields each batch of predictions as soon as it is ready."""
    with started("classify", settings) as job:
        yield from predict(job, inputs, Path(model))
