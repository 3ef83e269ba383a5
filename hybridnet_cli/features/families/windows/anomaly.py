"""The anomaly score, which is how far an image's most unusual windows lie from all known ones.

The known windows are kept in a memory bank, as in PatchCore (Roth et al., 2022).
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np

from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.windows.family import (
    Windows,
    spread_over_windows,
    with_unit_brightness,
)
from hybridnet_cli.features.families.windows.memory import WindowMemory
from hybridnet_cli.features.families.windows.points import (
    distances_to_nearest,
    memory_matrix,
    project,
)
from hybridnet_cli.features.views import View
from hybridnet_cli.runtime.arrays import Array, batches, namespace
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import in_threads

# A first, rough search uses every so many windows of the memory bank.
ROUGH_STEP = 16
EXACT_BATCH = 64  # The exact search takes this many of an image's windows at a time.


class AnomalyScore(Windows):
    """A family whose view is one number, the image's anomaly score.

    A subclass gives the maps.
    """

    axis_count: ClassVar[int]
    memory_size: ClassVar[int]  # The memory bank has this many windows.
    scored_windows: ClassVar[int]  # The score is the mean distance of this many, the furthest.

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        return [View("windows", 1, 1)]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        indices = np.arange(len(examples.images))
        memory = WindowMemory(branch, examples.images, indices, context.seed)
        return cast(Self, memory.family_of(indices))

    @classmethod
    def learn_reader(cls, branch: Branch, images: Originals, seed: int) -> Self:
        reader = super().learn_reader(branch, images, seed)
        means = list(in_threads(lambda index: abs(images.read(index)).mean(), range(len(images))))
        brightness = np.array([np.median(means)], np.float32)
        return replace(reader, arrays=reader.arrays | {"windows/brightness": brightness})

    def normalise_exposure(self, image: Any) -> Any:
        """Give an image the brightness of a typical training image."""
        if "windows/brightness" not in self.arrays:  # as in files before version 4
            return image
        return with_unit_brightness(image) * float(self.arrays["windows/brightness"][0])

    def map_weights(self, windows: Array) -> Array:
        """Return the weight of each map in a distance, from a sample of windows N×D."""
        return np.ones(windows.shape[1])

    def responses(self, windows: Any, constants: Mapping[str, Any]) -> Any:
        """Return each window's distance from the nearest in the memory bank, as N×1."""
        points = project(windows, constants)
        return distances_to_nearest(points, memory_matrix(constants))[:, None]

    def block_peaks(self, windows: Any, constants: Mapping[str, Any]) -> Any:
        if not isinstance(windows, np.ndarray):
            return super().block_peaks(windows, constants)
        points = project(windows, constants)
        greatest = _greatest_distances(points, memory_matrix(constants), self.scored_windows)
        return self.peaks(greatest[:, None])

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

    def allow_for_area(self, peaks: Any, area: Any) -> Any:
        if "windows/growth" not in self.arrays:
            return peaks
        training_area, exponent = self.arrays["windows/growth"].tolist()
        return peaks / (area / training_area).clip(1) ** exponent

    def view_of(self, peaks: Any) -> Any:
        return peaks

    def anomaly_map(self, image: Array) -> Array:
        """Return a map h×w of anomaly, which is sharpened so that its highest point stands out."""
        sharpened = []
        ones = []
        for corner, responses in self._response_grids(image, self.constants):
            grid = responses[..., 0]
            sharpened.append((corner, grid**4))
            ones.append((corner, np.ones_like(grid)))
        sums = spread_over_windows(image, sharpened)
        coverage = spread_over_windows(image, ones)

        # A position at the edge lies in few windows, which this makes up for in part.
        return np.sqrt(sums / np.sqrt(coverage).clip(1e-9))


def _greatest_distances(points: Array, matrix: Array, count: int) -> Array:
    """Return the `count` greatest of `distances_to_nearest`, without computing all the others.

    The distance from a part of the memory bank is an upper bound. So the points are taken in the
    order of their bounds, until no bound that is left could be among the greatest.
    """
    bounds = distances_to_nearest(points, matrix[::ROUGH_STEP])
    order = np.argsort(-bounds)
    greatest = np.empty(0, np.float32)
    for batch in batches(len(points), EXACT_BATCH):
        if len(greatest) == count and bounds[order[batch.start]] <= greatest[0]:
            break
        exact = distances_to_nearest(points[order[batch]], matrix)
        greatest = np.sort(np.concatenate([greatest, exact]))[-count:]
    return greatest
