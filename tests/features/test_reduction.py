"""The principal axes of a reduction are those that scikit-learn finds."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from hybridnet_cli.features.reduction import principal_axes


def centred_vectors(deviations):
    """Return vectors that vary by these deviations along orthogonal directions, and no others."""
    count, width = 300, 120
    random = np.random.default_rng(0)
    directions, _ = np.linalg.qr(random.normal(size=(width, len(deviations))))
    vectors = (random.normal(size=(count, len(deviations))) * deviations) @ directions.T
    return (vectors - vectors.mean(axis=0)).astype(np.float32)


def test_the_axes_are_those_of_scikit_learn():
    vectors = centred_vectors(deviations=1 / np.arange(1, 121))
    axes = principal_axes(vectors, 10, np.random.default_rng(0))
    _, _, expected = randomized_svd(vectors, 10, random_state=0)

    cosines = expected @ axes
    np.testing.assert_allclose(abs(cosines), np.eye(10), atol=0.01)  # An axis may be reversed.


def test_axes_along_which_nothing_varies_are_left_out():
    vectors = centred_vectors(deviations=[3, 2, 1])
    assert principal_axes(vectors, 10, np.random.default_rng(0)).shape == (120, 3)
