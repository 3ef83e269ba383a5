"""PCANet, TFNet and HybridNet, held to their definitions."""

from itertools import product

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA

from hybridnet_cli import HybridNet, SettingsError
from hybridnet_cli.features.families.pooling import Pooling, stride
from hybridnet_cli.kernels import reference
from hybridnet_cli.settings.network import NetworkSettings
from tests.support import SMALL, sample_images, stripes


@pytest.mark.parametrize(
    ("preset", "features"), [("digits", 165_888), ("faces", 373_248), ("cifar10", 290_304)]
)
def test_presets_have_the_papers_sizes(preset, features):
    counts = HybridNet(preset, reduce=0, normalize=False).fit_transform(stripes(1)[0])
    assert (counts.shape, counts.dtype) == ((3, features), np.uint8)


@pytest.mark.parametrize(
    ("net", "num_filters", "patch", "colours"),
    [("hybrid", "2,3,4", "3x5,3,4", 3), ("pcanet", "5", "5", 1), ("tfnet", "3,9", "3", 1)],
)
def test_any_depth_and_shape_follows_the_definition(net, num_filters, patch, colours):
    images = np.random.default_rng(0).random((4, 11, 17, colours), np.float32)
    settings = dict(net=net, num_filters=num_filters, patch=patch, block="5x8", overlap=0)
    model = HybridNet(**settings, normalize=False).fit(images)
    [network] = model._extractor.blend.families

    wanted = []
    for image in images.transpose(0, 3, 1, 2):
        for layers in network.banks.values():
            maps = image[None]
            for weights, bias in layers[:-1]:
                maps = reference.convolve(maps, weights, bias).reshape(-1, 1, 11, 17)
            weights, bias = layers[-1]
            codes = reference.convolve_and_hash(maps, weights, bias, np.zeros(len(maps)))
            for y, x in product((0, 5), (0, 8)):
                for block in codes[:, y : y + 5, x : x + 8]:
                    wanted.append(np.bincount(block.ravel(), minlength=2 ** len(bias)))
    wanted = np.concatenate(wanted)
    assert abs(model.transform(images).ravel() - wanted).sum() <= 0.001 * wanted.sum()


@pytest.mark.parametrize(
    ("block", "overlap", "wanted"), [(7, 0.5, 4), (8, 0.5, 4), (7, 0, 7), (5, 0.9, 1), (15, 0.9, 2)]
)
def test_strides_round_halves_up(block, overlap, wanted):
    assert stride(block, overlap) == wanted


def test_pyramid_cells():
    pooling = Pooling.over((32, 32), NetworkSettings(block=8, pyramid="4,2,1"))
    assert pooling.cell_count == 21
    assert pooling.cells[:7].T.tolist() == [[0, 0, 1, 1, 2, 2, 3], [16] * 4 + [17] * 3, [20] * 7]


@pytest.mark.parametrize("scale", [1e-3, 1, 255])
def test_flat_regions_set_no_bits(scale):
    model = HybridNet(net="pcanet", patch=7, block=12, overlap=0, size=36, normalize=False)
    model.fit(sample_images("test")[0] / 255 * scale)
    flat = np.linspace(0.1, 1, 8)[:, None, None] * np.full((36, 36), scale)
    centre = model.transform(flat).reshape(8, 9, 8, 256)[:, 4]
    assert (centre[..., 0] == 144).all()


@pytest.mark.parametrize("reduce", [0, 5])
def test_features_do_not_depend_on_threads_or_batches(reduce):
    images = sample_images("test")[0]
    model = HybridNet(threads=1, reduce=reduce).fit(images)
    threaded = clone(model).set_params(threads=3).fit_transform(images)
    parts = [model.transform(part) for part in np.split(images, [1, 8, 77])]
    np.testing.assert_array_equal(np.concatenate(parts), threaded)


def test_normalising_takes_roots_and_gives_each_view_unit_length():
    images = stripes()[0]
    counts = HybridNet(**SMALL, pyramid="2,1", normalize=False).fit_transform(images)
    features = HybridNet(**SMALL, pyramid="2,1").fit_transform(images)
    assert features.dtype == np.float32
    views = counts.reshape(len(images), 2, -1)
    fractions = views / views.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(features.reshape(views.shape) ** 2, fractions, rtol=1e-5)


def test_large_blocks_do_not_overflow():
    counts = HybridNet(block=20, normalize=False).fit_transform(np.zeros((2, 20, 20)))
    assert (counts.dtype, counts.max()) == (np.uint16, 400)


def test_reduction_keeps_what_pca_keeps():
    images, _ = sample_images("train")
    settings = dict(num_filters="4,6", block=14, overlap=0)
    cells = HybridNet(**settings).fit_transform(images).reshape(len(images), 8, -1)
    reduced = HybridNet(**settings, reduce=10).fit_transform(images).reshape(len(images), 8, 10)
    np.testing.assert_allclose(reduced.mean(axis=0), 0, atol=1e-6)
    for cell in range(8):
        wanted = PCA(10, svd_solver="full").fit(cells[:, cell]).explained_variance_
        np.testing.assert_allclose(reduced[:, cell].var(axis=0, ddof=1), wanted, rtol=0.02)


def test_few_images_give_fewer_components():
    assert HybridNet(**SMALL, reduce=100).fit_transform(stripes(2)[0]).shape == (6, 2 * 9 * 5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(patch=13), "patch of 13x13 is larger than the 12x12 images"),
        (dict(block="4x13"), "block of 4x13 is larger"),
        (dict(num_filters="9,8", patch=3), "9 filters, but a 3x3 patch allows 8"),
        (dict(num_filters="4,4,4", patch="3,3"), "one entry for each layer"),
        (dict(num_filters="4,17", patch=5), "16 at most"),
        (dict(overlap=1), "--overlap must be"),
        (dict(preset="nope"), "--preset must be one of digits"),
    ],
)
def test_impossible_settings(settings, message):
    with pytest.raises(SettingsError, match=message):
        HybridNet(**settings).fit(stripes()[0])
