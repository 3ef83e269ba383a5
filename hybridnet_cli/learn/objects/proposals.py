"""Proposing boxes: the peaks of a map that is high at the centres of objects.

The map and the boxes come from one network, as in CenterNet (Zhou, Wang and Krähenbühl, 2019).
"""

from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.features.dense import CELL, DenseFeatures, describe_points, reach
from hybridnet_cli.learn.objects.network import BOX_OUTPUTS, Network
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.tasks.calibration import sigmoid

# Images are resized so that the smallest class is typically this many pixels across. A larger side
# shows more detail, and takes longer.
OBJECT_SIDE = 24
MAX_ENLARGEMENT = 2
# There are enough levels for the largest class to be at most this many pixels across at the last.
SIDE_AT_LAST_LEVEL = 16
MIN_LEVELS = 3
MAX_LEVELS = 6
BLOCK_SIDE = 640  # A larger image is searched in blocks of up to this side, once it is resized.

# The map is a Gaussian around each centre. Its deviation is this share of the box's side.
PEAK_WIDTH = 1 / 6
MIN_PEAK = 0.05  # A lower peak is not proposed.
MIN_SEPARATION = 0.45  # between two centres, as a share of the smaller box's side
# The outputs for a box are multiplied by these, so that they vary about as much as the others.
OFFSET_GAIN = 3
SIZE_GAIN = 2


class Block(NamedTuple):
    """A part of an image that is searched at once."""

    core: Boxes  # the one box within which it finds centres
    window: Boxes  # the core and its surroundings
    size: Size  # of the window, once it is resized

    def read(self, image: WholeImage, channels: int) -> Array:
        """Return the resized window, as C×H×W."""
        return image.stretched(self.window, self.size, channels)[0]

    @property
    def _factors(self) -> Array:
        return self.size[::-1] / self.window.sides[0]

    def from_image(self, boxes: Boxes) -> Boxes:
        """Turn boxes in the image's pixels into those of the resized window."""
        return boxes.moved(self._factors, -self.window.corners[0, :2] * self._factors)

    def to_image(self, boxes: Boxes) -> Boxes:
        """Undo `from_image`."""
        return boxes.moved(1 / self._factors, self.window.corners[0, :2])


@dataclass(frozen=True)
class Geometry:
    """The scales at which images are searched. They follow from the sizes of the objects."""

    typical_sides: Array  # of each class, in the original pixels

    @classmethod
    def of(cls, boxes: Boxes, classes: list[str]) -> Self:
        """Measure the training boxes."""
        sides = np.sqrt(boxes.sides.prod(axis=1))
        return cls(np.array([np.median(sides[boxes.labels == name]) for name in classes]))

    @property
    def scale(self) -> float:
        """The factor by which each side of an image is multiplied."""
        return float(min(MAX_ENLARGEMENT, OBJECT_SIDE / self.typical_sides.min()))

    @property
    def level_count(self) -> int:
        """How many levels the dense features have."""
        halvings = np.log2(self.typical_sides.max() * self.scale / SIDE_AT_LAST_LEVEL)
        return int(np.clip(ceil(halvings) + 1, MIN_LEVELS, MAX_LEVELS))

    def blocks(self, size: Size) -> list[Block]:
        """Divide an image of this size into blocks."""
        margin = ceil(reach(self.level_count) / self.scale)
        counts = [ceil(length * self.scale / BLOCK_SIDE) for length in size]
        rows, columns = (
            pairwise(np.linspace(0, length, count + 1).round())
            for length, count in zip(size, counts, strict=True)
        )
        blocks = []
        for (top, bottom), (left, right) in product(rows, columns):
            core = Boxes.of([(left, top, right, bottom)])
            window = Boxes.of(core.corners + np.array([-1, -1, 1, 1]) * margin).within(size)
            width, height = (window.sides[0] * self.scale).round().clip(1).astype(int).tolist()
            blocks.append(Block(core, window, (height, width)))
        return blocks

    def targets(self, points: Array, boxes: Boxes, class_indices: Array) -> Array:
        """Return the outputs that a network should give at some points of a resized window."""
        targets = np.zeros((len(points), len(self.typical_sides) + BOX_OUTPUTS), np.float32)
        highest = np.zeros(len(points))
        typical_sides = self.scale * self.typical_sides[class_indices]
        for index, (centre, sides) in enumerate(zip(boxes.centres, boxes.sides, strict=True)):
            offsets = centre - points
            nearness = np.exp(-np.square(offsets / peak_deviations(sides)).sum(axis=1) / 2)
            column = class_indices[index]
            targets[:, column] = np.maximum(targets[:, column], nearness)

            is_nearest = nearness > highest
            highest[is_nearest] = nearness[is_nearest]
            targets[is_nearest, -4:-2] = OFFSET_GAIN * offsets[is_nearest] / typical_sides[index]
            targets[is_nearest, -2:] = SIZE_GAIN * np.log(sides / typical_sides[index])
        return targets

    def boxes(self, points: Array, outputs: Array) -> Boxes:
        """Return the boxes that a network's outputs at some points stand for."""
        typical_sides = self.scale * self.typical_sides[outputs[:, :-4].argmax(axis=1), None]
        centres = points + typical_sides * outputs[:, -4:-2] / OFFSET_GAIN
        sides = typical_sides * np.exp((outputs[:, -2:] / SIZE_GAIN).clip(-3, 3))
        return Boxes.of(np.hstack([centres - sides / 2, centres + sides / 2]))


def peak_deviations(sides: Array) -> Array:
    """Return the deviations of the Gaussians of boxes with these sides."""
    return np.maximum(PEAK_WIDTH * sides, CELL / 2)


class Proposals(NamedTuple):
    """The boxes of one image that may hold an object, the strongest first."""

    boxes: Boxes
    strengths: Array  # from 0 to 1


@dataclass(frozen=True)
class Proposer:
    """Finds the places of objects, whatever their class."""

    geometry: Geometry
    features: DenseFeatures
    network: Network

    def propose(self, image: WholeImage) -> Proposals:
        """Search an image, a block at a time."""
        blocks = self.geometry.blocks(image.size)
        parts = list(in_threads(lambda block: self._in_block(image, block), blocks))
        strengths = np.concatenate([part.strengths for part in parts])
        boxes = Boxes.of(np.concatenate([part.boxes.corners for part in parts])).within(image.size)

        order = np.argsort(-strengths, kind="stable")
        order = order[(boxes.sides[order] >= 1).all(axis=1)]
        order = order[_without_repeats(boxes[order])]
        return Proposals(boxes[order], strengths[order])

    def _in_block(self, image: WholeImage, block: Block) -> Proposals:
        from scipy.ndimage import maximum_filter

        maps = self.features.maps(block.read(image, self.features.channels))
        height, width = block.size
        down, across = np.mgrid[:height:CELL, :width:CELL] + CELL / 2
        points = np.column_stack([across.ravel(), down.ravel()])
        outputs = np.vstack(
            [
                self.network.outputs(describe_points(maps, points[batch]))
                for batch in batches(len(points), 1024)
            ]
        )

        heights = sigmoid(outputs[:, :-BOX_OUTPUTS]).sum(axis=1)
        is_peak = heights == maximum_filter(heights.reshape(down.shape), 3).ravel()
        # Neighbouring blocks overlap a little, so that no peak is lost between them.
        core = block.from_image(block.core).corners.reshape(2, 2)
        is_in_core = ((core[0] - CELL <= points) & (points <= core[1] + CELL)).all(axis=1)
        peaks = np.flatnonzero(is_peak & is_in_core & (heights >= MIN_PEAK))
        boxes = self.geometry.boxes(points[peaks], outputs[peaks])
        return Proposals(block.to_image(boxes), heights[peaks].clip(0, 1))


def _without_repeats(boxes: Boxes) -> Array:
    """Tell which boxes to keep, so that none is too near to an earlier one that is kept."""
    from scipy.spatial import KDTree

    centres = boxes.centres
    sides = boxes.sides
    is_kept = np.ones(len(boxes), bool)
    all_neighbours = KDTree(centres).query_ball_point(centres, MIN_SEPARATION * sides.max(axis=1))
    for index, neighbours in enumerate(all_neighbours):
        if is_kept[index]:
            later = np.array([other for other in neighbours if other > index], int)
            offsets = (centres[later] - centres[index]) / np.minimum(sides[later], sides[index])
            is_kept[later[np.hypot(*offsets.T) < MIN_SEPARATION]] = False
    return is_kept
