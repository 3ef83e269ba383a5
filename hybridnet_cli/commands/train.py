"""The training commands: from feature stores to a model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from hybridnet_cli.commands.job import started
from hybridnet_cli.data.grouping import with_duplicates_grouped
from hybridnet_cli.data.label_kinds import with_label_kind
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.names import unify_spelling
from hybridnet_cli.learn.model import Model, TrainingRecord
from hybridnet_cli.learn.recipe import complete_head, training_settings
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.training import train_on_features
from hybridnet_cli.pipeline.reading import finished_paths, regrouped
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.fields import PathLike, Paths
from hybridnet_cli.settings.keywords import (
    TrainAttnKeywords,
    TrainKnnKeywords,
    TrainMlpKeywords,
    TrainSvmKeywords,
)
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.settings.tasks import TaskSettings
from hybridnet_cli.store.models import load_extractor, load_model, model_header, save_model
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.store.stores import UNLINKED_PATIENTS, Store
from hybridnet_cli.store.unfinished import checkpoints_for
from hybridnet_cli.tasks.choosing import choose_by_labels


def train_svm(features: Paths, out: PathLike, **settings: Unpack[TrainSvmKeywords]) -> Path:
    """Train a linear SVM on one or more stores, and write the model."""
    return _train("train-svm", features, out, settings)


def train_attn(features: Paths, out: PathLike, **settings: Unpack[TrainAttnKeywords]) -> Path:
    """Train the attention head on one or more stores, and write the model."""
    return _train("train-attn", features, out, settings)


def train_knn(features: Paths, out: PathLike, **settings: Unpack[TrainKnnKeywords]) -> Path:
    """Make a nearest-neighbour model of one or more stores."""
    return _train("train-knn", features, out, settings)


def train_mlp(features: Paths, out: PathLike, **settings: Unpack[TrainMlpKeywords]) -> Path:
    """Train a multilayer perceptron on one or more stores, and write the model."""
    return _train("train-mlp", features, out, settings)


def _train(command: str, features: Paths, out: PathLike, settings: Mapping[str, Any]) -> Path:
    with started(command, settings) as job, Store(finished_paths(features)) as store:
        samples = _training_samples(
            store, job.settings(GroupSettings), job.settings(TaskSettings).task
        )
        task, samples = choose_by_labels(samples, job.settings(TaskSettings))
        targets = Targets.of(samples, task, job.seed)
        head = complete_head(job.head, task)
        extractor = load_extractor(store.paths[0])
        task.check(samples, targets.folds, head, saw_labels=bool(extractor.trained_classes))

        path = output_path(out, features)
        record = TrainingRecord.of(samples, extractor, training_settings(head, targets))
        header = model_header(record)
        if job.outputs.must_write(path, header):
            with checkpoints_for(path, header) as checkpoints:
                context = replace(job.context, checkpoints=checkpoints)
                model = train_on_features(store, extractor, targets, head, context)
                if UNLINKED_PATIENTS in samples.grouped_by:
                    model = _without_validation(model, store.name)
                save_model(model, path)
        else:
            model = load_model(path)
        model.decision.announce(task.classes)
        return path


def _training_samples(store: Store, settings: GroupSettings, task: str | None) -> Samples:
    """Read a store's samples, with one spelling for each class and with duplicates grouped."""
    stored = store.samples()
    samples = replace(regrouped(stored, settings), labels=unify_spelling(stored.labels))
    samples = with_label_kind(samples, task or stored.label_kind)
    if settings.ignores_groups:
        return samples
    groups = with_duplicates_grouped(samples).groups
    return replace(samples, groups=groups, grouped_by=stored.grouped_by)


def _without_validation(model: Model, name: str) -> Model:
    note(
        f"{name}: no validation accuracy can be given, since a DICOM patient may be in several "
        "stores; extract all the images in one command, or in shards"
    )
    return replace(model, validation_accuracy=None)
