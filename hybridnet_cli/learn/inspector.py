"""Learning to pass or fail: the oddness of every image, beside any classifier of known faults."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.families.windows.oddness import WindowMemory
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.learn.decision import Decision
from hybridnet_cli.learn.fitting import Fitted, fit, scores_in_folds
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.learn.heads.svm import Svm
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.pass_fail import PassFail
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.validation.predictions import with_anomaly
from hybridnet_cli.validation.splits import Folds, Split

MOST_SURPLUS = 4


class Inspector:
    """It measures oddness in one pass, for the model of all the images and for each split."""

    def __init__(self, bank: FeatureBank, recipe: Recipe, splits: Sequence[Split]) -> None:
        assert recipe.inspection and recipe.oddness
        images, self._settings = bank.images, recipe.inspection
        self._bank, self._recipe, self._folds = bank, recipe, Folds.of(images, recipe.seed)
        self._good = np.flatnonzero(images.labels == self._settings.normal)
        self._groups = self._folds.group_numbers
        if len(set(self._groups[self._good])) < 2:
            note(
                f"{images.name}: the good images are all of one group, so other good parts may "
                "raise far more false alarms; add images of other parts"
            )
            self._groups = np.arange(len(images))
        originals = Pixels(images, recipe.plan.preprocessing).source(recipe.oddness)
        surplus = min(MOST_SURPLUS, len(images) / len(self._good))
        self._memory = WindowMemory(recipe.oddness, originals, recipe.seed, surplus)
        trainings = [np.arange(len(images)), *(split.train for split in splits)]
        good_rows = [np.intersect1d(rows, self._good) for rows in trainings]
        oddness = self._memory.held_out_oddness(good_rows, self._groups)
        self._oddness = {rows.tobytes(): oddness[:, n] for n, rows in enumerate(trainings)}

    def predict(self, split: Split) -> tuple[Array, None]:
        """The scores of a split's test rows. There are no probabilities."""
        rule, classifier = self._fit(split.train)
        oddness = self._oddness[split.train.tobytes()][split.test]
        return rule.scores(_head_scores(classifier, split.test), oddness), None

    def model(self) -> tuple[Extractor, Model]:
        """The extractor and the model of all the images."""
        bank, family = self._bank, self._memory.family_of(self._good)
        rule, classifier = self._fit(np.arange(len(bank.images)))
        if classifier:
            extractor, model = bank.extractor(classifier.plan), classifier.model()
            extractor = replace(extractor, blend=Blend([*extractor.blend.families, family]))
            kind, head = model.kind, model.head
        else:
            extractor = Extractor(bank.plan.preprocessing, Blend([family]))
            zero = np.zeros((1, 1), "f4")
            kind, head = "svm", Svm(extractor.layout, zero, None, zero[0], {})
        classes = with_anomaly(bank.images.classes)
        return extractor, Model(kind, head, extractor.layout, classes, Decision(pass_fail=rule))

    def _fit(self, rows: Array) -> tuple[PassFail, Fitted | None]:
        """The rule and any classifier of known faults, from the labels of these rows alone."""
        bank, classes = self._bank, self._bank.images.classes
        classifier = held_out = None
        if len(classes) > 1:
            classifier = fit(bank, self._recipe, rows, bank.context)
            held_out = scores_in_folds(bank, self._recipe, rows, bank.context)
        if not held_out or not np.isin(held_out.rows, self._good).any():
            held_out = HeldOutScores(rows, _head_scores(classifier, rows), self._folds.labels[rows])
        # In a small fold, an image may have no other group to be compared with.
        oddness = np.nan_to_num(self._oddness[rows.tobytes()][held_out.rows], posinf=0)
        groups = self._groups[held_out.rows]
        return PassFail.fit(held_out, oddness, groups, classes, self._settings), classifier


def _head_scores(classifier: Fitted | None, rows: Array) -> Array:
    return classifier.predict(rows)[0] if classifier else np.zeros((len(rows), 1), "f4")
