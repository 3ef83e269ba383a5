"""The patch view: how strongly each of some typical patches, the *atoms*, occurs in each cell.

After Coates, Lee and Ng (2011), and Thiry, Arbel, Belilovsky and Oyallon (2021).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet_cli.arrays import Array, View
from hybridnet_cli.kernels.convolve import Taps, bundled, taps_of
from hybridnet_cli.kernels.rectify import rectified_sums
from hybridnet_cli.network.filters import Bank
from hybridnet_cli.network.pooling import Pooling, cell_count
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.network import NetworkSettings

PATCHES_AN_ATOM, LEAST_PATCHES = 100, 20_000
ROUNDS = 8
FLOOR = 0.2  # Contrast below this share of the whole image's is not raised further.
WHITENING_FLOOR = 0.1  # Nor are directions with less than this share of the mean variance.
THRESHOLD = 1.0  # in deviations of an atom's response
LEVELS = 255  # A view is normalised later, so its largest sum is stored as this count.


@dataclass(frozen=True)
class PatchNetwork:
    settings: NetworkSettings
    size: Size
    banks: dict[str, list[Bank]]  # The one layer's weights are the atoms, with the whitening.

    @classmethod
    def learn(cls, images: Array, settings: NetworkSettings, seed: int) -> Self:
        random, patch = np.random.default_rng(seed), settings.patch[0]
        windows = sliding_window_view(images, patch, axis=(2, 3))
        count = max(LEAST_PATCHES, PATCHES_AN_ATOM * settings.atoms)
        n, y, x = (random.integers(0, windows.shape[axis], count) for axis in (0, 2, 3))
        patches = windows[n, :, y, x].reshape(count, -1)
        patches -= patches.mean(axis=1, keepdims=True)
        patches *= _gain(patches.var(axis=1), images.var(axis=(1, 2, 3))[n])[:, None]
        energy, axes = np.linalg.eigh(patches.T.astype(np.float64) @ patches / count)
        whitening = axes / np.sqrt(abs(energy) + (WHITENING_FLOOR * energy.mean() or 1)) @ axes.T
        atoms = _lines(patches @ whitening.astype(np.float32), settings.atoms, random) @ whitening
        atoms -= atoms.mean(axis=1, keepdims=True)
        atoms /= np.sqrt(np.mean(np.square(patches[:LEAST_PATCHES] @ atoms.T))) or 1
        weights = atoms.reshape(len(atoms), -1, *patch).astype(np.float32)
        bank = Bank(weights, np.zeros(len(atoms), np.float32))
        return cls(settings, images.shape[2:], {"patches": [bank]})

    @staticmethod
    def views_of(settings: NetworkSettings, size: Size) -> list[View]:
        return [View("patches", cell_count(size, settings), 2 * settings.atoms)]

    @staticmethod
    def largest_count(settings: NetworkSettings) -> int:
        return LEVELS

    @cached_property
    def taps(self) -> Taps:
        return taps_of(*self.banks["patches"][0], separate=False)

    @cached_property
    def regions(self) -> tuple[Array, Array]:
        """Each pixel's region, H×W, and cells × regions: a region's weight in a cell."""
        shares = Pooling.over(self.size, self.settings).shares(self.size)
        kinds, regions = np.unique(shares, return_inverse=True, axis=1)
        return regions.reshape(self.size), kinds

    def gains(self, images: Array) -> Array:
        """N×H×W: what brings the patch about each pixel to unit contrast; 0 if it overhangs."""
        patch, gains = self.settings.patch[0], np.zeros((len(images), *self.size), np.float32)
        centred = images - images.mean(axis=(1, 2, 3), keepdims=True)
        squares = np.square(centred).mean(axis=1)
        variance = _box_means(squares, patch) - np.square(_box_means(centred.mean(axis=1), patch))
        inner = gains[:, patch[0] // 2 :, patch[1] // 2 :][
            :, : variance.shape[1], : variance.shape[2]
        ]
        inner[:] = _gain(variance, squares.mean(axis=(1, 2), keepdims=True))
        return gains

    def respond(self, images: Array) -> Iterator[tuple[Array, Array]]:
        yield bundled(images), bundled(self.gains(images)[:, None])

    def pool(self, response: tuple[Array, Array], out: Array, start: int) -> None:
        regions, shares = self.regions
        sums = rectified_sums(*response, self.taps, THRESHOLD, regions, len(out))
        counts = as_counts((shares @ sums).reshape(len(out), -1))
        out[:, start : start + counts.shape[1]] = counts


def as_counts(sums: Array) -> Array:
    return np.rint(sums * (LEVELS / np.maximum(sums.max(axis=1, keepdims=True), 1e-20)))


def _gain(variance: Array, overall: Array) -> Array:
    spread = np.sqrt(np.maximum(variance, 0) + FLOOR**2 * overall)
    return np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


def _box_means(planes: Array, box: Size) -> Array:
    down, across = planes.shape[1] - box[0] + 1, planes.shape[2] - box[1] + 1
    lines = np.sum([planes[:, y : y + down] for y in range(box[0])], axis=0)
    return np.sum([lines[:, :, x : x + across] for x in range(box[1])], axis=0) / (box[0] * box[1])


def _lines(points: Array, count: int, random: np.random.Generator) -> Array:
    """Unit vectors by spherical k-means in which a point and its negative are alike."""
    lines = random.standard_normal((count, points.shape[1]), np.float32)
    for _ in range(ROUNDS):
        lines /= np.linalg.norm(lines, axis=1, keepdims=True)
        products = points @ lines.T
        nearest = np.abs(products).argmax(axis=1)
        pulls = points * products[np.arange(len(points)), nearest, None]
        lines += np.stack([np.bincount(nearest, each, count) for each in pulls.T], axis=1)
    return lines / np.linalg.norm(lines, axis=1, keepdims=True)
