"""Predictions files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.evaluation.predictions import Predictions
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.shards import Shard, in_order, shard_setting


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
    with files.creating(path, header) as file:
        file.attrs["fingerprint"] = fingerprint_of(header, predictions)
        files.write_strings(file, "ids", predictions.ids)
        files.write_array(file, "digests", digests)
        files.write_strings(file, "classes", predictions.classes)
        files.write_array(file, "scores", predictions.scores)
        files.write_array(file, "predicted", predictions.ranking(1)[:, 0].astype("i4"))
        files.write_labels(file, predictions.truth, "label_classes")
        for view, weights in predictions.attention.items():
            files.write_array(file, f"attention/{view}", weights)


def read_predictions(path: Path) -> Predictions:
    with files.open_file(path, "predictions") as file:
        ids = files.read_strings(file, "ids")
        return Predictions(
            ids,
            files.read_strings(file, "classes"),
            files.read_array(file, "scores"),
            files.read_labels(file, len(ids), "label_classes").tolist(),
            {
                view: files.read_array(file, f"attention/{view}")
                for view in file.get("attention", ())
            },
        )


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
