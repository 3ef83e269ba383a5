"""--smooth widens the filters, which has the effect of averaging their maps."""

import numpy as np
from scipy.ndimage import uniform_filter

from hybridnet_cli.features.families.hybrid.network import smooth_filters
from hybridnet_cli.kernels.reference import convolve


def test_smoothing_is_a_mean_over_the_maps():
    random = np.random.default_rng(0)
    image = random.random((1, 2, 12, 12))
    weights = random.random((3, 2, 3, 5))
    expected = uniform_filter(convolve(image, weights, np.ones(3)), 3, axes=(2, 3))
    actual = convolve(image, smooth_filters(weights, 3), np.ones(3))
    np.testing.assert_allclose(actual[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1])
