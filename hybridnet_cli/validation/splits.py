"""`Folds` is the only way in which labelled images are split, and no split divides a group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import even_sample, ranks_in_order, sample

# A sample leaves out whole classes rather than have room for fewer images of each than this.
MIN_PER_CLASS = 4
# From this many images on, one held-out part gives a good enough score, and folds take long.
MANY_IMAGES = 4000
DEFAULT_FOLDS = 5
DEFAULT_HOLDOUT = 0.2

NEVER_TESTED = -1  # in place of the number of a fold


class Split(NamedTuple):
    """The sorted indices of the training images and of the test images."""

    train: Array
    test: Array


@dataclass(frozen=True)
class Folds:
    """The seeded, stratified splits of images with these class indices.

    `groups` has a number for each image; without it, each image is a group of its own. Every split
    keeps some of each class for training, so a class that has only one group is never tested.
    """

    labels: Array
    groups: Array | None = None
    seed: int = 0

    @classmethod
    def of(cls, images: Samples, seed: int) -> "Folds":
        """Make the folds of these images, from their labels and groups."""
        class_indices, _ = encode_labels(images.labels)
        return cls(class_indices, group_numbers(images.groups), seed)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Array) -> "Folds":
        groups = None if self.groups is None else self.groups[indices]
        return replace(self, labels=self.labels[indices], groups=groups)

    @cached_property
    def group_numbers(self) -> Array:
        """Each image's group, counted from 0."""
        if self.groups is None:
            return np.arange(len(self))
        return np.unique(self.groups, return_inverse=True)[1]

    @property
    def _group_count(self) -> int:
        return int(self.group_numbers.max(initial=-1)) + 1

    @cached_property
    def grouped(self) -> bool:
        """Whether any two images share a group."""
        return self._group_count < len(self)

    @cached_property
    def groups_per_class(self) -> Array:
        """For each class, the number of groups that have an image of it."""
        class_count = self.labels.max() + 1
        # One number stands for each pair of a group and a class.
        pairs = np.unique(self.group_numbers * class_count + self.labels)
        return np.bincount(pairs % class_count)

    @property
    def can_validate(self) -> bool:
        """Whether at least two classes have at least two groups each."""
        return len(self) > 0 and bool(np.count_nonzero(self.groups_per_class > 1) > 1)

    @property
    def testable(self) -> Array:
        """For each image, whether its class has another group to learn from."""
        return self.groups_per_class[self.labels] > 1

    # Splits.

    def k_fold(self, count: int) -> list[Split]:
        """Return up to `count` splits whose test parts do not overlap."""
        count = min(count, self.groups_per_class.max())  # More folds could not be stratified.
        if count < 2:
            return []

        classes, starts, ends = self._group_intervals
        # A group's fold goes by the middle of its interval. Each class starts at another fold, so
        # that small classes do not all miss the same ones.
        fold_of_group = (count * (starts + ends) / 2 + classes).astype(int) % count
        fold_of_image = self._keep_each_class_trainable(fold_of_group[self.group_numbers])
        used_folds = np.unique(fold_of_image[fold_of_image != NEVER_TESTED])
        return [_split_by(fold_of_image == fold) for fold in used_folds]

    def hold_out(self, share: float) -> Split:
        """Test on about this share of each class, and on at least one group of it."""
        _, starts, ends = self._group_intervals
        is_first_of_class = starts == 0
        is_last_of_class = ends >= 1
        is_within_share = starts + ends < 2 * share  # by the middle of its interval
        is_tested = (is_first_of_class | is_within_share) & ~is_last_of_class

        fold_of_group = np.where(is_tested, 0, NEVER_TESTED)
        fold_of_image = self._keep_each_class_trainable(fold_of_group[self.group_numbers])
        return _split_by(fold_of_image == 0)

    def per_class(self, count: int) -> Split:
        """Train on `count` images of each class, and test on the images of all other groups."""
        # The images are taken a group at a time, so that few groups are lost to the test part.
        shuffled = np.random.default_rng(self.seed).permutation(len(self))
        rank_of_group = self._shuffled_groups.argsort()
        group_ranks = rank_of_group[self.group_numbers[shuffled]]
        by_group = shuffled[np.argsort(group_ranks, kind="stable")]

        ranks, _ = ranks_in_order(self.labels, by_group)
        is_trained = ranks < count
        is_tested = ~np.isin(self.group_numbers, self.group_numbers[is_trained])
        return Split(np.flatnonzero(is_trained), np.flatnonzero(is_tested))

    def testing_only(self, splits: Sequence[Split], is_scored: Array) -> list[Split]:
        """Test only the scored images of each split, and train on those of all other groups."""
        narrowed = []
        for split in splits:
            test = split.test[is_scored[split.test]]
            shares_group = np.isin(self.group_numbers, self.group_numbers[test])
            if len(test):
                narrowed.append(Split(np.flatnonzero(~shares_group), test))
        return narrowed

    def groups_by_size(self) -> list[Array]:
        """Return an array for each size of group. Each row has the indices of one group."""
        by_group = np.argsort(self.group_numbers, kind="stable")
        group_sizes = np.bincount(self.group_numbers)
        sizes = group_sizes[self.group_numbers[by_group]]
        return [by_group[sizes == size].reshape(-1, size) for size in np.unique(sizes)]

    # Samples.

    def shared_sample(self, size: int) -> Array:
        """Draw up to `size` labelled images, which every split uses to weigh the views.

        In a large set, none comes from the default held-out part. So the model that is scored and
        the model of all the images have the same views, and these are computed once.
        """
        indices = np.flatnonzero(self.labels >= 0)
        if len(indices) >= MANY_IMAGES:
            split = self[indices].hold_out(DEFAULT_HOLDOUT)
            indices = indices[split.train]
        return indices[self[indices].validation_sample(size)]

    def validation_sample(self, size: int) -> Array:
        """Draw up to `size` images, evenly by class. Of many classes, only some are taken."""
        if len(self) <= size:
            return np.arange(len(self))

        class_sizes = np.bincount(self.labels)
        classes = np.flatnonzero(class_sizes > 1)  # A class of one image cannot be validated.
        if len(classes) < 2:
            classes = np.flatnonzero(class_sizes)
        max_classes = max(2, size // MIN_PER_CLASS)
        classes = classes[sample(len(classes), max_classes, self.seed)]

        indices = np.flatnonzero(np.isin(self.labels, classes))
        return indices[even_sample(self.labels[indices], size, self.seed)]

    # Dealing out the groups.

    @cached_property
    def _shuffled_groups(self) -> Array:
        return np.random.default_rng(self.seed).permutation(self._group_count)

    @cached_property
    def _group_intervals(self) -> tuple[Array, Array, Array]:
        """Each group's class, and the start and the end of its interval within that class.

        The groups of a class are shuffled and laid end to end from 0 to 1, each with a length in
        proportion to its size. A group that has several classes counts as of the rarest.
        """
        rarest_first = np.lexsort([self.labels, self.groups_per_class[self.labels]])
        _, first_positions, group_sizes = np.unique(
            self.group_numbers[rarest_first], return_index=True, return_counts=True
        )
        classes = self.labels[rarest_first[first_positions]]

        shuffled = self._shuffled_groups
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        class_sizes = np.bincount(classes, weights=group_sizes)
        class_starts = np.cumsum(class_sizes) - class_sizes

        ends = np.empty(len(group_sizes))
        ends[by_class] = np.cumsum(group_sizes[by_class])
        ends -= class_starts[classes]
        starts = ends - group_sizes
        return classes, starts / class_sizes[classes], ends / class_sizes[classes]

    def _keep_each_class_trainable(self, fold_of_image: Array) -> Array:
        """Return each image's fold, after taking out the groups that every fold must train on.

        If all of a class is in one fold, that fold would have none of it to learn from. So the
        group of the class's first image is never tested.
        """
        classes, first_images = np.unique(self.labels, return_index=True)
        first_of_same_class = first_images[classes.searchsorted(self.labels)]
        is_in_other_fold = fold_of_image != fold_of_image[first_of_same_class]
        is_all_in_one_fold = ~np.isin(classes, self.labels[is_in_other_fold])

        untested_groups = self.group_numbers[first_images[is_all_in_one_fold]]
        return np.where(np.isin(self.group_numbers, untested_groups), NEVER_TESTED, fold_of_image)


class BalancedFolds(Folds):
    """Splits whose strata are not classes, but bands of numbers or the like.

    The strata only balance the splits. None needs to be trained on, so every image can be tested.
    """

    @property
    def can_validate(self) -> bool:
        """Whether a group can be left out, with two others to learn from."""
        return self._group_count > 2

    @property
    def testable(self) -> Array:
        return np.ones(len(self), bool)

    def k_fold(self, count: int) -> list[Split]:
        count = min(count, self._group_count)
        if count < 2:
            return []
        return [_split_by(self._group_ranks % count == fold) for fold in range(count)]

    def hold_out(self, share: float) -> Split:
        tested_count = np.clip(round(share * self._group_count), 1, self._group_count - 1)
        evenly_spaced = (np.arange(tested_count) + 0.5) * self._group_count / tested_count
        return _split_by(np.isin(self._group_ranks, evenly_spaced.astype(int)))

    def validation_sample(self, size: int) -> Array:
        return sample(len(self), size, self.seed)

    @cached_property
    def _group_ranks(self) -> Array:
        """For each image, its group's place when the groups are shuffled and sorted by stratum."""
        strata, starts, _ = self._group_intervals
        return np.lexsort([starts, strata]).argsort()[self.group_numbers]


def tested_indices(splits: Sequence[Split]) -> Array:
    """Return the sorted indices of the test images of all these splits."""
    return np.sort(np.concatenate([split.test for split in splits]))


def _split_by(is_tested: Array) -> Split:
    return Split(np.flatnonzero(~is_tested), np.flatnonzero(is_tested))


def class_weights(labels: Array, balance: bool) -> Array:
    """Return a float32 weight for each class: 1, or with `balance` what evens out their sizes."""
    class_sizes = np.bincount(labels)
    if not balance:
        return np.ones(len(class_sizes), np.float32)
    return (class_sizes.mean() / class_sizes).astype(np.float32)
