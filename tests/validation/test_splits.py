"""Splits are stratified, keep groups whole, and leave every class something to train on."""

import numpy as np
import pytest

from hybridnet_cli.validation.splits import Folds


@pytest.mark.parametrize("seed", range(20))
def test_splits_are_disjoint_complete_and_leave_no_class_untrained(seed):
    random = np.random.default_rng(seed)
    class_sizes = random.integers(1, 12, 6)
    labels = random.permutation(np.repeat(np.arange(6), class_sizes))
    folds = Folds(labels, seed=seed)
    for train, test in [folds.hold_out(0.2), *folds.k_fold(5)]:
        assert sorted([*train, *test]) == list(range(len(labels)))
        assert set(labels[train]) == set(labels)
        assert len(test)


@pytest.mark.parametrize("seed", range(40))
def test_no_split_divides_a_group_or_leaves_a_class_untrained(seed):
    random = np.random.default_rng(seed)
    group_count = random.integers(2, 30)
    groups = random.integers(0, group_count, 90)
    # With an odd seed each group has one class. With an even one, groups mix unequal classes.
    classes = groups % 4 if seed % 2 else random.choice(4, 90, p=[0.7, 0.2, 0.07, 0.03])
    _, labels = np.unique(classes, return_inverse=True)

    folds = Folds(labels, groups, seed)
    splits = folds.k_fold(5)
    for train, test in [folds.hold_out(0.3), folds.per_class(3), *splits]:
        assert set(groups[train]).isdisjoint(groups[test])
        assert set(labels[train]) == set(labels)
    tested = [index for split in splits for index in split.test]
    assert len(tested) == len(set(tested))
    assert np.bincount(labels[folds.per_class(3).train]).max() <= 3


def test_grouped_splits_are_stratified():
    groups = np.repeat(np.arange(100), 3)
    labels = (groups < 20).astype(int)
    folds = Folds(labels, groups)
    for split in [folds.hold_out(0.2), *folds.k_fold(5)]:
        assert np.bincount(labels[split.test]).tolist() == [48, 12]


def test_thousands_of_groups_give_even_folds():
    group_sizes = np.random.default_rng(0).integers(1, 4, 3000)
    groups = np.repeat(np.arange(3000), group_sizes)
    labels = np.digitize(groups, [30, 600])
    splits = Folds(labels, groups).k_fold(5)

    counts = np.array([np.bincount(labels[split.test]) for split in splits])
    assert counts.sum() == len(labels)
    assert abs(counts - np.bincount(labels) / 5).max() <= 3

    splits_of_other_seed = Folds(labels, groups, seed=1).k_fold(5)
    assert set(splits[0].test) != set(splits_of_other_seed[0].test)


def test_every_fold_tests_every_class_however_many_folds_are_asked_for():
    groups = np.arange(10).repeat(4)
    labels = groups % 2
    splits = Folds(labels, groups).k_fold(100)
    assert [set(labels[split.test]) for split in splits] == [{0, 1}] * 5


def test_a_sample_of_many_small_classes_keeps_them_whole():
    labels = np.repeat(range(1000), 2)
    indices = Folds(labels).validation_sample(400)
    assert set(np.bincount(labels[indices])) == {0, 2}


def test_a_sample_keeps_all_of_a_rare_class():
    labels = np.repeat([0, 1], [3000, 16])
    indices = Folds(labels).shared_sample(500)
    assert np.bincount(labels[indices]).tolist() == [484, 16]
