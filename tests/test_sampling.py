import numpy as np
import pytest

from hybridnet_cli.sampling import folds, hold_out, stratified_sample


@pytest.mark.parametrize("seed", range(20))
def test_splits_are_disjoint_whole_and_leave_no_class_untrained(seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(6), random.integers(1, 12, 6)))
    for train, test in [hold_out(labels, 0.2, seed), *folds(labels, 5, seed)]:
        assert sorted([*train, *test]) == list(range(len(labels)))
        assert set(labels[train]) == set(labels)
        assert len(test)


def test_a_sample_keeps_proportions_and_rare_classes():
    labels = np.repeat([0, 1, 2], [600, 300, 2])
    assert np.bincount(labels[stratified_sample(labels, 31, 0)]).tolist() == [20, 10, 1]
    assert set(stratified_sample(labels, 31, 0)) != set(stratified_sample(labels, 31, 1))
