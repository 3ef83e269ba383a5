import numpy as np

from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.request import Request
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.settings.sources import SourceSettings


def opened(paths, **settings):
    return open_images(paths, Request(SourceSettings(**settings)), 0)


def pixels(images, **settings):
    """As the network sees them, but N×H×W×C."""
    return images.load_all(images.preprocessing(ImageSettings(**settings))).transpose(0, 2, 3, 1)


def assert_reads(paths, images, labels, /, **settings):
    found = opened(paths, **settings)
    wanted = images if images.ndim == 4 else images[..., None]
    np.testing.assert_array_equal(pixels(found), wanted / np.float32(255))
    assert found.labels.tolist() == (
        [""] * len(images) if labels is None else list(map(str, labels))
    )
