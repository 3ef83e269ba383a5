"""The covariance and colour views, and the pooling that they share with the backbones."""

from itertools import product

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import hybridnet_cli as api
from hybridnet_cli.features.families.maps import cell_masks, root_of_covariance
from tests.support import write_npz

RANDOM = np.random.default_rng(0)
IMAGES = gaussian_filter(RANDOM.random((6, 24, 24, 3), "f4"), (0, 1, 1, 0))


@pytest.mark.parametrize(("positions", "channels"), [(200, 12), (8, 30)])
def test_the_root_is_that_of_the_covariance(positions, channels):
    samples = np.random.default_rng(0).normal(1, 1, (1, positions, channels)).astype("f4")
    covariance = np.cov(samples[0].T)
    values, axes = np.linalg.eigh(covariance / np.trace(covariance))
    exact = axes * np.sqrt(values.clip(0)) @ axes.T
    assert np.linalg.norm(root_of_covariance(samples)[0] - exact) < 0.04


@pytest.mark.parametrize("cells", ["whole", "quarters", "grid", "rings"])
def test_cells_cover_any_map_and_none_is_empty(cells):
    for size in product(range(1, 7), repeat=2):
        masks = cell_masks(cells, size)
        assert masks.any(axis=0).all()
        assert masks.any(axis=(1, 2)).all()


@pytest.mark.parametrize(("turns", "ignored"), [(4, True), (1, False)])
def test_a_view_over_four_turns_ignores_them(turns, ignored):
    net = api.HybridNet(branch=f"net=covariance:cells=rings:turns={turns}").fit(IMAGES)
    cosines = (net.transform(IMAGES) * net.transform(np.rot90(IMAGES, 1, (1, 2)))).sum(axis=1)
    if ignored:
        assert cosines.min() > 0.999
    else:
        assert cosines.max() < 0.95


def test_weighing_the_views_separates_classes_that_differ_in_colour_alone():
    labels = np.repeat(range(3), 12)
    fields = gaussian_filter(np.random.default_rng(1).random((36, 20, 20, 1)), (0, 1, 1, 0))
    noise = np.random.default_rng(2).normal(0, 0.3, (36, 20, 20, 3))
    images = fields + noise + 0.1 * np.eye(3)[labels, None, None]
    source = write_npz("tints.npz", images.astype("f4"), labels)
    assert api.run(source, train_per_class=3)["accuracy"] == 1
    assert api.run(source, train_per_class=3, effort=0)["accuracy"] < 0.9


@pytest.mark.parametrize("net", ["covariance", "colour"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 40, 3), (9, 9, 5)])
def test_flat_tiny_and_many_banded_images(net, shape):
    images = np.random.default_rng(0).random((4, *shape), "f4")
    images[0] = 0
    images[1] = 0.5
    assert np.isfinite(api.HybridNet(net=net).fit_transform(images)).all()
