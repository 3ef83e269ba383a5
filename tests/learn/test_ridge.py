"""The ridge solver and its held-out scores agree with solving each system directly."""

import numpy as np
import pytest

from hybridnet_cli.learn.ridge import solve
from hybridnet_cli.validation.splits import Folds


def direct_coefficients(gram, penalty, targets):
    """Solve for the dual coefficients. The 1 is the constant feature, whose weight is the bias."""
    return np.linalg.solve(gram + 1 + penalty * np.eye(len(gram)), targets)


def test_the_solution_for_many_images_is_exact():
    features = np.random.default_rng(0).normal(size=(203, 150))
    labels = np.arange(203) % 3
    gram = features @ features.T
    targets = np.eye(3)[labels]
    coefficients, _ = solve(gram, 0.5, targets, Folds(labels))
    np.testing.assert_allclose(coefficients, direct_coefficients(gram, 0.5, targets), atol=1e-9)


@pytest.mark.parametrize("copies", [1, 2])
def test_held_out_scores_equal_really_leaving_each_group_out(copies):
    labels = np.arange(12) % 3
    groups = np.array([5, 5, 5, 1, 2, 2, 7, 8, 8, 1, 9, 5])
    features = np.random.default_rng(0).normal(size=(12 * copies, 30))
    gram = features @ features.T
    targets = np.eye(3)[labels.repeat(copies)]

    _, held_out = solve(gram, 0.7, targets, Folds(labels, groups))
    for image in range(12):
        kept = (groups != groups[image]).repeat(copies)
        coefficients = direct_coefficients(gram[kept][:, kept], 0.7, targets[kept])
        products = gram[image * copies : (image + 1) * copies, kept] + 1
        np.testing.assert_allclose(held_out.scores[image], (products @ coefficients).mean(axis=0))


def test_a_class_of_one_group_is_trained_on_but_never_held_out():
    labels = np.array([0, 0, 0, 1, 1, 2, 2, 2, 3])
    groups = np.array([0, 0, 1, 2, 3, 4, 5, 5, 6])
    features = np.random.default_rng(0).normal(size=(9, 40))
    gram = features @ features.T
    targets = 2 * np.eye(4)[labels] - 1
    expected = []
    for image in range(8):
        kept = groups != groups[image]
        coefficients = direct_coefficients(gram[kept][:, kept], 0.7, targets[kept])
        expected.append((gram[image, kept] + 1) @ coefficients)

    _, held_out = solve(gram, 0.7, targets, Folds(labels, groups))
    assert held_out.indices.tolist() == list(range(8))
    np.testing.assert_allclose(held_out.scores, expected)
