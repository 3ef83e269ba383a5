"""Predictions files."""

from pathlib import Path

from hybridnet_cli.evaluation.predictions import Predictions
from hybridnet_cli.store import files, fingerprints


def write_predictions(path: Path, header: files.Header, predictions: Predictions) -> None:
    with files.creating(path, header) as file:
        file.attrs["fingerprint"] = fingerprints.fingerprint(
            [header.parents, predictions.classes], {"scores": predictions.scores}
        )
        files.write_strings(file, "ids", predictions.ids)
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
