"""evaluate: from predictions, or a model and labelled images, to scores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack, cast

import numpy as np

from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.commands.objects import evaluate_detector
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.naming import first_and_count
from hybridnet_cli.data.opening import STDIN, path_list
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.extractor import FeatureTable
from hybridnet_cli.learn.evaluation import (
    predict_and_mark_trained,
    scoring_settings,
)
from hybridnet_cli.learn.model import Model
from hybridnet_cli.learn.objects.detector import Detector
from hybridnet_cli.learn.shortcuts import find_shortcuts
from hybridnet_cli.pipeline.known_groups import grouped_for_scoring
from hybridnet_cli.pipeline.predicting import open_for_model, read_test_set
from hybridnet_cli.report.summaries import NotebookScores
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.settings.fields import Paths, flag
from hybridnet_cli.settings.keywords import EvaluateKeywords
from hybridnet_cli.settings.results import (
    PairSettings,
    PredictSettings,
    RejectSettings,
    ReportSettings,
    TopSettings,
)
from hybridnet_cli.settings.tasks import CLASSES, NormalSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.models import load_any_model, load_extractor, load_model
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.store.predictions import read_preprocessing
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.comparison import compare
from hybridnet_cli.tasks.object_scores import SearchedImage
from hybridnet_cli.tasks.pass_fail import PassFail
from hybridnet_cli.tasks.scoring import TestSet, require_labels, score
from hybridnet_cli.validation.results import Scores


class _Evaluation(NamedTuple):
    """Scores, and what a report can draw from."""

    scores: Scores
    predictions: Predictions | None = None
    model: Model | None = None
    table: FeatureTable | None = None
    objects: tuple[Dataset, list[SearchedImage]] | None = None


def evaluate(
    inputs: Paths, model: Paths | None = None, **settings: Unpack[EvaluateKeywords]
) -> Scores:
    """Score predictions files, or a model on labelled images or stores. Figures are fractions.

    With two models, an old and a new one, it compares them.
    """
    with started("evaluate", settings) as job:
        paths = path_list(inputs)
        named_models = [model] if isinstance(model, str | os.PathLike) else model or []
        models = list(map(Path, named_models))
        if len(models) > 1:
            scores = _compare_models(job, paths, models)
        elif job.settings(ReportSettings).report:
            scores = _evaluate_with_report(job, paths, models[0] if models else None)
        else:
            with _evaluated(job, paths, models[0] if models else None) as evaluation:
                scores = evaluation.scores
        return cast(Scores, NotebookScores(scores))


@contextmanager
def _evaluated(job: Job, paths: list[Path], model_path: Path | None) -> Iterator[_Evaluation]:
    """Score the inputs. Any stores among them stay open within the block."""
    if job.settings(PairSettings).verification:
        yield _Evaluation(_score_pairs(job, paths, model_path) | {"notes": notes_so_far()})
    elif model_path:
        model = load_any_model(model_path, job.device)
        if isinstance(model, Detector):
            scores, annotated, searched = evaluate_detector(job, paths, model, model_path)
            yield _Evaluation(scores, objects=(annotated.images, searched))
            return
        with predicted_for_scoring(job, paths, model, model_path) as (table, predictions):
            test_set = make_test_set(job, table, predictions)
            shortcuts = _shortcuts(table, model)
            scores = _score(job, str(paths[0]), test_set, job.settings(TopSettings).top) | shortcuts
            scored = _as_pass_fail(job, paths[0], test_set.predictions)
            yield _Evaluation(scores, scored, model, table)
    else:
        yield _score_earlier_predictions(job, paths)


@contextmanager
def predicted_for_scoring(
    job: Job, paths: list[Path], model: Model, model_path: Path
) -> Iterator[tuple[FeatureTable, Predictions]]:
    """Open labelled images or stores, group them, and predict them."""
    settings = scoring_settings(job.reader.settings.ignores_groups, job.settings(PredictSettings))
    with open_for_model(job.reader, paths, model, settings) as (table, _):
        labels = model.task.respell_labels(table.samples.labels)
        samples = replace(
            table.samples, name=str(paths[0]), labels=labels, label_kind=model.task.label_kind
        )
        table = replace(table, samples=samples)
        require_labels(table.samples.name, table.samples.labels)
        if table.images is not None:
            table = replace(table, samples=table.images.hashed().with_thumbnails())
        samples, in_trained_group = grouped_for_scoring(
            table.samples, model, model_path, job.reader
        )
        table = replace(table, samples=samples)
        predictions = predict_and_mark_trained(model, table, settings)
        yield table, replace(predictions, trained_on=in_trained_group | predictions.trained_on)


def make_test_set(job: Job, table: FeatureTable, predictions: Predictions) -> TestSet:
    """Leave out the images that the model has seen, unless the job ignores groups."""
    samples = table.samples
    return TestSet.of(
        samples.name, predictions, samples.grouped_by, job.reader.settings.ignores_groups
    )


def _shortcuts(table: FeatureTable, model: Model) -> Scores:
    """Look for shortcuts, unless only the images' features are at hand."""
    if table.images is None:
        return {}
    return {"shortcuts": find_shortcuts([table.images], model.task)}


def _as_pass_fail(job: Job, name: object, predictions: Predictions) -> Predictions:
    """With --normal, treat any model's predictions as passes and fails."""
    normal = job.settings(NormalSettings).normal
    if not normal:
        return predictions
    predictions.task.require_classes("--normal")
    if normal not in predictions.classes:
        raise SettingsError(f"--normal: {name} has no class {normal!r}")
    return replace(predictions, task=PassFail(predictions.classes, normal))


def _score(job: Job, name: str, test_set: TestSet, top: int | None) -> Scores:
    if top:
        test_set.predictions.task.require_classes("--top")
    scores = score(name, _as_pass_fail(job, name, test_set.predictions), top) | test_set.facts
    return scores | {"notes": notes_so_far()}


def _score_earlier_predictions(job: Job, paths: list[Path]) -> _Evaluation:
    name = str(paths[0])
    if job.settings(RejectSettings) != RejectSettings():
        raise SettingsError(
            f"{name}: --reject, --min-probability and --threshold cannot change saved predictions; "
            "give them to `classify` instead"
        )
    test_set, listed_classes = read_test_set(job.reader, paths)
    top = job.settings(TopSettings).top or listed_classes
    if top and listed_classes and top > listed_classes:
        raise SettingsError(
            f"{name}: it lists only {listed_classes} classes for each image; "
            f"run `classify` again with --top {top}"
        )

    scores = _score(job, name, test_set, top)
    if listed_classes:  # A table has only ranks, from which no AUC follows.
        scores["auc"] = None
        if "pass_fail" in scores:
            scores["pass_fail"]["auc"] = None
    return _Evaluation(scores, _as_pass_fail(job, name, test_set.predictions))


def _score_pairs(job: Job, paths: list[Path], extractor_path: Path | None) -> Scores:
    from hybridnet_cli.learn.verification import verification_scores

    if not extractor_path and not files.kind_of(paths[0]):
        raise SettingsError(f"{paths[0]}: add --model, with filters, an encoder or a model")
    path = extractor_path or paths[0]
    if files.kind_of(path) == "model":
        model = load_model(path, job.device)
        model.task.require_classes("--verification")
        extractor = model.extractor
        trained_classes = model.trained_classes
    else:
        extractor = load_extractor(path, job.device)
        trained_classes = extractor.trained_classes

    # The sample is taken after the trained classes have been left out.
    reader = job.reader.with_settings(limit=None)
    with reader.open_features(paths, extractor, str(path)) as (table, _):
        if table.images is not None:
            table.images.require_scale(extractor.preprocessing)
        return verification_scores(table, trained_classes, job.reader.settings.limit, job.seed)


def _evaluate_with_report(job: Job, paths: list[Path], model_path: Path | None) -> Scores:
    from hybridnet_cli.commands.pages import PageFile, classify_advice, facts_about
    from hybridnet_cli.report.advice import advice_on_labels
    from hybridnet_cli.report.document import report_html
    from hybridnet_cli.report.figure_data import FigureData

    subject = model_path or paths[0]
    output_path(job.settings(ReportSettings).report, [*paths, subject])
    page = PageFile.for_report(job, [*paths, "--model", model_path] if model_path else paths)
    with _evaluated(job, paths, model_path) as (scores, predictions, model, table, objects):
        if objects:
            page.write_objects(scores, *objects, subject)
            return scores
        data = FigureData(str(subject), predictions=predictions, seed=job.seed)
        steps = []
        if model and table:
            data = replace(data.with_model(model), images=table.images, features=table)
            if table.images is not None and paths != [STDIN]:
                if predictions and scores["count"] and scores["task"] == CLASSES:
                    audit = job.suggest_command("audit", [*paths, "--report", "audit.html"])
                    steps += advice_on_labels(predictions, audit)
                steps += classify_advice(job, paths, subject)
        elif files.kind_of(subject) == "predictions":
            data = replace(data, preprocessing=read_preprocessing(subject))
        facts = facts_about(subject)
        new_page = page.new_page(first_and_count(list(map(str, paths))))
        page.write(report_html(new_page, page.command_line, scores, data, facts, (), steps))
    return scores


def _compare_models(job: Job, paths: list[Path], model_paths: list[Path]) -> Scores:
    if len(model_paths) > 2:
        raise SettingsError("give --model once, or twice to compare an old model with a new one")
    if STDIN in paths:
        raise SettingsError("a comparison reads the images twice, so name them in place of `-`")
    for name in "report", "verification", "reject", "min_probability":
        if job.values.get(name):
            raise SettingsError(f"{flag(name)} takes one model; leave it out to compare two")

    models = [load_any_model(path, job.device) for path in model_paths]
    if any(isinstance(model, Detector) for model in models):
        raise SettingsError("models that find objects cannot be compared; evaluate each by itself")
    old_kind, new_kind = (model.task.label_kind for model in models)
    if old_kind != new_kind:
        raise SettingsError(
            f"{model_paths[0]} predicts {old_kind}, and {model_paths[1]} {new_kind}, so they "
            "cannot be compared"
        )
    by_model = []
    for model, path in zip(models, model_paths, strict=True):
        with predicted_for_scoring(job, paths, model, path) as (table, predictions):
            by_model.append(predictions)
    shortcuts = _shortcuts(table, model)
    # Each model may read another plane of a stack, so an image may be readable for only one.
    readable = set(by_model[0].ids) & set(by_model[1].ids)
    old, new = (
        predictions.select(np.flatnonzero([image in readable for image in predictions.ids]))
        for predictions in by_model
    )
    # What either model has trained on is left out for both.
    assert old.trained_on is not None and new.trained_on is not None
    trained_on = old.trained_on | new.trained_on

    name = str(paths[0])
    scored = []
    results = []
    for predictions, path in zip((old, new), model_paths, strict=True):
        predictions = replace(predictions, groups=new.groups, trained_on=trained_on)
        test_set = make_test_set(job, table, predictions)
        test_set = test_set._replace(predictions=test_set.predictions.labelled())
        scored.append(_as_pass_fail(job, name, test_set.predictions))
        scores = _score(job, name, test_set, job.settings(TopSettings).top)
        results.append(scores | {"model": str(path)})
    return shortcuts | {
        "task": results[1]["task"],
        "models": [result | {"notes": notes_so_far()} for result in results],
        "comparison": compare(*scored),
        "left_out": results[1]["left_out"],
        "notes": notes_so_far(),
    }
