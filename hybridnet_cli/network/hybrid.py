"""The network: learning its layers, and taking images to counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Self

import numpy as np

from hybridnet_cli.arrays import Array, View, batches
from hybridnet_cli.kernels.convolve import (
    Taps,
    bundled,
    convolve,
    convolve_and_hash,
    taps_of,
    unbundled,
)
from hybridnet_cli.kernels.histogram import block_histograms
from hybridnet_cli.kernels.moments import patch_moments
from hybridnet_cli.kernels.vectors import LANES
from hybridnet_cli.network.filters import LEARNERS, Bank, Moments
from hybridnet_cli.network.pooling import Pooling, cell_count
from hybridnet_cli.parallel import in_threads
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.network import NetworkSettings

ROUNDING = 1e-6  # A response below this share of the image's brightest pixel counts as zero.


@dataclass(frozen=True)
class Network:
    settings: NetworkSettings
    size: Size
    banks: dict[str, list[Bank]]  # by view, then layer

    @classmethod
    def learn(cls, images: Array, settings: NetworkSettings, seed: int) -> Self:
        """Learn every layer from float32 images N×C×H×W."""
        banks: dict[str, list[Bank]] = {view: [] for view in settings.views}
        sides = [settings.smooth] * (len(settings.patch) - 1) + [1]
        for count, patch, side in zip(settings.num_filters, settings.patch, sides, strict=True):
            moments = next_layer_moments(images, list(banks.values()), patch)
            for view, layers in banks.items():
                weights, bias = LEARNERS[view](moments, count)
                weights = smoothed(weights, side)
                layers.append(Bank(weights.astype(np.float32), bias.astype(np.float32)))
        return cls(settings, images.shape[2:], banks)

    @staticmethod
    def views_of(settings: NetworkSettings, size: Size) -> list[View]:
        width = prod(settings.num_filters[:-1]) * 2 ** settings.num_filters[-1]
        return [View(name, cell_count(size, settings), width) for name in settings.views]

    @staticmethod
    def largest_count(settings: NetworkSettings) -> int:
        return prod(settings.block)

    @cached_property
    def pooling(self) -> Pooling:
        return Pooling.over(self.size, self.settings)

    @cached_property
    def taps(self) -> list[list[Taps]]:
        return [[taps_of(*bank) for bank in layers] for layers in self.banks.values()]

    def respond(self, images: Array) -> Iterator[Array]:
        """Each view's codes, N×maps×H×W, of up to LANES images."""
        bundle, zero = bundled(images), ROUNDING * np.abs(images).max(axis=(1, 2, 3))
        for *inner, last in self.taps:
            codes = convolve_and_hash(reduce(convolve, inner, bundle), last, zero)
            yield np.ascontiguousarray(codes)

    def pool(self, codes: Array, out: Array, start: int) -> None:
        """Write the counts of one view's codes to out[:, start:]."""
        blocks, bins = self.pooling, 2 ** self.settings.num_filters[-1]
        shape = blocks.cell_count, codes.shape[1], bins
        block_histograms(codes, blocks.corners, blocks.pixels, blocks.cells, out, start, shape)


def smoothed(weights: Array, side: int) -> Array:
    """Filters L×C×h×w that respond with the mean of the old ones' over side×side pixels."""
    rows, columns = weights.shape[2:]
    wider = np.zeros((*weights.shape[:2], rows + side - 1, columns + side - 1))
    for y, x in np.ndindex(side, side):
        wider[:, :, y : y + rows, x : x + columns] += weights / side**2
    return wider


def maps_of(images: Array, layers: list[Taps]) -> Array:
    """Up to LANES images after one view's layers, each map as an image of its own."""
    maps = unbundled(reduce(convolve, layers, bundled(images)), len(images))
    return np.ascontiguousarray(maps).reshape(-1, *maps.shape[2:])


def next_layer_moments(images: Array, views: list[list[Bank]], patch: Size) -> Moments:
    """Moments of the patches of all views' maps together; at first, of the images themselves."""
    taps = [[taps_of(*bank) for bank in layers] for layers in views if layers]

    def sums(batch: slice) -> tuple[int, Array, Array]:
        own = images[batch]
        some = batches(len(own), LANES)
        maps = [maps_of(own[bundle], layers) for layers in taps for bundle in some]
        return patch_moments(np.concatenate(maps) if maps else own, patch)

    count, first, second = 0, np.zeros(1), np.zeros(1)
    for patches, total, products in in_threads(sums, batches(len(images), 16 if taps else 256)):
        count, first, second = count + patches, first + total, second + products
    return Moments((len(first) // prod(patch), *patch), first / count, second / count)
