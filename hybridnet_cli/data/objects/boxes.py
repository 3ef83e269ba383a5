"""Upright boxes in one image, each with a label."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size


@dataclass(frozen=True)
class Boxes:
    """The boxes of one image. The image's top left corner is at 0, 0."""

    corners: Array  # N×4 floats: left, top, right and bottom
    labels: Array  # N str objects, which are empty where the class is not known

    @classmethod
    def of(cls, corners: Iterable[Sequence[float]], labels: Iterable[str] | None = None) -> Self:
        """Make boxes from lists."""
        array = np.array(list(corners), float).reshape(-1, 4)
        names = [""] * len(array) if labels is None else list(labels)
        return cls(array, np.array(names, object))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the boxes of several sets into one."""
        corners = np.concatenate([part.corners for part in parts])
        return cls(corners, np.concatenate([part.labels for part in parts]))

    @classmethod
    def tiles(cls, size: Size, side: int) -> Self:
        """Cover an image with squares, row by row. The last of a row or column is moved inwards."""
        tops, lefts = (
            np.minimum(np.arange(0, length, side), max(0, length - side)) for length in size
        )
        squares = [(left, top, left + side, top + side) for top in tops for left in lefts]
        return cls.of(squares).within(size)

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, indices: Array | slice) -> Self:
        return type(self)(self.corners[indices], self.labels[indices])

    @property
    def centres(self) -> Array:
        """The x and y of each box's centre."""
        return (self.corners[:, :2] + self.corners[:, 2:]) / 2

    @property
    def sides(self) -> Array:
        """The width and the height of each box."""
        return self.corners[:, 2:] - self.corners[:, :2]

    def moved(self, factors: Array | float = 1, offsets: Array | float = 0) -> Self:
        """Multiply every x and y by a factor, and then add an offset."""
        points = self.corners.reshape(-1, 2, 2) * factors + offsets
        return type(self)(np.sort(points, axis=1).reshape(-1, 4), self.labels)

    def within(self, size: Size) -> Self:
        """Cut off whatever lies outside an image of this height and width."""
        height, width = size
        return type(self)(self.corners.clip(0, [width, height] * 2), self.labels)

    def upright(self, orientation: int, size: Size) -> Self:
        """Turn boxes as `apply_orientation` turns their image, which then has this size."""
        boxes = self
        if orientation in (5, 6, 7, 8):
            boxes = type(self)(self.corners[:, [1, 0, 3, 2]], self.labels)
        flips = np.array([orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)])
        return boxes.moved(1 - 2 * flips, flips * size[::-1])

    def contain(self, point: Array) -> Array:
        """Tell, for each box, whether the point x, y lies in it."""
        return np.all((self.corners[:, :2] <= point) & (point <= self.corners[:, 2:]), axis=1)

    def in_whole_pixels(self) -> Array:
        """Return x, y, width and height as whole numbers, N×4. A box has at least one pixel."""
        ends = np.ceil(self.corners[:, 2:] - 0.5).clip(1)
        starts = np.minimum(np.floor(self.corners[:, :2] + 0.5), ends - 1)
        return np.hstack([starts, ends - starts]).astype(int)
