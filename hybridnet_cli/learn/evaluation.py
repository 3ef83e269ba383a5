"""Measuring a recipe on one trial, and preparing a model's predictions to be scored."""

from dataclasses import replace
from typing import NamedTuple

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.extractor import FeatureTable
from hybridnet_cli.learn.model import Model
from hybridnet_cli.learn.protocol import Trial
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.training import cross_validate, train
from hybridnet_cli.learn.weighing import Weighing, weigh
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.scoring import no_scores, score
from hybridnet_cli.validation.results import Scores
from hybridnet_cli.validation.statistics import effective_count, wilson_interval


class Outcome(NamedTuple):
    """What one trial gives."""

    model: Model  # of all the trial's training images
    weighing: Weighing | None  # if its views were weighed
    predictions: Predictions | None  # of the images that were scored, if there are any


def run_trial(trial: Trial, recipe: Recipe, context: Context) -> Outcome:
    """Cross-validate a recipe, train it on all the training images, and predict any test images."""
    targets = Targets.of(trial.train, trial.task, context.seed)
    bank = FeatureBank(trial.train, recipe.plan, context)
    weighing = weigh(bank, targets) if recipe.weighs else None

    predictions = None
    if trial.splits:
        predictions = cross_validate(bank, targets, recipe, trial.splits)
    model = train(bank, targets, recipe, weighing)
    model.decision.announce(model.task.classes)
    if trial.test is not None:
        trial.test.require_scale(model.extractor.preprocessing)
        settings = scoring_settings(trial.ignores_groups)
        predictions = predict_and_mark_trained(model, trial.test, settings)
    return Outcome(model, weighing, predictions)


def score_trial(trial: Trial, outcome: Outcome) -> Scores:
    """Score a trial's predictions."""
    scores = no_scores(trial.task)
    if outcome.predictions:
        scores = score((trial.test or trial.train).name, outcome.predictions)

    accuracy = outcome.model.decision.held_out_accuracy
    if trial.splits and accuracy is not None:
        # Each fold had a threshold of its own, and that of the final model may be far from them.
        count = effective_count(trial.train.groups, len(trial.train))
        ends = scores["accuracy_interval"] + wilson_interval(accuracy, count)
        scores["accuracy_interval"] = [min(ends), max(ends)]
    return scores | {"left_out": trial.left_out, "train_count": len(trial.train)}


def scoring_settings(
    ignore_groups: bool, settings: PredictSettings | None = None
) -> PredictSettings:
    """Return the options of predicting for a score. `--groups none` labels every image."""
    settings = settings or PredictSettings()
    if ignore_groups and settings.reject is None:
        return replace(settings, reject=False)
    return settings


def predict_and_mark_trained(
    model: Model, images: Dataset | FeatureTable, settings: PredictSettings
) -> Predictions:
    """Predict, and also mark the images that the model was trained on."""
    samples = images if isinstance(images, Dataset) else images.samples
    return replace(model.predict(images, settings), trained_on=model.was_trained_on(samples))
