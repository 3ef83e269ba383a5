"""Verification: stores or images to the scores of their pairs."""

from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.arrays import Layout
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.evaluation.pairs import score_pairs
from hybridnet_cli.features import collect
from hybridnet_cli.network.reduction import products
from hybridnet_cli.progress import log, some_of
from hybridnet_cli.sampling import encode_labels, telling_sample
from hybridnet_cli.stages.job import Job
from hybridnet_cli.stages.subjects import open_subjects
from hybridnet_cli.store import files

USUAL_IMAGES = 3000


def pair_scores(job: Job, paths: list[Path], carrier: Path | None) -> dict[str, Any]:
    """Classes that the model or its encoder was trained on are left out."""
    if not carrier and not files.kind_of(paths[0]):
        raise SettingsError(f"{paths[0]}: add --model, with filters, an encoder or a model")
    with (
        files.open_carrier(carrier or paths[0]) as file,
        open_subjects(job.without("limit"), paths, file) as found,
    ):
        settings = files.read_parameters(file, "extractor").settings
        trained = {"", *settings.get("classes", ())}
        trained.update(files.read_strings(file, "classes") if "head" in file else ())
        if seen := sorted(trained.intersection(found.labels) - {""}):
            log.warning(
                f"{paths[0]}: left out {len(seen)} classes seen in training: {some_of(seen)}"
            )
        rows = np.flatnonzero([label not in trained for label in found.labels])
        labels = encode_labels(found.labels[rows])[0]
        chosen = telling_sample(labels, job.given.get("limit", USUAL_IMAGES), job.seed)
        if not 2 <= len(set(labels[chosen])) < len(chosen):
            raise HybridNetError(
                f"{paths[0]}: verification needs two labelled images of one class and one of "
                f"another{', in classes that were not trained on' if seen else ''}"
            )
        if len(chosen) < len(rows):
            log.info(f"{paths[0]}: pairing a sample of {len(chosen):,} images; --limit changes it")
        features = collect(found.features, rows[chosen], found.batch, "reading features")
    return score_pairs(products(features, Layout.restore(settings["layout"])), labels[chosen])
