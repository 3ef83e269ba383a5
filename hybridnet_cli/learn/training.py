"""Training: from features and targets to a model. These functions touch no file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.anomalies import AnomalyFit
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.vectors import Copies, Features, Subset, mean_over_copies
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.encoders import is_supervised, learn_encoder
from hybridnet_cli.learn.heads.base import Head, head_class
from hybridnet_cli.learn.heads.svm import Svm
from hybridnet_cli.learn.input_checks import InputChecks
from hybridnet_cli.learn.model import FeatureModel, Model, TrainingRecord
from hybridnet_cli.learn.novelty import NoveltyDetector
from hybridnet_cli.learn.recipe import Recipe, complete_head, training_settings
from hybridnet_cli.learn.ridge import fit_ridge
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.weighing import Weighing, weigh
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.context import Checkpoints, Context
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.heads import HeadSettings, SvmSettings
from hybridnet_cli.tasks.base import Decision, DecisionInputs, Predictions
from hybridnet_cli.validation.held_out import HeldOutAnomalies, HeldOutScores
from hybridnet_cli.validation.splits import DEFAULT_FOLDS, MANY_IMAGES, Split


def train(
    bank: FeatureBank,
    targets: Targets,
    recipe: Recipe,
    weighing: Weighing | None = None,
    checkpoints: Checkpoints | None = None,
) -> Model:
    """Train a model on the labelled images of a bank.

    It weighs the views, trains the head, and fits the task's decision to held-out scores. Pass
    `weighing` if you have already called `weigh`. With `checkpoints`, a neural head can resume.
    """
    indices = targets.labelled
    fitted = _fit_head(bank, targets, recipe, indices, weighing, checkpoints)
    extractor = fitted.extractor()
    anomalies = None
    if recipe.anomaly:
        good = _good_among(targets, indices)
        anomalies = bank.anomalies(recipe.anomaly, good, _anomaly_groups(targets))
        extractor = replace(extractor, blend=Blend([*extractor.blend.families, anomalies.family]))
    decision = _fit_decision(bank, targets, recipe, indices, fitted, anomalies)

    labelled = targets[indices]
    trained = FeatureModel(
        task=targets.task,
        layout=extractor.layout,
        head=fitted.head(extractor.layout),
        decision=decision,
        validation_accuracy=_validation_accuracy(fitted.held_out, labelled, recipe.head),
    )
    settings = training_settings(recipe.head, labelled)
    record = TrainingRecord.of(labelled.samples, extractor, settings, recipe.record())
    is_suspect = np.isin(indices, anomalies.suspects if anomalies else [])
    return _with_extractor(trained, extractor, fitted.features, labelled, record, is_suspect)


def cross_validate(
    bank: FeatureBank, targets: Targets, recipe: Recipe, splits: Sequence[Split]
) -> Predictions:
    """Predict each split's test images, with a model that has seen only its training labels."""
    anomalies_by_split: Sequence[AnomalyFit | None] = [None] * len(splits)
    if recipe.anomaly:
        good_sets = [_good_among(targets, split.train) for split in splits]
        groups = _anomaly_groups(targets)
        anomalies_by_split = bank.anomalies_in_folds(recipe.anomaly, good_sets, groups)

    parts = []
    with progress("scoring", len(splits), "folds") as advance:
        for split, anomalies in zip(splits, anomalies_by_split, strict=True):
            parts.append(_predict_split(bank, targets, recipe, split, anomalies))
            advance()
    order = np.argsort(np.concatenate([split.test for split in splits]))
    return Predictions.join(parts).select(order)


def train_on_features(
    features: Features, extractor: Extractor, targets: Targets, head: HeadSettings, context: Context
) -> Model:
    """Train a model on the features that an extractor has already given, as in a store."""
    head = complete_head(head, targets.task)
    saw_labels = bool(extractor.trained_classes)
    trained = train_head(features, targets, head, context, saw_labels)
    record = TrainingRecord.of(targets.samples, extractor, training_settings(head, targets))
    return _with_extractor(trained, extractor, features, targets, record)


def train_head(
    features: Features,
    targets: Targets,
    settings: HeadSettings,
    context: Context,
    saw_labels: bool = False,
) -> FeatureModel:
    """Train a head and its decision on any feature vectors.

    If whatever made the features `saw_labels`, held-out scores would be too good, and are not used.
    """
    settings = complete_head(settings, targets.task)
    head, held_out = head_class(settings.head).train(Copies(features), targets, settings, context)
    if saw_labels:
        held_out = None
    validation = DecisionInputs(
        targets.samples.labels,
        targets.folds,
        held_out,
        are_probabilities=head.gives_probabilities,
        favours_rare_classes=settings.balance is None,
    )
    return FeatureModel(
        task=targets.task,
        layout=features.layout,
        head=head,
        decision=targets.task.fit_decision(validation),
        validation_accuracy=_validation_accuracy(held_out, targets, settings),
    )


def _with_extractor(
    trained: FeatureModel,
    extractor: Extractor,
    features: Features | None,
    targets: Targets,
    record: TrainingRecord,
    is_suspect: Array | None = None,
) -> Model:
    """Complete a model of images, with its means of telling an image that it cannot judge."""
    novelty = None
    if targets.task.normal:
        # Anomaly scores tell what is novel. No faulty image may widen what the checks let through.
        assert is_suspect is not None
        is_good = targets.samples.labels == targets.task.normal
        targets = targets[np.flatnonzero(is_good & ~is_suspect)]
    elif features is not None:
        novelty = NoveltyDetector.fit(features, targets.folds)

    samples = targets.samples
    input_checks = None
    if isinstance(samples, Dataset):
        input_checks = InputChecks.fit(samples, targets.folds, extractor, bool(targets.task.normal))
    return Model(
        **vars(trained),
        extractor=extractor,
        training=record,
        novelty=novelty,
        input_checks=input_checks,
    )


def _validation_accuracy(
    held_out: HeldOutScores | None, targets: Targets, settings: HeadSettings
) -> float | None:
    if not held_out or not settings.reports_validation:
        return None
    return targets.task.accuracy(held_out.scores, targets[held_out.indices].encoded())


def _predict_split(
    bank: FeatureBank, targets: Targets, recipe: Recipe, split: Split, anomalies: AnomalyFit | None
) -> Predictions:
    fitted = _fit_head(bank, targets, recipe, split.train)
    decision = _fit_decision(bank, targets, recipe, split.train, fitted, anomalies)
    anomaly_scores = anomalies.scores[split.test] if anomalies else None
    scores = decision.scores(fitted.scores(split.test), anomaly_scores)
    probabilities = decision.probabilities(scores)
    predictions = Predictions.of(targets.samples[split.test], targets.task, scores, probabilities)
    return decision.complete(predictions)


# The head.


@dataclass(frozen=True)
class _FittedHead:
    """A head that was fitted to some of a bank's images.

    A fold only needs `scores`. So the extractor and the head itself are built only when called for.
    """

    scores: Callable[[Array], Array]  # of images of the bank, by their indices
    extractor: Callable[[], Extractor]
    head: Callable[[Layout], Head]  # for a model whose features have this layout
    features: Features | None = None  # that it was trained on
    held_out: HeldOutScores | None = None


def _fit_head(
    bank: FeatureBank,
    targets: Targets,
    recipe: Recipe,
    indices: Array,
    weighing: Weighing | None = None,
    checkpoints: Checkpoints | None = None,
) -> _FittedHead:
    """Weigh the views and train the head, from the labels of these images alone."""
    if not targets.task.needs_head:
        return _FittedHead(
            scores=lambda scored: np.zeros((len(scored), 1), np.float32),
            extractor=lambda: Extractor(recipe.plan.preprocessing, Blend([])),
            head=Svm.constant,
        )
    if recipe.encoder:
        bank = _bank_with_encoder(bank, targets, recipe, indices)
    plan = (weighing or weigh(bank, targets, indices)).plan if recipe.weighs else recipe.plan
    if _can_use_gram(bank, recipe):
        return _fit_on_gram(bank, plan, targets[indices], recipe.head, indices)

    all_features = bank.features(plan)
    features = Subset(all_features, indices)
    context = replace(bank.context, checkpoints=checkpoints)
    head_type = head_class(recipe.head.head)
    head, held_out = head_type.train(Copies(features), targets[indices], recipe.head, context)

    def score_batch(batch: Array) -> Array:
        vectors = all_features.read(batch).reshape(-1, features.layout.single.size)
        return mean_over_copies(head.scores(vectors), len(batch))

    return _FittedHead(
        scores=partial(collect, score_batch, batch=MATMUL_ROWS, task="scoring"),
        extractor=partial(bank.extractor, plan),
        head=lambda _: head,
        features=features,
        held_out=None if is_supervised(plan) else held_out,  # The encoder has seen those labels.
    )


def _can_use_gram(bank: FeatureBank, recipe: Recipe) -> bool:
    """Tell whether the head can be fitted to the Gram matrices that weighed the views."""
    is_ridge = isinstance(recipe.head, SvmSettings) and recipe.head.loss == "squares"
    is_plain = not recipe.plan.augment and not recipe.plan.reduce
    return recipe.weighs and is_ridge and is_plain and len(bank) < MANY_IMAGES


def _fit_on_gram(
    bank: FeatureBank, plan: Plan, targets: Targets, settings: Any, indices: Array
) -> _FittedHead:
    """Fit a ridge regression. It scores without reading features, so a fold costs very little."""
    gram = bank.gram(plan)[:, indices]
    ridge = fit_ridge(gram[indices], targets, bool(settings.balance), settings.c)
    features = Subset(bank.features(plan), indices)
    return _FittedHead(
        scores=lambda scored: ridge.scores(gram[scored]),
        extractor=partial(bank.extractor, plan),
        head=lambda _: Svm.of_ridge(features, ridge),
        features=features,
        held_out=ridge.held_out,
    )


def _bank_with_encoder(
    bank: FeatureBank, targets: Targets, recipe: Recipe, indices: Array
) -> FeatureBank:
    """Return a bank that has the codes of the recipe's encoder.

    An encoder that learns from labels gets a bank of its own, unless these are all the images and
    this bank already holds their encoder.
    """
    assert recipe.encoder
    plan = recipe.plan
    images = bank.images
    if is_supervised(plan):
        images = replace(images, labels=targets.samples.labels)[indices]
        unseen = np.delete(np.arange(len(bank)), indices)
        recipe.encoder.require_unseen(bank.images[unseen])
        if len(unseen) or not bank.has_adopted(plan):
            bank = FeatureBank(bank.images, plan, bank.context)
    if not bank.has_adopted(plan):
        bank.adopt(plan, learn_encoder(images, plan, recipe.encoder, bank.context))
    return bank


# The decision.


def _fit_decision(
    bank: FeatureBank,
    targets: Targets,
    recipe: Recipe,
    indices: Array,
    fitted: _FittedHead,
    anomalies: AnomalyFit | None,
) -> Decision:
    """Fit the task's decision, from the labels of these images alone."""
    validation = DecisionInputs(
        targets.samples.labels[indices],
        targets.folds[indices],
        fitted.held_out,
        are_probabilities=head_class(recipe.head.head).gives_probabilities,
        is_optimistic=recipe.weighs,
        favours_rare_classes=recipe.head.balance is None,
        cross_validate=partial(_head_scores_in_folds, bank, targets, recipe, indices),
        score_training_images=partial(fitted.scores, indices),
    )
    if anomalies:
        held_out = HeldOutAnomalies(
            anomalies.scores[indices],
            _anomaly_groups(targets)[indices],
            is_suspect=np.isin(indices, anomalies.suspects),
        )
        validation = replace(validation, anomalies=held_out)
    return targets.task.fit_decision(validation)


def _head_scores_in_folds(
    bank: FeatureBank, targets: Targets, recipe: Recipe, indices: Array
) -> HeldOutScores | None:
    """Cross-validate the weighing and the head within these images."""
    folds = targets.folds[indices]
    splits = folds.k_fold(DEFAULT_FOLDS)
    if not splits:
        return None
    scores = [
        _fit_head(bank, targets, recipe, indices[split.train]).scores(indices[split.test])
        for split in splits
    ]
    tested = np.concatenate([split.test for split in splits])
    return HeldOutScores(tested, np.concatenate(scores), folds.labels[tested])


# Anomaly scores.


def _good_among(targets: Targets, indices: Array) -> Array:
    return indices[targets.samples.labels[indices] == targets.task.normal]


def _anomaly_groups(targets: Targets) -> Array:
    """Return the groups within which images are not compared when their anomaly is scored.

    If the good images are all of one group, they can only be compared with each other.
    """
    groups = targets.folds.group_numbers
    good = _good_among(targets, targets.labelled)
    return groups if len(set(groups[good])) > 1 else np.arange(len(targets))
