"""A stratified sample follows the sizes of the classes, and the seed."""

import numpy as np

from hybridnet_cli.runtime.sampling import stratified_sample


def test_a_sample_keeps_proportions_and_rare_classes():
    labels = np.repeat([0, 1, 2], [600, 300, 2])
    indices = stratified_sample(labels, 31, seed=0)
    assert np.bincount(labels[indices]).tolist() == [20, 10, 1]
    assert set(indices) != set(stratified_sample(labels, 31, seed=1))
