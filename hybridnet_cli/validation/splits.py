"""Folds: the only way in which labelled images are split. No split divides a group."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import ranks_in_class, sample, stratified_sample

LEAST_PER_CLASS = 4
MANY_GROUPS = 2000  # More than these balance by chance, and placing each with care takes seconds.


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

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array) -> "Folds":
        return Folds(
            self.labels[rows], None if self.groups is None else self.groups[rows], self.seed
        )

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
        if self.grouped:
            fold = self._grouped_folds(count)
        else:
            ranks, totals = ranks_in_class(self.labels, self.seed)
            fold = np.where(totals > 1, ranks % count, -1)
        return [_split(fold == number) for number in np.unique(fold[fold >= 0])]

    def hold_out(self, share: float) -> Split:
        """Test on about this share of each class, and on at least one image of it."""
        sizes = np.bincount(self.labels)
        wanted = np.minimum(np.maximum(np.rint(share * sizes), 1), sizes - 1)
        if not self.grouped:
            return _split(ranks_in_class(self.labels, self.seed)[0] < wanted[self.labels])
        tested, taken = np.zeros(len(self), bool), np.zeros(len(sizes))
        for rows, classes, counts in self._shuffled_groups():
            before, after, goal = taken[classes], taken[classes] + counts, wanted[classes]
            nearer = ((abs(after - goal) - abs(before - goal)) / sizes[classes]).sum() < 0
            if (nearer or not before.all()) and (after < sizes[classes]).all():
                tested[rows], taken[classes] = True, after
        return _split(tested)

    def per_class(self, count: int) -> Split:
        """Train on `count` images of each class, and test on the images of all other groups."""
        if not self.grouped:
            return _split(ranks_in_class(self.labels, self.seed)[0] >= count)
        missing = np.full(self.labels.max() + 1, count)
        trained, tested = np.zeros(len(self), bool), np.ones(len(self), bool)
        for rows, classes, counts in self._shuffled_groups():
            if (missing[classes] > 0).any():
                ranks = ranks_in_class(self.labels[rows], self.seed)[0]
                trained[rows], tested[rows] = ranks < missing[self.labels[rows]], False
                missing[classes] -= counts
        return Split(np.flatnonzero(trained), np.flatnonzero(tested))

    def validation_sample(self, size: int) -> Array:
        """Up to `size` rows. Of many classes only some are taken, so that each keeps a few."""
        if len(self) <= size:
            return np.arange(len(self))
        sizes = np.bincount(self.labels)
        least = 2 if np.count_nonzero(sizes > 1) > 1 else 1  # Skip lone images where we can.
        classes = np.flatnonzero(sizes >= least)
        classes = classes[sample(len(classes), max(2, size // LEAST_PER_CLASS), self.seed)]
        rows = np.flatnonzero(np.isin(self.labels, classes))
        return rows[stratified_sample(self.labels[rows], size, self.seed)]

    def leave_one_group_out(self) -> list[Array]:
        """The rows of every group: for each size of group, an array groups × size."""
        order = np.argsort(self.group_numbers, kind="stable")
        sizes = np.bincount(self.group_numbers)[self.group_numbers[order]]
        return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]

    def _shuffled_groups(self) -> Iterator[tuple[Array, Array, Array]]:
        """Each group's rows, its classes, and how many images it has of each."""
        places = np.random.default_rng(self.seed).permutation(self.group_numbers.max() + 1)
        order = np.argsort(places[self.group_numbers], kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.group_numbers[order])) + 1):
            yield rows, *np.unique(self.labels[rows], return_counts=True)

    def _grouped_folds(self, count: int) -> Array:
        """Each row's fold, or −1 if it must always be trained on."""
        groups, fold = self.group_numbers, np.full(len(self), -1)
        count = min(count, self.groups_per_class.max())  # More folds could not be stratified.
        if count > 1 and groups.max() >= MANY_GROUPS:
            fold = self._cut_into_folds(count)
        elif count > 1:
            from sklearn.model_selection import StratifiedGroupKFold

            splitter = StratifiedGroupKFold(count, shuffle=True, random_state=self.seed)
            with warnings.catch_warnings(action="ignore"):  # of classes smaller than `count`
                for number, (_, test) in enumerate(splitter.split(groups, self.labels, groups)):
                    fold[test] = number
        for label in np.unique(self.labels):
            own = np.flatnonzero(self.labels == label)
            if len(set(fold[own])) == 1:
                fold[groups == groups[own[0]]] = -1
        return fold

    def _cut_into_folds(self, count: int) -> Array:
        """Each row's fold: a class's groups are shuffled, and cut into runs of equal image counts.

        A group goes with the class of its first image.
        """
        _, firsts, sizes = np.unique(self.group_numbers, return_index=True, return_counts=True)
        classes, fold = self.labels[firsts], np.empty(len(firsts), int)
        shuffled = np.random.default_rng(self.seed).permutation(len(firsts))
        for label in np.unique(classes):
            own = shuffled[classes[shuffled] == label]
            middles = np.cumsum(sizes[own]) - sizes[own] / 2
            fold[own] = count * middles // sizes[own].sum()
        return fold[self.group_numbers]


def _split(tested: Array) -> Split:
    return Split(np.flatnonzero(~tested), np.flatnonzero(tested))


def class_weights(labels: Array, balance: bool) -> Array:
    """float32, by class index: what evens out the classes if `balance` is set, and else 1."""
    sizes = np.bincount(labels)
    return (sizes.mean() / sizes if balance else np.ones(len(sizes))).astype(np.float32)
