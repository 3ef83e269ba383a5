"""Rows of features, whether they are in a store, in memory or computed on demand."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import BATCH_BYTES, MATMUL_ROWS, Array, batch_size_within

BUNDLE = 16  # The kernels take up to this many images for the price of one.


class Features(Protocol):
    @property
    def layout(self) -> Layout: ...

    def __len__(self) -> int: ...

    def read(self, rows: Array) -> Array:
        """These rows, as an array len(rows)×D. Several threads may call this at once."""


@dataclass(frozen=True)
class ArrayFeatures:
    array: Array
    layout: Layout

    def __len__(self) -> int:
        return len(self.array)

    def read(self, rows: Array) -> Array:
        return self.array[rows]


@dataclass(frozen=True)
class Copies:
    """Features in which each augmented copy of an image is a row of its own."""

    whole: Features

    @property
    def layout(self) -> Layout:
        return self.whole.layout.single

    @property
    def per_image(self) -> int:
        return self.whole.layout.copies

    def __len__(self) -> int:
        return len(self.whole) * self.per_image

    def indices_of(self, images: Array) -> Array:
        """The rows of these images. A split divides images, so their copies stay together."""
        return indices_of_copies(images, self.per_image)

    def read(self, rows: Array) -> Array:
        if self.per_image == 1:
            return self.whole.read(rows)
        images, places = np.unique(rows // self.per_image, return_inverse=True)
        by_copy = self.whole.read(images).reshape(len(images), self.per_image, -1)
        return by_copy[places, rows % self.per_image]


def indices_of_copies(images: Array, copies: int) -> Array:
    """The rows of these images, where each image has `copies` consecutive rows."""
    return np.add.outer(images * copies, np.arange(copies)).ravel()


def mean_over_copies(scores: Array, images: int) -> Array:
    """images × classes, from the scores of each image's consecutive copies."""
    return scores.reshape(images, -1, scores.shape[1]).mean(axis=1)


def batch_size_for(layout: Layout) -> int:
    """How many rows to handle at once: a multiple of BUNDLE, unless they are huge."""
    rows = batch_size_within(BATCH_BYTES, layout.row_bytes, 2 * MATMUL_ROWS)
    return rows - rows % BUNDLE or batch_size_within(16 * BATCH_BYTES, layout.row_bytes, BUNDLE)


@dataclass(frozen=True)
class Subset:
    """Some of the rows of other features."""

    whole: Features
    rows: Array

    @property
    def layout(self) -> Layout:
        return self.whole.layout

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, rows: Array) -> Array:
        return self.whole.read(self.rows[rows])
