"""Checking what a head is to be trained on, and writing the model's file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.threshold import Threshold
from hybridnet_cli.pipeline.inputs import read_model
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step, some_of
from hybridnet_cli.settings.heads import HeadSettings
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.stores import RowDetails
from hybridnet_cli.store.writing import write_file
from hybridnet_cli.validation.splits import Folds

LEAST_GOOD = 4


def write_model(
    job: Job,
    out: Path,
    rows: RowDetails,
    extractor: Parameters,
    head: str,
    settings: Mapping[str, Any],
    train: Callable[[Context], Model],
) -> tuple[Model, str]:
    """Train and write the model, unless the file has it already. Also gives its fingerprint."""
    header = model_header(rows, fingerprints.of_parameters(extractor), head, settings, job.seed)
    if job.outputs.must_write(out, header):
        with job.training(out, header) as context:
            model = train(context)
            fingerprint = save_model(out, header, extractor, model, rows.digests)
    else:
        with files.open_file(out, "model") as file:
            model, fingerprint = read_model(file), files.read_header(file).fingerprint
    if threshold := model.decision.threshold:
        _report_threshold(threshold, model.classes[threshold.index])
    return model, fingerprint


def model_header(
    rows: RowDetails, extractor: str, head: str, settings: Mapping[str, Any], seed: int
) -> files.Header:
    """The header of a model of these rows. `extractor` is a fingerprint."""
    parents = {
        "extractor": extractor,
        "images": fingerprints.of_images(rows.digests, rows.labels),
        "features": fingerprints.of_images(rows.digests, rows.labels, extractor, rows.groups),
    }
    return files.Header("model", {"head": head, "seed": seed} | dict(settings), parents)


def saw_labels(extractor: Parameters) -> bool:
    """Whether an extractor learned from labels."""
    return bool(extractor.settings.get("classes"))


def save_model(
    out: Path, header: files.Header, extractor: Parameters, model: Model, digests: Array
) -> str:
    """`digests` are those of the training images. Gives the file's fingerprint."""
    learned, classes = model.parameters(), model.classes
    parts = fingerprints.of_parameters(extractor), fingerprints.of_parameters(learned)
    header = replace(header, fingerprint=fingerprints.of_model(*parts, classes))
    contents = {"extractor": extractor, "head": learned}
    write_file(out, header, {"classes": classes, **contents, "digests": digests})
    summary = f"wrote {out}: {model.kind} head, {len(classes)} classes ({some_of(classes)})"
    if "c" in learned.settings:
        summary += f", C = {learned.settings['c']:g}"
    if "validation_accuracy" in learned.settings:
        summary += f", validation accuracy {learned.settings['validation_accuracy']:.2%}"
        if model.decision.threshold:
            summary += " before the threshold"
    report_step(summary)
    return header.fingerprint


def _report_threshold(threshold: Threshold, name: str) -> None:
    report_step(
        f"threshold to find {threshold.recall:.0%} of {name!r}: {threshold.false_alarms:,} false "
        f"alarms among {threshold.others:,} other held-out images, where there were "
        f"{threshold.false_alarms_before:,} without --min-recall"
    )
    if threshold.assured_recall < threshold.recall:
        note(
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
            "To learn from good images alone, use run"
        )
    return labels, classes


def check_recipe(recipe: Recipe, images: Dataset) -> None:
    """Refuse a recipe that cannot be fitted to these images, before any long work."""
    settings, inspection = recipe.head_settings, recipe.inspection
    if inspection and np.count_nonzero(images.labels == inspection.normal) < LEAST_GOOD:
        raise HybridNetError(
            f"{images.name}: a threshold takes {LEAST_GOOD} good images, and better 20"
        )
    if inspection and inspection.min_recall and len(images.classes) < 2:
        raise SettingsError("--min-recall needs faulty images; give --max-false-alarms")
    if inspection and inspection.min_recall and inspection.min_recall[0]:
        settings = replace(settings, min_recall=inspection.min_recall)
    if recipe.plan.branches:
        saw = recipe.net == "discriminative"
        check_training_set(images.name, images.labels, images.groups, settings, saw)


def check_training_set(
    name: str, names: Array, groups: Array | None, settings: HeadSettings, saw_labels: bool
) -> None:
    """Refuse labels that a head cannot learn from. `saw_labels`: the extractor learns them too."""
    labels, classes = training_labels(name, names)
    if settings.min_recall and not settings.min_recall[0]:
        raise SettingsError("--min-recall needs a class here, as in crack=0.95")
    if settings.min_recall and settings.min_recall[0] not in classes:
        raise SettingsError(
            f"--min-recall: {name} has no class {settings.min_recall[0]!r}; its classes are "
            + some_of(list(map(repr, classes)))
        )
    if settings.min_recall and saw_labels:
        raise SettingsError(
            "--min-recall needs held-out scores, and a discriminative encoder has seen every label"
        )
    sizes = np.bincount(labels)
    if lone := [classes[k] for k in np.flatnonzero(sizes == 1)]:
        more = f", like {len(lone) - 1} more," if len(lone) > 1 else ""
        message = f"{name}: class {lone[0]!r}{more} has only one image, so it cannot be validated"
        if getattr(settings, "validation", 0):
            raise HybridNetError(f"{message}; add images, use the SVM, or give --validation 0")
        note(message)
    one_group = Folds(labels, group_numbers(groups)).groups_per_class == 1
    if lone := [repr(classes[k]) for k in np.flatnonzero(one_group & (sizes > 1))]:
        note(
            f"{name}: all training images of class {some_of(lone)} are of one group, so it cannot "
            "be validated; add images of another group"
        )
