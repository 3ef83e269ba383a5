"""Feature vectors are read in one way, whether they are in a store, in memory or yet to compute."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import BATCH_BYTES, MATMUL_ROWS, Array, batch_size_within

BUNDLE = 16  # The kernels take up to this many images in the time that they take for one.


class Features(Protocol):
    """A numbered set of feature vectors, which all have one layout."""

    @property
    def layout(self) -> Layout:
        """How the views and the augmented copies lie in each vector."""

    def __len__(self) -> int: ...

    def read(self, indices: Array) -> Array:
        """Return the vectors with these indices, as N×D. Several threads may call this at once."""


@dataclass(frozen=True)
class ArrayFeatures:
    """Feature vectors that are the rows of an array."""

    array: Array
    layout: Layout

    def __len__(self) -> int:
        return len(self.array)

    def read(self, indices: Array) -> Array:
        return self.array[indices]


@dataclass(frozen=True)
class Subset:
    """Some of the vectors of other features."""

    source: Features
    indices: Array  # within the source

    @property
    def layout(self) -> Layout:
        return self.source.layout

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, indices: Array) -> Array:
        return self.source.read(self.indices[indices])


@dataclass(frozen=True)
class Copies:
    """Features in which each augmented copy of an image is a vector of its own."""

    source: Features  # with one vector for each image, in which its copies lie side by side

    @property
    def layout(self) -> Layout:
        return self.source.layout.single

    @property
    def per_image(self) -> int:
        """The number of copies of each image."""
        return self.source.layout.copies

    def __len__(self) -> int:
        return len(self.source) * self.per_image

    def indices_of(self, images: Array) -> Array:
        """Return the indices of all the copies of these images, which a split keeps together."""
        return indices_of_copies(images, self.per_image)

    def read(self, indices: Array) -> Array:
        if self.per_image == 1:
            return self.source.read(indices)
        image_indices, copy_numbers = np.divmod(indices, self.per_image)
        distinct_images, positions = np.unique(image_indices, return_inverse=True)
        features = self.source.read(distinct_images)
        by_copy = features.reshape(len(distinct_images), self.per_image, -1)
        return by_copy[positions, copy_numbers]


def indices_of_copies(images: Array, copies: int) -> Array:
    """Return the indices of these images' vectors, where each has `copies` consecutive ones."""
    return np.add.outer(images * copies, np.arange(copies)).ravel()


def mean_over_copies(scores: Array, images: int) -> Array:
    """Average the scores of each image's consecutive copies, to give images × outputs."""
    return scores.reshape(images, -1, scores.shape[1]).mean(axis=1)


def batch_size_for(layout: Layout) -> int:
    """Return how many vectors to handle at once: a multiple of BUNDLE, unless they are huge."""
    size = batch_size_within(BATCH_BYTES, layout.row_bytes, 2 * MATMUL_ROWS)
    if size >= BUNDLE:
        return size - size % BUNDLE
    # A whole bundle is so much quicker that it is worth far more memory.
    return batch_size_within(16 * BATCH_BYTES, layout.row_bytes, BUNDLE)
