"""Verification: stores or images to the scores of their pairs."""

from pathlib import Path

import numpy as np

from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.features.gram import gram_of_rows
from hybridnet_cli.features.views import Layout
from hybridnet_cli.pipeline.inputs import open_input
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log, some_of
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.store import files
from hybridnet_cli.validation.pairs import score_pairs
from hybridnet_cli.validation.results import Scores
from hybridnet_cli.validation.splits import Folds

USUAL_IMAGES = 3000


def pair_scores(job: Job, paths: list[Path], extractor_file: Path | None) -> Scores:
    """Score all pairs, leaving out the classes that the model or its encoder was trained on."""
    if not extractor_file and not files.kind_of(paths[0]):
        raise SettingsError(f"{paths[0]}: add --model, with filters, an encoder or a model")
    with (
        files.open_with_extractor(extractor_file or paths[0]) as file,
        open_input(job.without("limit"), paths, file) as source,
    ):
        settings = files.read_parameters(file, "extractor").settings
        trained = {"", *settings.get("classes", ())}
        trained.update(files.read_strings(file, "classes") if "head" in file else ())
        if seen := sorted(trained.intersection(source.labels) - {""}):
            note(f"{paths[0]}: left out {len(seen)} classes seen in training: {some_of(seen)}")
        rows = np.flatnonzero([label not in trained for label in source.labels])
        labels = encode_labels(source.labels[rows])[0]
        limit = job.given.get("limit", USUAL_IMAGES)
        chosen = Folds(labels, seed=job.seed).validation_sample(limit)
        if not 2 <= len(set(labels[chosen])) < len(chosen):
            raise HybridNetError(
                f"{paths[0]}: verification needs two labelled images of one class and one of "
                f"another{', in classes that were not trained on' if seen else ''}"
            )
        if len(chosen) < len(rows):
            log.info(f"{paths[0]}: pairing a sample of {len(chosen):,} images; --limit changes it")
        features = collect(source.features, rows[chosen], source.batch, "reading features")
    return score_pairs(gram_of_rows(features, Layout.restore(settings["layout"])), labels[chosen])
