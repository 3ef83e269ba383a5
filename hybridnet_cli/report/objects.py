"""Figures of whole images with the boxes of their objects, or with a map of their tiles."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.data.preprocessing import within_area
from hybridnet_cli.report.charts import shorten
from hybridnet_cli.report.galleries import as_picture
from hybridnet_cli.tasks.object_scores import SearchedImage, boxes_of

DEFAULT_PANELS = 6
PICTURE_AREA = 800 * 600
FIGURE_INCHES = 10
MISSED = "missed"
FALSE = "false find"
NO_LABEL = "no label"
# Mistakes have colours that no class has, and thicker lines.
OUTCOME_STYLES: dict[str, Any] = {MISSED: ("#ffd500", "--"), FALSE: ("#ff1f1f", "-")}
CLASS_COLOURS = "#0072ff #00b050 #c026ff #00d0d0 #ff66b3 #7f4f24 #333333 #88aaff #99cc00".split()


class Panel(NamedTuple):
    """One image, and the boxes to draw on it."""

    image_id: str
    classes: list[str]  # of the model
    boxes: Boxes  # with the labels that the model gave
    missed: Boxes = Boxes.of([])
    false: Boxes = Boxes.of([])

    @classmethod
    def of_searched(cls, searched: SearchedImage) -> "Panel":
        """Sort an image's objects into the right ones, the missed ones and the false ones."""
        matches = searched.matches()
        found = boxes_of(searched.found)
        missed = np.setdiff1d(np.arange(len(searched.truth)), matches)
        parts = found[matches >= 0], searched.truth[missed], found[matches < 0]
        return cls(searched.image_id, searched.found.classes, *parts)


def worst_panels(searched: Sequence[SearchedImage], count: int) -> list[Panel]:
    """Return the images with the most mistakes."""
    panels = map(Panel.of_searched, searched)
    return sorted(panels, key=lambda panel: -len(panel.missed) - len(panel.false))[:count]


def draw_boxes(images: Dataset, panels: Sequence[Panel], are_tiles: bool) -> Figure:
    """Draw each panel's image with its boxes, or tint its tiles by their labels."""
    index_of = {image_id: index for index, image_id in enumerate(images.ids())}
    colours = _colours_of(panels[0].classes)
    columns = min(2, len(panels))
    rows = ceil(len(panels) / columns)
    figure = Figure(layout="constrained")

    for number, panel in enumerate(panels, 1):
        image = WholeImage.read(images, index_of[panel.image_id])
        axes = figure.add_subplot(rows, columns, number)
        _show_image(axes, image)
        edges = [colours.get(label, "gray") for label in panel.boxes.labels]
        style: dict[str, Any] = (
            {"facecolors": edges, "alpha": 0.4} if are_tiles else {"facecolors": "none"}
        )
        axes.add_collection(PolyCollection(_outlines(panel.boxes), edgecolors=edges, **style))
        for outcome, boxes in (MISSED, panel.missed), (FALSE, panel.false):
            colour, dashes = OUTCOME_STYLES[outcome]
            style = {"facecolors": "none", "linestyles": dashes, "linewidths": 2}
            axes.add_collection(PolyCollection(_outlines(boxes), edgecolors=colour, **style))

    height, width = image.size
    row_inches = FIGURE_INCHES / columns * min(1.2, height / width)
    figure.set_size_inches(FIGURE_INCHES, rows * (row_inches + 0.3) + 0.6)
    _add_legend(figure, panels, colours)
    return figure


def _colours_of(classes: Sequence[str]) -> dict[str, Any]:
    further = colormaps["tab20b"](np.arange(20) * 9 % 20)  # Neighbours in this map are alike.
    return dict(zip(classes, cycle([*CLASS_COLOURS, *further])))


def _show_image(axes: Axes, image: WholeImage) -> None:
    height, width = image.size
    whole = Boxes.of([(0, 0, width, height)])
    [planes] = image.stretched(whole, within_area(image.size, PICTURE_AREA), image.pixels.shape[2])
    axes.imshow(as_picture(planes), cmap="gray", vmin=0, vmax=1, extent=(0, width, height, 0))
    axes.set_title(shorten(image.name, 60), fontsize=8, parse_math=False)
    axes.set_axis_off()


def _outlines(boxes: Boxes) -> list[np.ndarray]:
    return list(boxes.corners[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])


def _add_legend(figure: Figure, panels: Sequence[Panel], colours: dict[str, Any]) -> None:
    shown = {label for panel in panels for label in panel.boxes.labels}
    entries = {name: Patch(color=colours[name]) for name in colours if name in shown}
    if "" in shown:
        entries[NO_LABEL] = Patch(color="gray")
    if any(len(panel.missed) or len(panel.false) for panel in panels):
        for outcome, (colour, dashes) in OUTCOME_STYLES.items():
            entries[outcome] = Patch(fill=False, edgecolor=colour, linestyle=dashes, linewidth=2)
    legend = figure.legend(
        entries.values(), list(map(shorten, entries)), loc="outside lower center", ncols=6
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
