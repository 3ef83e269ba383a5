"""From labelled rows of a feature bank to a classifier."""

from collections.abc import Callable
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
from hybridnet_cli.learn.ridge import fit_ridge
from hybridnet_cli.learn.threshold import Threshold
from hybridnet_cli.learn.weighing import weigh
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.validation.splits import USUAL_FOLDS, Folds


@dataclass(frozen=True)
class Fitted:
    """A classifier of the images in a feature bank, which can also be made into a model."""

    plan: Plan
    decision: Decision
    head_scores: Callable[[Array], Array]  # of rows of the bank, before any threshold
    plain_model: Callable[[], Model]  # without the decision
    features: Subset  # that it was trained on
    folds: Folds  # of those

    def predict(self, rows: Array) -> tuple[Array, Array | None]:
        """The scores, rows × classes, and the probabilities if it has any."""
        scores = self.decision.scores(self.head_scores(rows))
        return scores, self.decision.probabilities(scores)

    def model(self) -> Model:
        model = replace(self.plain_model(), decision=self.decision)
        return model.able_to_reject(self.features, self.folds)


def fit(bank: FeatureBank, recipe: Recipe, rows: Array, context: Context) -> Fitted:
    """Weigh the views, train the head, calibrate it and set any threshold.

    It learns from the labels of `rows` alone.
    """
    classes, settings = bank.images.classes, recipe.head_settings
    if recipe.weighs and settings.min_recall:
        plain = replace(recipe, head_settings=replace(settings, min_recall=None))
        held_out = scores_in_folds(bank, plain, rows, context)
        threshold = Threshold.fit(held_out, classes, *settings.min_recall)
        fitted = fit(bank, plain, rows, context)
        return replace(fitted, decision=replace(fitted.decision, threshold=threshold))
    folds = Folds.of(bank.images, recipe.seed)
    plan = weigh(bank, folds, rows).plan if recipe.weighs else recipe.plan
    features, folds = Subset(bank.features(plan), rows), folds[rows]
    if isinstance(settings, SvmSettings) and settings.loss == "squares" and bank.has_gram(plan):
        # This scores without reading any features, so a fold costs next to nothing.
        gram = bank.gram(plan)[:, rows]
        ridge = fit_ridge(gram[rows], folds, settings.balance, settings.c)
        decision = Decision.fit(ridge.held_out, classes, settings.min_recall)

        def svm() -> Model:
            head = Svm.of_ridge(features, ridge, settings, context)
            return Model("svm", head, features.layout, classes, Decision())

        return Fitted(plan, decision, lambda new: ridge.scores(gram[new]), svm, features, folds)
    saw_labels = recipe.net == "discriminative"
    model = Model.train(recipe.head, features, folds, classes, settings, context, saw_labels)
    decision, model = model.decision, replace(model, decision=Decision())

    def scores(new: Array) -> Array:
        read = features.whole.read
        return collect(lambda batch: model.scores(read(batch)), new, MATMUL_ROWS, "scoring")

    return Fitted(plan, decision, scores, lambda: model, features, folds)


def scores_in_folds(
    bank: FeatureBank, recipe: Recipe, rows: Array, context: Context
) -> HeldOutScores | None:
    """Cross-validated scores of these rows, to set a threshold by.

    A head's own held-out scores would flatter, since the same images chose the views' weights.
    """
    folds = Folds.of(bank.images, recipe.seed)
    if not (splits := folds[rows].k_fold(USUAL_FOLDS)):
        return None
    parts = [
        fit(bank, recipe, rows[train], context).predict(rows[test])[0] for train, test in splits
    ]
    tested = rows[np.concatenate([split.test for split in splits])]
    return HeldOutScores(tested, np.concatenate(parts), folds.labels[tested])
