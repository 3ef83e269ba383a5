"""The family of PCANet, TFNet and HybridNet: learning the layers, and taking images to counts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from math import prod
from typing import Any, Self

import numpy as np

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.base import Branch, Examples, Tensor
from hybridnet_cli.features.families.hybrid.filters import LEARNERS, Moments
from hybridnet_cli.features.families.layers import Layer, layer_arrays, layers_in
from hybridnet_cli.features.families.pooling import PooledFamily, cell_count, maps_after
from hybridnet_cli.features.views import View, counts_view
from hybridnet_cli.kernels.convolve import Taps, convolve, convolve_and_hash, make_taps, to_bundles
from hybridnet_cli.kernels.histogram import CountingPlan, block_histograms, plan_counting
from hybridnet_cli.kernels.moments import patch_moments
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.fields import Size, show_size
from hybridnet_cli.settings.network import NetworkSettings

VIEWS = {"hybrid": ("pca", "tensor"), "pcanet": ("pca",), "tfnet": ("tensor",)}
MOST_BITS = 16
ROUNDING = 1e-6  # A response below this share of the image's brightest pixel counts as zero.


class HybridNetwork(PooledFamily):
    """Layers of PCA or tensor filters, whose last signs make codes that are counted in blocks."""

    settings_class = NetworkSettings

    @classmethod
    def configure(cls, branch: Branch, given: Mapping[str, Any]) -> list[Branch]:
        """With `atoms`, the patch view follows as a branch of its network."""
        chosen = {**given, **cls.patch_and_block(branch.size, given), "atoms": 0}
        patches = chosen["patch"]
        depth = len(chosen.get("num_filters", patches if len(patches) > 1 else range(2)))
        chosen["patch"] = patches = patches * depth if len(patches) == 1 else patches
        usual = [min(8, max(1, rows * columns - 1)) for rows, columns in patches]
        if branch.shape[0] > 1 and depth > 1:
            usual[0] *= 2
        network = replace(branch, settings=NetworkSettings.pick({"num_filters": usual} | chosen))
        _check(network)
        patch_view = replace(branch, net="patches")
        added = patch_view.family.configure(patch_view, given) if given.get("atoms") else []
        return [network, *added]

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        settings = branch.settings
        width = prod(settings.num_filters[:-1]) * 2 ** settings.num_filters[-1]
        cells, largest = cell_count(branch.size, settings), prod(settings.block)
        return [counts_view(name, cells, width, largest) for name in VIEWS[branch.net]]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        settings, banks = branch.settings, {view: list[Layer]() for view in VIEWS[branch.net]}
        sides = [settings.smooth] * (len(settings.patch) - 1) + [1]
        for count, patch, side in zip(settings.num_filters, settings.patch, sides, strict=True):
            moments = next_layer_moments(examples.images, list(banks.values()), patch)
            for view, layers in banks.items():
                weights, bias = LEARNERS[view](moments, count)
                weights = smoothed(weights, side)
                layers.append(Layer(weights.astype(np.float32), bias.astype(np.float32)))
        return cls(branch, layer_arrays(banks))

    @cached_property
    def _taps(self) -> list[list[Taps]]:
        return [[make_taps(*bank) for bank in layers] for layers in self.banks.values()]

    def respond(self, images: Array) -> list[Array]:
        """Each view's codes, N×maps×H×W."""
        bundle, zero = to_bundles(images), ROUNDING * np.abs(images).max(axis=(1, 2, 3))
        return [
            convolve_and_hash(reduce(convolve, inner, bundle), last, zero)
            for *inner, last in self._taps
        ]

    @property
    def _bins(self) -> int:
        return 2 ** self.branch.settings.num_filters[-1]

    @cached_property
    def _counting(self) -> CountingPlan:
        pixels = self.pooling.pixels.reshape(self.branch.settings.block)
        return plan_counting(self.pooling.corners, pixels, self.pooling.cells, self._bins)

    def pool(self, responses: list[Array], out: Array, spans: Sequence[slice]) -> None:
        for codes, span in zip(responses, spans, strict=True):
            shape = self.pooling.cell_count, codes.shape[1], self._bins
            block_histograms(codes, self._counting, out, span.start, shape)

    def torch_constants(self) -> dict[str, Array]:
        blocks = np.add.outer(self.pooling.corners, self.pooling.pixels)
        places = 2 ** np.arange(self.branch.settings.num_filters[-1])[::-1, None]
        return self.arrays | {"blocks": blocks, "cells": self.pooling.cells, "places": places}

    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        from hybridnet_cli.features.families.torch_ops import correlate

        zero, views = ROUNDING * images.abs().amax(dim=(1, 2, 3), keepdim=True), []
        places = constants["places"].int()
        for view in self.banks:
            maps = images
            for layer in layers_in(constants, view):
                maps = correlate(maps, *layer).reshape(-1, 1, *images.shape[2:])
            bits = maps.reshape(len(images), -1, len(places), prod(self.branch.size)) > zero
            codes = (bits * places).sum(dim=2, dtype=places.dtype).long()
            codes = codes[:, :, constants["blocks"]].transpose(1, 2)
            counts = images.new_zeros(*codes.shape[:3], 2 ** len(places))
            counts.scatter_add_(3, codes, counts.new_ones(()).expand_as(codes))
            if self.pooling.cells.size:
                cells = counts.new_zeros(len(counts), self.pooling.cell_count, *counts.shape[2:])
                for level in constants["cells"].T:
                    cells.scatter_reduce_(1, level[:, None, None].expand_as(counts), counts, "amax")
                counts = cells
            views.append(counts.flatten(1))
        return views


def _check(branch: Branch) -> None:
    settings = branch.settings
    if len(settings.patch) != len(settings.num_filters):
        raise SettingsError(
            f"--patch lists {len(settings.patch)} layers and --num-filters "
            f"{len(settings.num_filters)}; give one entry a layer in each"
        )
    for layer, (count, patch) in enumerate(zip(settings.num_filters, settings.patch, strict=True)):
        # Centring a patch costs the PCA view one dimension a channel.
        most = (1 if layer else branch.shape[0]) * (prod(patch) - ("pca" in VIEWS[branch.net]))
        if count > most:
            raise SettingsError(
                f"layer {layer + 1} asks for {count} filters, but a {show_size(patch)} patch "
                f"allows {most}; lower --num-filters or raise --patch"
            )
    if settings.smooth > max(branch.size):
        raise SettingsError(
            f"--smooth {settings.smooth} is wider than the {show_size(branch.size)} images"
        )
    if settings.num_filters[-1] > MOST_BITS:
        raise SettingsError(
            f"each filter of the last layer doubles the features, so it may have {MOST_BITS} "
            f"at most, not {settings.num_filters[-1]}; lower the last entry of --num-filters"
        )


def smoothed(weights: Array, side: int) -> Array:
    """Widen filters L×C×h×w so that their responses are averaged over side×side pixels."""
    rows, columns = weights.shape[2:]
    wider = np.zeros((*weights.shape[:2], rows + side - 1, columns + side - 1))
    for y, x in np.ndindex(side, side):
        wider[:, :, y : y + rows, x : x + columns] += weights / side**2
    return wider


def next_layer_moments(images: Array, views: list[list[Layer]], patch: Size) -> Moments:
    """The moments of the patches in all views' maps, or in the images if there is no layer yet."""
    taps = [[make_taps(*bank) for bank in layers] for layers in views if layers]

    def sums(batch: slice) -> tuple[int, Array, Array]:
        maps = [maps_after(images[batch], layers) for layers in taps]
        return patch_moments(np.concatenate(maps) if maps else images[batch], patch)

    count, first, second = 0, np.zeros(1), np.zeros(1)
    for patches, total, products in in_threads(sums, batches(len(images), 16 if taps else 256)):
        count, first, second = count + patches, first + total, second + products
    return Moments((len(first) // prod(patch), *patch), first / count, second / count)
