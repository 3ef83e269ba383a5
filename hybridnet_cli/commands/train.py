"""The training commands: feature stores to a model."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

from hybridnet_cli.data.groups import group_numbers, with_copies
from hybridnet_cli.data.tables.names import one_spelling
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.pipeline.job import finished_paths, started
from hybridnet_cli.pipeline.models import (
    check_training_set,
    saw_labels,
    training_labels,
    write_model,
)
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.heads import HEADS
from hybridnet_cli.settings.keywords import (
    AttentionKeywords,
    KnnKeywords,
    MlpKeywords,
    PathLike,
    Paths,
    SvmKeywords,
)
from hybridnet_cli.store import files
from hybridnet_cli.store.stores import UNLINKED, Store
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
    with started(f"train-{head}", settings) as job, Store(finished_paths(features)) as store:
        head_settings, rows = HEADS[head].pick(job.given), store.details()
        groups = None if job.splits_by_image else with_copies(job.groups_of(rows), rows.digests)
        rows = replace(rows, groups=groups, labels=one_spelling(rows.labels))
        labels, classes = training_labels(store.name, rows.labels)
        folds = Folds(labels, group_numbers(rows.groups), job.seed)
        extractor = files.read_parameters(store.first_file, "extractor")
        supervised = saw_labels(extractor)
        check_training_set(rows.name, rows.labels, groups, head_settings, supervised)

        def train(context: Context) -> Model:
            model = Model.train(head, store, folds, classes, head_settings, context, supervised)
            if UNLINKED in rows.grouped_by and not job.splits_by_image:
                getattr(model.head, "notes", {}).pop("validation_accuracy", None)
                note(
                    f"{store.name}: no validation accuracy can be given, since a DICOM patient may "
                    "be in several stores; extract all the images in one command, or in shards"
                )
            return model.able_to_reject(store, folds)

        path = output_path(out, features)
        write_model(job, path, rows, extractor, head, asdict(head_settings), train)
        return path
