"""Resizing by matrices agrees with Pillow."""

import numpy as np
import pytest
from PIL import Image

from hybridnet_cli.data.resampling import resampled
from tests.support import stripes


@pytest.mark.parametrize(("height", "width"), [(9, 11), (30, 40)])
def test_resampling_agrees_with_pillow_away_from_the_edges(height, width):
    images, _ = stripes(7, (20, 22))
    image = images[0].astype("f4")
    expected = np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
    actual = resampled(image[None, None], (height, width))[0, 0]
    np.testing.assert_allclose(actual[1:-1, 1:-1], expected[1:-1, 1:-1], rtol=1e-5)
