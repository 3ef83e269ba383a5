"""The anomaly score, which is how far an image's most unusual windows lie from all known ones.

The known windows are kept in a memory bank, as in PatchCore (Roth et al., 2022).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, ClassVar, Self, cast

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.windows.family import (
    TYPICAL_IMAGES,
    Windows,
    spread_over_windows,
)
from hybridnet_cli.features.views import View
from hybridnet_cli.runtime.arrays import Array, batches, namespace
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect, in_threads, map_batches

# The memory bank is chosen among so many windows of so many images. More would cover rarer
# appearances, and take longer.
MAX_MEMORY_IMAGES = 200
MAX_CANDIDATES = 50_000
PCA_WINDOWS = 8000  # A sample of this many windows settles the principal axes.

# Windows join the memory bank this many at a time. That is quicker than one by one, but those of
# one round may lie close to each other.
WINDOWS_PER_ROUND = 256
DISTANCE_BATCH = 2048  # A thread compares this many candidates with a round's windows at once.


class AnomalyScore(Windows):
    """A family whose view is one number, the image's anomaly score.

    A subclass gives the maps. Windows are compared along their principal axes, and a window that
    has been projected onto those is called a *point*.
    """

    axis_count: ClassVar[int]
    memory_size: ClassVar[int]  # The memory bank has this many windows.
    scored_windows: ClassVar[int]  # The score is the mean distance of this many, the furthest.

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        return [View("windows", 1, 1)]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        memory = WindowMemory(branch, examples.images, context.seed)
        return cast(Self, memory.family_of(memory.source_images))

    def map_weights(self, windows: Array) -> Array:
        """Return the weight of each map in a distance, from a sample of windows N×D."""
        return np.ones(windows.shape[1])

    def responses(self, windows: Any, constants: Mapping[str, Any]) -> Any:
        """Return each window's distance from the nearest in the memory bank, as N×1."""
        points = _project(windows, constants)
        memory = constants["windows/memory"]  # Each row is a point, and half its squared length.
        closeness = points @ memory[:, :-1].T
        closeness -= memory[:, -1]
        return _distances(points, namespace(points).amax(closeness, axis=1))[:, None]

    def peaks(self, responses: Any) -> Any:
        """Return the mean of the greatest distances. A distance of 0 stands for no window."""
        count = self.scored_windows
        if isinstance(responses, np.ndarray):
            greatest = np.sort(responses, axis=0)[-count:]
        else:
            # `topk` needs at least `count` rows.
            padded = namespace(responses).nn.functional.pad(responses, (0, 0, 0, count))
            greatest = padded.topk(count, dim=0).values
        return greatest.sum(axis=0) / (greatest > 0).sum(axis=0).clip(1)

    def view_of(self, peaks: Any) -> Any:
        return peaks

    def anomaly_map(self, image: Array) -> Array:
        """Return a map h×w of anomaly, which is sharpened so that its highest point stands out."""
        sharpened = []
        ones = []
        for corner, responses in self._response_grids(image, self.constants):
            distances = responses[..., 0]
            sharpened.append((corner, distances**4))
            ones.append((corner, np.ones_like(distances)))
        sums = spread_over_windows(image, sharpened)
        coverage = spread_over_windows(image, ones)

        # A position at the edge lies in few windows, which this makes up for in part.
        return np.sqrt(sums / np.sqrt(coverage).clip(1e-9))


def _project(windows: Any, constants: Mapping[str, Any]) -> Any:
    """Return the points of windows N×D, which are their coordinates along the principal axes."""
    return (windows - constants["windows/mean"]) @ constants["windows/axes"]


def _distances(points: Any, closeness: Any) -> Any:
    """Return the distances of points p from others q, given their `closeness`, p·q − |q|²/2."""
    return ((points * points).sum(axis=1) - 2 * closeness).clip(0) ** 0.5


class WindowMemory:
    """A memory bank of windows that cover those of a set of images.

    It knows which image each window came from. It sees no labels, which decide only which images'
    windows count.
    """

    def __init__(
        self, branch: Branch, images: Originals, seed: int, oversampling: float = 1
    ) -> None:
        """Choose the windows.

        `oversampling` multiplies the images that are read and the windows that are kept, so that
        enough remain when only those of the good images are used.
        """
        family = cast(type[AnomalyScore], branch.family)
        indices = sample(len(images), int(oversampling * MAX_MEMORY_IMAGES), seed)
        typical = indices[sample(len(indices), TYPICAL_IMAGES, seed)]

        self._images = images
        self._reader = family.learn_reader(branch, images[typical], seed)
        self._cached_points: dict[int, list[Array]] = {}  # by image, and then by block
        self._learn_projection(typical, seed)
        self._cache_points(indices)
        self._choose_windows(indices, int(oversampling * family.memory_size), seed)

    def _learn_projection(self, indices: Array, seed: int) -> None:
        """Learn the principal axes from these images, and keep their points."""

        def read_windows(index: int) -> list[Array]:
            return list(self._reader.windows_by_block(self._images.read(index)))

        windows_by_image = list(in_threads(read_windows, indices))
        all_blocks = list(chain.from_iterable(windows_by_image))
        self._projection = _principal_axes(self._reader, np.concatenate(all_blocks), seed)
        for index, blocks in zip(indices, windows_by_image, strict=True):
            self._cached_points[index] = [_project(block, self._projection) for block in blocks]

    def _cache_points(self, indices: Array) -> None:
        """Read these images and keep their points."""
        results = map_batches(
            lambda batch: self._points_of(batch[0]), indices, 1, "reading windows"
        )
        points_by_image = [blocks for _, blocks in results]
        self._cached_points = dict(zip(indices, points_by_image, strict=True))

    def _choose_windows(self, indices: Array, count: int, seed: int) -> None:
        """Fill the memory bank with `count` points of these images, in the order of the images."""
        points_by_image = [self._cached_points[index] for index in indices]
        point_counts = [sum(map(len, blocks)) for blocks in points_by_image]
        image_of_point = indices.repeat(point_counts)

        candidates = sample(len(image_of_point), MAX_CANDIDATES, seed)
        all_blocks = list(chain.from_iterable(points_by_image))
        candidate_points = np.concatenate(all_blocks)[candidates]
        chosen = _choose_coreset(candidate_points, count, seed)

        points = candidate_points[chosen]
        half_squares = np.square(points).sum(axis=1) / 2
        self._memory = np.column_stack([points, half_squares])
        self.source_images = image_of_point[candidates[chosen]]  # for each window in the bank

    def family_of(self, indices: Array) -> AnomalyScore:
        """Return the family whose memory bank has the windows of the images with these indices."""
        memory = self._memory[np.isin(self.source_images, indices)]
        arrays = self._reader.arrays | self._projection | {"windows/memory": memory}
        return replace(self._reader, arrays=arrays)

    def held_out_scores(self, image_sets: Sequence[Array], groups: Array) -> Array:
        """Return each image's anomaly score against each set of images, as images × sets.

        A set is an array of image indices. Its images from the scored image's group are left out.
        """
        sources, starts = np.unique(self.source_images, return_index=True)
        spans = [slice(start, stop) for start, stop in pairwise([*starts, None])]
        in_set = np.array([np.isin(sources, indices) for indices in image_sets])  # sets × sources

        def score_image(batch: Array) -> Array:
            [index] = batch
            counted = in_set & (groups[sources] != groups[index])
            peaks = []
            for points in self._points_of(index):
                # A last coordinate of −1 subtracts the half squares in the same product.
                minus_ones = -np.ones(len(points), np.float32)
                closeness = self._memory @ np.column_stack([points, minus_ones]).T
                by_source = np.stack([closeness[span].max(axis=0) for span in spans])
                by_set = [by_source[mask].max(axis=0, initial=-np.inf) for mask in counted]
                distances = _distances(points, np.stack(by_set))
                peaks.append(self._reader.peaks(distances.T))
            return np.max(peaks, axis=0)[None]

        return collect(score_image, len(groups), 1, "comparing windows")

    def _points_of(self, index: int) -> list[Array]:
        """Return the points of each block of an image."""
        if index in self._cached_points:
            return self._cached_points[index]
        blocks = self._reader.windows_by_block(self._images.read(index))
        return [_project(block, self._projection) for block in blocks]


def _principal_axes(reader: AnomalyScore, windows: Array, seed: int) -> dict[str, Array]:
    """Return the arrays with which `_project` weights windows N×D and projects them."""
    windows = windows[sample(len(windows), PCA_WINDOWS, seed)]
    weights = reader.map_weights(windows)
    mean = windows.mean(axis=0)
    centred = (windows - mean) * weights
    _, ascending_axes = np.linalg.eigh(centred.T @ centred)
    axes = ascending_axes[:, -reader.axis_count :]
    return {"windows/mean": mean, "windows/axes": (weights[:, None] * axes).astype(np.float32)}


def _choose_coreset(points: Array, count: int, seed: int) -> Array:
    """Return the sorted indices of `count` points that cover the others, in whole rounds.

    Each is drawn by the fourth power of its distance from the nearest point of an earlier round.
    """
    if len(points) <= count:
        return np.arange(len(points))

    random = np.random.default_rng(seed)
    squares = np.square(points).sum(axis=1)
    squared_distances = np.full(len(points), squares.max() + 1)  # to the nearest chosen point
    is_chosen = np.zeros(len(points), bool)

    def squared_distances_to(drawn: Array, batch: slice) -> Array:
        products = (2 * points[drawn]) @ points[batch].T
        return (squares[drawn, None] - products).min(axis=0) + squares[batch]

    for _ in range(0, count, WINDOWS_PER_ROUND):
        # The largest log weights plus Gumbel noise are a weighted sample without replacement.
        keys = 2 * np.log(squared_distances.clip(1e-12)) + random.gumbel(size=len(points))
        order = np.argpartition(np.where(is_chosen, np.inf, -keys), WINDOWS_PER_ROUND)
        drawn = order[:WINDOWS_PER_ROUND]
        is_chosen[drawn] = True

        point_batches = batches(len(points), DISTANCE_BATCH)
        to_drawn = list(in_threads(partial(squared_distances_to, drawn), point_batches))
        squared_distances = np.minimum(squared_distances, np.concatenate(to_drawn))
    return np.flatnonzero(is_chosen)
