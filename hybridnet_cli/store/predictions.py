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


def header_of(model: str, rows: RowDetails, settings: dict[str, Any]) -> files.Header:
    images = fingerprints.of_images(rows.digests, rows.labels, groups=rows.groups)
    settings = {"attention": False} | settings | grouping_setting(rows.grouped_by)
    return files.Header("predictions", settings, {"model": model, "images": images})


def fingerprint_of(header: files.Header, predictions: Predictions) -> str:
    named = [
        header.parents,
        predictions.classes,
        *filter(None, [predictions.reasons, predictions.normal]),
    ]
    arrays = {"scores": predictions.scores, "probabilities": predictions.probabilities}
    arrays |= {"trained_on": predictions.trained_on, "points": predictions.points}
    return fingerprints.fingerprint(named, {k: v for k, v in arrays.items() if v is not None})


def write_predictions(
    path: Path,
    header: files.Header,
    predictions: Predictions,
    digests: Array,
    preprocessing: Preprocessing | None,
) -> None:
    """`preprocessing` is the model's, so that a plot can show what the model saw."""
    contents: dict[str, Any] = {
        "ids": predictions.ids,
        "digests": digests,
        "classes": predictions.classes,
        "scores": predictions.scores,
        "predicted": predictions.ranking(1)[:, 0].astype("i4"),
        **label_contents(predictions.truth, "label_classes"),
        **{f"attention/{view}": weights for view, weights in predictions.attention.items()},
        "probabilities": predictions.probabilities,
        "reasons": predictions.reasons,
        "groups": predictions.groups,
        "trained_on": predictions.trained_on,
        "normal": predictions.normal and [predictions.normal],
        "points": predictions.points,
        "preprocessing": preprocessing and [fingerprints.canonical(asdict(preprocessing))],
    }
    contents = {name: content for name, content in contents.items() if content is not None}
    write_file(path, replace(header, fingerprint=fingerprint_of(header, predictions)), contents)


def read_predictions(path: Path) -> Predictions:
    """A predictions file, checked against its fingerprints."""
    with files.open_file(path, "predictions") as file, files.reporting_damage(path):
        header, ids = files.read_header(file), files.read_strings(file, "ids")
        found = Predictions(
            ids,
            files.read_strings(file, "classes"),
            files.read_array(file, "scores"),
            files.read_labels(file, len(ids), "label_classes").tolist(),
            {
                view: files.read_array(file, f"attention/{view}")
                for view in file.get("attention", ())
            },
            files.read_array(file, "probabilities") if "probabilities" in file else None,
            files.read_optional_strings(file, "reasons"),
            files.read_optional_strings(file, "groups"),
            files.read_array(file, "trained_on") if "trained_on" in file else None,
            normal=files.read_strings(file, "normal")[0] if "normal" in file else None,
            points=files.read_array(file, "points") if "points" in file else None,
        )
        digests = files.read_array(file, "digests")
        images = fingerprints.of_images(digests, found.truth, groups=found.groups)
        files.require_fingerprint(path, "labels", images, header.parents["images"])
        files.require_fingerprint(path, "scores", fingerprint_of(header, found), header.fingerprint)
    return found


def read_preprocessing(path: Path) -> Preprocessing | None:
    """How the model of a predictions file prepared the images. Version 1 does not say."""
    with files.open_file(path, "predictions") as file:
        stored = files.read_optional_strings(file, "preprocessing")
    return Preprocessing.restore(json.loads(stored[0])) if stored else None


def read_all_predictions(
    paths: Sequence[Path], whole: bool = True
) -> tuple[Predictions, RowDetails, files.Header]:
    """The files of one model as one: its predictions, their images and the first's header."""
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
    rows = RowDetails(
        str(paths[0]),
        joined.ids,
        np.array(joined.truth, object),
        np.concatenate([digests[n] for n in order]),
        {},
        None if joined.groups is None else np.array(joined.groups, object),
        grouping_of(paths, headers),
    )
    return joined, rows, headers[0]
