"""classify: stores or images, and a model, to predictions."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.evaluation.predictions import Predictions
from hybridnet_cli.evaluation.text import DELIMITERS, prediction_tables
from hybridnet_cli.features import map_rows
from hybridnet_cli.images.opening import STDIN, PathLike, Paths, path_list
from hybridnet_cli.progress import log
from hybridnet_cli.settings.general import ClassifySettings
from hybridnet_cli.stages.job import Job, started
from hybridnet_cli.stages.outputs import output_path
from hybridnet_cli.stages.subjects import (
    Subjects,
    of_images,
    open_subjects,
    read_extractor,
    read_model,
)
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import header_of, read_predictions, write_predictions


def classify(
    inputs: Paths, model: PathLike, out: PathLike | None = None, **settings: Any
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


def classify_stream(inputs: Paths, model: PathLike, **settings: Any) -> Iterator[Predictions]:
    """As `classify`, but yields each batch of predictions as soon as it is ready."""
    with started("classify", settings) as job:
        yield from predict(job, inputs, Path(model))


def predict(job: Job, inputs: Paths, model: Path) -> Iterator[Predictions]:
    paths = path_list(inputs)
    with files.open_file(model, "model") as file:
        judge = Judge(job, file)
        # These settings cannot be applied before the last path is known.
        if paths != [STDIN] or job.given.keys() & {"labels", "limit", "shard"}:
            with open_subjects(job, paths, file) as subjects:
                yield from judge.batches(subjects)
            return
        extractor = read_extractor(file, job.context.device)
        for images in job.arriving():
            yield from judge.batches(of_images(images, extractor))


def write_classified(job: Job, inputs: Paths, model: Path, out: Path) -> Predictions:
    with (
        files.open_file(model, "model") as file,
        open_subjects(job, path_list(inputs), file) as subjects,
    ):
        mark, digests = files.read_header(file).fingerprint, subjects.digests()
        attention = ClassifySettings.pick(job.given).attention
        header = header_of(mark, digests, subjects.labels, attention, subjects.shard)

        def same_ids() -> bool:
            return read_predictions(out).ids == subjects.ids

        if not job.outputs.must_write(out, header, same_ids, header.same_recipe):
            return read_predictions(out)
        predictions = Predictions.join(list(Judge(job, file).batches(subjects)))
    write_predictions(out, header, predictions, digests)
    log.info(f"wrote {out}: {len(predictions.ids):,} predictions")
    return predictions


class Judge:
    """A model's head and classes, ready to classify."""

    def __init__(self, job: Job, model: files.File) -> None:
        self.model = read_model(model)
        self.classes = self.model.classes
        self.attend: Callable[[Array], dict[str, Array]] = lambda _: {}
        if job.given.get("attention"):
            if not (attention := getattr(self.model.head, "attention", None)):
                raise HybridNetError(f"{model.filename}: --attention needs a model from train-attn")
            self.attend = lambda features: attention(self.model.first_copy(features))

    def batches(self, subjects: Subjects) -> Iterator[Predictions]:
        def judge(rows: Array) -> Predictions:
            features, ids = subjects.features(rows), [subjects.ids[row] for row in rows]
            scores, truth = self.model.scores(features), subjects.labels[rows].tolist()
            return Predictions(ids, self.classes, scores, truth, self.attend(features))

        for _, batch in map_rows(judge, len(subjects.ids), subjects.batch, "classifying"):
            yield batch
        if not subjects.ids:
            yield Predictions([], self.classes, np.empty((0, len(self.classes)), np.float32), [])
