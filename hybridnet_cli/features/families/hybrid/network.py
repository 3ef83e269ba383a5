"""The family of PCANet, TFNet and HybridNet, which learns layers and takes images to counts."""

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
from hybridnet_cli.features.families.pooling import (
    PooledFamily,
    apply_layers,
    count_cells,
    patch_and_block,
)
from hybridnet_cli.features.views import View, counts_view
from hybridnet_cli.kernels.convolve import Taps, convolve, convolve_and_hash, make_taps, to_bundles
from hybridnet_cli.kernels.histogram import CountingPlan, block_histograms, plan_counting
from hybridnet_cli.kernels.moments import patch_moments
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.fields import Size, show_size
from hybridnet_cli.settings.network import NetworkSettings

VIEWS = {"hybrid": ("pca", "tensor"), "pcanet": ("pca",), "tfnet": ("tensor",)}  # by --net
DEFAULT_DEPTH = 2
DEFAULT_FILTERS = 8  # in a layer
MAX_CODE_BITS = 16
ROUNDING = 1e-6  # A response below this fraction of the image's brightest pixel counts as zero.

# Moments are summed over this many images at once. Later layers take fewer, as each has many maps.
FIRST_LAYER_BATCH = 256
LATER_LAYER_BATCH = 16


class HybridNetwork(PooledFamily):
    """Layers of PCA or tensor filters, whose last signs make codes that are counted in blocks."""

    settings_class = NetworkSettings

    @classmethod
    def configure(cls, branch: Branch, options: Mapping[str, Any]) -> list[Branch]:
        """Complete the settings. With `atoms`, the patch view follows as a branch of its own."""
        completed = dict(options)
        completed |= patch_and_block(branch.size, completed)
        completed["atoms"] = 0

        depth = _depth(completed)
        if len(completed["patch"]) == 1:
            completed["patch"] = completed["patch"] * depth
        if "num_filters" not in completed:
            completed["num_filters"] = _default_filter_counts(completed["patch"], branch.shape[0])

        network = replace(branch, settings=NetworkSettings.pick(completed))
        _check_settings(network)
        if not options.get("atoms"):
            return [network]
        patch_view = replace(branch, net="patches")
        return [network, *patch_view.family.configure(patch_view, options)]

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        settings = branch.settings
        map_count = prod(settings.num_filters[:-1])
        bins = 2 ** settings.num_filters[-1]
        cell_count = count_cells(branch.size, settings)
        max_count = prod(settings.block)
        return [
            counts_view(name, cell_count, map_count * bins, max_count) for name in VIEWS[branch.net]
        ]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        """Learn each layer of every view from the maps of all the views together."""
        settings = branch.settings
        banks: dict[str, list[Layer]] = {view: [] for view in VIEWS[branch.net]}
        for index, patch in enumerate(settings.patch):
            moments = next_layer_moments(examples.images, list(banks.values()), patch)
            is_last = index == len(settings.patch) - 1
            for view, layers in banks.items():
                weights, bias = LEARNERS[view](moments, settings.num_filters[index])
                weights = smooth_filters(weights, 1 if is_last else settings.smooth)
                layers.append(Layer(weights.astype(np.float32), bias.astype(np.float32)))
        return cls(branch, layer_arrays(banks))

    @cached_property
    def _taps_by_view(self) -> list[list[Taps]]:
        return [_taps_of(layers) for layers in self.banks.values()]

    @property
    def _bins(self) -> int:
        return 2 ** self.branch.settings.num_filters[-1]

    @cached_property
    def _counting_plan(self) -> CountingPlan:
        pixels = self.pooling.pixels.reshape(self.branch.settings.block)
        return plan_counting(self.pooling.corners, pixels, self.pooling.cells, self._bins)

    def respond(self, images: Array) -> list[Array]:
        """Return each view's codes, N×maps×H×W."""
        bundle = to_bundles(images)
        thresholds = ROUNDING * np.abs(images).max(axis=(1, 2, 3))
        return [_codes(bundle, layers, thresholds) for layers in self._taps_by_view]

    def pool(self, responses: list[Array], out: Array, spans: Sequence[slice]) -> None:
        for codes, span in zip(responses, spans, strict=True):
            shape = (self.pooling.cell_count, codes.shape[1], self._bins)
            block_histograms(codes, self._counting_plan, out, span.start, shape)

    def torch_constants(self) -> dict[str, Array]:
        bits = self.branch.settings.num_filters[-1]
        return self.arrays | {
            "blocks": np.add.outer(self.pooling.corners, self.pooling.pixels),
            "cells": self.pooling.cells,
            "bit_values": 2 ** np.arange(bits)[::-1, None],
        }

    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        thresholds = ROUNDING * images.abs().amax(dim=(1, 2, 3), keepdim=True)
        bit_values = constants["bit_values"].int()
        views = []
        for view in self.banks:
            codes = _torch_codes(images, layers_in(constants, view), thresholds, bit_values)
            views.append(self._torch_histograms(codes, constants).flatten(1))
        return views

    def _torch_histograms(self, codes: Tensor, constants: Mapping[str, Tensor]) -> Tensor:
        """Count codes N × maps × pixels in each block, giving N × cells × maps × bins."""
        import torch

        codes = codes[:, :, constants["blocks"]].transpose(1, 2)  # N × blocks × maps × pixels
        counts = codes.new_zeros(*codes.shape[:3], self._bins, dtype=torch.float32)
        counts.scatter_add_(3, codes, counts.new_ones(()).expand_as(codes))
        if not self.pooling.cells.size:
            return counts

        # In a pyramid, a cell is the maximum of its blocks.
        cells = counts.new_zeros(len(counts), self.pooling.cell_count, *counts.shape[2:])
        for block_cells in constants["cells"].T:
            cells.scatter_reduce_(1, block_cells[:, None, None].expand_as(counts), counts, "amax")
        return cells


def _taps_of(layers: list[Layer]) -> list[Taps]:
    return [make_taps(layer.weights, layer.bias) for layer in layers]


def _codes(bundle: Array, layers: list[Taps], thresholds: Array) -> Array:
    """Pass a bundle of images through one view's layers, and hash the last layer's responses."""
    maps = reduce(convolve, layers[:-1], bundle)
    return convolve_and_hash(maps, layers[-1], thresholds)


def _torch_codes(
    images: Tensor, layers: list[Layer], thresholds: Tensor, bit_values: Tensor
) -> Tensor:
    """Compute `_codes` in torch, as N × maps × pixels."""
    from hybridnet_cli.features.families.torch_ops import correlate

    height, width = images.shape[2:]
    maps = images
    for layer in layers:
        maps = correlate(maps, layer.weights, layer.bias).reshape(-1, 1, height, width)
    bits = maps.reshape(len(images), -1, len(bit_values), height * width) > thresholds
    return (bits * bit_values).sum(dim=2, dtype=bit_values.dtype).long()


def _depth(options: Mapping[str, Any]) -> int:
    """Return the number of layers that the settings imply."""
    if "num_filters" in options:
        return len(options["num_filters"])
    if len(options["patch"]) > 1:
        return len(options["patch"])
    return DEFAULT_DEPTH


def _default_filter_counts(patches: Sequence[Size], channels: int) -> list[int]:
    """Return each layer's number of filters: fewer for tiny patches, and more for colour."""
    counts = [min(DEFAULT_FILTERS, max(1, prod(patch) - 1)) for patch in patches]
    if channels > 1 and len(patches) > 1:
        counts[0] *= 2
    return counts


def _check_settings(branch: Branch) -> None:
    """Refuse settings from which no network can be learned."""
    settings = branch.settings
    if len(settings.patch) != len(settings.num_filters):
        raise SettingsError(
            f"--patch lists {len(settings.patch)} layers, but --num-filters lists "
            f"{len(settings.num_filters)}; give both one entry for each layer"
        )

    for index, patch in enumerate(settings.patch):
        channels = branch.shape[0] if index == 0 else 1
        dimensions = prod(patch)
        if "pca" in VIEWS[branch.net]:
            dimensions -= 1  # Centring a patch costs one dimension in each channel.
        count = settings.num_filters[index]
        max_count = channels * dimensions
        if count > max_count:
            raise SettingsError(
                f"layer {index + 1} asks for {count} filters, but a {show_size(patch)} patch "
                f"allows {max_count}; lower --num-filters or raise --patch"
            )

    if settings.smooth > max(branch.size):
        raise SettingsError(
            f"--smooth {settings.smooth} is wider than the {show_size(branch.size)} images; "
            "lower --smooth or raise --size"
        )
    if settings.num_filters[-1] > MAX_CODE_BITS:
        raise SettingsError(
            f"each filter of the last layer doubles the features, so it may have {MAX_CODE_BITS} "
            f"at most, not {settings.num_filters[-1]}; lower the last entry of --num-filters"
        )


def smooth_filters(weights: Array, side: int) -> Array:
    """Widen filters L×C×h×w so that their responses are averaged over side×side pixels."""
    count, channels, rows, columns = weights.shape
    wider = np.zeros((count, channels, rows + side - 1, columns + side - 1))
    for y, x in np.ndindex(side, side):
        wider[:, :, y : y + rows, x : x + columns] += weights / side**2
    return wider


def next_layer_moments(images: Array, views: list[list[Layer]], patch: Size) -> Moments:
    """Return the moments of the patches in all views' maps, or in the images if no layer exists."""
    taps_by_view = [_taps_of(layers) for layers in views if layers]

    def sum_patches(batch: slice) -> tuple[int, Array, Array]:
        if not taps_by_view:
            return patch_moments(images[batch], patch)
        maps = [apply_layers(images[batch], taps) for taps in taps_by_view]
        return patch_moments(np.concatenate(maps), patch)

    batch_size = LATER_LAYER_BATCH if taps_by_view else FIRST_LAYER_BATCH
    sums_by_batch = in_threads(sum_patches, batches(len(images), batch_size))
    count = 0
    first = np.zeros(1)
    second = np.zeros(1)
    for batch_count, batch_first, batch_second in sums_by_batch:
        count += batch_count
        first = first + batch_first
        second = second + batch_second

    channels = len(first) // prod(patch)
    return Moments((channels, *patch), first / count, second / count)
