"""Scoring every image by a model that was made without its fold's labels.

Whatever labels decide is decided again in each fold: the search, an encoder, C, the head, its
calibration and its threshold. The folds share only filters, detectors, reductions and Gram
matrices, which see no labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridnet_cli.commands.learn_filters import filters_recipe
from hybridnet_cli.commands.train_encoder import encoder_recipe
from hybridnet_cli.commands.tune import Tuning
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.blend_grams import WantedGram
from hybridnet_cli.features.extractor import ImageFeatures
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.rows import (
    ArrayFeatures,
    Features,
    Subset,
    mean_over_copies,
    rows_of_copies,
)
from hybridnet_cli.learn.decision import Decision
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.learn.ridge import FEW_ROWS, fit_ridge
from hybridnet_cli.pipeline.inputs import preprocessing_of
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.memory import free_memory
from hybridnet_cli.runtime.progress import progress, report_step
from hybridnet_cli.runtime.threads import collect, in_threads
from hybridnet_cli.settings.encoder import NetChoice
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.heads import HEADS, HeadChoice, SvmSettings
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.predictions import header_of, read_predictions, write_predictions
from hybridnet_cli.store.stores import Store
from hybridnet_cli.validation.predictions import Predictions
from hybridnet_cli.validation.splits import Folds, Split

MOST_CACHED = 2**30  # Bytes of a fold's own features that are kept, not computed at each reading.
RESOURCES = "threads", "memory", "force", "report", "workdir", "trials"


class FoldScores(NamedTuple):
    scores: Array  # the test images × classes
    probabilities: Array | None


@dataclass(frozen=True)
class CrossValidation:
    job: Job  # with only the settings that the user gave
    images: Dataset
    splits: list[Split]
    tuning: Tuning | None

    def write(self, store: Path, model: Path, out: Path) -> Predictions:
        """Write each image's held-out prediction. The store and the model are of all the images."""
        rows = np.concatenate([split.test for split in self.splits])
        order, tested = np.argsort(rows), self.images[np.sort(rows)]
        with files.open_file(model, "model") as file:
            fingerprint = files.read_header(file).fingerprint
            preprocessing = preprocessing_of(file)
        procedure = fingerprints.fingerprint(self.job.without(*RESOURCES).given, {})
        settings, digests = {"folds": len(self.splits), "procedure": procedure}, tested.digests()
        header = header_of(fingerprint, digests, tested.labels, tested.groups, settings)
        if not self.job.outputs.must_write(
            out, header, lambda: read_predictions(out).ids == tested.ids()
        ):
            return read_predictions(out)
        with Store([store]) as opened:
            found = self._fold_scores(opened)
        known = [each.probabilities for each in found if each.probabilities is not None]
        predictions = Predictions(
            tested.ids(),
            self._classes,
            np.concatenate([each.scores for each in found])[order].astype(np.float32),
            tested.labels.tolist(),
            probabilities=np.concatenate(known)[order].astype(np.float32)
            if len(known) == len(found)
            else None,
            groups=None if tested.groups is None else tested.groups.tolist(),
        )
        write_predictions(out, header, predictions, digests, preprocessing)
        report_step(f"wrote {out}: {len(tested):,} held-out predictions")
        return predictions

    @cached_property
    def _classes(self) -> list[str]:
        return encode_labels(self.images.labels)[1]

    @cached_property
    def _folds(self) -> Folds:
        labels = encode_labels(self.images.labels)[0]
        return Folds(labels, group_numbers(self.images.groups), self.job.seed)

    def _fold_scores(self, store: Store) -> list[FoldScores]:
        jobs = [self.job] * (1 + len(self.splits))
        if self.tuning:
            jobs = [self.job.under(choice.settings) for choice in self.tuning.choices]
        final, *jobs = jobs
        sizes = [len(split.train) for split in self.splits]
        by_gram = [
            n
            for n, job in enumerate(jobs)
            if self.tuning
            and _is_small_ridge(job, sizes[n])
            and job.given["size"] == self.tuning.search.plan.preprocessing.size
        ]
        found = dict(zip(by_gram, self._from_grams(jobs, by_gram), strict=True))
        with progress("cross-validating", len(jobs) - len(found), "folds") as advance:
            for number, (job, split) in enumerate(zip(jobs, self.splits, strict=True)):
                if number not in found:
                    shared = job.given == final.given and job.given.get("net") != "discriminative"
                    features = store if shared else self._own_features(job, split)
                    found[number] = self._from_features(job, features, split)
                    advance()
        return [found[number] for number in range(len(jobs))]

    def _from_grams(self, jobs: list[Job], numbers: list[int]) -> Iterator[FoldScores]:
        """The SVM with a squared loss needs only Gram matrices, of which the folds share much."""
        if not self.tuning or not numbers:
            return iter(())
        search = self.tuning.search
        sample = search.sample
        pixels = Pixels(self.images.load_all, search.plan.preprocessing, self.images)
        pixels = sample.pixels if len(sample) == len(self.images) else pixels
        grams: dict[int, Array] = {}
        for fit in sorted({jobs[n].given["fit"] for n in numbers}):
            own = {n: jobs[n].given for n in numbers if jobs[n].given["fit"] == fit}
            wanted = [
                WantedGram(search.weights(given), augmentations_for(given["augment"]))
                for given in own.values()
            ]
            grams.update(zip(own, sample.grams(wanted, pixels.fitted(fit)), strict=True))

        def of_fold(number: int) -> FoldScores:
            gram, split = grams.pop(number), self.splits[number]
            settings, copies = SvmSettings.pick(jobs[number].given), len(gram) // len(self.images)
            train, test = (rows_of_copies(rows, copies) for rows in split)
            dual, _, held_out = fit_ridge(
                gram[np.ix_(train, train)].astype(float),
                self._folds[split.train],
                settings.balance,
                settings.c,
            )
            decision = Decision.fit(held_out, self._classes, settings.min_recall)
            plain = mean_over_copies((gram[np.ix_(test, train)] + 1.0) @ dual, len(split.test))
            return FoldScores(scores := decision.scores(plain), decision.probabilities(scores))

        return in_threads(of_fold, numbers)

    def _own_features(self, job: Job, split: Split) -> Features:
        """Of all the images, by the extractor that this fold chose or trained."""
        if NetChoice.pick(job.given).net in ENCODERS:
            learn = encoder_recipe(job, self.images[split.train], self.images[split.test])[1]
        else:
            learn = filters_recipe(job, self.images)[1]
        features = ImageFeatures(self.images, learn(job.context))
        size = len(features) * features.layout.row_bytes
        if size > min(MOST_CACHED, free_memory(job.context.memory) / 4):
            return features
        batch = features.extractor.task_size(len(features))
        rows = collect(features.read, len(features), batch, "extracting")
        return ArrayFeatures(rows, features.layout)

    def _from_features(self, job: Job, features: Features, split: Split) -> FoldScores:
        head = HeadChoice.pick(job.given).head
        train, settings = Subset(features, split.train), HEADS[head].pick(job.given)
        model = Model.train(
            head, train, self._folds[split.train], self._classes, settings, job.context
        )
        scores = collect(
            lambda rows: model.scores(features.read(rows)), split.test, MATMUL_ROWS, "scoring"
        )
        saw_labels = job.given.get("net") == "discriminative"
        return FoldScores(scores, None if saw_labels else model.decision.probabilities(scores))


def _is_small_ridge(job: Job, images: int) -> bool:
    """Whether a fold needs only a Gram matrix, and one that fits beside the other folds'."""
    if images * len(augmentations_for(job.given.get("augment", ()))) > FEW_ROWS:
        return False
    svm = HeadChoice.pick(job.given).head == "svm" and job.given.get("loss") == "squares"
    return svm and "augment" in job.given and "branch" in job.given and not job.given.get("reduce")
