"""Draws the README's picture from real models. Run it where the guides were followed.

It needs the work folder of the sample data, `line` from the guide to inspection, and a model of the
drawn cells in `cell-model`.
"""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.patches import Circle, Rectangle
from PIL import Image

import hybridnet_cli as hybridnet

CLOTHES = "bag/0018", "coat/0006", "ankle-boot/0000", "dress/0013"
BOX_COLOURS = {"red": "tab:blue", "white": "tab:orange"}


def show(axes, path):
    axes.imshow(Image.open(path), cmap="gray", vmin=0, vmax=255)
    axes.set_axis_off()


def draw_classes(panel):
    panel.suptitle("Name each image")
    paths = [f"sample_data/test/{name}.png" for name in CLOTHES]
    predictions = hybridnet.classify(paths, "hybridnet-run/model.h5")
    grid = panel.subplots(2, 2).flat
    for axes, path, label in zip(grid, paths, predictions.labels, strict=True):
        show(axes, path)
        axes.set_title(label, fontsize=11)


def draw_fault(panel):
    panel.suptitle("Find a fault, having seen only good parts")
    path = Path("plates/test/scratched/3_79_40.png")
    [point] = hybridnet.classify(path, "line/model.h5", where=True).points
    axes = panel.subplots()
    show(axes, path)
    axes.add_patch(Circle(point, 22, fill=False, color="red", linewidth=3))


def draw_cells(panel):
    panel.suptitle("Find and count objects")
    path = Path("cells/test/test0.png")
    predictions = hybridnet.classify(path, "cell-model/model.h5")
    axes = panel.subplots()
    show(axes, path)
    for label, (x, y, width, height) in zip(predictions.labels, predictions.boxes, strict=True):
        box = Rectangle((x, y), width, height, fill=False, color=BOX_COLOURS[label], linewidth=2)
        axes.add_patch(box)


figure = plt.figure(figsize=(11, 3.3), layout="constrained")
left, middle, right = figure.subfigures(1, 3, width_ratios=[2, 3, 3])
draw_classes(left)
draw_fault(middle)
draw_cells(right)
figure.savefig("overview.png", dpi=90)
