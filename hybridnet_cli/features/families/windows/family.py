"""The window view: for each of some unusual patterns, how strongly any one window shows it.

A *window* is a square of 24 pixels, described by the mean of some feature maps over it. A small
fault hardly moves an image's mean, but it is the whole of its own window. No label is used here:
the head decides which patterns matter.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.originals import Originals, own_size
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.augmentation import IDENTITY, Augmentation
from hybridnet_cli.features.families.base import Branch, Examples, Family, Tensor
from hybridnet_cli.features.families.layers import layer_arrays, layers_in
from hybridnet_cli.features.families.windows.detectors import Whitening, learn_detectors
from hybridnet_cli.features.views import View, counts_view
from hybridnet_cli.runtime.arrays import Array, namespace
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads, map_rows
from hybridnet_cli.settings.fields import Settings, setting, whole

STRIDE = 8  # pixels. Maps have a *place* for each square of this side.
SPAN = 3  # places a side, in a window
BORDER = 32  # pixels of its neighbours that a block of a large image is read with
LEVELS = 255
SMALLER = 1.6  # An image is too small if the smallest of the usual images is this much larger.
USUAL_IMAGES, USUAL_WINDOWS = 24, 1500  # settle what is usual
SCANNED_IMAGES, ODD_WINDOWS = 400, 8  # So many images each offer so many of their oddest windows.
# In a heat map, a window's part in a detector's evidence goes by this power of its response.
FOCUS = 8


@dataclass(frozen=True)
class WindowSettings(Settings):
    shrink: int = setting(whole(1, 64), "Divide each side of an image by this first.", 1)
    detectors: int = setting(whole(1, 4096), "Unusual patterns to look for.", 512)


class Windows(Family):
    """The view has each detector's strongest response r as 255·r / (1 + r), and then 255 less each.

    So every row has the same sum, and normalising it leaves a strong response strong.
    """

    reads_originals = True
    batch_size = 1

    @property
    def block(self) -> int:
        """The side of the blocks in which a large image is read."""
        return 768

    @classmethod
    @abstractmethod
    def learn_maps(cls, branch: Branch, images: Originals, seed: int) -> dict[str, Array]:
        """The arrays that `maps_of` needs."""

    @abstractmethod
    def maps_of(self, image: Any, constants: Mapping[str, Any]) -> Any:
        """h×w×D, with a place for each STRIDE pixels or part of them, of an image C×H×W."""

    @staticmethod
    def exposed(image: Any) -> Any:
        """Adjust the brightness of a whole image C×H×W, before it is cut into blocks."""
        return image

    @classmethod
    def configure(cls, branch: Branch, given: Mapping[str, Any]) -> list[Branch]:
        plain = Branch(branch.net, None, branch.shape, weight=branch.weight)
        if "size" in given or branch != plain:
            raise SettingsError(
                f"net={branch.net} reads images as they are, so it has no size, contrast, zoom or "
                "average; shrink=2 halves each side"
            )
        return super().configure(branch, given)

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        return [counts_view("windows", 1, 2 * branch.settings.detectors, LEVELS)]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        seed = context.seed
        images = examples.images[sample(len(examples.images), SCANNED_IMAGES, seed)]
        few = images[sample(len(images), USUAL_IMAGES, seed)]
        reader = cls.reader(branch, few, seed)

        def usual(place: int) -> Array:
            blocks = reader.blocks_of(few.read(place))
            parts = [block[sample(len(block), USUAL_WINDOWS, seed + place)] for block in blocks]
            windows = np.concatenate(parts)
            return windows[sample(len(windows), USUAL_WINDOWS, seed)]

        def oddest(places: Array) -> Array:
            blocks = reader.blocks_of(images.read(places[0]))
            parts = [whitening.oddest(block, ODD_WINDOWS) for block in blocks]
            return whitening.oddest(np.concatenate(parts), ODD_WINDOWS)

        seen = list(in_threads(usual, range(len(few))))
        whitening, count = Whitening.of(np.concatenate(seen)), branch.settings.detectors
        odd = [part for _, part in map_rows(oddest, len(images), 1, "looking for odd windows")]
        layer = learn_detectors(odd, seen, whitening, count, seed)
        return cls(branch, reader.arrays | layer_arrays({"windows/detectors": [layer]}))

    @classmethod
    def reader(cls, branch: Branch, images: Originals, seed: int) -> Self:
        """A family that can describe windows, and has learned nothing else yet."""
        least = min(max(own_size(images.images, place)) for place in range(len(images)))
        sizes = {"windows/least_side": np.array([least / branch.settings.shrink], np.float32)}
        return cls(branch, cls.learn_maps(branch, images, seed) | sizes)

    def blocks_of(self, image: Array) -> Iterator[Array]:
        """The windows N×D of each block of an image."""
        for _, block in self._windows(image, self.constants):
            yield block.reshape(-1, block.shape[2])

    @property
    def constants(self) -> Mapping[str, Any]:
        """What `maps_of` takes with an array."""
        return self.arrays

    @property
    def least_side(self) -> float:
        return float(self.arrays["windows/least_side"][0]) * self.branch.settings.shrink / SMALLER

    def input_for(self, copy: Augmentation) -> Augmentation:
        """Windows lie everywhere already, and each copy would cost another pass."""
        return IDENTITY

    def pool(self, responses: Originals, out: Array, spans: Sequence[slice]) -> None:
        for row, name, image in zip(out, responses.images.ids(), responses, strict=True):
            if max(image.shape[1:]) * self.branch.settings.shrink < self.least_side:
                note(
                    "some images are far smaller than the training images. Windows need the same "
                    "magnification, so a shrunken image may pass as faultless",
                    name,
                )
            row[spans[0]] = self._counts(image, self.constants)

    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        return [namespace(images).stack([self._counts(image, constants) for image in images])]

    def _windows(self, image: Any, constants: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
        """Block by block: the place of its first window, and its windows, h×w×D."""
        image = self.exposed(image)
        ends = (max(1, side - (SPAN - 1) * STRIDE) for side in image.shape[1:])
        for corner in product(*(range(0, end, self.block) for end in ends)):
            read = [slice(max(0, at - BORDER), at + self.block + BORDER) for at in corner]
            means = _window_means(self.maps_of(image[:, read[0], read[1]], constants))
            top, left = (min(at, BORDER) // STRIDE for at in corner)  # places in the border
            side = self.block // STRIDE
            windows = self.described(means[top : top + side, left : left + side])
            yield (corner[0] // STRIDE, corner[1] // STRIDE), windows

    def described(self, means: Any) -> Any:
        """Windows as the detectors take them, from their maps' means."""
        return namespace(means).sqrt(means)

    def responses(self, windows: Any, constants: Mapping[str, Any]) -> Any:
        """N × detectors, of windows N×D."""
        [(weights, bias)] = layers_in(constants, "windows/detectors")
        responses = windows @ weights
        responses += bias
        return responses

    def peaks(self, responses: Any) -> Any:
        """What is kept of one block's responses. Of several blocks' peaks, the highest count."""
        return namespace(responses).amax(responses, axis=0)

    def view_of(self, peaks: Any) -> Any:
        levels = (LEVELS - LEVELS / (1 + peaks.clip(0))).round()
        return namespace(peaks).concatenate([levels, LEVELS - levels])

    def _responses(self, image: Any, constants: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
        for where, windows in self._windows(image, constants):
            flat = self.responses(windows.reshape(-1, windows.shape[2]), constants)
            yield where, flat.reshape(*windows.shape[:2], -1)

    def _counts(self, image: Any, constants: Mapping[str, Any]) -> Any:
        blocks = (block for _, block in self._responses(image, constants))
        peaks = (self.peaks(block.reshape(-1, block.shape[2])) for block in blocks)
        return self.view_of(reduce(namespace(image).maximum, peaks))

    def silence(self) -> Array:
        """The view of an image to which no detector responds."""
        return np.repeat([0, LEVELS], self.branch.settings.detectors)

    def evidence(self, image: Array, parts: Array) -> Array:
        """h×w: each place's part in a score. `parts` is what each value adds beyond `silence`."""
        gains = parts.reshape(2, -1).sum(axis=0)

        def focused() -> Iterator[tuple[Any, Array]]:
            for where, responses in self._responses(image, self.constants):
                yield where, responses.clip(0).astype(float) ** FOCUS

        totals = sum(block.sum(axis=(0, 1)) for _, block in focused())
        shares = gains / np.maximum(totals, 1e-300)
        return spread_over_places(image, ((where, block @ shares) for where, block in focused()))


def spread_over_places(image: Array, blocks: Iterable[tuple[Any, Array]]) -> Array:
    """h×w, from a value for each window of each block, which is spread over that window."""
    heat = np.zeros(list(map(places_along, image.shape[1:])))
    for (top, left), values in blocks:
        heat[top : top + values.shape[0], left : left + values.shape[1]] = values
    return _window_means(np.pad(heat, (SPAN - 1, 0)))


def places_along(side: Any) -> Any:
    """How many places a map has along this side of an image."""
    return (side + STRIDE - 1) // STRIDE


def _window_means(maps: Any) -> Any:
    """Means over SPAN×SPAN places, or all that there are.

    None overhangs an edge: it would average fewer places, and so often be the oddest by chance.
    """
    for _ in range(2):
        span = min(SPAN, len(maps))
        lines: Any = reduce(add, (maps[n : len(maps) - span + 1 + n] for n in range(span)))
        maps = lines.swapaxes(0, 1) / span
    return maps
