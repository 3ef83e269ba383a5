"""How `run` measures: which images are trained on, and which are scored."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import describe_groups, with_named_groups, with_near_duplicates
from hybridnet_cli.data.near_duplicates import compare_neighbours
from hybridnet_cli.data.signatures import are_copies, signatures_of
from hybridnet_cli.data.tables.app_format import MIN_SCORED
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.settings.results import ProtocolSettings
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.settings.tasks import CLASSES
from hybridnet_cli.tasks.base import Task
from hybridnet_cli.tasks.scoring import unseen_indices
from hybridnet_cli.validation.splits import (
    DEFAULT_FOLDS,
    DEFAULT_HOLDOUT,
    MANY_IMAGES,
    Folds,
    Split,
)

# A model of good parts needs a group to score, one to remember, and one to set the threshold.
MIN_GOOD_GROUPS = 3


class GroupedImages(NamedTuple):
    """Training and test images whose groups were found together."""

    train: Dataset
    test: Dataset | None
    description: str  # of the groups, for the user
    near_duplicates: int | None  # how many images have a copy or a retake; None if not looked for


def find_groups(
    train: Dataset, test: Dataset | None, task: Task, settings: GroupSettings
) -> GroupedImages:
    """Group the images by their names and their pixels. A group may span both sets."""
    if settings.ignores_groups:
        return GroupedImages(train, test, "not at all, as --groups none asks", None)

    images = train
    if test is not None:
        images = with_named_groups(train.followed_by(test), settings, required=False)
        ungrouped = np.count_nonzero(images.groups == "")
        if settings.group_pattern and ungrouped:
            note(f"{test.name}: {ungrouped:,} images have no group by --group-pattern")
    images = images.with_thumbnails()
    classes = np.full(len(images), -1)  # The test images count towards no class.
    classes[: len(train)] = task.strata(train.labels) if train.label_kind == CLASSES else 0
    images, near_duplicates = with_near_duplicates(images, classes, compare_neighbours(images))

    count = len(train)
    train = _grouped_like(train, images[:count])
    if test is not None:
        test = _grouped_like(test, images[count:])
    description = describe_groups(images.groups, images.grouped_by)
    return GroupedImages(train, test, description, near_duplicates)


def _grouped_like(images: Dataset, grouped: Dataset) -> Dataset:
    return replace(
        images,
        groups=grouped.groups,
        grouped_by=grouped.grouped_by,
        known_thumbnails=grouped.known_thumbnails,
    )


@dataclass(frozen=True)
class Trial:
    """One division of the images. It has a test set, splits of the training images, or neither."""

    task: Task
    train: Dataset
    method: str  # how it is measured, in words
    test: Dataset | None = None
    splits: list[Split] = field(default_factory=list)
    left_out: int = 0  # images that are not scored, because they or their group are trained on
    ignores_groups: bool = False


class ScoringProtocol:
    """Divides grouped images into a trial for any seed."""

    def __init__(
        self,
        train: Dataset,
        test: Dataset | None,
        task: Task,
        settings: ProtocolSettings,
        grouping: GroupSettings,
        why_slow: str = "",
    ) -> None:
        """Find the groups. With a reason `why_slow`, the default is to score on one split."""
        has_fixed_split = test is not None or settings.train_per_class
        if settings.folds and (has_fixed_split or settings.holdout is not None):
            raise SettingsError("--folds goes with none of --test, --holdout and --train-per-class")
        if settings.train_per_class:
            task.require_classes("--train-per-class")
        if settings.holdout is not None and has_fixed_split:
            note("--holdout has no effect with test images or --train-per-class")

        self.task = task
        self.settings = settings
        self.ignores_groups = grouping.ignores_groups
        self.images = find_groups(train, test, task, grouping)
        self._why_one_split = why_slow
        if len(train) >= MANY_IMAGES:
            self._why_one_split = f"from {MANY_IMAGES:,} images on"

    def trial(self, seed: int) -> Trial:
        """Divide the images as the settings ask."""
        images = self.images.train
        folds = Targets.of(images, self.task, seed).folds
        if self.settings.train_per_class:
            trial = self._with_few_per_class(folds, self.settings.train_per_class)
        elif self.images.test is not None:
            trial = self._with_test_set(images, self.images.test)
        elif self.settings.holdout == 0:
            trial = Trial(self.task, images, "not at all, as --holdout 0 asks")
        else:
            trial = self._with_splits(folds)

        if self.task.normal and self._count_good_groups(trial.train) == 1:
            note(
                f"{trial.train.name}: the good images are all of one group, so other good parts "
                "may raise far more false alarms; add images of other parts"
            )
        return replace(trial, ignores_groups=self.ignores_groups)

    def _with_few_per_class(self, folds: Folds, count: int) -> Trial:
        images = self.images.train
        sizes = np.bincount(folds.labels)
        if sizes.min() < count:
            raise HybridNetError(
                f"{images.name}: class {quoted(self._name_of(folds, sizes.argmin()))} has only "
                f"{sizes.min()} images; lower --train-per-class from {count}"
            )
        train, test = folds.per_class(count)
        if self.images.test is not None:
            return self._with_test_set(images[train], self.images.test)
        test = test[images.is_fair_to_score[test]]
        if not len(test):
            raise HybridNetError(
                f"{images.name}: no image is left to test on that is not of a group in "
                "training; add images, lower --train-per-class or give --test"
            )
        method = f"on the images left after taking {count} a class"
        left_out = len(images) - len(train) - len(test)
        return Trial(self.task, images[train], method, images[test], left_out=left_out)

    def _with_test_set(self, train: Dataset, test: Dataset) -> Trial:
        trained_on = fingerprints.among(test.digests(), train.digests())
        if not self.ignores_groups:
            look_the_same = are_copies(signatures_of(test), signatures_of(train))
            trained_on |= look_the_same & self.task.may_be_trained_on(test.labels)
        training_groups = [] if train.groups is None else train.groups.tolist()
        unseen = unseen_indices(
            test.name, test.ids(), trained_on, test.groups, training_groups, self.ignores_groups
        )
        method = f"on the {len(unseen):,} test images of {test.name}"
        return Trial(self.task, train, method, test[unseen], left_out=len(test) - len(unseen))

    def _with_splits(self, folds: Folds) -> Trial:
        images = self.images.train
        settings = self.settings
        if settings.folds or not (settings.holdout or self._why_one_split):
            splits = folds.k_fold(settings.folds or DEFAULT_FOLDS)
            method = f"by {len(splits)}-fold cross-validation"
        else:
            share = settings.holdout or DEFAULT_HOLDOUT
            splits = [folds.hold_out(share)]
            method = f"on a held-out {share:.0%} of the images"

        if not self._has_enough_groups(folds) or not any(len(split.test) for split in splits):
            return self._unscored(folds)
        if not images.is_fair_to_score.all():
            splits = folds.testing_only(splits, images.is_fair_to_score)
            if not splits or images.is_fair_to_score.sum() < MIN_SCORED:
                return self._without_random_sample()
        if settings.holdout:
            [split] = splits
            return Trial(self.task, images[split.train], method, images[split.test])
        if not settings.folds and self._why_one_split:
            method += f", which is the default {self._why_one_split} (--folds 5 tests on them all)"
        return Trial(self.task, images, f"{method}; then trained on all", splits=splits)

    def _has_enough_groups(self, folds: Folds) -> bool:
        if not self.task.normal:
            return folds.can_validate
        return self._count_good_groups(self.images.train) >= MIN_GOOD_GROUPS

    def _count_good_groups(self, images: Dataset) -> int:
        groups = Targets.of(images, self.task).folds.group_numbers
        return len(np.unique(groups[images.labels == self.task.normal]))

    def _unscored(self, folds: Folds) -> Trial:
        images = self.images.train
        unit = "groups" if folds.grouped else "images"
        detail = ""
        if self.task.is_categorical:
            smallest = folds.groups_per_class.argmin()
            name = quoted(self._name_of(folds, smallest))
            detail = f": class {name} has {folds.groups_per_class[smallest]}"
        note(
            f"{images.name}: the model cannot be tested, as there are too few {unit} to score on"
            f"{detail}. Add images{' of other parts or patients' if folds.grouped else ''}"
        )
        return Trial(self.task, images, f"not at all: there are too few {unit}")

    def _without_random_sample(self) -> Trial:
        images = self.images.train
        note(
            f"{images.name}: the model cannot be tested, as too few labelled images were picked "
            "at random. Label more of those that `hybridnet label` offers"
        )
        return Trial(self.task, images, "not at all: too few images were picked at random")

    def _name_of(self, folds: Folds, stratum: np.integer) -> str:
        """Return the label of a stratum's first image."""
        return self.images.train.labels[folds.labels == stratum][0]
