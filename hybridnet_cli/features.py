"""Rows of features, wherever they are kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from hybridnet_cli.arrays import STEADY_ROWS, Array, Layout, batches, rows_within
from hybridnet_cli.parallel import in_threads
from hybridnet_cli.progress import progress

R = TypeVar("R")

BATCH_BYTES = 2**23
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
    """Features with each copy of an image as a row of its own."""

    whole: Features

    @property
    def layout(self) -> Layout:
        return self.whole.layout.single

    @property
    def each(self) -> int:
        return self.whole.layout.copies

    def __len__(self) -> int:
        return len(self.whole) * self.each

    def of(self, images: Array) -> Array:
        """The rows of these images. Splits are made of images, so no copy crosses over."""
        return np.add.outer(images * self.each, np.arange(self.each)).ravel()

    def read(self, rows: Array) -> Array:
        if self.each == 1:
            return self.whole.read(rows)
        images, places = np.unique(rows // self.each, return_inverse=True)
        return self.whole.read(images).reshape(len(images), self.each, -1)[places, rows % self.each]


def map_rows(
    work: Callable[[Array], R], rows: int | Array, batch: int, task: str
) -> Iterator[tuple[slice, R]]:
    """Call `work` on batches of row numbers, in threads and with progress; yield in order."""
    numbers = np.arange(rows) if isinstance(rows, int) else rows
    places = batches(len(numbers), batch)
    with progress(task, len(numbers)) as advance:
        results = in_threads(lambda place: work(numbers[place]), places)
        for place, result in zip(places, results, strict=True):
            yield place, result
            advance(place.stop - place.start)


def batch_rows(layout: Layout) -> int:
    """A multiple of BUNDLE rows, unless they are huge."""
    rows = rows_within(BATCH_BYTES, layout.row_bytes, 2 * STEADY_ROWS)
    return rows - rows % BUNDLE or rows_within(16 * BATCH_BYTES, layout.row_bytes, BUNDLE)


def collect(read: Callable[[Array], Array], rows: int | Array, batch: int, task: str) -> Array:
    """What `read` gives for all of at least one row, as one array."""
    whole = np.empty(0)
    for place, part in map_rows(read, rows, batch, task):
        if place.start == 0:
            whole = np.empty(
                (rows if isinstance(rows, int) else len(rows), *part.shape[1:]), part.dtype
            )
        whole[place] = part
    return whole
