"""Ways to open a source and to check what was read, for the tests of `data`."""

import numpy as np

from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.request import Request
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.settings.sources import SourceSettings


def opened(paths, **settings):
    """Open these paths as a data set, with the settings of a source."""
    return open_images(paths, Request(SourceSettings(**settings)), seed=0)


def pixels(images, **settings):
    """Return the images as a network sees them, but as N×H×W×C."""
    preprocessing = images.preprocessing(ImageSettings(**settings))
    return images.load_all(preprocessing).transpose(0, 2, 3, 1)


def assert_reads(paths, images, labels, /, **settings):
    """Check that the paths give these uint8 images, with these labels or else with none."""
    dataset = opened(paths, **settings)
    expected_images = images if images.ndim == 4 else images[..., None]
    np.testing.assert_array_equal(pixels(dataset), expected_images / np.float32(255))

    expected_labels = [""] * len(images) if labels is None else [str(label) for label in labels]
    assert dataset.labels.tolist() == expected_labels
