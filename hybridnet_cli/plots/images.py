"""Figures made of images."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.figure import Figure

from hybridnet_cli.arrays import Array

COLUMNS = 6
LONGEST_TITLE = 24


def pairs(left: Array, right: Array, titles: Sequence[str], heading: str) -> Figure:
    """Images N×C×H×W side by side, each stretched to its own range."""
    columns = min(COLUMNS, len(left))
    rows = ceil(len(left) / columns)
    figure = Figure(figsize=(max(5, 2 * columns), 1.35 * rows + 0.4), layout="constrained")
    figure.suptitle(heading)
    for number, (title, *pair) in enumerate(zip(titles, left, right, strict=True), 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(np.hstack([_visible(image) for image in pair]), cmap="gray")
        shown = title if len(title) <= LONGEST_TITLE else "…" + title[1 - LONGEST_TITLE :]
        axes.set_title(shown, fontsize=8, parse_math=False)
        axes.set_axis_off()
    return figure


def _visible(image: Array) -> Array:
    picture = image.transpose(1, 2, 0) if len(image) == 3 else image.mean(axis=0)
    return (picture - picture.min()) / (np.ptp(picture) or 1)
