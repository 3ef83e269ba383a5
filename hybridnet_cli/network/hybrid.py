"""The network: learning its layers, and taking images to counts."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from math import prod
from typing import Self

import numpy as np

from hybridnet_cli.arrays import Array, Layout, Parameters, batches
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
from hybridnet_cli.network.pooling import Pooling, block_offsets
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
    def learn(cls, images: Array, settings: NetworkSettings) -> Self:
        """Learn every layer from float32 images N×C×H×W."""
        banks: dict[str, list[Bank]] = {view: [] for view in settings.views}
        for count, patch in zip(settings.num_filters, settings.patch, strict=True):
            moments = next_layer_moments(images, list(banks.values()), patch)
            for view, layers in banks.items():
                weights, bias = LEARNERS[view](moments, count)
                layers.append(Bank(weights.astype(np.float32), bias.astype(np.float32)))
        return cls(settings, images.shape[2:], banks)

    @cached_property
    def pooling(self) -> Pooling:
        settings = self.settings
        return Pooling.over(self.size, settings.block, settings.overlap, settings.pyramid)

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.settings, self.size)

    @cached_property
    def taps(self) -> list[list[Taps]]:
        return [[taps_of(*bank) for bank in layers] for layers in self.banks.values()]

    def transform(self, images: Array, out: Array) -> None:
        """Write the counts of float32 images N×C×H×W to `out`, N×D."""
        maps, bins = prod(self.settings.num_filters[:-1]), 2 ** self.settings.num_filters[-1]
        counts = out.reshape(len(images), *self.layout.shape[:2], maps, bins)
        blocks = self.pooling
        for batch in batches(len(images), LANES):
            for view, codes in enumerate(self.codes(images[batch])):
                block_histograms(
                    codes, blocks.corners, blocks.pixels, blocks.cells, counts[batch], view
                )

    def codes(self, images: Array) -> Iterator[Array]:
        """Each view's codes, N×maps×H×W, of up to LANES images."""
        bundle, zero = bundled(images), ROUNDING * np.abs(images).max(axis=(1, 2, 3))
        for *inner, last in self.taps:
            yield convolve_and_hash(reduce(convolve, inner, bundle), last, zero)

    def parameters(self) -> Parameters:
        arrays = {
            f"{view}/layer{layer}/{name}": array
            for view, layers in self.banks.items()
            for layer, bank in enumerate(layers, 1)
            for name, array in bank._asdict().items()
        }
        return Parameters(asdict(self.settings), arrays)

    @classmethod
    def restore(cls, stored: Parameters, size: Size) -> Self:
        settings = NetworkSettings.pick(stored.settings)
        banks = {
            view: [
                Bank(*(stored.arrays[f"{view}/layer{layer + 1}/{name}"] for name in Bank._fields))
                for layer in range(len(settings.num_filters))
            ]
            for view in settings.views
        }
        return cls(settings, size, banks)


def layout_of(settings: NetworkSettings, size: Size) -> Layout:
    width = prod(settings.num_filters[:-1]) * 2 ** settings.num_filters[-1]
    blocks = prod(map(len, block_offsets(size, settings.block, settings.overlap)))
    cells = sum(level**2 for level in settings.pyramid) or blocks
    dtype = np.min_scalar_type(prod(settings.block)).name
    return Layout(settings.views, cells, width, dtype)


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
