"""How `run` measures: which images are trained on and which are scored."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import describe_groups, with_lookalikes, with_named_groups
from hybridnet_cli.data.lookalikes import compare_neighbours
from hybridnet_cli.data.naming import GOOD_CLASS
from hybridnet_cli.data.tables.names import encode_labels, label_array, one_spelling
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.general import ProtocolSettings
from hybridnet_cli.settings.keywords import Paths
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.store import fingerprints
from hybridnet_cli.validation.evaluation import rows_to_score
from hybridnet_cli.validation.metrics import require_labels
from hybridnet_cli.validation.splits import MANY_IMAGES, USUAL_FOLDS, USUAL_HOLDOUT, Folds, Split

NEURAL_HEADS = "attn", "mlp"


class Trial(NamedTuple):
    train: Dataset
    test: Dataset | None  # None in cross-validation, and where nothing is scored
    splits: list[Split]  # of `train`, in cross-validation
    method: str  # in words
    left_out: int = 0  # images that are not scored, because they or their group are trained on


class ScoringProtocol:
    """Groups the training and test images together, and divides them for each trial."""

    def __init__(self, job: Job, images: Dataset, test: Dataset | None) -> None:
        self.settings = settings = ProtocolSettings.pick(job.given)
        self.labels, self.classes = encode_labels(images.labels)
        self.normal = self.classes.index(job.given["normal"]) if "normal" in job.given else None
        fixed = test is not None or settings.train_per_class
        if settings.folds and (fixed or settings.holdout is not None):
            raise SettingsError("--folds goes with none of --test, --holdout and --train-per-class")
        if settings.holdout is not None and fixed:
            note("--holdout has no effect with test images or --train-per-class")
        self.too_slow = ""  # why cross-validation is not the default here
        if len(images) >= MANY_IMAGES:
            self.too_slow = f"from {MANY_IMAGES:,} images on"
        elif job.given.get("head") in NEURAL_HEADS or job.given.get("net") in ENCODERS:
            self.too_slow = "for a neural head or an encoder"
        self.images, self.test, self.by_image = images, test, job.splits_by_image
        self.near_duplicates: int | None = None
        self.grouping = "not at all, as --groups none asks"
        if not self.by_image:
            self._group(GroupSettings.pick(job.given))

    def _group(self, settings: GroupSettings) -> None:
        joined, count = self.images, len(self.images)
        if self.test is not None:
            joined = with_named_groups(joined.followed_by(self.test), settings, required=False)
            if settings.group_pattern and (blank := np.count_nonzero(joined.groups == "")):
                note(f"{self.test.name}: {blank:,} images have no group by --group-pattern")
        labels = np.pad(self.labels, (0, len(joined) - count), constant_values=-1)
        joined, self.near_duplicates = with_lookalikes(joined, labels, compare_neighbours(joined))
        self.grouping = describe_groups(joined.groups, joined.grouped_by)
        grouped_by = joined.grouped_by
        self.images = replace(self.images, groups=joined[:count].groups, grouped_by=grouped_by)
        if self.test is not None:
            self.test = replace(self.test, groups=joined[count:].groups, grouped_by=grouped_by)

    def trial(self, seed: int) -> Trial:
        images, settings = self.images, self.settings
        folds = Folds.of(images, seed)
        if settings.train_per_class:
            train, test = self._per_class(folds, settings.train_per_class)
            if self.test is not None:
                return self._on_test_set(images[train], self.test)
            if not len(test):
                raise HybridNetError(
                    f"{images.name}: no image is left to test on that is not of a group in "
                    "training; add images, lower --train-per-class or give --test"
                )
            method = f"on the images left after taking {settings.train_per_class} a class"
            left_out = len(images) - len(train) - len(test)
            return Trial(images[train], images[test], [], method, left_out)
        if self.test is not None:
            return self._on_test_set(images, self.test)
        if settings.holdout == 0:
            return Trial(images, None, [], "not at all, as --holdout 0 asks")
        if settings.folds or not (settings.holdout or self.too_slow):
            splits = folds.k_fold(settings.folds or USUAL_FOLDS)
            method = f"by {len(splits)}-fold cross-validation"
        else:
            splits = [folds.hold_out(share := settings.holdout or USUAL_HOLDOUT)]
            method = f"on a held-out {share:.0%} of the images"
        enough = folds.can_validate
        if self.normal is not None:  # One group is scored, one remembered, one sets the threshold.
            enough = folds.groups_per_class[self.normal] > 2
        if not enough or not any(len(split.test) for split in splits):
            return self._unscored(folds)
        if settings.holdout:
            return Trial(images[splits[0].train], images[splits[0].test], [], method)
        if not settings.folds and self.too_slow:
            method += f", as is usual {self.too_slow}, unless --folds is given"
        return Trial(images, None, splits, f"{method}; then trained on all")

    def _on_test_set(self, train: Dataset, test: Dataset) -> Trial:
        copies = fingerprints.among(test.digests(), train.digests())
        known = copies
        if train.groups is not None and test.groups is not None:
            trained = set(train.groups) - {""}
            known = np.array([group in trained for group in test.groups])
        scored = test[rows_to_score(test.name, test.ids(), copies, known, self.by_image)]
        method = f"on the {len(scored):,} test images of {test.name}"
        return Trial(train, scored, [], method, len(test) - len(scored))

    def _unscored(self, folds: Folds) -> Trial:
        unit, fewest = "groups" if folds.grouped else "images", folds.groups_per_class.argmin()
        note(
            f"{self.images.name}: no figure can be given, as there are too few {unit} to score on: "
            f"class {self.classes[fewest]!r} has {folds.groups_per_class[fewest]}. Add other {unit}"
        )
        return Trial(self.images, None, [], f"not at all: there are too few {unit}")

    def _per_class(self, folds: Folds, count: int) -> Split:
        if (sizes := np.bincount(self.labels)).min() < count:
            raise HybridNetError(
                f"{self.images.name}: class {self.classes[sizes.argmin()]!r} has only "
                f"{sizes.min()} images; lower --train-per-class from {count}"
            )
        return folds.per_class(count)


def training_images(job: Job, paths: Paths) -> Dataset:
    """The hashed images, without any that a table leaves unlabelled."""
    images = job.without("scale").open(paths, "train")
    blank = images.labels == ""
    if blank.any() and not blank.all() and images.leaves_unlabelled:
        note(
            f"{images.name}: left out {blank.sum():,} of its {len(images):,} images, which have no "
            f"label, such as {images[blank][:1].ids()[0]}"
        )
        images = images[~blank]
    return images.hashed()


def open_train_and_test(
    job: Job, train: Paths, test: Paths | None
) -> tuple[Dataset, Dataset | None]:
    """The test images are those of --test, or else the training sources' test or val split."""
    other = replace(job.for_other_images().without_groups(), wants_labels="labels" not in job.given)
    if test:
        tested = other.open(test, "test")
        images = training_images(replace(job, other_ids=tested.ids()), train)
        tested = _labelled_like(images, tested)
        if not tested.classes and len(images.classes) < 2 and os.path.isdir(tested.name):
            folder = Path(tested.name).absolute().name
            tested = replace(tested, labels=label_array([folder] * len(tested)))
        require_labels(tested.name, tested.labels)
        return images, tested.hashed()
    images = training_images(job, train)
    if not all(source.splits for source in images.sources):  # The splits are those of a table.
        other = job.without("limit", "split").without_groups()
    for split in () if "folds" in job.given else ("test", "val"):
        if job.given.get("split") != split and split in images.splits:
            tested = _labelled_like(images, other.with_defaults(split=split).open(train))
            shared = len(images.classes) < 2 or not set(images.classes).isdisjoint(tested.classes)
            if shared and tested.classes:
                return images, replace(tested, name=f"{tested.name} ({split} split)").hashed()
            note(f"{tested.name}: the {split} split has none of the classes to score against")
    return images, None


def with_good_class(job: Job, images: Dataset, test: Dataset | None) -> tuple[Job, Dataset]:
    """Settle --normal. Images of one class, or of none, are all good, and get that class's name."""
    normal, classes = job.given.get("normal"), images.classes
    any_fault = "min_recall" in job.given and not job.given["min_recall"][0]
    if len(classes) < 2 and len(set(images.labels)) == 1:
        if not normal and (table := images.sources[0].unused_table):
            raise HybridNetError(
                f"{images.name}: its images have no classes; give --labels {table} if that has "
                "them, or --normal good if they all show good parts"
            )
        if normal and not set(map(str.casefold, classes)) <= {normal.casefold(), "train", "images"}:
            raise SettingsError(f"--normal: {images.name} has only the class {classes[0]!r}")
        names = [*classes, *(test.classes if test else ()), Path(images.name).absolute().name]
        shared = [name for name in classes if test and name in test.classes]
        normal = normal or [*shared, *filter(GOOD_CLASS.fullmatch, names), *classes, "good"][0]
        images = replace(images, labels=np.full(len(images), normal, object))
    elif normal or "max_false_alarms" in job.given or any_fault:
        likely: Any = [*filter(GOOD_CLASS.fullmatch, classes)]
        if normal:
            likely = one_spelling(label_array([normal]), classes)
        if len(likely) != 1 or (normal := likely[0]) not in classes:
            raise SettingsError(
                f"{images.name}: give its good class as --normal; its classes are "
                + some_of(list(map(repr, classes)))
            )
    if normal and "max_false_alarms" in job.given and "min_recall" in job.given:
        raise SettingsError("there is one threshold, so give --max-false-alarms or --min-recall")
    return replace(job, given=job.given | {"normal": normal}) if normal else job, images


def _labelled_like(train: Dataset, test: Dataset) -> Dataset:
    """With any labels and columns that --labels has for them, spelt as in training."""
    if (spare := train.spare_labels) and test.spare_labels is None:
        rows = spare[spare.rows_for(test.ids())]
        # Where the test folders are classes, a row may be about a training image that is gone.
        in_classes = one_spelling(test.labels, train.classes)
        if rows.labels.any() and set(in_classes).isdisjoint(train.classes):
            test = replace(test, labels=rows.labels)
        test = replace(test, columns=test.columns | rows.columns)
    return replace(test, labels=one_spelling(test.labels, train.classes))
