"""run: the stages in a chain, over one or more splits."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack
from urllib.parse import unquote

import numpy as np

from hybridnet_cli.commands.classify import write_classified
from hybridnet_cli.commands.cross_validation import CrossValidation
from hybridnet_cli.commands.extract import write_features
from hybridnet_cli.commands.learn_filters import filters_recipe, write_extractor
from hybridnet_cli.commands.train import check_min_recall, training_labels, write_model
from hybridnet_cli.commands.train_encoder import encoder_recipe
from hybridnet_cli.commands.tune import Tuning, suggest_groups
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import NoSuchGroups
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.labelling.inputs import labelled_by_table
from hybridnet_cli.learn.search import Choice
from hybridnet_cli.pipeline.inputs import preprocessing_of
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.protocol import ScoringProtocol, Trial
from hybridnet_cli.report.advice import advice_on, advice_on_labels
from hybridnet_cli.report.descriptions import describe_images, describe_preparation, with_windows
from hybridnet_cli.report.summaries import percent
from hybridnet_cli.runtime.progress import log, steps_as_details
from hybridnet_cli.settings.commands import declared
from hybridnet_cli.settings.encoder import NetChoice
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.fields import flag
from hybridnet_cli.settings.general import ProtocolSettings
from hybridnet_cli.settings.heads import HeadChoice, HeadSettings
from hybridnet_cli.settings.keywords import Paths, RunKeywords
from hybridnet_cli.settings.search import wants_search
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import exclusive_use
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.validation.metrics import no_scores, over_trials, require_labels, scored
from hybridnet_cli.validation.results import Scores

if TYPE_CHECKING:
    from hybridnet_cli.report.document import Report

WORK_FILES = "tuned.toml", "filters.h5", "encoder.h5", "train.h5", "test.h5", "model.h5", "preds.h5"


class _Outcome(NamedTuple):
    scores: Scores
    job: Job  # with the tuned settings
    reasons: list[str]


def run(train: Paths, test: Paths | None = None, **settings: Unpack[RunKeywords]) -> Scores:
    """Learn an extractor and a head on `train`, and score them on `test` or by cross-validation."""
    with started("run", settings) as job:
        own, report = ProtocolSettings.pick(job.given), None
        if "report" in job.given:
            from hybridnet_cli.report.document import Report

            tests = [f"--test={path}" for path in path_list(test)] if test else []
            report = Report(job, "run", [*path_list(train), *tests])
        folders = [
            Path(own.workdir, f"trial-{number + 1}" if own.trials > 1 else "")
            for number in range(own.trials)
        ]
        outputs = [folder / name for folder in folders for name in WORK_FILES]
        for out in filter(Path.exists, outputs + ([report.path] if report else [])):
            output_path(out, train, test or train)
        images = _labelled(job, train, job.without("scale").open(train, "train"))
        _refuse_wrong_settings(job, images)
        protocol = ScoringProtocol(job, images, _test_images(job, train, test, images))
        suggest_groups(job, images)
        stage_settings = job.for_other_images().without_groups().without("scale").given
        with exclusive_use(Path(own.workdir)), files.guarding(), steps_as_details():
            trials, outcomes = [], list[_Outcome]()
            for number, folder in enumerate(folders):
                step = Job(stage_settings | {"seed": (job.seed + number) % 2**32}, in_workdir=True)
                trials.append(protocol.trial(step.seed))
                outcomes.append(_run_trial(step, trials[-1], folder, {} if number else settings))
                if own.trials > 1:
                    error = percent(outcomes[-1].scores["error"])
                    log.info(f"trial {number + 1} of {own.trials}: error {error}")
            scores = over_trials([outcome.scores for outcome in outcomes])
            scores |= _in_words(job, protocol, trials[0], outcomes[0])
            if report:
                _report(report, scores, trials[0], outcomes[0], folders[0])
            return scores


def _labelled(job: Job, paths: Paths, images: Dataset) -> Dataset:
    """Without the images that a table has yet to label. In a folder, such an image is an error."""
    blank = images.labels == ""
    if blank.all() or not blank.any() or not labelled_by_table(job, path_list(paths)):
        return images
    log.warning(
        f"{images.name}: left out {blank.sum():,} of its {len(images):,} images, which have no "
        f"label, such as {images[blank][:1].ids()[0]}"
    )
    return images[~blank]


def _refuse_wrong_settings(job: Job, images: Dataset) -> None:
    """Before any long work."""
    net, classes = NetChoice.pick(job.given).net, training_labels(images.name, images.labels)[1]
    check_min_recall(images.name, classes, HeadSettings.pick(job.given), net == "discriminative")
    if net not in ENCODERS:
        Plan.for_images(images, job.given)


def _run_trial(job: Job, trial: Trial, folder: Path, arguments: Mapping[str, Any]) -> _Outcome:
    """Write one trial's files. `arguments` are checked for any that have no effect."""
    tuning, tuned = None, Choice()
    if wants_search(job.given):
        tuning = Tuning(job, trial.train, trial.splits)
        tuned = tuning.write(folder / "tuned.toml")
    validation, job = (
        CrossValidation(job, trial.train, trial.splits, tuning),
        job.under(tuned.settings),
    )
    _warn_of_idle_settings(job, arguments)
    if NetChoice.pick(job.given).net in ENCODERS:
        recipe, name = encoder_recipe(job, trial.train, trial.test), "encoder.h5"
    else:
        recipe, name = filters_recipe(job, trial.train), "filters.h5"
    extractor = write_extractor(job, folder / name, *recipe)
    store = write_features(job, trial.train, extractor, folder / "train.h5")
    test_store, predictions = folder / "test.h5", folder / "preds.h5"
    if trial.test is not None:
        write_features(job, trial.test, extractor, test_store)
    model = write_model(job, HeadChoice.pick(job.given).head, [store], folder / "model.h5")
    if trial.test is not None:
        stale = []
        scores = scored(
            trial.test.name, write_classified(job, test_store, model, predictions), None
        )
    elif trial.splits:
        stale = [test_store]
        scores = scored(trial.train.name, validation.write(store, model, predictions), None)
    else:
        stale, scores = [test_store, predictions], no_scores(encode_labels(trial.train.labels)[1])
    for path in filter(files.kind_of, stale):  # An earlier run's would pass for this one's.
        path.unlink()
    return _Outcome(
        scores | {"train_count": len(trial.train), "model": str(model)}, job, tuned.reasons
    )


def _in_words(job: Job, protocol: ScoringProtocol, trial: Trial, outcome: _Outcome) -> Scores:
    with files.open_file(Path(outcome.scores["model"])) as file:
        preprocessing, extractor = preprocessing_of(file), files.read_settings(file, "extractor")
    branches = extractor.get("branches", [])
    shrinks = [each["shrink"] for each in branches if "shrink" in each]
    sizes = [tuple(each["size"]) for each in branches if "shrink" not in each]
    largest = max(sizes, default=preprocessing.size)
    preprocessing = replace(preprocessing, size=min(largest, preprocessing.size))
    prepared, matches = describe_preparation(protocol.images, preprocessing), protocol.matches
    if shrinks:
        prepared = with_windows(prepared if len(shrinks) < len(branches) else None, min(shrinks))
    about = describe_images(protocol.images, matches)
    about |= {"prepared": prepared.text, "measured": trial.method}
    if models := dict.fromkeys(each["model"] for each in branches if "model" in each):
        about["pretrained"] = ", ".join(map(unquote, models))
    elif job.given.get("pretrained"):
        about["pretrained"] = "none kept: our own features validated better"
    if trial.splits and (unscored := len(trial.train) - outcome.scores["count"]):
        about["not scored"] = (
            f"{unscored:,} of the images, which a class could not spare from training"
        )
    class_sizes = np.unique(trial.train.labels, return_counts=True)[1]
    advice = advice_on(outcome.scores, job.given, class_sizes, prepared.shrunk, prepared.cropped)
    if outcome.scores["count"]:
        advice += advice_on_labels(
            read_predictions(Path(outcome.scores["model"]).with_name("preds.h5"))
        )
    return {
        "near_duplicates": None if matches is None else matches.image_count,
        "about": about,
        "advice": advice,
    }


def _report(
    report: "Report", scores: Scores, trial: Trial, outcome: _Outcome, folder: Path
) -> None:
    from hybridnet_cli.report.figure_data import FigureData

    store, images = ("train.h5", trial.train) if trial.test is None else ("test.h5", trial.test)
    data = FigureData(outcome.job, folder / "model.h5", [folder / store], bool(trial.splits))
    if scores["count"]:
        data.images, data.predictions = images, read_predictions(folder / "preds.h5")
    report.write(scores, data, outcome.reasons)


def _warn_of_idle_settings(job: Job, arguments: Mapping[str, Any]) -> None:
    net, head = NetChoice.pick(job.given).net, HeadChoice.pick(job.given).head
    stages = "train-encoder" if net in ENCODERS else "learn-filters", f"train-{head}"
    used = {
        "head",
        "scale",
        "report",
        *(() if net in ENCODERS else ["effort"]),
        *ProtocolSettings.own(arguments),
        *declared(stages[0]),
        *declared(stages[1]),
    }
    for name, value in arguments.items():
        if value is not None and name not in used:
            log.warning(f"{flag(name)} has no effect with --net {net} and --head {head}")


def _test_images(job: Job, train: Paths, test: Paths | None, images: Dataset) -> Dataset | None:
    """Those of --test, or else the training sources' own test or validation split."""
    other = job.for_other_images()
    if test:
        found = _with_any_groups(other, test)
        require_labels(found.name, found.labels)
        return found
    for split in () if "folds" in job.given else ("test", "val"):
        if job.given.get("split") != split and all(split in s.splits for s in images.sources):
            found = _with_any_groups(replace(other, given=other.given | {"split": split}), train)
            if not set(images.labels).isdisjoint(filter(None, found.labels)):
                log.info(f"{found.name}: testing on the {split} split")
                return found
            log.info(f"{found.name}: the {split} split has none of the classes to score against")
    return None


def _with_any_groups(job: Job, paths: Paths) -> Dataset:
    try:
        return job.open(paths, "test")
    except NoSuchGroups as error:
        log.warning(f"{error}. So the test images are not checked for groups that were trained on")
        return job.without_groups().open(paths, "test")
