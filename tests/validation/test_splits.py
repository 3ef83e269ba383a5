import numpy as np
import pytest

from hybridnet_cli.learn.ridge import solve
from hybridnet_cli.runtime.sampling import stratified_sample
from hybridnet_cli.validation.splits import Folds


@pytest.mark.parametrize("seed", range(20))
def test_splits_are_disjoint_whole_and_leave_no_class_untrained(seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(6), random.integers(1, 12, 6)))
    for train, test in [(folds := Folds(labels, seed=seed)).hold_out(0.2), *folds.k_fold(5)]:
        assert sorted([*train, *test]) == list(range(len(labels)))
        assert set(labels[train]) == set(labels)
        assert len(test)


def test_a_sample_keeps_proportions_and_rare_classes():
    labels = np.repeat([0, 1, 2], [600, 300, 2])
    assert np.bincount(labels[stratified_sample(labels, 31, 0)]).tolist() == [20, 10, 1]
    assert set(stratified_sample(labels, 31, 0)) != set(stratified_sample(labels, 31, 1))


@pytest.mark.parametrize("seed", range(40))
def test_no_split_divides_a_group_or_leaves_a_class_untrained(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(0, random.integers(2, 30), 90)
    labels = groups % 4 if seed % 2 else random.choice(4, 90, p=[0.7, 0.2, 0.07, 0.03])
    folds = Folds(labels := np.unique(labels, return_inverse=True)[1], groups, seed)
    splits = folds.k_fold(5)
    for train, test in [folds.hold_out(0.3), folds.per_class(3), *splits]:
        assert set(groups[train]).isdisjoint(groups[test])
        assert set(labels[train]) == set(labels)
    tested = [row for split in splits for row in split.test]
    assert len(tested) == len(set(tested))
    assert np.bincount(labels[folds.per_class(3).train]).max() <= 3


def test_grouped_splits_are_stratified():
    groups = np.repeat(np.arange(100), 3)
    folds = Folds(labels := (groups < 20).astype(int), groups)
    for _, test in [folds.hold_out(0.2), *folds.k_fold(5)]:
        assert np.bincount(labels[test]).tolist() == [48, 12]


def test_thousands_of_groups_give_even_folds():
    groups = np.repeat(np.arange(3000), np.random.default_rng(0).integers(1, 4, 3000))
    labels = np.digitize(groups, [30, 600])
    splits = Folds(labels, groups).k_fold(5)
    counts = np.array([np.bincount(labels[split.test]) for split in splits])
    assert counts.sum() == len(labels)
    assert abs(counts - np.bincount(labels) / 5).max() <= 3
    assert set(splits[0].test) != set(Folds(labels, groups, seed=1).k_fold(5)[0].test)


def test_every_fold_tests_every_class_however_many_folds_are_asked_for():
    groups = np.arange(10).repeat(4)
    splits = Folds(groups % 2, groups).k_fold(100)
    assert [set(groups[split.test] % 2) for split in splits] == [{0, 1}] * 5


def test_the_ridge_solution_of_many_rows_is_exact():
    rows, labels = np.random.default_rng(0).normal(size=(203, 150)), np.arange(203) % 3
    gram, targets = rows @ rows.T, np.eye(3)[labels]
    wanted = np.linalg.solve(gram + 1 + 0.5 * np.eye(203), targets)
    np.testing.assert_allclose(solve(gram, 0.5, targets, Folds(labels))[0], wanted, atol=1e-9)


@pytest.mark.parametrize("copies", [1, 2])
def test_ridge_scores_equal_really_leaving_each_group_out(copies):
    labels, groups = np.arange(12) % 3, np.array([5, 5, 5, 1, 2, 2, 7, 8, 8, 1, 9, 5])
    rows = np.random.default_rng(0).normal(size=(12 * copies, 30))
    gram, targets = rows @ rows.T, np.eye(3)[labels.repeat(copies)]
    found = solve(gram, 0.7, targets, Folds(labels, groups))[1]
    for image in range(12):
        kept = (groups != groups[image]).repeat(copies)
        dual = np.linalg.solve(gram[kept][:, kept] + 1 + 0.7 * np.eye(kept.sum()), targets[kept])
        own = gram[image * copies : (image + 1) * copies, kept] + 1
        np.testing.assert_allclose(found.scores[image], (own @ dual).mean(axis=0))
