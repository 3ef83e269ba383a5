"""Folds: the only way in which labelled images are split. No split divides a group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import even_sample, ranks_in_order, sample

LEAST_PER_CLASS = 4  # in a sample
MANY_IMAGES = 4000  # From here on, one held-out part scores well enough, and folds take long.
DEFAULT_FOLDS, DEFAULT_HOLDOUT = 5, 0.2


class Split(NamedTuple):
    """Sorted row numbers."""

    train: Array
    test: Array


@dataclass(frozen=True)
class Folds:
    """Seeded, stratified splits of images with these class indexes.

    `groups` has a number for each image; without it, each image is a group of its own. Every split
    keeps some of each class for training, so a class that has only one group is never tested.
    """

    labels: Array
    groups: Array | None = None
    seed: int = 0

    @classmethod
    def of(cls, images: Samples, seed: int) -> "Folds":
        return cls(encode_labels(images.labels)[0], group_numbers(images.groups), seed)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array) -> "Folds":
        groups = None if self.groups is None else self.groups[rows]
        return Folds(self.labels[rows], groups, self.seed)

    @cached_property
    def group_numbers(self) -> Array:
        """Each image's group, counted from 0."""
        if self.groups is None:
            return np.arange(len(self))
        return np.unique(self.groups, return_inverse=True)[1]

    @cached_property
    def grouped(self) -> bool:
        """Whether any two images share a group."""
        return bool(self.group_numbers.max(initial=-1) + 1 < len(self))

    @cached_property
    def groups_per_class(self) -> Array:
        classes = self.labels.max() + 1
        return np.bincount(np.unique(self.group_numbers * classes + self.labels) % classes)

    @property
    def can_validate(self) -> bool:
        """Whether two classes have two groups each."""
        return len(self) > 0 and bool(np.count_nonzero(self.groups_per_class > 1) > 1)

    @property
    def testable(self) -> Array:
        """For each image, whether its class has another group to learn from."""
        return self.groups_per_class[self.labels] > 1

    def k_fold(self, count: int) -> list[Split]:
        """Up to `count` splits whose test parts do not overlap."""
        count = min(count, self.groups_per_class.max())  # More folds could not be stratified.
        if count < 2:
            return []
        classes, starts, ends = self._places_in_class
        # Each class starts at another fold, so that small classes do not all miss the same ones.
        folds = (count * (starts + ends) / 2 + classes).astype(int) % count
        folds = self._sparing_each_class(folds[self.group_numbers])
        return [_split(folds == number) for number in np.unique(folds[folds >= 0])]

    def hold_out(self, share: float) -> Split:
        """Test on about this share of each class, and on at least one group of it."""
        _, starts, ends = self._places_in_class
        tested = ((starts == 0) | (starts + ends < 2 * share)) & (ends < 1)
        return _split(self._sparing_each_class(np.where(tested, 0, -1)[self.group_numbers]) == 0)

    def per_class(self, count: int) -> Split:
        """Train on `count` images of each class, and test on the images of all other groups."""
        rows = np.random.default_rng(self.seed).permutation(len(self))
        group_ranks = self._shuffled_groups.argsort()[self.group_numbers[rows]]
        by_group = rows[np.argsort(group_ranks, kind="stable")]
        trained = ranks_in_order(self.labels, by_group)[0] < count
        untouched = ~np.isin(self.group_numbers, self.group_numbers[trained])
        return Split(np.flatnonzero(trained), np.flatnonzero(untouched))

    def shared_sample(self, size: int) -> Array:
        """Up to `size` labelled rows, on whose Gram matrices every split weighs the views.

        In a large set they avoid the usual held-out part. So the model that is scored and the
        model of all the images have the same views, and these are computed once.
        """
        rows = np.flatnonzero(self.labels >= 0)
        if len(rows) >= MANY_IMAGES:
            rows = rows[self[rows].hold_out(DEFAULT_HOLDOUT).train]
        return rows[self[rows].validation_sample(size)]

    def validation_sample(self, size: int) -> Array:
        """Up to `size` rows, evenly by class. Of many classes, only some are taken."""
        if len(self) <= size:
            return np.arange(len(self))
        sizes = np.bincount(self.labels)
        least = 2 if np.count_nonzero(sizes > 1) > 1 else 1  # Skip lone images where we can.
        classes = np.flatnonzero(sizes >= least)
        classes = classes[sample(len(classes), max(2, size // LEAST_PER_CLASS), self.seed)]
        rows = np.flatnonzero(np.isin(self.labels, classes))
        return rows[even_sample(self.labels[rows], size, self.seed)]

    def leave_one_group_out(self) -> list[Array]:
        """The rows of every group: for each size of group, an array groups × size."""
        order = np.argsort(self.group_numbers, kind="stable")
        sizes = np.bincount(self.group_numbers)[self.group_numbers[order]]
        return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]

    @cached_property
    def _shuffled_groups(self) -> Array:
        return np.random.default_rng(self.seed).permutation(self.group_numbers.max() + 1)

    @cached_property
    def _places_in_class(self) -> tuple[Array, Array, Array]:
        """Each group's class, and where it starts and ends among that class's shuffled images.

        Places run from 0 to 1. A group of several classes goes with the rarest.
        """
        rarest_first = np.lexsort([self.labels, self.groups_per_class[self.labels]])
        _, firsts, sizes = np.unique(
            self.group_numbers[rarest_first], return_index=True, return_counts=True
        )
        classes = self.labels[rarest_first[firsts]]
        order = self._shuffled_groups[np.argsort(classes[self._shuffled_groups], kind="stable")]
        totals, ends = np.bincount(classes, sizes), np.empty(len(sizes))
        ends[order] = np.cumsum(sizes[order])
        ends -= (np.cumsum(totals) - totals)[classes]
        return classes, (ends - sizes) / totals[classes], ends / totals[classes]

    def _sparing_each_class(self, folds: Array) -> Array:
        """Each row's fold, or −1 for a group without which a fold would lack a class to learn."""
        labels, firsts = np.unique(self.labels, return_index=True)
        elsewhere = folds != folds[firsts][labels.searchsorted(self.labels)]
        in_one_fold = ~np.isin(labels, self.labels[elsewhere])
        spared = np.isin(self.group_numbers, self.group_numbers[firsts[in_one_fold]])
        return np.where(spared, -1, folds)


def tested_indices(splits: Sequence[Split]) -> Array:
    return np.sort(np.concatenate([split.test for split in splits]))


def _split(tested: Array) -> Split:
    return Split(np.flatnonzero(~tested), np.flatnonzero(tested))


def class_weights(labels: Array, balance: bool) -> Array:
    """float32, by class index: what evens out the classes if `balance` is set, and else 1."""
    sizes = np.bincount(labels)
    return (sizes.mean() / sizes if balance else np.ones(len(sizes))).astype(np.float32)
