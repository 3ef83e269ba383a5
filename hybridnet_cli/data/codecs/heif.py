"""This decoder reads HEIC files, as phones write them."""

from io import BytesIO

import numpy as np

from hybridnet_cli.data.codecs.checks import require_pixel_limit
from hybridnet_cli.data.codecs.planes import composite_on_white
from hybridnet_cli.errors import require_extra
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.fields import Size


def decode(name: str, content: bytes, size: Size, max_pixels: int, plane: str) -> Array:
    """Decode the primary image to H×W×C, at its full bit depth. libheif turns it upright."""
    require_extra("heic", f"{name}: HEIC")
    from pillow_heif import open_heif

    file = open_heif(BytesIO(content), convert_hdr_to_8bit=False)
    width, height = file.size
    require_pixel_limit(name, (height, width), max_pixels)
    if len(file) > 1:
        note("some files have several images, and only the primary one is read", name)

    samples = np.atleast_3d(np.array(file))
    samples = samples[:, : file.size[0]]  # Rows may be padded beyond the decoded image's width.
    if file.has_alpha:
        return composite_on_white(samples[..., :-1], samples[..., -1:], file.premultiplied_alpha)
    return samples
