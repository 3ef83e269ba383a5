"""evaluate: predictions to scores."""

from pathlib import Path
from typing import Unpack

from hybridnet_cli.data.opening import STDIN, path_list
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.scoring import predictions_to_score
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.settings.keywords import EvaluateKeywords, PathLike, Paths
from hybridnet_cli.store import files
from hybridnet_cli.validation.metrics import scored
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
        return scores
