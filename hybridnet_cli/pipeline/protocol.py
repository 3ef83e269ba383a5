"""How `run` measures: which images are trained on and which are scored, and what could flatter."""

import shlex
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import (
    NoSuchGroups,
    group_numbers,
    likely_group_column,
    lookalike_groups,
)
from hybridnet_cli.data.lookalikes import Matches, find_lookalikes
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.pipeline.inputs import warn_of_training_images
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.models import training_labels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log, some_of
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.general import ProtocolSettings
from hybridnet_cli.settings.keywords import Paths
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.validation.metrics import require_labels
from hybridnet_cli.validation.splits import MANY_IMAGES, USUAL_FOLDS, USUAL_HOLDOUT, Folds, Split

MOSTLY = 0.5
NEURAL_HEADS = "attn", "mlp"


class Trial(NamedTuple):
    train: Dataset
    test: Dataset | None  # None in cross-validation, and where nothing is scored
    splits: list[Split]  # of `train`, in cross-validation
    method: str  # in words


class ScoringProtocol:
    def __init__(self, job: Job, images: Dataset, test: Dataset | None) -> None:
        self.settings, self.images, self.test = ProtocolSettings.pick(job.given), images, test
        self.labels, self.classes = training_labels(images.name, images.labels)
        own, self.matches = self.settings, None
        self.own_split = test is not None or own.holdout is not None or bool(own.train_per_class)
        self.scores_nothing = own.holdout == 0 and test is None and not own.train_per_class
        if own.folds and self.own_split:
            raise SettingsError("--folds goes with none of --test, --holdout and --train-per-class")
        if own.holdout is not None and (test is not None or own.train_per_class):
            note("--holdout has no effect with test images or --train-per-class")
        self.too_slow = ""  # why cross-validation is not the default here
        if len(images) >= MANY_IMAGES:
            self.too_slow = f"from {MANY_IMAGES:,} images on"
        elif job.given.get("head") in NEURAL_HEADS or job.given.get("net") in ENCODERS:
            self.too_slow = "for a neural head or an encoder"
        if not GroupSettings.own(job.given):
            self.matches = find_lookalikes(images, *([] if test is None else [test]))
            if self.scores_nothing or not self.own_split:
                self._group_lookalikes(self.matches)
        elif images.groups is not None and not self.own_split:
            self._warn_of_copies()

    def trial(self, seed: int) -> Trial:
        images, own = self.images, self.settings
        folds = Folds(self.labels, group_numbers(images.groups), seed)
        whole = ", keeping groups whole" if folds.grouped else ""
        if self.scores_nothing:
            return Trial(images, None, [], "not at all, as --holdout 0 asks")
        if own.train_per_class:
            train, test = self._per_class(folds, own.train_per_class)
            method = f"on the images left after taking {own.train_per_class} a class{whole}"
        elif self.test is not None:
            train, test = np.arange(len(images)), np.arange(0)
        elif own.folds or not (self.own_split or self.too_slow):
            splits = folds.k_fold(own.folds or USUAL_FOLDS)
            self._require_tested(folds, sum(len(split.test) for split in splits))
            method = f"by {len(splits)}-fold cross-validation{whole}; then trained on all"
            return Trial(images, None, splits, method)
        else:
            train, test = split = folds.hold_out(share := own.holdout or USUAL_HOLDOUT)
            method = f"on a held-out {share:.0%} of the images{whole}"
            if not self.own_split:
                self._require_tested(folds, len(test))
                method += f", as is usual {self.too_slow}, unless --folds is given"
                method += "; then trained on all"
                return Trial(images, None, [split], method)
        if self.test is None:
            self._require_tested(folds, len(test))
            tested = images[test]
        else:
            tested, test = self.test, len(images) + np.arange(len(self.test))
            method = f"on the {len(tested):,} test images of {tested.name}"
        self._warn_of_leaks(train, test, tested)
        return Trial(images[train], tested, [], method)

    def _per_class(self, folds: Folds, count: int) -> Split:
        if (sizes := np.bincount(self.labels)).min() < count:
            raise HybridNetError(
                f"{self.images.name}: class {self.classes[sizes.argmin()]!r} has only "
                f"{sizes.min()} images; lower --train-per-class from {count}"
            )
        return folds.per_class(count)

    def _require_tested(self, folds: Folds, count: int) -> None:
        name = self.images.name
        if folds.grouped and (not count or np.count_nonzero(folds.groups_per_class > 1) < 2):
            fewest = int(folds.groups_per_class.argmin())
            raise HybridNetError(
                f"{name}: there are too few groups to score on: class {self.classes[fewest]!r} has "
                f"{folds.groups_per_class[fewest]}. Add images of other groups, or give "
                "--holdout 0 to train without a score"
            )
        if not count:
            raise HybridNetError(f"{name}: no image is left to test on; add images or give --test")

    def _warn_of_leaks(self, train: Array, test: Array, tested: Dataset) -> None:
        """`train` and `test` are row numbers, through the images and then any test set."""
        seen = self.images[train]
        twins = warn_of_training_images(tested.name, tested.digests(), seen.digests())
        if self.matches and self.own_split:
            within = self.matches.pairs[np.isin(self.matches.pairs, train).all(axis=1)]
            if (count := len(np.unique(within))) > MOSTLY * len(train):
                note(
                    f"{seen.name}: {count:,} of the {len(train):,} training images look like "
                    "another. If they are retakes, give --groups or --group-pattern, or the model "
                    "will be too sure of itself and reject too much"
                )
        if seen.groups is not None and tested.groups is not None:
            if shared := sorted(set(seen.groups) & set(tested.groups) - {""}):
                note(
                    f"{tested.name}: {len(shared):,} of its groups are also in the training set "
                    f"({some_of(shared)}), which flatters the score"
                )
        elif self.matches and self.own_split:
            first, second = np.concatenate([self.matches.pairs, self.matches.pairs[:, ::-1]]).T
            across = np.flatnonzero(np.isin(first, train) & np.isin(second, test))
            if (count := len(np.unique(second[across]))) > twins:
                ids = self.images.ids() + ([] if self.test is None else self.test.ids())
                best = across[np.tile(self.matches.correlations, 2)[across].argmax()]
                note(
                    f"{tested.name}: {count:,} of the {len(tested):,} test images have a "
                    f"look-alike in training, such as {ids[second[best]]} and {ids[first[best]]}. "
                    "If they are retakes of one thing, that flatters the score"
                )

    def _warn_of_copies(self) -> None:
        """Named groups replace the search for look-alikes, but one image may lie in two of them."""
        _, firsts, places = np.unique(self.images.digests(), True, True, axis=0)
        twins, groups = (
            firsts[places.ravel()],
            Folds(self.labels, group_numbers(self.images.groups)),
        )
        if len(rows := np.flatnonzero(groups.group_numbers != groups.group_numbers[twins])):
            ids = self.images.ids()
            note(
                f"{self.images.name}: {len(rows):,} images are copies of an image in another "
                f"group, such as {ids[rows[0]]} of {ids[twins[rows[0]]]}. That flatters the score; "
                "remove them, or join their groups"
            )

    def _group_lookalikes(self, matches: Matches) -> None:
        groups, oversized_classes = lookalike_groups(*matches, self.labels)
        if len(oversized_classes):
            names = some_of([repr(self.classes[k]) for k in oversized_classes])
            note(
                f"{self.images.name}: most images of class {names} look alike, so they cannot be "
                "kept in one fold. If they are retakes, the score is too good: name the real "
                "groups with --groups or --group-pattern"
            )
        if groups is not None:
            self.images = replace(self.images, groups=groups)


def training_images(job: Job, paths: Paths) -> Dataset:
    """The images that have labels. Only a table may leave some without."""
    images = job.without("scale").open(paths, "train")
    blank = images.labels == ""
    if blank.any() and not blank.all() and job.labelled_by_table(path_list(paths)):
        note(
            f"{images.name}: left out {blank.sum():,} of its {len(images):,} images, which have no "
            f"label, such as {images[blank][:1].ids()[0]}"
        )
        images = images[~blank]
    column = not GroupSettings.own(job.given) and likely_group_column(images.columns, images.labels)
    if column:
        note(
            f"{images.name}: several images share each value of {column!r}. If they are of one "
            f"patient, part or slide, give --groups {shlex.quote(column)}, or the figure will be "
            "too good; --groups none silences this"
        )
    return images.hashed()


def test_images(job: Job, train: Paths, test: Paths | None, images: Dataset) -> Dataset | None:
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
        return job.open(paths, "test").hashed()
    except NoSuchGroups as error:
        note(f"{error}. So the test images are not checked for groups that were trained on")
        return job.without_groups().open(paths, "test").hashed()
