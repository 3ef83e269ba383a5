"""Figures made of images N×C×H×W. Each image is stretched to its own range."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hybridnet_cli.report.charts import shortened
from hybridnet_cli.runtime.arrays import Array

COLUMNS = 6
MOSAIC_COLUMNS = 16


def gallery(images: Array, titles: Sequence[str], heading: str) -> Figure:
    """A grid of images, each under a title of any number of lines."""
    columns = min(COLUMNS, len(images)) or 1
    rows = ceil(len(images) / columns)
    lines = 1 + max((title.count("\n") for title in titles), default=0)
    height = min(1.3, 1.6 * images.shape[2] / images.shape[3]) + 0.15 * lines + 0.3
    figure = Figure(figsize=(max(5, 1.7 * columns), height * rows + 0.5), layout="constrained")
    figure.suptitle(heading)
    for number, (title, image) in enumerate(zip(titles, images, strict=True), 1):
        _show(figure.add_subplot(rows, columns, number), _visible(image), title)
    return figure


def pairs(left: Array, right: Array, titles: Sequence[str], heading: str) -> Figure:
    sides = [[_stretched(image) for image in side] for side in (left, right)]
    return gallery(np.concatenate(sides, axis=3), [shortened(title) for title in titles], heading)


def mosaics(sets: Mapping[str, Array], heading: str) -> Figure:
    """Each named set of small images, tiled."""
    columns = min(MOSAIC_COLUMNS, max(map(len, sets.values())))
    pictures = [_tiled(images, columns) for images in sets.values()]
    heights = [min(4, 8 * picture.shape[0] / picture.shape[1]) for picture in pictures]
    figure = Figure(figsize=(8.2, sum(heights) + 0.35 * len(sets) + 0.4), layout="constrained")
    figure.suptitle(heading)
    panels = figure.subplots(len(sets), squeeze=False, height_ratios=heights)[:, 0]
    for axes, title, picture in zip(panels, sets, pictures, strict=True):
        _show(axes, picture, "")
        axes.set_title(title, fontsize=9, loc="left")
    return figure


def overlays(
    images: Array, titles: Sequence[str], weights: Mapping[str, Array], cover: Mapping[str, Array]
) -> Figure:
    """Each image, and below it for each view the mean weight of the cells over each pixel.

    By view, `weights` are N × cells and `cover` is cells × H × W.
    """
    cells = sum(map(len, cover.values()))
    heat = {
        view: cells * np.tensordot(shares, cover[view], 1) / cover[view].sum(axis=0).clip(1e-12)
        for view, shares in weights.items()
    }
    figure = Figure(figsize=(1.5 * len(images) + 2, 1.6 * len(heat) + 2), layout="constrained")
    figure.suptitle("Attention over the image, by view")
    grid = figure.subplots(1 + len(heat), len(images), squeeze=False)
    most = max(maps.max() for maps in heat.values())
    for n, (title, image) in enumerate(zip(titles, images, strict=True)):
        _show(grid[0, n], _visible(image), shortened(title, 20))
        for axes, (view, maps) in zip(grid[1:, n], heat.items(), strict=True):
            _show(axes, _stretched(image.mean(axis=0)), f"{view}: {weights[view][n].sum():.0%}")
            colours = axes.imshow(maps[n], cmap="inferno", alpha=0.7, vmin=0, vmax=most)
    figure.colorbar(colours, ax=grid[1:], label="weight; 1 is an even share")
    return figure


class HeatPanel(NamedTuple):
    image: Array  # C×H×W
    title: str
    heat: Array  # H×W
    caption: str
    ring: tuple[float, float] | None  # x and y in the heat map


def heat_maps(panels: Sequence[HeatPanel], heading: str) -> Figure:
    """Each image above its heat map. All have one scale, and a ring marks the hottest point."""
    columns = min(COLUMNS, len(panels))
    rows, shape = ceil(len(panels) / columns), np.median([p.heat.shape for p in panels], axis=0)
    width = np.clip(3 * shape[1] / shape[0], 1.7, 9 / columns if columns < 5 else 2)
    height = min(3, width * shape[0] / shape[1]) + 0.45
    figure = Figure((max(7, width * columns + 1), 2 * height * rows + 0.4), layout="constrained")
    figure.suptitle(heading, fontsize=11)
    grid, most = figure.add_gridspec(2 * rows, columns), max(abs(p.heat).max() for p in panels) or 1
    for number, (image, title, heat, caption, ring) in enumerate(panels):
        row, column = divmod(number, columns)
        _show(figure.add_subplot(grid[2 * row, column]), _visible(image), title)
        axes = figure.add_subplot(grid[2 * row + 1, column])
        _show(axes, _stretched(image.mean(axis=0)), caption)
        opacity = 0.85 * np.sqrt(abs(heat) / most)
        colours = axes.imshow(heat, cmap="bwr", vmin=-most, vmax=most, alpha=opacity)
        if ring:
            axes.autoscale(False)
            axes.plot(*ring, "o", color="yellow", fillstyle="none", markersize=14, clip_on=False)
    figure.colorbar(colours, ax=figure.axes, shrink=0.6, label="evidence against and for the class")
    return figure


def _show(axes: Axes, picture: Array, title: str) -> None:
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_title(title, fontsize=8, parse_math=False)
    axes.set_axis_off()


def _tiled(images: Array, columns: int) -> Array:
    gap, rows = 1 + min(images.shape[2:]) // 24, ceil(len(images) / columns)
    tiles = np.array([np.atleast_3d(_visible(image)) for image in images])
    padding = [(0, rows * columns - len(tiles)), (0, gap), (0, gap), (0, 0)]
    tiles = np.pad(tiles, padding, constant_values=1)
    whole = np.vstack([np.hstack(list(row)) for row in np.split(tiles, rows)])
    return whole[:-gap, :-gap]


def _stretched(image: Array) -> Array:
    return (image - image.min()) / (np.ptp(image) or 1)


def _visible(image: Array) -> Array:
    return _stretched(image.transpose(1, 2, 0) if len(image) == 3 else image.mean(axis=0))
