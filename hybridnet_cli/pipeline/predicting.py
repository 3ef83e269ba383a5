"""Applying a model to images or stores."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import with_lookalikes
from hybridnet_cli.data.groups import with_copies
from hybridnet_cli.data.lookalikes import compare_neighbours
from hybridnet_cli.data.naming import GOOD_CLASS
from hybridnet_cli.data.opening import STDIN, path_list
from hybridnet_cli.data.originals import own_size
from hybridnet_cli.data.tables.names import encode_labels, one_spelling
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.decision import Decision
from hybridnet_cli.learn.heads.evidence import Evidence
from hybridnet_cli.learn.heads.model import NO_PROBABILITIES
from hybridnet_cli.learn.pass_fail import as_anomalies
from hybridnet_cli.learn.screening import FOREIGN
from hybridnet_cli.learn.shares import shares_by_group
from hybridnet_cli.pipeline.inputs import (
    ClassifyInput,
    image_input,
    open_input,
    preprocessing_of,
    read_extractor,
    read_model,
    training_digests,
)
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.runtime.threads import map_rows
from hybridnet_cli.settings.general import ClassifySettings, RejectSettings
from hybridnet_cli.settings.keywords import Paths
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.predictions import header_of, read_predictions, write_predictions
from hybridnet_cli.store.shards import shard_setting
from hybridnet_cli.store.stores import RowDetails
from hybridnet_cli.validation.metrics import require_labels
from hybridnet_cli.validation.predictions import UNFAMILIAR, UNSURE, Predictions

REASONS = {
    "blank": "next to no contrast",
    "noise": "little but noise",
    "scale": "far brighter than in training, as from another bit depth; see --scale",
    "dark": "far darker than in training, as from another bit depth; see --scale",
    "gray": "the training images were in colour",
    "magnification": "far smaller than in training",
    FOREIGN: "far from all the training images; --no-reject labels them",
    UNFAMILIAR: "by --reject",
    UNSURE: "by --min-probability",
    "unreadable": "see the column `reason`",
}
# With these settings, paths on standard input cannot be answered as they arrive.
NEED_ALL_PATHS = {"labels", "limit", "shard", "groups", "group_pattern", "per_group"}


def predict(job: Job, inputs: Paths, model: Path) -> Iterator[Predictions]:
    """Batch by batch. Paths on standard input are answered as they arrive."""
    paths = path_list(inputs)
    with files.open_file(model, "model") as file:
        predictor = Predictor(job, file)
        if paths == [STDIN] and not job.given.keys() & NEED_ALL_PATHS:
            yield from predictor.counted(_as_they_arrive(job, predictor))
        else:
            with predictor.open(paths) as source:
                yield from predictor.counted(predictor.batches(source))


def _as_they_arrive(job: Job, predictor: "Predictor") -> Iterator[Predictions]:
    """One row for each image, in order. With --on-error skip, an unreadable one has its reason."""
    extractor, skipping = predictor.extractor, job.given.get("on_error") == "skip"
    for images in job.reading_as(extractor.preprocessing).arriving():
        faults, start = images.faults(extractor.preprocessing) if skipping else {}, 0
        for end in *faults, len(images):
            if len(readable := images[start:end]):
                if not predictor.screens and predictor.rejecting.reject is not False:
                    readable.require_scale(extractor.preprocessing, screened=True)
                yield from predictor.batches(image_input(extractor, readable))
            if fault := faults.get(end):
                yield predictor.unanswered([fault.name], [f"unreadable: {fault.reason}"])
            start = end + 1


def predict_to_score(
    job: Job, paths: list[Path], model: Path
) -> tuple[Predictions, tuple[str, ...]]:
    """Predictions whose groups also join copies and retakes, and what the groups come from."""
    if job.splits_by_image:
        job = job.with_defaults(reject=False)
    with files.open_file(model, "model") as file:
        predictor = Predictor(job, file)
        with predictor.open(paths) as source:
            require_labels(str(paths[0]), source.labels)
            if source.images is not None and not job.splits_by_image:
                images = replace(source.images, known_digests=source.digests())
                labels = encode_labels(images.labels)[0]
                images = with_lookalikes(images, labels, compare_neighbours(images))[0]
                source = replace(source, groups=images.groups, grouped_by=images.grouped_by)
            elif not job.splits_by_image:
                source = replace(source, groups=with_copies(source.groups, source.digests()))
            return predictor.whole(source), source.grouped_by


def with_shares(job: Job, predictions: Predictions, model: Path) -> Predictions:
    with files.open_file(model, "model") as file:
        calibration = Decision.restore(files.read_settings(file, "head")).calibration
    if not calibration or not calibration.mix:
        calibration = None
        note(
            f"{model}: its shares are plain counts, mistakes and all. To have them corrected, "
            "train it again, with no good class"
        )
    return replace(predictions, shares=list(shares_by_group(predictions, calibration, job.seed)))


def write_classified(
    job: Job, inputs: Paths, model: Path, out: Path, images: Dataset | None = None
) -> Predictions:
    """`images` are those of a store among the inputs, so that they can be screened."""
    with files.open_file(model, "model") as file:
        predictor = Predictor(job, file)
        with predictor.open(path_list(inputs)) as source:
            source = replace(source, images=images or source.images)
            settings: dict[str, Any] = {"attention": ClassifySettings.pick(job.given).attention}
            settings["where"] = job.given.get("where") or None
            settings |= RejectSettings.own(job.given) | shard_setting(source.shard)
            grouping = source.groups, source.grouped_by
            labels = predictor.true_labels(source)
            rows = RowDetails(str(out), source.ids, labels, source.digests(), {}, *grouping)
            header = header_of(files.read_header(file).fingerprint, rows, settings)

            def same_ids() -> bool:
                return read_predictions(out).ids == source.ids

            if not job.outputs.must_write(out, header, same_ids, header.same_recipe):
                return read_predictions(out)
            predictions = predictor.whole(source)
        write_predictions(out, header, predictions, rows.digests, preprocessing_of(file))
    report_step(f"wrote {out}: {len(predictions.ids):,} predictions")
    return predictions


class Predictor:
    """A model's head and classes, ready to classify."""

    def __init__(self, job: Job, model: files.File) -> None:
        self.job, self.file, self.model = job, model, read_model(model)
        self.classes, self.rejecting = self.model.classes, RejectSettings.pick(job.given)
        # Models of earlier releases cannot tell a foreign image, so they turn none away.
        limited = self.model.novelty and self.model.novelty.foreign_threshold is not None
        self.turns_away = self.rejecting.reject is not False and bool(limited or self.model.normal)
        self.screens = self.turns_away and self.model.screen is not None
        wanted = job.given.get("probabilities") or self.rejecting.min_probability
        if wanted and not self.model.decision.calibration:
            raise HybridNetError(f"{model.filename}: {NO_PROBABILITIES}")
        if job.given.get("where") and (lacking := Evidence(self.extractor, self.model).lacks):
            raise HybridNetError(f"{model.filename}: --where needs {lacking}")
        if self.rejecting.reject and not self.model.novelty and not self.model.normal:
            raise HybridNetError(
                f"{model.filename}: --reject needs a model of this release; train it again"
            )
        if job.given.get("attention") and not hasattr(self.model.head, "attention"):
            raise HybridNetError(f"{model.filename}: --attention needs a model from train-attn")

    @cached_property
    def extractor(self) -> Extractor:
        return read_extractor(self.file, self.job.context.device)

    def open(self, paths: list[Path]) -> AbstractContextManager[ClassifyInput]:
        """Images that are all far too dark are refused, unless each can be turned away."""
        screened = self.screens or self.rejecting.reject is False
        return open_input(self.job, paths, self.file, screened)

    def true_labels(self, source: ClassifyInput) -> Array:
        """Spelt as the model's classes. `ok` is also the good class of a model that says `good`."""
        labels, normal = one_spelling(source.labels, self.classes), self.model.normal
        good = set(filter(GOOD_CLASS.fullmatch, set(labels))) - set(self.classes)
        if normal and normal not in labels and len(good) == 1:
            labels[labels == good.pop()] = normal
        return labels

    def whole(self, source: ClassifyInput) -> Predictions:
        """All the predictions, which also say which of the images the model was trained on."""
        trained_on = fingerprints.among(source.digests(), training_digests(self.file))
        joined = Predictions.join(list(self.counted(self.batches(source))))
        return replace(joined, trained_on=trained_on)

    def batches(self, source: ClassifyInput) -> Iterator[Predictions]:
        labels = self.true_labels(source)

        def predict_rows(rows: Array) -> Predictions:
            features, ids = source.features(rows), [source.ids[row] for row in rows]
            scores, truth = self.model.scores(features), labels[rows].tolist()
            if (probabilities := self.model.decision.probabilities(scores)) is not None:
                probabilities = probabilities.astype(np.float32)
            groups = None if source.groups is None else source.groups[rows].tolist()
            attention = {}
            if self.job.given.get("attention"):
                attention = cast(Any, self.model.head).attention(self.model.first_copy(features))
            batch = Predictions(ids, self.classes, scores, truth, attention, probabilities)
            batch = replace(batch, groups=groups, normal=self.model.normal)
            images = None if source.images is None else source.images[rows]
            batch = replace(batch, reasons=self._reasons(images, features, batch))
            batch = _foreign_as_anomaly(batch) if batch.normal else batch
            return replace(batch, points=self._points(images, batch))

        for _, batch in map_rows(predict_rows, len(source.ids), source.batch, "classifying"):
            yield batch
        if not source.ids:
            yield self.unanswered([], [])

    def unanswered(self, ids: list[str], reasons: list[str]) -> Predictions:
        """Predictions with no label, and with the same columns as any others."""
        zeros = np.zeros((len(ids), len(self.classes)), np.float32)
        probabilities = zeros if self.model.decision.calibration else None
        batch = Predictions(ids, self.classes, zeros, [""] * len(ids), {}, probabilities, reasons)
        points = np.full((len(ids), 2), -1) if self.job.given.get("where") else None
        return replace(batch, normal=self.model.normal, points=points)

    def _points(self, images: Dataset | None, batch: Predictions) -> Array | None:
        if not self.job.given.get("where"):
            return None
        if images is None:
            raise SettingsError("--where needs the images, and not a store of their features")
        evidence, points = Evidence(self.extractor, self.model), np.full((len(images), 2), -1)
        for row in np.flatnonzero(batch.answered):
            heat_map = evidence.heat_map(images[row : row + 1], batch.scores[row].argmax())
            points[row] = heat_map.hottest or -1
        return points

    def counted(self, batches: Iterable[Predictions]) -> Iterator[Predictions]:
        """The same batches, and at their end a note of how many images got no label, and why."""
        counts, total = Counter[str](), 0
        for batch in batches:
            counts.update(reason.partition(":")[0] for reason in batch.reasons or () if reason)
            total += len(batch.ids)
            yield batch
        if counts:
            reasons = (f"{n:,} {reason} ({REASONS[reason]})" for reason, n in counts.most_common())
            note(f"{counts.total():,} of {total:,} images got no label: {', '.join(reasons)}")

    def _reasons(self, images: Dataset | None, features: Array, batch: Predictions) -> Any:
        """Why each image gets no label; None if all get one and no rejection was asked for."""
        asked, novelty = self.rejecting, self.model.novelty
        reasons = np.full(len(features), "", object)
        if asked.min_probability:
            reasons[batch.sureness < asked.min_probability] = UNSURE
        if novelty and asked.reject is not False:
            novelties = novelty.novelty(features)
            if novelty.foreign_threshold is not None:
                reasons[novelties > novelty.foreign_threshold] = FOREIGN
        if self.screens and self.model.screen and images is not None:
            screened = self.model.screen.reasons(images)
            reasons = np.where(screened != "", screened, reasons)
        elif images is not None and self.turns_away and self.extractor.reads_originals:
            least = max(family.least_side for family in self.extractor.blend.families)
            sides = np.array([max(own_size(images, place)) for place in range(len(images))])
            reasons[sides < least] = "magnification"
        if novelty and asked.reject:
            reasons[(novelties > novelty.threshold) | (reasons == FOREIGN)] = UNFAMILIAR
        if asked.reject or asked.min_probability is not None or reasons.any():
            return reasons.tolist()
        return None


def _foreign_as_anomaly(batch: Predictions) -> Predictions:
    """With a good class, a sound frame that is far from all the training images has a label."""
    if batch.reasons is None:
        return batch
    foreign = np.isin(batch.reasons, (FOREIGN, "noise"))  # A fine texture may look like noise.
    scores = as_anomalies(batch.scores, foreign, batch.classes)
    return replace(batch, scores=scores, reasons=np.where(foreign, "", batch.reasons).tolist())
