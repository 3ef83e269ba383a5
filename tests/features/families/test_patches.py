"""The patch view joins a network as a third view, and ignores the exposure of an image."""

import numpy as np

from hybridnet_cli import HybridNet
from tests.support import SMALL, sample_images, stripes


def test_atoms_add_a_third_view():
    images, _ = stripes(7, (20, 22))
    network = HybridNet(**SMALL).fit_transform(images)
    patch_view = HybridNet(**SMALL, net="patches", atoms=20).fit_transform(images)
    both = HybridNet(**SMALL, atoms=20).fit_transform(images)
    np.testing.assert_array_equal(both, np.hstack([network, patch_view]))


def test_the_patch_view_ignores_gain_and_offset_and_batches():
    images = sample_images("test")[0][::5] / 255
    model = HybridNet(net="patches", atoms=32, normalize=False).fit(images)
    counts = model.transform(images)
    assert counts.max(axis=1).tolist() == [255] * 30

    counts_of_faded = model.transform(images * 0.5 + 0.2)
    assert abs(counts_of_faded - counts.astype(int)).max() <= 1
    np.testing.assert_array_equal(model.transform(images[7:8]), counts[7:8])
    assert not model.transform(np.zeros((1, 28, 28))).any()
