"""A signature is a short vector by which an image is known again after it has been saved anew.

It is a random projection of a tiny gray thumbnail, so compression, a change of format and resizing
hardly move it. It has too few values to give the picture back.
"""

from functools import cache
from hashlib import shake_128

import numpy as np

from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.thumbnails import THUMBNAIL_SIDE
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import collect

# Models keep signatures, so these two must never change.
SIDE = 16
LENGTH = 64
# A copy is at most this far from its original, where unrelated images are about 1.4 apart.
MAX_DISTANCE = 0.2
# It is also this much nearer to it than to any other training image. A higher ratio finds copies of
# poorer quality, and takes more parts that merely look alike for copies.
MAX_DISTANCE_RATIO = 0.25
BATCH = 128  # images


def signatures_of(samples: Samples) -> Array:
    """Return the signatures of images whose thumbnails are known, as float16 N×LENGTH."""
    return collect(lambda batch: _sign(samples[batch].thumbnails()), len(samples), BATCH, "signing")


def _sign(thumbnails: Array) -> Array:
    factor = THUMBNAIL_SIDE // SIDE
    small = thumbnails.reshape(-1, SIDE, factor, SIDE, factor).mean(axis=(2, 4))
    vectors = small.reshape(len(small), -1)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    return (vectors @ _projection()).astype(np.float16)


@cache
def _projection() -> Array:
    """Return a fixed matrix of pseudo-random signs, which keeps distances about the same."""
    random_bytes = shake_128(b"signature").digest(SIDE * SIDE * LENGTH // 8)
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8))
    return (2.0 * bits.reshape(-1, LENGTH) - 1) / LENGTH**0.5


def are_copies(signatures: Array, originals: Array) -> Array:
    """Tell, for each signature, whether its image is a copy of one of the originals."""
    distinct = np.unique(originals.astype(np.float32), axis=0)
    squared_lengths = np.square(distinct).sum(axis=1)

    def check(batch: Array) -> Array:
        queries = signatures[batch].astype(np.float32)
        rankings = squared_lengths - 2 * queries @ distinct.T  # the distances, but for a constant
        distances = []
        for _ in range(2):
            nearest = rankings.argmin(axis=1)
            distances.append(np.linalg.norm(queries - distinct[nearest], axis=1))
            rankings[range(len(batch)), nearest] = np.inf
        first, second = distances
        has_content = queries.any(axis=1)  # all blank images have the same signature
        return has_content & (first < MAX_DISTANCE) & (first < MAX_DISTANCE_RATIO * second)

    return collect(check, len(signatures), BATCH, "looking for copies")
