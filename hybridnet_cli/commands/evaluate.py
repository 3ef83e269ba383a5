"""evaluate: predictions to scores."""

import os
from itertools import compress
from pathlib import Path
from typing import Unpack, cast

import numpy as np

from hybridnet_cli.data.opening import STDIN, path_list
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.scoring import predictions_to_score
from hybridnet_cli.report.summaries import ShownScores
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.settings.fields import flag
from hybridnet_cli.settings.keywords import EvaluateKeywords, Paths
from hybridnet_cli.store import files
from hybridnet_cli.validation.comparison import compare
from hybridnet_cli.validation.metrics import scored
from hybridnet_cli.validation.results import Scores


def evaluate(
    inputs: Paths, model: Paths | None = None, **settings: Unpack[EvaluateKeywords]
) -> Scores:
    """Score predictions files, or a model on labelled images or stores. Figures are fractions.

    With two models, an old and a new one, it compares them.
    """
    with started("evaluate", settings) as job:
        paths, models = (
            path_list(inputs),
            [model] if isinstance(model, str | os.PathLike) else model or [],
        )
        if len(models) > 1:
            return cast(Scores, ShownScores(_compared(job, paths, list(map(Path, models)))))
        extractor_file = Path(models[0]) if models else None
        if reporting := "report" in job.given:
            from hybridnet_cli.report.document import Report
            from hybridnet_cli.report.figure_data import FigureData

            output_path(job.given["report"], [*paths, extractor_file or paths[0]])
            report = Report(job, "evaluate", [*paths, *(["--model", *models] if models else [])])
            again = paths if extractor_file and paths != [STDIN] else []
            data = FigureData(job.without("limit"), extractor_file or paths[0], again)
        if job.given.get("verification"):
            from hybridnet_cli.pipeline.pairs import pair_scores

            scores = pair_scores(job, paths, extractor_file)
        else:
            predictions, top, extras = predictions_to_score(job, paths, extractor_file)
            scores = scored(str(paths[0]), predictions, top) | extras
            if not extractor_file and not files.kind_of(paths[0]):  # A table has only ranks.
                scores["auc"] = None
                if "pass_fail" in scores:
                    scores["pass_fail"]["auc"] = None
            if reporting:
                data.predictions = predictions
        scores["notes"] = notes_so_far()
        if reporting:
            report.write(scores, data)
        return cast(Scores, ShownScores(scores))


def _compared(job: Job, paths: list[Path], models: list[Path]) -> Scores:
    if len(models) > 2:
        raise SettingsError("give --model once, or twice to compare an old model with a new one")
    if STDIN in paths:
        raise SettingsError("a comparison reads the images twice, so name them in place of `-`")
    for name in "report", "verification", "reject", "min_probability":
        if job.given.get(name):
            raise SettingsError(f"{flag(name)} takes one model; leave it out to compare two")
    first, second = (predictions_to_score(job, paths, model) for model in models)
    old, new = first.predictions, second.predictions
    shared = set(compress(old.ids, old.truth)) & set(new.ids)
    if not shared:
        raise HybridNetError(f"{paths[0]}: one model or the other trained on each of its images")
    left_out = len(set(old.ids) - set(new.ids)) + first.extras["left_out"]
    old, new = (p.select(np.flatnonzero([name in shared for name in p.ids])) for p in (old, new))
    results = [
        scored(str(paths[0]), predictions, first.top)
        | second.extras
        | {"left_out": left_out, "model": str(model)}
        for predictions, model in zip((old, new), models, strict=True)
    ]
    notes = notes_so_far()
    results = [result | {"notes": notes} for result in results]
    return {
        "models": results,
        "comparison": compare(old, new),
        "left_out": left_out,
        "notes": notes,
    }
