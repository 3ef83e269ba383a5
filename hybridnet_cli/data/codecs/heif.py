"""HEIC, as phones write it."""

from io import BytesIO

import numpy as np

from hybridnet_cli.data.codecs.checks import require_pixels
from hybridnet_cli.data.codecs.planes import on_white
from hybridnet_cli.errors import require_extra
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.fields import Size


def decode(name: str, content: bytes, size: Size, most_pixels: int, plane: str) -> Array:
    """The primary image, H×W×C, at its full depth. libheif turns it upright."""
    require_extra("heic", f"{name}: HEIC")
    from pillow_heif import open_heif

    file = open_heif(BytesIO(content), convert_hdr_to_8bit=False)
    require_pixels(name, file.size[::-1], most_pixels)
    if len(file) > 1:
        note("some files have several images, and only the primary one is read", name)
    samples = np.atleast_3d(np.array(file))[:, : file.size[0]]
    if file.has_alpha:
        return on_white(samples[..., :-1], samples[..., -1:], file.premultiplied_alpha)
    return samples
