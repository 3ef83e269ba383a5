"""Reading and writing files of predictions."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import flag
from hybridnet_cli.store import files
from hybridnet_cli.store.shards import order_of_shards
from hybridnet_cli.store.stores import grouping_of, grouping_setting
from hybridnet_cli.store.writing import label_contents, write_file
from hybridnet_cli.tasks.base import Predictions, Task
from hybridnet_cli.tasks.choosing import TASKS

# These settings change the labels, so all the files that are joined must agree in them.
DECIDING_SETTINGS = "reject", "min_probability", "threshold"
# The optional fields of `Predictions`, which are stored under their own names.
OPTIONAL_ARRAYS = "probabilities", "trained_on", "points", "fault_scores"
OPTIONAL_STRINGS = "reasons", "groups"


def predictions_header(model: str, samples: Samples, settings: dict[str, Any]) -> files.Header:
    """Return the header, without its fingerprint, of predictions. `model` is a fingerprint."""
    settings = {"attention": False} | settings | grouping_setting(samples.grouped_by)
    return files.Header("predictions", settings, {"model": model, "images": samples.fingerprint()})


def write_predictions(
    path: Path,
    header: files.Header,
    predictions: Predictions,
    digests: Array,
    preprocessing: Preprocessing | None,
) -> None:
    """Write predictions, with the model's preprocessing so that a plot can show what it saw."""
    names = ["ids", "classes", "scores", *OPTIONAL_ARRAYS, *OPTIONAL_STRINGS]
    contents = _fields(predictions, names)
    contents["task"] = [predictions.task.name]
    contents["digests"] = digests
    if predictions.task.is_categorical:
        contents["predicted"] = predictions.ranking(1)[:, 0].astype(np.int32)
    contents |= label_contents(predictions.truth, "label_classes")
    for view, weights in predictions.attention.items():
        contents[f"attention/{view}"] = weights
    if predictions.normal:
        contents["normal"] = [predictions.normal]
    if preprocessing:
        contents["preprocessing"] = [fingerprints.canonical(asdict(preprocessing))]
    write_file(path, replace(header, fingerprint=_fingerprint(header, predictions)), contents)


def read_predictions(path: Path) -> Predictions:
    """Read a predictions file, and check it against its fingerprints."""
    with files.open_file(path, "predictions") as file, files.reporting_damage(path):
        header = files.read_header(file)
        ids = files.read_strings(file, "ids")
        normal = files.read_strings(file, "normal")[0] if "normal" in file else None
        task_class = read_task_class(file, has_good_class=normal is not None)
        optional: dict[str, Any] = {
            name: files.read_array(file, name) for name in OPTIONAL_ARRAYS if name in file
        }
        optional |= {name: files.read_optional_strings(file, name) for name in OPTIONAL_STRINGS}
        views = file.get("attention", ())
        predictions = Predictions(
            ids,
            task_class(files.read_strings(file, "classes"), normal),
            files.read_array(file, "scores"),
            truth=files.read_labels(file, len(ids), "label_classes").tolist(),
            attention={view: files.read_array(file, f"attention/{view}") for view in views},
            **optional,
        )
        digests = files.read_array(file, "digests")

    images = fingerprints.of_images(digests, predictions.truth, groups=predictions.groups)
    files.require_fingerprint(path, "labels", images, header.parents["images"])
    files.require_fingerprint(path, "scores", _fingerprint(header, predictions), header.fingerprint)
    return predictions


def read_task_class(file: files.File, has_good_class: bool) -> type[Task]:
    """Return the task that a model or a predictions file names. Older files name none."""
    if "task" not in file:
        return TASKS["pass_fail" if has_good_class else "classes"]
    [name] = files.read_strings(file, "task")
    if name not in TASKS:
        raise HybridNetError(
            f"{file.filename}: its task is {name!r}, which this release lacks; upgrade hybridnet"
        )
    return TASKS[name]


def read_preprocessing(path: Path) -> Preprocessing | None:
    """Read how the model of a predictions file prepared the images. Version 1 does not say."""
    with files.open_file(path, "predictions") as file:
        stored = files.read_optional_strings(file, "preprocessing")
    return Preprocessing.restore(json.loads(stored[0])) if stored else None


class JoinedPredictions(NamedTuple):
    """The contents of several predictions files of one model."""

    predictions: Predictions
    samples: Samples
    header: files.Header  # of the first file


def read_all_predictions(paths: Sequence[Path], complete: bool = True) -> JoinedPredictions:
    """Read and join files of one model. If they must be `complete`, a missing shard is refused."""
    headers = []
    digests = []
    for path in paths:
        with files.open_file(path, "predictions") as file:
            headers.append(files.read_header(file))
            digests.append(files.read_array(file, "digests"))
        _require_alike(path, headers[-1], paths[0], headers[0])

    order = order_of_shards(paths, headers, complete)
    predictions = Predictions.join([read_predictions(paths[index]) for index in order])
    samples = Samples(
        name=str(paths[0]),
        labels=np.array(predictions.truth, object),
        groups=None if predictions.groups is None else np.array(predictions.groups, object),
        grouped_by=grouping_of(paths, headers),
        known_ids=np.array(predictions.ids, object),
        known_digests=np.concatenate([digests[index] for index in order]),
    )
    return JoinedPredictions(predictions, samples, headers[0])


def _require_alike(
    path: Path, header: files.Header, first_path: Path, first_header: files.Header
) -> None:
    if header.parents["model"] != first_header.parents["model"]:
        raise HybridNetError(f"{path}: it is from another model than {first_path}")
    for name in DECIDING_SETTINGS:
        if header.settings.get(name) != first_header.settings.get(name):
            raise HybridNetError(f"{path}: it has another {flag(name)} than {first_path}")


def _fields(predictions: Predictions, names: Sequence[str]) -> dict[str, Any]:
    """Return those of the named fields that are not None."""
    values = {name: getattr(predictions, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _fingerprint(header: files.Header, predictions: Predictions) -> str:
    optional_texts = filter(None, [predictions.reasons, predictions.normal])
    texts = [header.parents, predictions.classes, *optional_texts]
    return fingerprints.fingerprint(texts, _fields(predictions, ["scores", *OPTIONAL_ARRAYS]))
