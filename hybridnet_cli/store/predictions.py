"""Predictions files."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.shards import in_order
from hybridnet_cli.store.stores import RowDetails, grouping_of, grouping_setting
from hybridnet_cli.store.writing import label_contents, write_file
from hybridnet_cli.validation.predictions import Predictions

REJECTING = "reject", "min_probability"
# Optional fields of `Predictions`, which are stored under their own names.
ARRAYS, STRINGS = ("probabilities", "trained_on", "points"), ("reasons", "groups")


def header_of(model: str, rows: RowDetails, settings: dict[str, Any]) -> files.Header:
    images = fingerprints.of_images(rows.digests, rows.labels, groups=rows.groups)
    settings = {"attention": False} | settings | grouping_setting(rows.grouped_by)
    return files.Header("predictions", settings, {"model": model, "images": images})


def _fields(predictions: Predictions, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(predictions, name)) is not None}


def _fingerprint(header: files.Header, predictions: Predictions) -> str:
    optional = filter(None, [predictions.reasons, predictions.normal])
    texts = [header.parents, predictions.classes, *optional]
    return fingerprints.fingerprint(texts, _fields(predictions, ["scores", *ARRAYS]))


def write_predictions(
    path: Path,
    header: files.Header,
    predictions: Predictions,
    digests: Array,
    preprocessing: Preprocessing | None,
) -> None:
    """`preprocessing` is the model's, so that a plot can show what the model saw."""
    contents: dict[str, Any] = {
        **_fields(predictions, ["ids", "classes", "scores", *ARRAYS, *STRINGS]),
        "digests": digests,
        "predicted": predictions.ranking(1)[:, 0].astype("i4"),
        **label_contents(predictions.truth, "label_classes"),
        **{f"attention/{view}": weights for view, weights in predictions.attention.items()},
        "normal": predictions.normal and [predictions.normal],
        "preprocessing": preprocessing and [fingerprints.canonical(asdict(preprocessing))],
    }
    write_file(path, replace(header, fingerprint=_fingerprint(header, predictions)), contents)


def read_predictions(path: Path) -> Predictions:
    """A predictions file, checked against its fingerprints."""
    with files.open_file(path, "predictions") as file, files.reporting_damage(path):
        header, ids = files.read_header(file), files.read_strings(file, "ids")
        fields: dict[str, Any] = {name: files.read_optional_strings(file, name) for name in STRINGS}
        fields |= {name: files.read_array(file, name) for name in ARRAYS if name in file}
        views = file.get("attention", ())
        predictions = Predictions(
            ids,
            files.read_strings(file, "classes"),
            files.read_array(file, "scores"),
            truth=files.read_labels(file, len(ids), "label_classes").tolist(),
            attention={view: files.read_array(file, f"attention/{view}") for view in views},
            normal=files.read_strings(file, "normal")[0] if "normal" in file else None,
            **fields,
        )
        digests = files.read_array(file, "digests")
        images = fingerprints.of_images(digests, predictions.truth, groups=predictions.groups)
        files.require_fingerprint(path, "labels", images, header.parents["images"])
        computed = _fingerprint(header, predictions)
        files.require_fingerprint(path, "scores", computed, header.fingerprint)
    return predictions


def read_preprocessing(path: Path) -> Preprocessing | None:
    """How the model of a predictions file prepared the images. Version 1 does not say."""
    with files.open_file(path, "predictions") as file:
        stored = files.read_optional_strings(file, "preprocessing")
    return Preprocessing.restore(json.loads(stored[0])) if stored else None


def read_all_predictions(
    paths: Sequence[Path], whole: bool = True
) -> tuple[Predictions, RowDetails, files.Header]:
    """Join files of one model. Gives the predictions, their images and the first header."""
    headers, digests = [], []
    for path in paths:
        with files.open_file(path, "predictions") as file:
            headers.append(files.read_header(file))
            digests.append(files.read_array(file, "digests"))
        if headers[-1].parents["model"] != headers[0].parents["model"]:
            raise HybridNetError(f"{path}: it is from another model than {paths[0]}")
        if any(headers[-1].settings.get(k) != headers[0].settings.get(k) for k in REJECTING):
            raise HybridNetError(
                f"{path}: it has another --reject or --min-probability than {paths[0]}"
            )
    order = in_order(paths, headers, whole)
    joined = Predictions.join([read_predictions(paths[n]) for n in order])
    labels = np.array(joined.truth, object)
    groups = None if joined.groups is None else np.array(joined.groups, object)
    images = joined.ids, labels, np.concatenate([digests[n] for n in order])
    rows = RowDetails(str(paths[0]), *images, {}, groups, grouping_of(paths, headers))
    return joined, rows, headers[0]
