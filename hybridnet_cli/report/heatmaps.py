"""Heat maps of chosen images."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.learn.explanation import HeatMap
from hybridnet_cli.learn.model import Model
from hybridnet_cli.report import galleries
from hybridnet_cli.report.charts import Figure, shorten
from hybridnet_cli.report.figure_data import FigureData
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.tasks.pass_fail import ANOMALY

DEFAULT_MAPS = 6


class Explained(NamedTuple):
    """An image with its heat map."""

    id: str
    truth: str
    predicted: str
    explained: str  # the class whose evidence the map shows
    pixels: Array  # C×H×W, at the size of the map
    heat_map: HeatMap
    peak: tuple[int, int] | None  # x and y in the image's own pixels. A part that passes has none.


def explain(
    model: Model, images: Dataset, predicted: list[str], classes: list[str]
) -> list[Explained]:
    """Find each image's evidence for its one of `classes`, or with a good class, for a fault."""
    normal = model.task.normal
    channels = model.extractor.preprocessing.channels
    ids = images.ids()
    results = []
    for index, heat_map in enumerate(model.explain(images, classes)):
        resizing = Preprocessing(heat_map.heat.shape, channels, "stretch")
        [pixels] = images[index : index + 1].load(resizing)
        results.append(
            Explained(
                id=ids[index],
                truth=images.labels[index],
                predicted=predicted[index],
                explained=ANOMALY if normal else model.task.evidence_name(classes[index]),
                pixels=pixels,
                heat_map=heat_map,
                peak=None if predicted[index] == normal else heat_map.strongest_point,
            )
        )
    return results


def heatmap(data: FigureData) -> Figure:
    """Draw the evidence for the class of --class, or else for each image's predicted class."""
    model = data.require_explaining_model()
    images = data.sample_images(DEFAULT_MAPS)[0]
    predictions = model.predict(images, PredictSettings(reject=False))
    predicted = predictions.labels
    classes = model.task.to_explain(predictions)
    if data.class_name is not None:
        classes = [data.class_name] * len(images)

    panels = []
    findings = []
    for one in explain(model, images, predicted, classes):
        point = one.heat_map.strongest_point
        where = "at x {}, y {}".format(*point) if point else "nowhere"
        finding = f"strongest {where}" if point else where
        evidence = f"the evidence for {quoted(one.explained)} is {finding}"
        if model.task.normal:
            verdict = "passes" if one.predicted == model.task.normal else "fails"
            evidence = f"it {verdict}; {evidence}"
        findings.append(f"{one.id}: {evidence}")

        title = f"{shorten(Path(one.id).name)}\n{shorten(one.truth)}\n→ {shorten(one.predicted)}"
        caption = f"for {shorten(one.explained)}\n{where if one.peak else ''}"
        panels.append(
            galleries.HeatPanel(one.pixels, title, one.heat_map.heat, caption, _ring(one))
        )
    report_step("\n".join(findings))
    return galleries.heat_maps(panels, "Where the model finds its evidence")


def _ring(one: Explained) -> tuple[float, float] | None:
    """Return the peak in the heat map's own pixels."""
    if not one.peak:
        return None
    x, y = np.multiply(one.peak, one.heat_map.heat.shape[::-1]) / one.heat_map.size[::-1]
    return x, y
