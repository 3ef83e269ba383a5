"""classify: stores or images, and a model, to predictions."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Unpack

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.evaluation.predictions import Predictions
from hybridnet_cli.evaluation.text import DELIMITERS, prediction_tables
from hybridnet_cli.images.opening import STDIN, path_list
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.runtime.threads import map_rows
from hybridnet_cli.settings.general import ClassifySettings
from hybridnet_cli.settings.keywords import ClassifyKeywords, PathLike, Paths
from hybridnet_cli.stages.inputs import (
    ClassifyInput,
    image_input,
    open_input,
    read_extractor,
    read_model,
)
from hybridnet_cli.stages.job import Job, started
from hybridnet_cli.stages.outputs import output_path
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import header_of, read_predictions, write_predictions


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
            return Predictions.join(list(predict(job, inputs, Path(model))))
        path = output_path(out, inputs, model)
        if not (delimiter := DELIMITERS.get(path.suffix.lower()[1:])):
            return write_classified(job, inputs, Path(model), path)
        found = Predictions.join(list(predict(job, inputs, Path(model))))
        [table] = prediction_tables([found], job.given.get("top", 1), delimiter)
        job.outputs.write_table(path, table.encode())
        return found


def classify_stream(
    inputs: Paths, model: PathLike, **settings: Unpack[ClassifyKeywords]
) -> Iterator[Predictions]:
    """As `classify`, but yields each batch of predictions as soon as it is ready."""
    with started("classify", settings) as job:
        yield from predict(job, inputs, Path(model))


def predict(job: Job, inputs: Paths, model: Path) -> Iterator[Predictions]:
    paths = path_list(inputs)
    with files.open_file(model, "model") as file:
        predictor = Predictor(job, file)
        # These settings cannot be applied before the last path is known.
        if paths != [STDIN] or job.given.keys() & {"labels", "limit", "shard"}:
            with open_input(job, paths, file) as given:
                yield from predictor.batches(given)
            return
        extractor = read_extractor(file, job.context.device)
        for images in job.arriving():
            yield from predictor.batches(image_input(images, extractor))


def write_classified(job: Job, inputs: Paths, model: Path, out: Path) -> Predictions:
    with (
        files.open_file(model, "model") as file,
        open_input(job, path_list(inputs), file) as given,
    ):
        fingerprint, digests = files.read_header(file).fingerprint, given.digests()
        attention = ClassifySettings.pick(job.given).attention
        header = header_of(fingerprint, digests, given.labels, attention, given.shard)

        def same_ids() -> bool:
            return read_predictions(out).ids == given.ids

        if not job.outputs.must_write(out, header, same_ids, header.same_recipe):
            return read_predictions(out)
        predictions = Predictions.join(list(Predictor(job, file).batches(given)))
    write_predictions(out, header, predictions, digests)
    log.info(f"wrote {out}: {len(predictions.ids):,} predictions")
    return predictions


class Predictor:
    """A model's head and classes, ready to classify."""

    def __init__(self, job: Job, model: files.File) -> None:
        self.model = read_model(model)
        self.classes = self.model.classes
        self.attend: Callable[[Array], dict[str, Array]] = lambda _: {}
        if job.given.get("attention"):
            if not (attention := getattr(self.model.head, "attention", None)):
                raise HybridNetError(f"{model.filename}: --attention needs a model from train-attn")
            self.attend = lambda features: attention(self.model.first_copy(features))

    def batches(self, given: ClassifyInput) -> Iterator[Predictions]:
        def predict_rows(rows: Array) -> Predictions:
            features, ids = given.features(rows), [given.ids[row] for row in rows]
            scores, truth = self.model.scores(features), given.labels[rows].tolist()
            return Predictions(ids, self.classes, scores, truth, self.attend(features))

        for _, batch in map_rows(predict_rows, len(given.ids), given.batch, "classifying"):
            yield batch
        if not given.ids:
            yield Predictions([], self.classes, np.empty((0, len(self.classes)), np.float32), [])
