"""run: from labelled images to a model and its scores."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, cast

from hybridnet_cli.commands.choices import training_choices
from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.commands.run_objects import run_object_trials
from hybridnet_cli.commands.train_encoder import encoder_inputs
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.label_kinds import with_label_kind
from hybridnet_cli.data.opening import optional_path_list, path_list
from hybridnet_cli.features.extractor import FeatureTable
from hybridnet_cli.learn.encoders import is_supervised
from hybridnet_cli.learn.evaluation import Outcome, run_trial, score_trial
from hybridnet_cli.learn.protocol import ScoringProtocol, Trial
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.shortcuts import find_shortcuts
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.pipeline.annotated import find_trees, open_annotated_train_and_test
from hybridnet_cli.pipeline.training import run_cached_trial
from hybridnet_cli.pipeline.training_data import open_train_and_test
from hybridnet_cli.report.descriptions import describe_run
from hybridnet_cli.report.summaries import NotebookScores
from hybridnet_cli.runtime.notes import note, notes_so_far
from hybridnet_cli.runtime.progress import log, steps_as_details
from hybridnet_cli.settings.commands import declared, gather
from hybridnet_cli.settings.fields import Paths, flag
from hybridnet_cli.settings.general import (
    DeviceSettings,
    JobSettings,
    MemorySettings,
    WorkdirSettings,
)
from hybridnet_cli.settings.heads import NeuralSettings
from hybridnet_cli.settings.keywords import RunKeywords
from hybridnet_cli.settings.results import ProtocolSettings, ReportSettings
from hybridnet_cli.settings.sources import ScaleSettings, SourceSettings
from hybridnet_cli.settings.tasks import TaskSettings
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.store.stores import Store
from hybridnet_cli.store.tuned import TunedFile, was_tuned
from hybridnet_cli.store.workdir import MODEL, RUN_FILES, TEST_FEATURES, TRAIN_FEATURES, Workdir
from hybridnet_cli.tasks.choosing import choose_task
from hybridnet_cli.tasks.scoring import over_trials
from hybridnet_cli.validation.results import Scores

if TYPE_CHECKING:  # It imports matplotlib, which is slow.
    from hybridnet_cli.commands.pages import PageFile

# The groups of settings that every run uses.
ALWAYS_USED = (
    WorkdirSettings,
    ProtocolSettings,
    TaskSettings,
    ReportSettings,
    SourceSettings,
    ScaleSettings,
    DeviceSettings,
    MemorySettings,
    JobSettings,
)


class RunResult(NamedTuple):
    """The scores of all the trials, and the first trial itself."""

    scores: Scores
    trial: Trial
    outcome: Outcome


def run(train: Paths, test: Paths | None = None, **settings: Unpack[RunKeywords]) -> Scores:
    """Learn a model from `train`, and score it on `test` or by cross-validation."""
    with started("run", settings) as job, steps_as_details():
        test_paths = optional_path_list(test)
        workdir = Workdir(job.outputs.force, folder=Path(job.settings(WorkdirSettings).workdir))
        trial_folders = _trial_folders(job, workdir)
        outputs = [folder / name for folder in trial_folders for name in RUN_FILES]
        report = None
        if job.settings(ReportSettings).report:
            from hybridnet_cli.commands.pages import PageFile

            test_flags = [f"--test={path}" for path in test_paths]
            report = PageFile.for_report(job, [*path_list(train), *test_flags])
            outputs.append(report.path)
        for path in filter(Path.exists, outputs):
            output_path(path, train, test_paths or train)

        use_test_split = not job.settings(ProtocolSettings).folds
        trees = find_trees(job.reader, path_list(train))
        if trees:
            sets = open_annotated_train_and_test(job.reader, trees, test_paths, use_test_split)
            with workdir.exclusive():
                scores, annotated, searched = run_object_trials(job, settings, *sets, trial_folders)
                if report:
                    model_path = trial_folders[0] / MODEL
                    report.write_objects(scores, annotated.images, searched, model_path)
            return scores

        images, test_images = open_train_and_test(job.reader, train, test_paths, use_test_split)
        with workdir.exclusive():
            scored_paths = path_list(test_paths or train)
            result = run_trials(job, settings, images, test_images, trial_folders, scored_paths)
            if report:
                _write_report(job, report, result, trial_folders[0], path_list(train))
        return result.scores


def run_trials(
    job: Job,
    arguments: Mapping[str, Any],
    images: Dataset,
    test: Dataset | None,
    workdirs: Sequence[Workdir] = (),
    scored_paths: Sequence[Path] = (),
    assumes_good: bool = False,
) -> RunResult:
    """Train and score, once the images are open. Without `workdirs`, no file is written.

    `arguments` are the settings that the caller gave, without those of a file or a preset.
    `scored_paths` name the images that are scored, for the commands in the advice. With
    `assumes_good`, images of one class or of none are good parts, whatever their name.
    """
    images = with_label_kind(images, job.reader.settings.task)
    task, images = choose_task(images, test, job.settings(TaskSettings), assumes_good)
    if test is not None and not task.is_categorical:
        test = replace(test, labels=task.respell_labels(test.labels))
    settings = job.settings(ProtocolSettings)
    config = Path(arguments["config"]) if arguments.get("config") else None
    if config and test is None and settings.holdout != 0 and not arguments.get("branch"):
        job = _without_tuned_weights(job, config, images)

    recipe = Recipe.for_images(images, task, job.features, job.head)
    task.check(images, Targets.of(images, task).folds, recipe.head, is_supervised(recipe.plan))
    if task.needs_head:
        _warn_of_idle_settings(job, recipe, arguments)
    else:
        _warn_of_idle_settings_without_head(arguments)
    trains_slowly = isinstance(recipe.head, NeuralSettings) or recipe.encoder is not None
    why_slow = "for a neural head or an encoder" if trains_slowly else ""
    protocol = ScoringProtocol(images, test, task, settings, job.reader.settings, why_slow)

    results = []
    for number in range(settings.trials):
        context = replace(job.context, seed=(job.seed + number) % 2**32)
        trial = protocol.trial(context.seed)
        if len(trial.train) < len(images):  # No test image may have a say in the recipe.
            task.require_enough(trial.train)
            recipe = Recipe.for_images(trial.train, task, job.features, job.head)
        if recipe.encoder:
            recipe = replace(recipe, encoder=encoder_inputs(job, trial.train, trial.test))
        recipe = replace(recipe, choices=training_choices(job.values))

        if workdirs:
            workdir = workdirs[number]
            if not recipe.weighs:
                workdir.remove_tuned(unless=config)
            outcome = run_cached_trial(workdir, trial, recipe, job.features, context)
            workdir.save_groups(trial.train, job.reader.settings)
            results.append(score_trial(trial, outcome) | {"model": str(workdir / MODEL)})
        else:
            outcome = run_trial(trial, recipe, context)
            results.append(score_trial(trial, outcome))

        if number == 0:
            first = RunResult(results[0], trial, outcome)
            audit = _audit_command(job, scored_paths, test)
            description = describe_run(
                protocol.images,
                trial,
                recipe,
                job.features,
                outcome,
                results[0],
                audit,
                is_task_given=bool(job.reader.settings.task),
            )
        if settings.trials > 1 and results[-1]["count"]:
            log.info(f"trial {number + 1} of {settings.trials}: {task.brief(results[-1])}")

    scores = over_trials(task, results) | description
    scores["shortcuts"] = find_shortcuts([protocol.images.train, protocol.images.test], task)
    scores["notes"] = notes_so_far()
    return first._replace(scores=cast(Scores, NotebookScores(scores)))


def _trial_folders(job: Job, workdir: Workdir) -> list[Workdir]:
    count = job.settings(ProtocolSettings).trials
    if count == 1:
        return [workdir]
    return [workdir.subfolder(f"trial-{number + 1}") for number in range(count)]


def _without_tuned_weights(job: Job, config: Path, images: Dataset) -> Job:
    """Keep the score fair where the labels of these images chose the weights in --config.

    The job then weighs the views as `tune` did, which gives the same model, but in every fold.
    """
    tuned = TunedFile.read(config)
    if tuned and tuned.origin["images"] == images.ungrouped_fingerprint():
        values = {name: value for name, value in job.values.items() if name != "branch"}
        return job.with_values(gather("run", tuned.origin["flags"]) | values)
    if was_tuned(config):
        note(
            f"{config}: if its weights were chosen on any of these images, the result is too good; "
            "leave it out, or score on new images with --test"
        )
    return job


def _warn_of_idle_settings(job: Job, recipe: Recipe, arguments: Mapping[str, Any]) -> None:
    head = recipe.head.head
    used = {"head", "scale", "report", "workdir", *declared(f"train-{head}")}
    used.update(ProtocolSettings.entries_in(arguments), TaskSettings.entries_in(arguments))
    used.update(declared("train-encoder" if recipe.encoder else "tune"))
    net = job.features.network.get("net", "hybrid")
    for name, value in arguments.items():
        if value is not None and name not in used:
            note(f"{flag(name)} has no effect with --net {net} and --head {head}")


def _warn_of_idle_settings_without_head(arguments: Mapping[str, Any]) -> None:
    """Name the settings that a model of good parts alone, which has no head, does not use."""
    used = {"size", "gray", "plane", "pretrained"}
    for group in ALWAYS_USED:
        used.update(group.entries_in(arguments))
    for name, value in arguments.items():
        if value is None or name in used:
            continue
        if name == "preset":
            note("--preset chooses no features for a model of good parts alone")
        else:
            note(f"{flag(name)} has no effect on the scores of a model of good parts alone")


def _audit_command(job: Job, scored_paths: Sequence[Path], test: Dataset | None) -> str:
    """Write the command that lists doubtful labels among the images that were scored."""
    if not scored_paths:
        return ""
    changes = {"split": "test"} if test is not None and test.splits else {}
    return job.suggest_command("audit", [*scored_paths, "--report", "audit.html"], **changes)


def _write_report(
    job: Job, page: "PageFile", result: RunResult, workdir: Workdir, paths: list[Path]
) -> None:
    from hybridnet_cli.commands.pages import classify_advice, facts_about
    from hybridnet_cli.report.document import report_html
    from hybridnet_cli.report.figure_data import FigureData

    scores, trial, (model, weighing, predictions) = result
    images = trial.train if trial.test is None else trial.test
    store_path = workdir / (TRAIN_FEATURES if trial.test is None else TEST_FEATURES)
    with ExitStack() as open_stores:
        features = None
        if store_path.exists():
            store = open_stores.enter_context(Store([store_path]))
            features = FeatureTable.of_features(images, store)
        data = FigureData(
            str(workdir / MODEL),
            images=images,
            features=features,
            predictions=predictions,
            cross_validated=bool(trial.splits),
            seed=job.seed,
        ).with_model(model)
        facts = facts_about(workdir / MODEL)
        reasons = weighing.reasons if weighing else ()
        steps = classify_advice(job, paths, workdir / MODEL)
        new_page = page.new_page(trial.train.name)
        page.write(report_html(new_page, page.command_line, scores, data, facts, reasons, steps))
