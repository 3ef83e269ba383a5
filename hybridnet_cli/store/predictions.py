"""Predictions files."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.evaluation.predictions import Predictions
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.shards import Shard, in_order, shard_setting
from hybridnet_cli.store.writing import label_contents, write_file


def header_of(
    model: str, digests: Array, labels: Iterable[str], attention: bool, shard: Shard | None = None
) -> files.Header:
    parents = {"model": model, "images": fingerprints.of_images(digests, labels)}
    return files.Header("predictions", {"attention": attention} | shard_setting(shard), parents)


def fingerprint_of(header: files.Header, predictions: Predictions) -> str:
    named = [header.parents, predictions.classes]
    return fingerprints.fingerprint(named, {"scores": predictions.scores})


def write_predictions(
    path: Path, header: files.Header, predictions: Predictions, digests: Array
) -> None:
    contents = {
        "ids": predictions.ids,
        "digests": digests,
        "classes": predictions.classes,
        "scores": predictions.scores,
        "predicted": predictions.ranking(1)[:, 0].astype("i4"),
        **label_contents(predictions.truth, "label_classes"),
        **{f"attention/{view}": weights for view, weights in predictions.attention.items()},
    }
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
        )
        images = fingerprints.of_images(files.read_array(file, "digests"), found.truth)
        files.require_fingerprint(path, "labels", images, header.parents["images"])
        files.require_fingerprint(path, "scores", fingerprint_of(header, found), header.fingerprint)
    return found


def read_all_predictions(
    paths: Sequence[Path], whole: bool = True
) -> tuple[Predictions, Array, str]:
    """The files of one model as one: its predictions, their images' digests and its fingerprint."""
    headers, digests = [], []
    for path in paths:
        with files.open_file(path, "predictions") as file:
            headers.append(files.read_header(file))
            digests.append(files.read_array(file, "digests"))
        if headers[-1].parents["model"] != headers[0].parents["model"]:
            raise HybridNetError(f"{path}: it is from another model than {paths[0]}")
    order = in_order(paths, headers, whole)
    joined = Predictions.join([read_predictions(paths[n]) for n in order])
    return joined, np.concatenate([digests[n] for n in order]), headers[0].parents["model"]
