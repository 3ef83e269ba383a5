"""A thumbnail is a small gray copy of an image, by which copies and retakes are found."""

import numpy as np

from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.runtime.arrays import Array

# Larger thumbnails show finer detail, and take more time and memory. Stores keep this size.
THUMBNAIL_SIDE = 48
THUMBNAIL_PREPROCESSING = Preprocessing((THUMBNAIL_SIDE, THUMBNAIL_SIDE), 1, "stretch")
# The thumbnails of a set with fewer images are kept, in memory and in its store. For a larger one
# that would take much room, and slow down `extract`.
MAX_KEPT_THUMBNAILS = 4000


def as_thumbnails(images: Array) -> Array:
    """Stretch the range of each gray image of N×1×H×W to 8 bits, and return them as N×H×W."""
    gray = images[:, 0] - images.min(axis=(2, 3))[..., None]
    gray /= gray.max(axis=(1, 2), keepdims=True).clip(1e-30)
    return np.rint(255 * gray).astype(np.uint8)
