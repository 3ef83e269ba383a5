"""These functions draw images N×C×H×W. Each is shown from its darkest to its brightest pixel."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hybridnet_cli.report.charts import shorten
from hybridnet_cli.runtime.arrays import Array

MAX_COLUMNS = 6  # of images with titles
MAX_MOSAIC_COLUMNS = 16  # of small images without titles
MIN_PANEL_INCHES = 2  # A narrower heat map would not have room for its title.


def gallery(images: Array, titles: Sequence[str], heading: str) -> Figure:
    """Draw a grid of images, each under a title of any number of lines."""
    columns = min(MAX_COLUMNS, len(images)) or 1
    rows = ceil(len(images) / columns)
    title_lines = 1 + max((title.count("\n") for title in titles), default=0)
    image_height = min(1.3, 1.6 * images.shape[2] / images.shape[3])
    row_height = image_height + 0.15 * title_lines + 0.3

    figure = Figure(figsize=(max(5, 1.7 * columns), row_height * rows + 0.5), layout="constrained")
    figure.suptitle(heading)
    for number, (title, image) in enumerate(zip(titles, images, strict=True), 1):
        _show(figure.add_subplot(rows, columns, number), as_picture(image), title)
    return figure


def pairs(left: Array, right: Array, titles: Sequence[str], heading: str) -> Figure:
    """Draw a grid of pairs of images, with the two of each pair side by side."""
    left_halves = [_to_unit_range(image) for image in left]
    right_halves = [_to_unit_range(image) for image in right]
    images = np.concatenate([left_halves, right_halves], axis=3)
    return gallery(images, [shorten(title) for title in titles], heading)


def mosaics(sets: Mapping[str, Array], heading: str) -> Figure:
    """Draw each named set of small images as one mosaic."""
    largest_set = max(len(images) for images in sets.values())
    columns = min(MAX_MOSAIC_COLUMNS, largest_set)
    pictures = [_mosaic(images, columns) for images in sets.values()]
    heights = [min(4, 8 * picture.shape[0] / picture.shape[1]) for picture in pictures]

    figure = Figure(figsize=(8.2, sum(heights) + 0.35 * len(sets) + 0.4), layout="constrained")
    figure.suptitle(heading)
    panels = figure.subplots(len(sets), squeeze=False, height_ratios=heights)[:, 0]
    for axes, title, picture in zip(panels, sets, pictures, strict=True):
        _show(axes, picture, "")
        axes.set_title(title, fontsize=9, loc="left")
    return figure


def overlays(
    images: Array,
    titles: Sequence[str],
    weights: Mapping[str, Array],
    coverage: Mapping[str, Array],
) -> Figure:
    """Draw each image, and below it for each view the mean weight of the cells over each pixel.

    For each view, `weights` has an array N × cells, and `coverage` an array cells × H × W.
    """
    cell_count = sum(len(cells) for cells in coverage.values())
    heat = {}
    for view, view_weights in weights.items():
        total_coverage = coverage[view].sum(axis=0).clip(1e-12)
        heat[view] = cell_count * np.tensordot(view_weights, coverage[view], 1) / total_coverage
    max_heat = max(maps.max() for maps in heat.values())

    figure = Figure(figsize=(1.5 * len(images) + 2, 1.6 * len(heat) + 2), layout="constrained")
    figure.suptitle("Attention over the image, by view")
    grid = figure.subplots(1 + len(heat), len(images), squeeze=False)
    for index, (title, image) in enumerate(zip(titles, images, strict=True)):
        _show(grid[0, index], as_picture(image), shorten(title, 20))
        for row, (view, maps) in enumerate(heat.items(), 1):
            axes = grid[row, index]
            _show(axes, _as_gray_picture(image), f"{view}: {weights[view][index].sum():.0%}")
            colours = axes.imshow(maps[index], cmap="inferno", alpha=0.7, vmin=0, vmax=max_heat)
    figure.colorbar(colours, ax=grid[1:], label="weight; 1 is an even share")
    return figure


class HeatPanel(NamedTuple):
    """An image and its heat map, each with its text."""

    image: Array  # C×H×W
    title: str
    heat: Array  # H×W
    caption: str
    ring: tuple[float, float] | None  # x and y in the heat map


def heat_maps(panels: Sequence[HeatPanel], heading: str) -> Figure:
    """Draw each image above its heat map. All have one scale, and a ring marks each peak."""
    columns = min(MAX_COLUMNS, len(panels))
    rows = ceil(len(panels) / columns)
    width, height = _panel_inches(panels, columns)
    figure = Figure((max(7, width * columns + 1), 2 * height * rows + 0.4), layout="constrained")
    figure.suptitle(heading, fontsize=11)
    grid = figure.add_gridspec(2 * rows, columns)

    max_heat = max(abs(panel.heat).max() for panel in panels) or 1
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        _show(figure.add_subplot(grid[2 * row, column]), as_picture(panel.image), panel.title)

        axes = figure.add_subplot(grid[2 * row + 1, column])
        _show(axes, _as_gray_picture(panel.image), panel.caption)
        opacity = 0.85 * np.sqrt(abs(panel.heat) / max_heat)
        colours = axes.imshow(panel.heat, cmap="bwr", vmin=-max_heat, vmax=max_heat, alpha=opacity)
        if panel.ring:
            x, y = panel.ring
            axes.autoscale(False)
            axes.plot(x, y, "o", color="yellow", fillstyle="none", markersize=14, clip_on=False)
    figure.colorbar(colours, ax=figure.axes, shrink=0.6, label="evidence against and for")
    return figure


def _panel_inches(panels: Sequence[HeatPanel], columns: int) -> tuple[float, float]:
    """Return the width and height that suit a heat map of the typical shape, with its text."""
    map_height, map_width = np.median([panel.heat.shape for panel in panels], axis=0)
    max_width = 9 / columns if columns < 5 else 2
    width = np.clip(3 * map_width / map_height, MIN_PANEL_INCHES, max_width)
    height = min(3, width * map_height / map_width) + 0.55
    return width, height


def _show(axes: Axes, picture: Array, title: str) -> None:
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_title(title, fontsize=8, parse_math=False)
    axes.set_axis_off()


def _mosaic(images: Array, columns: int) -> Array:
    """Tile images into one picture, with white gaps between them."""
    gap = 1 + min(images.shape[2:]) // 24
    rows = ceil(len(images) / columns)
    tiles = np.array([np.atleast_3d(as_picture(image)) for image in images])
    padding = [(0, rows * columns - len(tiles)), (0, gap), (0, gap), (0, 0)]
    tiles = np.pad(tiles, padding, constant_values=1)

    strips = [np.hstack(list(row)) for row in np.split(tiles, rows)]
    return np.vstack(strips)[:-gap, :-gap]


def as_picture(image: Array) -> Array:
    """Turn an image C×H×W into H×W×3 if it is in colour, or else into H×W, from 0 to 1."""
    if len(image) == 3:
        return _to_unit_range(image.transpose(1, 2, 0))
    return _as_gray_picture(image)


def _as_gray_picture(image: Array) -> Array:
    return _to_unit_range(image.mean(axis=0))


def _to_unit_range(image: Array) -> Array:
    return (image - image.min()) / (np.ptp(image) or 1)
