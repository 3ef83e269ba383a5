"""PCA filters and tensor filters, against decompositions of explicit patches."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter
from tensorly.decomposition import partial_tucker

from hybridnet_cli.features.families.hybrid.filters import lomoi, pca_filters, tensor_filters
from hybridnet_cli.features.families.hybrid.network import next_layer_moments


def patches_and_moments(channels, patch):
    noise = np.random.default_rng(0).random((20, channels, 14, 16), np.float32)
    images = gaussian_filter(noise, (0, 0.6, 0.8, 1.1))
    windows = sliding_window_view(images.astype(float), patch, axis=(2, 3))
    patches = windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, channels, *patch)
    return patches, next_layer_moments(images, [[]], patch)


@pytest.mark.parametrize(("channels", "ranks"), [(1, [1, 3, 3]), (3, [3, 3, 3]), (3, [2, 4, 2])])
def test_lomoi_agrees_with_tensorly(channels, ranks):
    patches, moments = patches_and_moments(channels, (5, 7))
    tucker, _ = partial_tucker(patches - patches.mean(0), ranks, [1, 2, 3], tol=1e-10)
    _, wanted_factors = tucker
    factors = lomoi(moments.covariance, moments.shape, ranks)
    for factor, wanted in zip(factors, wanted_factors, strict=True):
        cosines = (factor * wanted).sum(axis=0)
        assert abs(cosines).min() > 0.99999


def test_pca_filters_are_the_singular_vectors_of_centred_patches():
    patches, moments = patches_and_moments(3, (3, 5))
    centred = (patches - patches.mean(axis=(2, 3), keepdims=True)).reshape(len(patches), -1)
    filters = pca_filters(moments, 10).weights.reshape(10, -1)
    wanted = np.linalg.svd(centred, full_matrices=False)[2][:10]
    np.testing.assert_allclose(abs((filters * wanted).sum(axis=1)), 1)
    assert (filters[np.arange(10), abs(filters).argmax(axis=1)] > 0).all()


@pytest.mark.parametrize("count", [8, 10, 25])
def test_tensor_filters_give_centred_responses_in_order_of_energy(count):
    patches, moments = patches_and_moments(1, (5, 5))
    weights, bias = tensor_filters(moments, count)
    responses = np.einsum("nchw,lchw->nl", patches, weights) + bias
    np.testing.assert_allclose(responses.mean(axis=0), 0, atol=1e-12)
    assert (np.diff(responses.var(axis=0)) <= 0).all()
    assert [np.linalg.matrix_rank(planes[0], 1e-9) for planes in weights] == [1] * count
