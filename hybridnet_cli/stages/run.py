"""run: the stages in a chain, over one or more splits."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.evaluation.metrics import no_scores, over_trials, require_labels, scored
from hybridnet_cli.evaluation.results import Scores
from hybridnet_cli.evaluation.summaries import percent
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.labels.names import encode_labels
from hybridnet_cli.images.opening import path_list
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.selection.folds import Folds
from hybridnet_cli.settings.commands import declared, gather
from hybridnet_cli.settings.encoder import NetChoice
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.fields import flag
from hybridnet_cli.settings.general import ProtocolSettings
from hybridnet_cli.settings.heads import HeadChoice
from hybridnet_cli.settings.keywords import Paths, RunKeywords
from hybridnet_cli.settings.search import wants_search
from hybridnet_cli.stages.classify import write_classified
from hybridnet_cli.stages.extract import write_features
from hybridnet_cli.stages.job import Job, started
from hybridnet_cli.stages.learn_filters import filters_recipe, write_extractor
from hybridnet_cli.stages.outputs import output_path
from hybridnet_cli.stages.train import training_labels, write_model
from hybridnet_cli.stages.train_encoder import encoder_recipe
from hybridnet_cli.stages.tune import write_settings
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.atomic import exclusive_use
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.store.stores import Store

if TYPE_CHECKING:
    from hybridnet_cli.stages.report import Report

WORK_FILES = "tuned.toml", "filters.h5", "encoder.h5", "train.h5", "test.h5", "model.h5", "preds.h5"


def run(train: Paths, test: Paths | None = None, **settings: Unpack[RunKeywords]) -> Scores:
    """Learn an extractor and a head on `train`, and score them on `test` or a held-out part."""
    with started("run", settings) as job:
        protocol, report = ProtocolSettings.pick(job.given), None
        if "report" in job.given:
            from hybridnet_cli.stages.report import Report

            tests = [f"--test={path}" for path in path_list(test)] if test else []
            report = Report(job, "run", [*path_list(train), *tests])
        folders = [
            Path(protocol.workdir, f"trial-{number + 1}" if protocol.trials > 1 else "")
            for number in range(protocol.trials)
        ]
        outputs = [folder / name for folder in folders for name in WORK_FILES]
        for out in filter(Path.exists, outputs + ([report.path] if report else [])):
            output_path(out, train, test or train)
        images = job.without("scale").open(train, "train")
        test_images = (
            job.for_other_images().open(test, "test") if test else _own_test(job, train, images)
        )
        if test_images is not None:
            require_labels(test_images.name, test_images.labels)
        if "holdout" in job.given and (test_images is not None or protocol.train_per_class):
            log.warning("--holdout has no effect with test images or --train-per-class")
        with exclusive_use(Path(protocol.workdir)), files.guarding():
            trials = []
            for number, folder in enumerate(folders):
                seed = (job.seed + number) % 2**32
                given = job.for_other_images().without("scale").given | {"seed": seed}
                step, reasons = Job(given, in_workdir=True), list[str]()
                seen, unseen = _split(images, test_images, protocol, step.seed)
                if wants_search(given):
                    tuned, reasons = write_settings(step, seen, folder / "tuned.toml")
                    step = replace(step, given=gather("run", tuned) | given)
                if not number:
                    _warn_of_idle_settings(step, settings)
                    first = step, folder, unseen, reasons
                trials.append(_trial(step, seen, unseen, folder))
                if protocol.trials > 1:
                    error = percent(trials[-1]["error"])
                    log.info(f"trial {number + 1} of {protocol.trials}: error {error}")
            scores = over_trials(trials)
            if report:
                _report(report, scores, *first)
            return scores


def _report(
    report: "Report",
    scores: Scores,
    job: Job,
    folder: Path,
    test: ImageSet,
    reasons: list[str],
) -> None:
    from hybridnet_cli.stages.figures import FigureData

    data = FigureData(job, folder / "model.h5", [folder / "test.h5"])
    if len(test):
        data.images, data.predictions = test, read_predictions(folder / "preds.h5")
    report.write(scores, data, reasons)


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


def _own_test(job: Job, train: Paths, images: ImageSet) -> ImageSet | None:
    """The test split of the training sources, or else their validation split, if it has labels."""
    for split in ("test", "val"):
        if job.given.get("split") != split and all(split in s.splits for s in images.sources):
            found = Job(job.for_other_images().given | {"split": split}).open(train)
            if any(found.labels):
                log.info(f"{found.name}: testing on the {split} split")
                return found
            log.info(f"{found.name}: the {split} split has no labels to score against")
    return None


def _split(
    images: ImageSet, test: ImageSet | None, protocol: ProtocolSettings, seed: int
) -> tuple[ImageSet, ImageSet]:
    """One trial's training and test images."""
    labels, classes = training_labels(images.name, images.labels)
    folds, sizes = Folds(labels, seed=seed), np.bincount(labels)
    if wanted := protocol.train_per_class:
        if sizes.min() < wanted:
            raise HybridNetError(
                f"{images.name}: class {classes[sizes.argmin()]!r} has only {sizes.min()} "
                f"images; lower --train-per-class from {wanted}"
            )
        chosen, rest = folds.per_class(wanted)
    elif test is not None:
        return images, test
    elif not protocol.holdout:
        return images, images[:0]
    else:
        chosen, rest = folds.hold_out(protocol.holdout)
    if test is None and not len(rest):
        raise HybridNetError(
            f"{images.name}: no image is left to test on; add images or give --test"
        )
    return images[chosen], images[rest] if test is None else test


def _trial(job: Job, train: ImageSet, test: ImageSet, folder: Path) -> Scores:
    if NetChoice.pick(job.given).net in ENCODERS:
        extractor = write_extractor(job, folder / "encoder.h5", *encoder_recipe(job, train, test))
    else:
        extractor = write_extractor(job, folder / "filters.h5", *filters_recipe(job, train))
    train_store = write_features(job, train, extractor, folder / "train.h5")
    head = HeadChoice.pick(job.given).head
    trained: Scores = {"train_count": len(train), "model": str(folder / "model.h5")}
    if not len(test):
        write_model(job, head, [train_store], folder / "model.h5")
        for stale in filter(files.kind_of, (folder / "test.h5", folder / "preds.h5")):
            stale.unlink()
        return no_scores(encode_labels(train.labels)[1]) | trained
    test_store = write_features(job, test, extractor, folder / "test.h5")
    with Store([train_store]) as seen, Store([test_store]) as unseen:
        if twins := fingerprints.among(unseen.digests(), seen.digests()).sum():
            log.warning(
                f"{test.name}: {twins:,} of the {len(test):,} test images are also training "
                "images, which flatters the score"
            )
    model = write_model(job, head, [train_store], folder / "model.h5")
    predictions = write_classified(job, test_store, model, folder / "preds.h5")
    return scored(test.name, predictions, None) | trained
