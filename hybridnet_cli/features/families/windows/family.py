"""The window view, which says how strongly any one window shows each of some unusual patterns.

A *window* is a square of 24 pixels, described by the mean of some feature maps over it. A small
fault hardly moves an image's mean, but it is the whole of its own window. No label is used here:
the head decides which patterns matter.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod
from operator import add
from typing import Any, Self, TypeAlias

import numpy as np

from hybridnet_cli.data.originals import Originals, original_size
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.augmentation import IDENTITY, Augmentation
from hybridnet_cli.features.families.base import Branch, Examples, Family, Tensor
from hybridnet_cli.features.families.layers import layer_arrays, layers_in
from hybridnet_cli.features.families.windows.detectors import Whitening, learn_detectors
from hybridnet_cli.features.views import MAX_COUNT, View, counts_view
from hybridnet_cli.runtime.arrays import Array, namespace
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads, map_batches
from hybridnet_cli.settings.fields import Settings, integer, setting

STRIDE = 8  # Maps have one position for each square of this many pixels along a side.
SPAN = 3  # A window covers this many positions along a side.

# A large image is read in blocks of this side, each with a border of its neighbours' pixels.
# Larger blocks read fewer borders twice, and take more memory.
BLOCK_SIDE = 768
BORDER = 32


# An image is too small if the smallest of the sampled training images is this many times larger.
MAX_SHRINKAGE = 1.6

# A sample of so many images, and so many windows of each, settles what is typical.
TYPICAL_IMAGES = 24
TYPICAL_WINDOWS = 1500

# So many images each offer so many of their most anomalous windows to the detectors. More images
# show rarer faults, and take longer to read.
SCANNED_IMAGES = 400
ANOMALOUS_WINDOWS = 8

# In a heat map, a window's part in a detector's evidence goes by this power of its response. A
# higher power gives more of it to the strongest window.
EVIDENCE_POWER = 8

Position: TypeAlias = tuple[int, int]  # a row and a column of an image's maps


@dataclass(frozen=True)
class WindowSettings(Settings):
    """The settings of the families that read windows."""

    shrink: int = setting(integer(1, 64), "Divide each side of an image by this first.", 1)
    detectors: int = setting(integer(1, 4096), "Unusual patterns to look for.", 512)


class Windows(Family):
    """A family that keeps each detector's strongest response in any window of an image.

    The view has each such response r as 255·r / (1 + r), and then 255 minus each. So every image's
    counts have the same sum, and normalising them leaves a strong response strong.

    An image goes through `normalise_exposure`, and each of its blocks through `maps_of`, the window
    means, `describe_windows`, `responses` and `peaks`. The highest peaks of all the blocks then go
    through `allow_for_area` and `view_of`. These steps serve NumPy arrays and torch tensors alike.
    """

    reads_originals = True
    batch_size = 1

    # A subclass defines the maps.

    @classmethod
    @abstractmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        """Learn the arrays that `maps_of` needs."""

    @abstractmethod
    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        """Return the maps h×w×D of an image C×H×W.

        They have a position for every STRIDE pixels, and one for any that are left over.
        """

    # A subclass may override the other steps.

    @property
    def block_side(self) -> int:
        """The side of the blocks in which a large image is read. --block does not set it."""
        return BLOCK_SIDE

    @property
    def constants(self) -> Mapping[str, Any]:
        """The counterpart of `torch_constants` for NumPy arrays."""
        return self.arrays

    def normalise_exposure(self, image: Any) -> Any:
        """Adjust the brightness of a whole image C×H×W, before it is cut into blocks."""
        return image

    def describe_windows(self, means: Any) -> Any:
        """Turn the means of the maps over windows into the windows that the detectors take."""
        return namespace(means).sqrt(means)

    def responses(self, windows: Any, constants: Mapping[str, Any]) -> Any:
        """Return the responses to windows N×D, as N × detectors."""
        [detectors] = layers_in(constants, "windows/detectors")
        responses = windows @ detectors.weights
        responses += detectors.bias
        return responses

    def peaks(self, responses: Any) -> Any:
        """Return each detector's strongest response in one block of the image."""
        return namespace(responses).amax(responses, axis=0)

    def block_peaks(self, windows: Any, constants: Mapping[str, Any]) -> Any:
        """Return the peaks of the responses to one block's windows N×D."""
        return self.peaks(self.responses(windows, constants))

    def allow_for_area(self, peaks: Any, area: Any) -> Any:
        """Correct an image's peaks for being higher by chance if it has more pixels."""
        return peaks

    def view_of(self, peaks: Any) -> Any:
        """Turn an image's peaks into its view."""
        counts = (MAX_COUNT - MAX_COUNT / (1 + peaks.clip(0))).round()
        return namespace(peaks).concatenate([counts, MAX_COUNT - counts])

    # The rest is built on those steps.

    @classmethod
    def configure(cls, branch: Branch, options: Mapping[str, Any]) -> list[Branch]:
        plain_branch = Branch(branch.net, None, branch.shape, weight=branch.weight)
        if "size" in options or branch != plain_branch:
            raise SettingsError(
                f"net={branch.net} reads images as they are, so it takes no size, contrast, zoom "
                "or average; leave those out. To make images smaller, shrink=2 halves each side"
            )
        return super().configure(branch, options)

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        return [counts_view("windows", 1, 2 * branch.settings.detectors, MAX_COUNT)]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        seed = context.seed
        images = examples.images[sample(len(examples.images), SCANNED_IMAGES, seed)]
        typical_images = images[sample(len(images), TYPICAL_IMAGES, seed)]
        reader = cls.learn_reader(branch, typical_images, seed)

        def sample_windows(index: int) -> Array:
            blocks = reader.windows_by_block(typical_images.read(index))
            samples = [block[sample(len(block), TYPICAL_WINDOWS, seed + index)] for block in blocks]
            windows = np.concatenate(samples)
            return windows[sample(len(windows), TYPICAL_WINDOWS, seed)]

        typical = list(in_threads(sample_windows, range(len(typical_images))))
        whitening = Whitening.fit(np.concatenate(typical))

        def find_anomalous_windows(batch: Array) -> Array:
            [index] = batch
            blocks = reader.windows_by_block(images.read(index))
            candidates = [whitening.most_anomalous(block, ANOMALOUS_WINDOWS) for block in blocks]
            return whitening.most_anomalous(np.concatenate(candidates), ANOMALOUS_WINDOWS)

        results = map_batches(find_anomalous_windows, len(images), 1, "looking for unusual windows")
        anomalous = [windows for _, windows in results]
        detectors = learn_detectors(anomalous, typical, whitening, branch.settings.detectors, seed)
        return cls(branch, reader.arrays | layer_arrays({"windows/detectors": [detectors]}))

    @classmethod
    def learn_reader(cls, branch: Branch, images: Originals, seed: int) -> Self:
        """Return a family that can describe windows, and has learned nothing else yet."""
        longer_sides = [max(original_size(images.images, index)) for index in range(len(images))]
        min_side = np.array([min(longer_sides) / branch.settings.shrink], np.float32)
        return cls(branch, cls.learn_maps(branch, images, seed) | {"windows/least_side": min_side})

    @property
    def min_side(self) -> float:
        training_side = float(self.arrays["windows/least_side"][0]) * self.branch.settings.shrink
        return training_side / MAX_SHRINKAGE

    def input_for(self, copy: Augmentation) -> Augmentation:
        # Windows lie everywhere already, and each copy would cost another pass.
        return IDENTITY

    def pool(self, responses: Originals, out: Array, spans: Sequence[slice]) -> None:
        images = responses  # `respond` passes them on unchanged.
        for features, name, image in zip(out, images.images.ids(), images, strict=True):
            longer_side = max(image.shape[1:]) * self.branch.settings.shrink
            if longer_side < self.min_side:
                note(
                    "some images are far smaller than the training images, so a fault in them may "
                    "be missed. Give images at the same magnification as the training images",
                    name,
                )
            features[spans[0]] = self._view_of_image(image, self.constants)

    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        views = [self._view_of_image(image, constants) for image in images]
        return [namespace(images).stack(views)]

    def _view_of_image(self, image: Any, constants: Mapping[str, Any]) -> Any:
        peaks_by_block = (
            self.block_peaks(windows.reshape(-1, windows.shape[2]), constants)
            for _, windows in self._window_grids(image, constants)
        )
        peaks = reduce(namespace(image).maximum, peaks_by_block)
        area = np.float32(prod(image.shape[1:]))
        return self.view_of(self.allow_for_area(peaks, area))

    def windows_by_block(self, image: Array) -> Iterator[Array]:
        """Yield the windows N×D of each block of an image."""
        for _, windows in self._window_grids(image, self.constants):
            yield windows.reshape(-1, windows.shape[2])

    def _window_grids(
        self, image: Any, constants: Mapping[str, Any]
    ) -> Iterator[tuple[Position, Any]]:
        """Yield, for each block, the position of its first window and its windows h×w×D."""
        image = self.normalise_exposure(image)
        height, width = image.shape[1:]
        side = self.block_side // STRIDE
        for y, x in product(self._block_starts(height), self._block_starts(width)):
            rows = slice(max(0, y - BORDER), y + self.block_side + BORDER)
            columns = slice(max(0, x - BORDER), x + self.block_side + BORDER)
            means = _window_means(self.maps_of(image[:, rows, columns], constants))

            # The windows that start in the border belong to other blocks.
            top = min(y, BORDER) // STRIDE
            left = min(x, BORDER) // STRIDE
            windows = self.describe_windows(means[top : top + side, left : left + side])
            yield (y // STRIDE, x // STRIDE), windows

    def _block_starts(self, side: int) -> range:
        """Return the pixels along a side where blocks start. Each needs room for one window."""
        return range(0, max(1, side - (SPAN - 1) * STRIDE), self.block_side)

    def _response_grids(
        self, image: Any, constants: Mapping[str, Any]
    ) -> Iterator[tuple[Position, Any]]:
        """Yield, for each block, the position of its first window and its responses h×w×L."""
        for corner, windows in self._window_grids(image, constants):
            height, width, depth = windows.shape
            responses = self.responses(windows.reshape(-1, depth), constants)
            yield corner, responses.reshape(height, width, -1)

    # These serve heat maps.

    def baseline_view(self) -> Array:
        """Return the view of an image to which no detector responds."""
        return np.repeat([0, MAX_COUNT], self.branch.settings.detectors)

    def evidence(self, image: Array, parts: Array) -> Array:
        """Return each position's part in a score, as h×w.

        `parts` is what each value of the view adds to the score, over that of `baseline_view`.
        """
        detector_parts = parts.reshape(2, -1).sum(axis=0)

        def window_weights() -> Iterator[tuple[Position, Array]]:
            for corner, responses in self._response_grids(image, self.constants):
                yield corner, responses.clip(0).astype(float) ** EVIDENCE_POWER

        # The image is read twice, so that only one block's responses are in memory at a time.
        totals = sum(weights.sum(axis=(0, 1)) for _, weights in window_weights())
        part_per_weight = detector_parts / np.maximum(totals, 1e-300)
        blocks = ((corner, weights @ part_per_weight) for corner, weights in window_weights())
        return spread_over_windows(image, blocks)


def spread_over_windows(image: Array, blocks: Iterable[tuple[Position, Array]]) -> Array:
    """Spread each window's value over the positions that it covers, giving a map h×w.

    Each block comes as the position of its first window, and a value for each of its windows.
    """
    height, width = image.shape[1:]
    heat = np.zeros((map_side(height), map_side(width)))
    for (top, left), values in blocks:
        heat[top : top + values.shape[0], left : left + values.shape[1]] = values
    return _window_means(np.pad(heat, (SPAN - 1, 0)))


def with_unit_brightness(image: Any) -> Any:
    """Divide an image by its mean brightness."""
    return image / abs(image).mean().clip(1e-20)


def map_side(image_side: Any) -> Any:
    """Return how many positions a map has along this side of an image."""
    return (image_side + STRIDE - 1) // STRIDE


def _window_means(maps: Any) -> Any:
    """Average maps over SPAN×SPAN positions, or over all that there are.

    No window overhangs an edge. It would average fewer positions, and so often be the most
    anomalous by chance.
    """
    for _ in range(2):  # Each pass averages along the first axis, and then swaps the two.
        span = min(SPAN, len(maps))
        count = len(maps) - span + 1
        sums: Any = reduce(add, [maps[shift : shift + count] for shift in range(span)])
        maps = sums.swapaxes(0, 1) / span
    return maps
