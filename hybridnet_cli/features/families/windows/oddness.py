"""The oddness view: how far an image's oddest windows lie from every window that is remembered.

The idea is that of PatchCore (Roth et al., 2022).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, ClassVar, Self, cast

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.windows.family import USUAL_IMAGES, Windows, spread_over_places
from hybridnet_cli.features.views import View
from hybridnet_cli.runtime.arrays import Array, batches, namespace
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect, in_threads, map_rows

REMEMBERED_IMAGES, CANDIDATES = 200, 50_000  # The windows to remember are chosen among these.
AXES_SAMPLE = 8000  # windows
CHOSEN_AT_ONCE = 256


class Oddness(Windows):
    """A subclass gives the maps. Windows are compared along their main axes."""

    axes: ClassVar[int]
    remembered: ClassVar[int]  # windows
    oddest: ClassVar[int]  # windows, whose mean distance is an image's oddness

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        return [View("windows", 1, 1)]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        return cast(Self, WindowMemory(branch, examples.images, context.seed).family)

    def weights_of(self, windows: Array) -> Array:
        """A factor for each value of a window, from a sample of windows N×D."""
        return np.ones(windows.shape[1])

    def responses(self, windows: Any, constants: Mapping[str, Any]) -> Any:
        """N×1: each window's distance from the nearest that is remembered."""
        points, memory = projected(windows, constants), constants["windows/memory"]
        closeness = points @ memory[:, :-1].T
        closeness -= memory[:, -1]
        return distances(points, namespace(points).amax(closeness, axis=1))[:, None]

    def peaks(self, responses: Any) -> Any:
        """The mean of the highest. A distance of 0 stands for no window."""
        if isinstance(responses, np.ndarray):
            highest = np.sort(responses, axis=0)[-self.oddest :]
        else:
            padded = namespace(responses).nn.functional.pad(responses, (0, 0, 0, self.oddest))
            highest = padded.topk(self.oddest, dim=0)[0]
        return highest.sum(axis=0) / (highest > 0).sum(axis=0).clip(1)

    def view_of(self, peaks: Any) -> Any:
        return peaks

    def oddness_map(self, image: Array) -> Array:
        """h×w. It is sharpened, so that the oddest place stands out."""
        blocks = [(where, far[..., 0]) for where, far in self._responses(image, self.constants)]
        sums, covers = (
            spread_over_places(image, ((where, far**power) for where, far in blocks))
            for power in (4, 0)
        )
        # A place at the edge lies in few windows, which is allowed for by half.
        return np.sqrt(sums / np.sqrt(covers).clip(1e-9))


def projected(windows: Any, constants: Mapping[str, Any]) -> Any:
    return (windows - constants["windows/mean"]) @ constants["windows/axes"]


def distances(points: Any, closeness: Any) -> Any:
    """From points N×D to others. `closeness` is their product less half the other's square."""
    return ((points * points).sum(axis=1) - 2 * closeness).clip(0) ** 0.5


class WindowMemory:
    """Windows that cover those of a set of images, each with the image that it is from.

    It sees no labels. Those decide only which images' windows count.
    """

    def __init__(self, branch: Branch, images: Originals, seed: int, surplus: float = 1) -> None:
        """With a `surplus` of 2, it has enough windows when only half the images count."""
        kind, self._images = cast(type[Oddness], branch.family), images
        rows = sample(len(images), int(surplus * REMEMBERED_IMAGES), seed)
        few = rows[sample(len(rows), USUAL_IMAGES, seed)]
        self._reader = reader = kind.reader(branch, images[few], seed)
        seen = list(in_threads(lambda row: list(reader.blocks_of(images.read(row))), few))
        self._axes = _main_axes(reader, np.concatenate(list(chain(*seen))), seed)
        self._points = {
            row: [projected(block, self._axes) for block in blocks]
            for row, blocks in zip(few, seen, strict=True)
        }
        points = [blocks for _, blocks in map_rows(self._points_of, rows, 1, "reading windows")]
        self._points = dict(zip(rows, points, strict=True))
        owners = rows.repeat([sum(map(len, blocks)) for blocks in points])
        candidates = sample(len(owners), CANDIDATES, seed)
        offered = np.concatenate(list(chain(*points)))[candidates]
        chosen = _covering(offered, int(surplus * kind.remembered), seed)
        self.owners = owners[candidates[chosen]]
        self._memory = np.c_[offered[chosen], np.square(offered[chosen]).sum(axis=1) / 2]

    @property
    def family(self) -> Oddness:
        return self.family_of(self.owners)

    def family_of(self, rows: Array) -> Oddness:
        """The family that remembers the windows of these images."""
        memory = {"windows/memory": self._memory[np.isin(self.owners, rows)]}
        return replace(self._reader, arrays=self._reader.arrays | self._axes | memory)

    def held_out_oddness(self, row_sets: Sequence[Array], groups: Array) -> Array:
        """images × sets: each image's oddness beside a set's images of other groups."""
        owners, starts = np.unique(self.owners, return_index=True)
        in_sets = np.array([np.isin(owners, rows) for rows in row_sets])
        spans = [slice(*ends) for ends in pairwise([*starts, None])]

        def of_image(rows: Array) -> Array:
            counted, peaks = in_sets & (groups[owners] != groups[rows[0]]), []
            for points in self._points_of(rows):
                closeness = self._memory @ np.c_[points, -np.ones(len(points), np.float32)].T
                by_owner = np.stack([closeness[span].max(axis=0) for span in spans])
                nearest = [by_owner[mask].max(axis=0, initial=-np.inf) for mask in counted]
                peaks.append(self._reader.peaks(distances(points, np.stack(nearest)).T))
            return np.max(peaks, axis=0)[None]

        return collect(of_image, len(groups), 1, "comparing windows")

    def _points_of(self, rows: Array) -> list[Array]:
        """The projected windows of the one image in `rows`, by block."""
        if rows[0] in self._points:
            return self._points[rows[0]]
        blocks = self._reader.blocks_of(self._images.read(rows[0]))
        return [projected(block, self._axes) for block in blocks]


def _main_axes(reader: Oddness, windows: Array, seed: int) -> dict[str, Array]:
    windows = windows[sample(len(windows), AXES_SAMPLE, seed)]
    weights, mean = reader.weights_of(windows), windows.mean(axis=0)
    centred = (windows - mean) * weights
    axes = np.linalg.eigh(centred.T @ centred)[1][:, -reader.axes :]
    return {"windows/mean": mean, "windows/axes": (weights[:, None] * axes).astype(np.float32)}


def _covering(points: Array, count: int, seed: int) -> Array:
    """Sorted rows of `count` points, drawn by the fourth power of their distance from the rest."""
    if len(points) <= count:
        return np.arange(len(points))
    random, squares = np.random.default_rng(seed), np.square(points).sum(axis=1)
    gaps, chosen = np.full(len(points), squares.max() + 1), np.zeros(len(points), bool)

    def gaps_to(new: Array, batch: slice) -> Array:
        products = (2 * points[new]) @ points[batch].T
        return (squares[new, None] - products).min(axis=0) + squares[batch]

    for _ in range(0, count, CHOSEN_AT_ONCE):
        merits = 2 * np.log(gaps.clip(1e-12)) + random.gumbel(size=len(points))
        new = np.argpartition(np.where(chosen, np.inf, -merits), CHOSEN_AT_ONCE)[:CHOSEN_AT_ONCE]
        chosen[new] = True
        new_gaps = in_threads(partial(gaps_to, new), batches(len(points), 2048))
        gaps = np.minimum(gaps, np.concatenate(list(new_gaps)))
    return np.flatnonzero(chosen)
