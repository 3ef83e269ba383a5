"""The memory bank: windows that are chosen to cover those of the training images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from math import prod
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.families.windows.family import TYPICAL_IMAGES
from hybridnet_cli.features.families.windows.points import (
    COORDINATES,
    learn_projection,
    memory_matrix,
    project,
    project_held_out,
)
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads, map_batches

if TYPE_CHECKING:
    from hybridnet_cli.features.families.windows.anomaly import AnomalyScore

# The memory bank is chosen among so many windows of so many images. More would cover rarer
# appearances, and take longer.
MAX_MEMORY_IMAGES = 200
MAX_CANDIDATES = 50_000

# Windows join the memory bank this many at a time. That is quicker than one by one, but those of
# one round may lie close to each other.
WINDOWS_PER_ROUND = 256
DISTANCE_BATCH = 2048  # A thread compares this many candidates with a round's windows at once.

# The spacing around a window is its mean distance from its nearest few in a sample of the others.
SPACING_NEIGHBOURS = 3
SPACING_SAMPLE = 2048
# It is kept within these multiples of the typical spacing. With a higher limit, an unusual window
# would hide faults that resemble it.
SPACING_RANGE = 0.25, 1.3

# Dividing by the brightness cannot undo the clipping of highlights. So the memory bank may also
# take windows from brighter copies of the images, with these gains in turn,
BRIGHTER_GAINS = 1.2, 1.1, 1.25, 1.15, 1.05
MIN_CLIPPED_SHARE = 0.02  # if this share of a copy's values is clipped.
SHARE_FOR_COPIES = 0.5  # They add this share to the memory bank.


class HeldOutDistances(NamedTuple):
    """The greatest distances of each image's windows, as images × sets of images × windows."""

    nearest: Array  # from the nearest image of the set that is in another group
    neighbourhood: Array  # from the furthest of a few nearest other images of the set


class WindowMemory:
    """A memory bank of windows that cover those of a set of images.

    It knows which image each window came from. It sees no labels, which decide only which images'
    windows count.
    """

    def __init__(
        self, branch: Branch, images: Originals, sources: Array, seed: int, oversampling: float = 1
    ) -> None:
        """Choose the windows, among those of the images with the indices `sources`.

        `oversampling` multiplies the images that are read and the windows that are kept, so that
        enough remain when only those of the good images are used.
        """
        family = cast("type[AnomalyScore]", branch.family)
        indices = sources[sample(len(sources), int(oversampling * MAX_MEMORY_IMAGES), seed)]
        typical = indices[sample(len(indices), TYPICAL_IMAGES, seed)]

        self._images = images
        self.reader = family.learn_reader(branch, images[typical], seed)
        self.areas = np.zeros(len(images))  # in pixels, of the images that offered windows
        self._cached_points: dict[int, list[Array]] = {}  # by image, and then by block
        self._learn_projection(typical, seed)
        self._choose_windows(indices, int(oversampling * family.memory_size), seed)

    def _learn_projection(self, indices: Array, seed: int) -> None:
        """Learn the principal axes from these images, and keep their points."""

        def read_windows(index: int) -> list[Array]:
            return list(self.reader.windows_by_block(self._images.read(index)))

        windows_by_image = list(in_threads(read_windows, indices))
        all_blocks = list(chain.from_iterable(windows_by_image))
        windows = np.concatenate(all_blocks)
        weights = self.reader.map_weights(windows)
        self._projection = learn_projection(windows, weights, self.reader.axis_count, seed)
        points_by_image = project_held_out(windows_by_image, self._projection, seed)
        self._cached_points = dict(zip(indices, points_by_image, strict=True))

    def _choose_windows(self, indices: Array, count: int, seed: int) -> None:
        """Fill the memory bank with about `count` points of these images, in their order."""

        def read_points(batch: Array) -> tuple[list[Array], list[Array]]:
            [position] = batch
            return self._read_points(indices[position], gain_number=position)

        results = map_batches(read_points, len(indices), 1, "reading windows")
        originals, copies = zip(*(pair for _, pair in results), strict=True)
        points, sources = _draw_points(originals, indices, count, seed)
        if any(copies):
            more = _draw_points(copies, indices, int(count * SHARE_FOR_COPIES), seed, known=points)
            points = np.concatenate([points, more[0]])
            sources = np.concatenate([sources, more[1]])

        order = np.argsort(sources, kind="stable")
        half_squares = np.square(points).sum(axis=1) / 2
        self._memory = {  # with a row for each window in the bank
            "windows/memory": np.column_stack([points, half_squares])[order],
            "windows/spacing": _spacing(points, sources, seed)[order, None],
        }
        self._source_images = sources[order]

    def _read_points(self, index: int, gain_number: int) -> tuple[list[Array], list[Array]]:
        """Return the points of an image, which are kept, and those of any brighter copy."""
        image = self._images.read(index)
        self.areas[index] = prod(image.shape[1:])
        if index not in self._cached_points:
            self._cached_points[index] = self._points_in(image)

        brighter = image * BRIGHTER_GAINS[gain_number % len(BRIGHTER_GAINS)]
        is_clipped = image.max() <= 1 and np.mean(brighter > 1) >= MIN_CLIPPED_SHARE
        copy = self._points_in(np.minimum(brighter, 1)) if is_clipped else []
        return self._cached_points[index], copy

    def family_of(self, indices: Array) -> "AnomalyScore":
        """Return the family whose memory bank has the windows of the images with these indices."""
        is_kept = np.isin(self._source_images, indices)
        memory = {name: rows[is_kept] for name, rows in self._memory.items()}
        return replace(self.reader, arrays=self.reader.arrays | self._projection | memory)

    def held_out_distances(
        self, image_sets: Sequence[Array], groups: Array, neighbour_count: int
    ) -> HeldOutDistances:
        """Compare every image with each set of images, which is an array of indices."""
        sources, starts = np.unique(self._source_images, return_index=True)
        spans = [slice(start, stop) for start, stop in pairwise([*starts, None])]
        in_set = np.array([np.isin(sources, indices) for indices in image_sets])  # sets × sources
        count = self.reader.scored_windows
        matrix = memory_matrix(self._memory)

        def compare_block(index: int, points: Array) -> Array:
            squared_distances = matrix @ points.T
            by_source = np.stack([squared_distances[span].min(axis=0) for span in spans])

            of_other_groups = in_set & (groups[sources] != groups[index])
            of_other_images = in_set & (sources != index)
            nearest = [_lowest(by_source[mask], 1) for mask in of_other_groups]
            furthest = [_lowest(by_source[mask], neighbour_count) for mask in of_other_images]
            both = np.sqrt(np.array([nearest, furthest]).clip(0))
            padded = np.pad(both, [(0, 0), (0, 0), (count, 0)])  # 0 stands for no window.
            return np.sort(padded)[..., -count:]

        def compare_image(batch: Array) -> Array:
            """Return the distances of the image's most unusual block."""
            [index] = batch
            blocks = self._cached_points.get(index) or self._points_in(self._images.read(index))
            by_block = np.stack([compare_block(index, points) for points in blocks])
            worst = by_block.sum(axis=-1, keepdims=True).argmax(axis=0, keepdims=True)
            return np.take_along_axis(by_block, worst, axis=0)[0]

        results = map_batches(compare_image, len(groups), 1, "comparing windows")
        return HeldOutDistances(*np.stack([both for _, both in results], axis=1))

    def _points_in(self, image: Array) -> list[Array]:
        """Return the points of each block of an image."""
        return [project(block, self._projection) for block in self.reader.windows_by_block(image)]


def _lowest(values: Array, rank: int) -> Array:
    """Return the value of this rank in each column, or the highest if there are too few rows."""
    if rank == 1 or not len(values):
        return values.min(axis=0, initial=np.inf)
    position = min(rank, len(values)) - 1
    return np.partition(values, position, axis=0)[position]


def _spacing(points: Array, sources: Array, seed: int) -> Array:
    """Return how far each point is from the nearest of other images, where 1 is typical."""
    others = sample(len(points), SPACING_SAMPLE, seed)
    squares = np.square(points).sum(axis=1)

    def mean_distances(batch: slice) -> Array:
        squared = squares[batch, None] + squares[others] - 2 * points[batch] @ points[others].T
        squared[sources[batch, None] == sources[others]] = np.inf
        count = min(SPACING_NEIGHBOURS, len(others))
        nearest = np.partition(squared, count - 1, axis=1)[:, :count]
        return np.sqrt(nearest.clip(0)).mean(axis=1)

    spacing = np.concatenate(list(in_threads(mean_distances, batches(len(points), DISTANCE_BATCH))))
    typical = np.median(spacing)
    if not 0 < typical < np.inf:  # The images are all the same, or too few.
        return np.ones_like(spacing)
    return (spacing / typical).clip(*SPACING_RANGE)


def _draw_points(
    blocks_by_image: Sequence[list[Array]],
    indices: Array,
    count: int,
    seed: int,
    known: Array | None = None,
) -> tuple[Array, Array]:
    """Choose among the points of the images with these indices, and say whose each one is."""
    point_counts = [sum(map(len, blocks)) for blocks in blocks_by_image]
    image_of_point = indices.repeat(point_counts)
    candidates = sample(len(image_of_point), MAX_CANDIDATES, seed)
    points = np.concatenate(list(chain.from_iterable(blocks_by_image)))[candidates, COORDINATES]
    chosen = _choose_coreset(points, count, seed, known)
    return points[chosen], image_of_point[candidates[chosen]]


def _choose_coreset(points: Array, count: int, seed: int, known: Array | None) -> Array:
    """Return the sorted indices of `count` points that cover the others, in whole rounds.

    Each is drawn by the fourth power of its distance from the nearest point of an earlier round,
    or of those that are already `known`.
    """
    if len(points) <= count:
        return np.arange(len(points))

    random = np.random.default_rng(seed)
    squares = np.square(points).sum(axis=1)
    squared_distances = np.full(len(points), squares.max() + 1)  # to the nearest chosen point
    is_chosen = np.zeros(len(points), bool)

    def squared_distances_to(drawn: Array, batch: slice) -> Array:
        products = (2 * drawn) @ points[batch].T
        return (np.square(drawn).sum(axis=1)[:, None] - products).min(axis=0) + squares[batch]

    def cover_with(drawn: Array) -> None:
        point_batches = batches(len(points), DISTANCE_BATCH)
        to_drawn = list(in_threads(partial(squared_distances_to, drawn), point_batches))
        np.minimum(squared_distances, np.concatenate(to_drawn), out=squared_distances)

    if known is not None:
        for batch in batches(len(known), WINDOWS_PER_ROUND):
            cover_with(known[batch])
    for _ in range(0, count, WINDOWS_PER_ROUND):
        # The largest log weights plus Gumbel noise are a weighted sample without replacement.
        keys = 2 * np.log(squared_distances.clip(1e-12)) + random.gumbel(size=len(points))
        order = np.argpartition(np.where(is_chosen, np.inf, -keys), WINDOWS_PER_ROUND)
        drawn = order[:WINDOWS_PER_ROUND]
        is_chosen[drawn] = True
        cover_with(points[drawn])
    return np.flatnonzero(is_chosen)
