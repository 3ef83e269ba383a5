"""The training commands: feature stores to a model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.learn.threshold import Threshold
from hybridnet_cli.pipeline.job import Job, finished_paths, started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.progress import log, report_step, some_of
from hybridnet_cli.settings.fields import Settings
from hybridnet_cli.settings.heads import HEADS, HeadSettings
from hybridnet_cli.settings.keywords import (
    AttentionKeywords,
    KnnKeywords,
    MlpKeywords,
    PathLike,
    Paths,
    SvmKeywords,
)
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.stores import Store
from hybridnet_cli.store.writing import write_file
from hybridnet_cli.validation.splits import Folds


def train_svm(features: Paths, out: PathLike, **settings: Unpack[SvmKeywords]) -> Path:
    """Train a linear SVM on one or more stores, and write the model."""
    return _train("svm", features, out, settings)


def train_attn(features: Paths, out: PathLike, **settings: Unpack[AttentionKeywords]) -> Path:
    """Train the attention head on one or more stores, and write the model."""
    return _train("attn", features, out, settings)


def train_knn(features: Paths, out: PathLike, **settings: Unpack[KnnKeywords]) -> Path:
    """Make a nearest-neighbour model of one or more stores."""
    return _train("knn", features, out, settings)


def train_mlp(features: Paths, out: PathLike, **settings: Unpack[MlpKeywords]) -> Path:
    """Train a multilayer perceptron on one or more stores, and write the model."""
    return _train("mlp", features, out, settings)


def _train(head: str, features: Paths, out: PathLike, settings: Mapping[str, Any]) -> Path:
    with started(f"train-{head}", settings) as job:
        return write_model(job, head, finished_paths(features), output_path(out, features))


def write_model(job: Job, name: str, features: list[Path], out: Path) -> Path:
    settings = HEADS[name].pick(job.given)
    with Store(features) as store:
        labels, classes = training_labels(store.name, store.labels())
        check_lone_images(store.name, labels, classes, settings)
        encoded = bool(files.read_settings(store.first_file, "extractor").get("classes"))
        check_min_recall(store.name, classes, settings, encoded)
        groups = job.groups_of(store.name, store.ids(), store.groups())
        folds = Folds(labels, group_numbers(groups), job.seed)
        check_groups(store.name, folds, classes)
        source = fingerprints.of_images(store.digests(), store.labels(), store.extractor, groups)
        header = files.Header(
            "model",
            {"head": name, "seed": job.seed} | settings.recipe(),
            {"extractor": store.extractor, "features": source},
        )
        if job.outputs.must_write(out, header):
            extractor = files.read_parameters(store.first_file, "extractor")
            with job.training(out, header) as context:
                model = Model.train(name, store, folds, classes, settings, context)
                save_model(
                    out, header, extractor, model.able_to_reject(store, folds), store.digests()
                )
    return out


def save_model(
    out: Path, header: files.Header, extractor: Parameters, model: Model, digests: Array
) -> None:
    """`digests` are those of the training images."""
    learned, classes = model.parameters(), model.classes
    if extractor.settings.get("classes"):  # The encoder has seen the held-out labels.
        learned.settings.pop("validation_accuracy", None)
        learned.settings.pop("calibration", None)
    parts = fingerprints.of_parameters(extractor), fingerprints.of_parameters(learned)
    header = replace(header, fingerprint=fingerprints.of_model(*parts, classes))
    write_file(
        out,
        header,
        {"classes": classes, "extractor": extractor, "head": learned, "digests": digests},
    )
    report_step(
        f"wrote {out}: {model.kind} head, {len(classes)} classes ({some_of(classes)})"
        + _remarks(learned.settings)
    )
    if threshold := model.decision.threshold:
        _report_threshold(threshold, classes[threshold.index])


def _report_threshold(threshold: Threshold, name: str) -> None:
    report_step(
        f"threshold to find {threshold.recall:.0%} of {name!r}: {threshold.false_alarms:,} false "
        f"alarms among {threshold.others:,} other held-out images, where there were "
        f"{threshold.false_alarms_before:,} without --min-recall"
    )
    if threshold.assured_recall < threshold.recall:
        log.warning(
            f"--min-recall: {threshold.images:,} held-out images of {name!r} can vouch for a "
            f"recall of only about {threshold.assured_recall:.1%}; label more of them"
        )


def training_labels(name: str, names: Array) -> tuple[Array, list[str]]:
    """Class indexes and classes, if every image has a label and they are not all alike."""
    labels, classes = encode_labels(names)
    if missing := np.count_nonzero(labels < 0):
        raise HybridNetError(
            f"{name}: {missing:,} of its {len(labels):,} images have no label; put each image in "
            "its class's folder, or give --labels with the images; two classes are needed"
        )
    if len(classes) < 2:
        raise HybridNetError(
            f"{name}: all its images are of one class, {classes[0]!r}; training needs two or more. "
            "Learning from good images alone is not supported: add a folder with a few faulty ones"
        )
    return labels, classes


def check_min_recall(
    name: str, classes: list[str], settings: HeadSettings, saw_labels: bool
) -> None:
    """`saw_labels` says whether the extractor learns from labels."""
    if settings.min_recall and settings.min_recall[0] not in classes:
        raise SettingsError(
            f"--min-recall: {name} has no class {settings.min_recall[0]!r}; its classes are "
            + some_of(list(map(repr, classes)))
        )
    if settings.min_recall and saw_labels:
        raise SettingsError(
            "--min-recall needs held-out scores, and a discriminative encoder has seen every label"
        )


def check_lone_images(name: str, labels: Array, classes: list[str], settings: Settings) -> None:
    if lone := [classes[k] for k in np.flatnonzero(np.bincount(labels) == 1)]:
        more = f", like {len(lone) - 1} more," if len(lone) > 1 else ""
        message = f"{name}: class {lone[0]!r}{more} has only one image, so it cannot be validated"
        if getattr(settings, "validation", 0):
            raise HybridNetError(f"{message}; add images, use the SVM, or give --validation 0")
        log.warning(message)


def check_groups(name: str, folds: Folds, classes: list[str]) -> None:
    lone = (folds.groups_per_class == 1) & (np.bincount(folds.labels) > 1)
    if names := [repr(classes[k]) for k in np.flatnonzero(lone)]:
        log.warning(
            f"{name}: all training images of class {some_of(names)} are of one group, so it cannot "
            "be validated; add images of another group"
        )


def _remarks(notes: dict[str, Any]) -> str:
    remarks = f", C = {notes['c']:g}" if "c" in notes else ""
    if "validation_accuracy" in notes:
        remarks += f", validation accuracy {notes['validation_accuracy']:.2%}"
        remarks += " before the threshold" * ("threshold" in notes)
    return remarks
