"""From labelled rows of a feature bank to a classifier."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.rows import Subset
from hybridnet_cli.learn.decision import Decision
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.learn.heads.svm import Svm
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.ridge import Ridge, fit_ridge
from hybridnet_cli.learn.threshold import Threshold
from hybridnet_cli.learn.weighing import weigh
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.validation.splits import USUAL_FOLDS, Folds


def fit(bank: FeatureBank, recipe: Recipe, rows: Array, context: Context) -> "Fitted":
    """Weigh the views, train the head, calibrate it and set any threshold.

    It learns from the labels of `rows` alone.
    """
    folds, classes, settings = (
        Folds.of(bank.images, recipe.seed),
        bank.images.classes,
        recipe.head_settings,
    )
    if recipe.weighs and settings.min_recall:
        plain = replace(recipe, head_settings=replace(settings, min_recall=None))
        held_out = scores_in_folds(bank, plain, rows, context)
        threshold = Threshold.fit(held_out, classes, *settings.min_recall)
        fitted = fit(bank, plain, rows, context)
        return replace(fitted, decision=replace(fitted.decision, threshold=threshold))
    plan = weigh(bank, folds, rows).plan if recipe.weighs else recipe.plan
    features, folds = Subset(bank.features(plan), rows), folds[rows]
    if isinstance(settings, SvmSettings) and settings.loss == "squares" and bank.has_gram(plan):
        gram = bank.gram(plan)[:, rows]
        ridge = fit_ridge(gram[rows], folds, settings.balance, settings.c)
        decision = Decision.fit(ridge.held_out, classes, settings.min_recall)
        return _FittedOnGram(plan, features, folds, decision, ridge, gram, classes, settings)
    saw_labels = recipe.net == "discriminative"
    model = Model.train(recipe.head, features, folds, classes, settings, context, saw_labels)
    return _FittedOnFeatures(plan, features, folds, model.decision, model)


def scores_in_folds(
    bank: FeatureBank, recipe: Recipe, rows: Array, context: Context
) -> HeldOutScores | None:
    """For a threshold. The weights of the views flatter the images that chose them."""
    folds = Folds.of(bank.images, recipe.seed)
    if not (splits := folds[rows].k_fold(USUAL_FOLDS)):
        return None
    parts = [
        fit(bank, recipe, rows[train], context).predict(rows[test])[0] for train, test in splits
    ]
    tested = rows[np.concatenate([split.test for split in splits])]
    return HeldOutScores(tested, np.concatenate(parts), folds.labels[tested])


@dataclass(frozen=True)
class Fitted(ABC):
    """A classifier of the images in a feature bank, which can also be made into a model."""

    plan: Plan
    features: Subset  # that it was trained on
    folds: Folds  # of those
    decision: Decision

    def predict(self, rows: Array) -> tuple[Array, Array | None]:
        """The scores, rows × classes, and the probabilities if it has any."""
        return (scores := self._scores(rows)), self.decision.probabilities(scores)

    def model(self, context: Context) -> Model:
        return self._model(context).able_to_reject(self.features, self.folds)

    @abstractmethod
    def _scores(self, rows: Array) -> Array: ...

    @abstractmethod
    def _model(self, context: Context) -> Model: ...


@dataclass(frozen=True)
class _FittedOnFeatures(Fitted):
    trained: Model

    def _scores(self, rows: Array) -> Array:
        read, model = self.features.whole.read, replace(self.trained, decision=self.decision)
        return collect(lambda batch: model.scores(read(batch)), rows, MATMUL_ROWS, "scoring")

    def _model(self, context: Context) -> Model:
        return replace(self.trained, decision=self.decision)


@dataclass(frozen=True)
class _FittedOnGram(Fitted):
    """It scores without reading any features, so a fold costs next to nothing."""

    ridge: Ridge
    gram: Array  # all the images × those that it was trained on
    classes: list[str]
    settings: SvmSettings

    def _scores(self, rows: Array) -> Array:
        return self.decision.scores(self.ridge.scores(self.gram[rows]))

    def _model(self, context: Context) -> Model:
        head = Svm.of_ridge(self.features, self.ridge, self.settings, context)
        return Model("svm", head, self.features.layout, self.classes, self.decision)
