"""evaluate: predictions to scores."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from hybridnet_cli.data.opening import STDIN, path_list
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.prediction_tables import read_prediction_tables
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.settings.general import RejectSettings
from hybridnet_cli.settings.keywords import EvaluateKeywords, PathLike, Paths
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import read_all_predictions
from hybridnet_cli.validation.metrics import scored
from hybridnet_cli.validation.predictions import Predictions
from hybridnet_cli.validation.results import Scores


def evaluate(
    inputs: Paths, model: PathLike | None = None, **settings: Unpack[EvaluateKeywords]
) -> Scores:
    """Score predictions files, or a model on labelled images or stores. Figures are fractions."""
    with started("evaluate", settings) as job:
        paths, extractor_file = path_list(inputs), None if model is None else Path(model)
        if reporting := "report" in job.given:
            from hybridnet_cli.report.document import Report
            from hybridnet_cli.report.figure_data import FigureData

            output_path(job.given["report"], [*paths, extractor_file or paths[0]])
            report = Report(job, "evaluate", [*paths, *(["--model", model] if model else [])])
            again = paths if extractor_file and paths != [STDIN] else []
            data = FigureData(job.without("limit"), extractor_file or paths[0], again)
        if job.given.get("verification"):
            from hybridnet_cli.pipeline.pairs import pair_scores

            scores = pair_scores(job, paths, extractor_file)
        else:
            predictions, top = _predictions(job, paths, extractor_file)
            scores = scored(str(paths[0]), predictions, top)
            if not extractor_file and not files.kind_of(paths[0]):  # A table has only ranks.
                scores["auc"] = None
            if reporting:
                data.predictions = predictions
        scores["notes"] = notes_so_far()
        if reporting:
            report.write(scores, data)
        return scores


def _predictions(job: Job, paths: list[Path], model: Path | None) -> tuple[Predictions, int | None]:
    """The predictions, and the k of the top-k accuracy."""
    top, kind = job.given.get("top"), None if model else files.kind_of(paths[0])
    if model:
        from hybridnet_cli.pipeline.predicting import predict

        return Predictions.join(list(predict(job, paths, model, scoring=True))), top
    table = (
        paths[0] == STDIN
        or paths[0].is_fifo()
        or paths[0].suffix.lower() in (".csv", ".tsv", ".txt")
    )
    if kind == "features" or not (kind or table):
        raise SettingsError(f"{paths[0]}: these are no predictions; add --model to classify them")
    if "limit" in job.given or (kind and "labels" in job.given):
        raise SettingsError(
            f"{paths[0]}: give --labels and --limit to classify, not with predictions"
        )
    if RejectSettings.own(job.given):
        raise SettingsError(f"{paths[0]}: give --reject and --min-probability to classify")
    if kind:
        predictions = read_all_predictions(paths, whole=len(paths) > 1)[0]
    else:
        predictions, listed = read_prediction_tables(job, paths)
        if (top := top or listed) > listed:
            raise SettingsError(
                f"{paths[0]}: it lists {listed} classes an image; classify with --top"
            )
    groups = job.groups_of(str(paths[0]), predictions.ids, predictions.groups)
    return replace(predictions, groups=None if groups is None else groups.tolist()), top
