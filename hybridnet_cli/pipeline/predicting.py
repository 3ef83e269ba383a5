"""Applying a model to images or stores."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data.opening import STDIN, path_list
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.learn.heads.model import NO_PROBABILITIES
from hybridnet_cli.pipeline.inputs import (
    ClassifyInput,
    image_input,
    open_input,
    preprocessing_of,
    read_extractor,
    read_model,
    training_digests,
    warn_of_training_images,
)
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.runtime.threads import map_rows
from hybridnet_cli.settings.general import ClassifySettings, RejectSettings
from hybridnet_cli.settings.keywords import Paths
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import header_of, read_predictions, write_predictions
from hybridnet_cli.store.shards import shard_setting
from hybridnet_cli.validation.predictions import Predictions

UNFAMILIAR, UNSURE = "unfamiliar", "unsure"  # the reasons for a rejection
NEED_ALL_PATHS = {"labels", "limit", "shard", "groups", "group_pattern"}  # so they cannot stream


def predict(job: Job, inputs: Paths, model: Path, scoring: bool = False) -> Iterator[Predictions]:
    """With `scoring`, images that the model was trained on get a warning."""
    paths = path_list(inputs)
    with files.open_file(model, "model") as file:
        predictor = Predictor(job, file)
        if scoring or paths != [STDIN] or job.given.keys() & NEED_ALL_PATHS:
            with open_input(job, paths, file) as source:
                seen = training_digests(file)
                if scoring and warn_of_training_images(paths[0], source.digests(), seen):
                    note("run's preds.h5 has fair predictions; give it in the model's place")
                yield from predictor.batches(source)
            return
        extractor = read_extractor(file, job.context.device)
        for images in job.arriving():
            yield from predictor.batches(image_input(extractor, images))


def write_classified(job: Job, inputs: Paths, model: Path, out: Path) -> Predictions:
    with (
        files.open_file(model, "model") as file,
        open_input(job, path_list(inputs), file) as source,
    ):
        fingerprint, digests = files.read_header(file).fingerprint, source.digests()
        settings = {"attention": ClassifySettings.pick(job.given).attention}
        settings |= {name: value for name, value in RejectSettings.own(job.given).items() if value}
        settings |= shard_setting(source.shard)
        header = header_of(fingerprint, digests, source.labels, source.groups, settings)
        predictor = Predictor(job, file)
        preprocessing = preprocessing_of(file)

        def same_ids() -> bool:
            return read_predictions(out).ids == source.ids

        if not job.outputs.must_write(out, header, same_ids, header.same_recipe):
            return read_predictions(out)
        predictions = Predictions.join(list(predictor.batches(source)))
    write_predictions(out, header, predictions, digests, preprocessing)
    report_step(f"wrote {out}: {len(predictions.ids):,} predictions")
    return predictions


class Predictor:
    """A model's head and classes, ready to classify."""

    def __init__(self, job: Job, model: files.File) -> None:
        self.model = read_model(model)
        self.classes, self.rejecting = self.model.classes, RejectSettings.pick(job.given)
        wanted = job.given.get("probabilities") or self.rejecting.min_probability
        if wanted and not self.model.decision.calibration:
            raise HybridNetError(f"{model.filename}: {NO_PROBABILITIES}")
        if self.rejecting.reject and not self.model.novelty:
            raise HybridNetError(
                f"{model.filename}: --reject needs a model of this release; train it again"
            )
        self.attend: Callable[[Array], dict[str, Array]] = lambda _: {}
        if job.given.get("attention"):
            if not (attention := getattr(self.model.head, "attention", None)):
                raise HybridNetError(f"{model.filename}: --attention needs a model from train-attn")
            self.attend = lambda features: attention(self.model.first_copy(features))

    def batches(self, source: ClassifyInput) -> Iterator[Predictions]:
        def predict_rows(rows: Array) -> Predictions:
            features, ids = source.features(rows), [source.ids[row] for row in rows]
            scores, truth = self.model.scores(features), source.labels[rows].tolist()
            if (probabilities := self.model.decision.probabilities(scores)) is not None:
                probabilities = probabilities.astype(np.float32)
            groups = None if source.groups is None else source.groups[rows].tolist()
            attention = self.attend(features)
            found = Predictions(
                ids, self.classes, scores, truth, attention, probabilities, groups=groups
            )
            return replace(found, reasons=self._reasons(features, found))

        for _, batch in map_rows(predict_rows, len(source.ids), source.batch, "classifying"):
            yield batch
        if not source.ids:
            yield Predictions([], self.classes, np.empty((0, len(self.classes)), np.float32), [])

    def _reasons(self, features: Array, found: Predictions) -> list[str] | None:
        if not self.rejecting.reject and self.rejecting.min_probability is None:
            return None
        reasons = np.full(len(features), "", object)
        if self.rejecting.min_probability:
            reasons[found.sureness < self.rejecting.min_probability] = UNSURE
        if self.rejecting.reject and self.model.novelty:
            reasons[self.model.novelty.unfamiliar(features)] = UNFAMILIAR
        return reasons.tolist()
