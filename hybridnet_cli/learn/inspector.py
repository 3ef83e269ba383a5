"""Learning to pass or fail: the oddness of every image, beside any classifier of known faults."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from hybridnet_cli.learn.inspection import PassFail
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.validation.predictions import with_anomaly
from hybridnet_cli.validation.splits import Folds, Split

MOST_SURPLUS = 4


class Inspector:
    """It compares all windows once, for all the rows and for the training rows of these splits."""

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

    def fit(self, rows: Array) -> "FittedInspection":
        """From the labels of these rows alone."""
        bank, labels, oddness = self._bank, self._folds.labels, self._oddness[rows.tobytes()]
        classes, classifier, held_out = bank.images.classes, None, None
        if len(classes) > 1:
            classifier = fit(bank, self._recipe, rows, bank.context)
            held_out = scores_in_folds(bank, self._recipe, rows, bank.context)
        if not held_out or not np.isin(held_out.rows, self._good).any():
            scores = classifier.predict(rows)[0] if classifier else np.zeros((len(rows), 1), "f4")
            held_out = HeldOutScores(rows, scores, labels[rows])
        # In a small fold, an image may have no other group to be compared with.
        held_out_oddness = np.nan_to_num(oddness[held_out.rows], posinf=0)
        rule = PassFail.fit(
            held_out, held_out_oddness, self._groups[held_out.rows], classes, self._settings
        )
        return FittedInspection(rule, classifier, oddness)

    def model(self) -> tuple[Extractor, Model]:
        """Of all the images."""
        bank, family = self._bank, self._memory.family_of(self._good)
        fitted, classes = self.fit(np.arange(len(bank.images))), bank.images.classes
        if fitted.classifier:
            known, model = (
                bank.extractor(fitted.classifier.plan),
                fitted.classifier.model(bank.context),
            )
            extractor = replace(known, blend=Blend([*known.blend.families, family]))
            kind, head = model.kind, model.head
        else:
            extractor = Extractor(bank.plan.preprocessing, Blend([family]))
            kind, head = (
                "svm",
                Svm(extractor.layout, np.zeros((1, 1), "f4"), None, np.zeros(1, "f4"), {}),
            )
        decision = Decision(pass_fail=fitted.rule)
        return extractor, Model(kind, head, extractor.layout, with_anomaly(classes), decision)


@dataclass(frozen=True)
class FittedInspection:
    rule: PassFail
    classifier: Fitted | None  # of the known faults
    oddness: Array  # of all the bank's images

    def predict(self, rows: Array) -> tuple[Array, None]:
        known = self.classifier.predict(rows)[0] if self.classifier else np.zeros((len(rows), 1))
        return self.rule.scores(known, self.oddness[rows]), None
