"""run: labelled images to a model and its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.models import check_recipe
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.protocol import (
    ScoringProtocol,
    Trial,
    open_train_and_test,
    with_good_class,
)
from hybridnet_cli.pipeline.training import WORK_FILES, Outcome, train_and_score
from hybridnet_cli.pipeline.tuning import TunedFile, without_tuned_weights
from hybridnet_cli.report.descriptions import summary_text
from hybridnet_cli.report.summaries import NotebookScores, percent
from hybridnet_cli.runtime.notes import note, notes_so_far
from hybridnet_cli.runtime.progress import log, steps_as_details
from hybridnet_cli.settings.commands import declared
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.fields import flag
from hybridnet_cli.settings.general import ProtocolSettings
from hybridnet_cli.settings.heads import InspectionSettings
from hybridnet_cli.settings.keywords import Paths, RunKeywords
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import exclusive_use
from hybridnet_cli.validation.metrics import (
    independent_count,
    no_scores,
    over_trials,
    scored,
    wilson_interval,
)
from hybridnet_cli.validation.results import Scores

if TYPE_CHECKING:
    from hybridnet_cli.report.document import Report


def run(train: Paths, test: Paths | None = None, **settings: Unpack[RunKeywords]) -> Scores:
    """Learn a model from `train`, and score it on `test` or by cross-validation."""
    with started("run", settings) as job:
        report = None
        if "report" in job.given:
            from hybridnet_cli.report.document import Report

            tests = [f"--test={path}" for path in path_list(test)] if test else []
            report = Report(job, "run", [*path_list(train), *tests])
        outputs = [folder / name for folder in _trial_folders(job) for name in WORK_FILES]
        for out in filter(Path.exists, outputs + ([report.path] if report else [])):
            output_path(out, train, test or train)
        with steps_as_details():
            images, tested = open_train_and_test(job, train, test)
        return run_on_datasets(job, images, tested, settings, report, path_list(test or train))


def run_on_datasets(
    job: Job,
    images: Dataset,
    test: Dataset | None,
    arguments: Mapping[str, Any],
    report: "Report | None" = None,
    paths: Sequence[object] = (),
) -> Scores:
    """`run`, once its images are open.

    `arguments` are the settings that the caller gave, without those of a file or a preset. `paths`
    name the images that are scored, for the commands in the advice.
    """
    job, images = with_good_class(job, images, test)
    settings, config = ProtocolSettings.pick(job.given), arguments.get("config")
    if config and test is None and settings.holdout != 0 and not arguments.get("branch"):
        job = without_tuned_weights(job, Path(config), images)
    recipe = Recipe.for_images(images, job.given)
    check_recipe(recipe, images)
    _note_idle_settings(job, recipe, arguments)
    protocol, folders = ScoringProtocol(job, images, test), _trial_folders(job)
    step = replace(job.for_other_images().without_groups().without("scale"), in_workdir=True)
    with exclusive_use(Path(settings.workdir)), files.guarding(), steps_as_details():
        trials, outcomes, results = [], [], []
        for number, folder in enumerate(folders):
            seeded = replace(step, given=step.given | {"seed": (job.seed + number) % 2**32})
            trials.append(protocol.trial(seeded.seed))
            if not recipe.weighs:
                _remove_stale(folder / "tuned.toml", config)
            outcomes.append(train_and_score(seeded, trials[-1], folder))
            results.append(_scores(trials[-1], outcomes[-1], folder))
            if len(folders) > 1 and results[-1]["count"]:
                error = percent(results[-1]["error"])
                log.info(f"trial {number + 1} of {len(folders)}: error {error}")
        scores = over_trials(results)
        scores |= summary_text(job.given, protocol, trials[0], outcomes[0], results[0], paths)
        scores["notes"] = notes_so_far()
        if report:
            report.write_run(scores, step, trials[0], outcomes[0], folders[0])
        return cast(Scores, NotebookScores(scores))


def _remove_stale(tuned: Path, config: Path | None) -> None:
    """An earlier run's weights would pass for this model's."""
    if TunedFile.read(tuned) and not (config and tuned.samefile(config)):
        tuned.unlink()


def _trial_folders(job: Job) -> list[Path]:
    settings = ProtocolSettings.pick(job.given)
    if settings.trials == 1:
        return [Path(settings.workdir)]
    return [Path(settings.workdir, f"trial-{number + 1}") for number in range(settings.trials)]


def _scores(trial: Trial, outcome: Outcome, folder: Path) -> Scores:
    scores = no_scores(trial.train.classes)
    if outcome.predictions:
        scores = scored((trial.test or trial.train).name, outcome.predictions, None)
    threshold = outcome.model.decision.threshold
    if trial.splits and threshold and threshold.accuracy is not None:
        # Each fold had a threshold of its own, and that of the model may lie well apart from them.
        count = independent_count(trial.train.groups, len(trial.train))
        ends = scores["accuracy_interval"] + wilson_interval(threshold.accuracy * count, count)
        scores["accuracy_interval"] = [min(ends), max(ends)]
    return scores | {
        "left_out": trial.left_out,
        "train_count": len(trial.train),
        "model": str(folder / "model.h5"),
    }


def _note_idle_settings(job: Job, recipe: Recipe, arguments: Mapping[str, Any]) -> None:
    net = job.given.get("net", "hybrid")
    used = {"head", "scale", "report", *declared(f"train-{recipe.head}")}
    used.update(ProtocolSettings.own(arguments), InspectionSettings.own(arguments))
    used.update(declared("train-encoder" if net in ENCODERS else "tune"))
    for name, value in arguments.items():
        if value is not None and name not in used:
            note(f"{flag(name)} has no effect with --net {net} and --head {recipe.head}")
