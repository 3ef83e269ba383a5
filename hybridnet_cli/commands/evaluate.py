"""evaluate: predictions to scores."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack, cast

import numpy as np

from hybridnet_cli.data.opening import STDIN, path_list
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.scoring import predictions_to_score, to_score
from hybridnet_cli.report.summaries import NotebookScores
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
        paths = path_list(inputs)
        models = [model] if isinstance(model, str | os.PathLike) else model or []
        if len(models) > 1:
            return cast(Scores, NotebookScores(_compared(job, paths, list(map(Path, models)))))
        model_file = Path(models[0]) if models else None
        if reporting := "report" in job.given:
            from hybridnet_cli.report.document import Report
            from hybridnet_cli.report.figure_data import FigureData

            output_path(job.given["report"], [*paths, model_file or paths[0]])
            report = Report(job, "evaluate", [*paths, *(["--model", *models] if models else [])])
            images = paths if model_file and paths != [STDIN] else []
            data = FigureData(job.without("limit"), model_file or paths[0], images)
        if job.given.get("verification"):
            from hybridnet_cli.pipeline.pairs import pair_scores

            scores = pair_scores(job, paths, model_file)
        else:
            predictions, top, extras = predictions_to_score(job, paths, model_file)
            scores = scored(str(paths[0]), predictions, top) | extras
            if not model_file and not files.kind_of(paths[0]):  # A table has only ranks.
                scores["auc"] = None
                if "pass_fail" in scores:
                    scores["pass_fail"]["auc"] = None
            if reporting:
                data.predictions = predictions
        scores["notes"] = notes_so_far()
        if reporting:
            report.write(scores, data)
        return cast(Scores, NotebookScores(scores))


def _compared(job: Job, paths: list[Path], models: list[Path]) -> Scores:
    from hybridnet_cli.pipeline.predicting import predict_to_score

    if len(models) > 2:
        raise SettingsError("give --model once, or twice to compare an old model with a new one")
    if STDIN in paths:
        raise SettingsError("a comparison reads the images twice, so name them in place of `-`")
    for name in "report", "verification", "reject", "min_probability":
        if job.given.get(name):
            raise SettingsError(f"{flag(name)} takes one model; leave it out to compare two")
    source = str(paths[0])
    (old, _), (new, grouped_by) = (predict_to_score(job, paths, model) for model in models)
    readable = set(old.ids) & set(new.ids)  # Each model may read another plane of a stack.
    old, new = (p.select(np.flatnonzero([name in readable for name in p.ids])) for p in (old, new))
    # What either model has trained on is left out for both, so one note counts it all.
    assert old.trained_on is not None and new.trained_on is not None
    trained = old.trained_on | new.trained_on
    answers, results = [], []
    for predictions, model in zip((old, new), models, strict=True):
        predictions = replace(predictions, groups=new.groups, trained_on=trained)
        kept, top, extras = to_score(job, source, predictions, grouped_by, job.given.get("top"))
        answers.append(labelled := kept.select(np.flatnonzero(kept.truth)))
        results.append(scored(source, labelled, top) | extras | {"model": str(model)})
    return {
        "models": [result | {"notes": notes_so_far()} for result in results],
        "comparison": compare(*answers),
        "left_out": extras["left_out"],
        "notes": notes_so_far(),
    }
