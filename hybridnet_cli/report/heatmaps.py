"""Heat maps of chosen images, and of a report's right and wrong predictions."""

from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.learn.explanation import HeatMap
from hybridnet_cli.report import galleries
from hybridnet_cli.report.charts import Figure, shorten
from hybridnet_cli.report.figure_data import FigureData
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.runtime.sampling import ranks_in_order
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.tasks.pass_fail import ANOMALY

DEFAULT_MAPS = 6
MAPS_IN_REPORT = 4


def heatmap(data: FigureData) -> Figure:
    """Draw the evidence for the class of --class, or else for each image's predicted class."""
    model = data.require_explaining_model()
    images = data.sample_images(DEFAULT_MAPS)[0]
    predicted = model.predict(images, PredictSettings(reject=False)).labels
    explained = predicted if data.class_name is None else [data.class_name] * len(images)
    return _draw(data, images, predicted, explained, "Where the model finds its evidence")


def hits(data: FigureData) -> Figure:
    """Draw the most confident right prediction of each class in turn, the rarest class first."""
    predictions = data.require_predictions()
    is_right = np.equal(predictions.labels, predictions.expected) & predictions.answered
    indices = np.flatnonzero(is_right)
    class_indices = encode_labels(predictions.expected)[0]
    class_sizes = np.bincount(class_indices + 1)[class_indices[indices] + 1]
    most_confident_first = np.argsort(-predictions.scores[indices].max(axis=1))
    ranks = ranks_in_order(class_indices[indices], most_confident_first)[0]
    order = np.lexsort([class_sizes, ranks])
    return _of_predictions(data, indices[order].tolist(), "Evidence in some right answers")


def misses(data: FigureData) -> Figure:
    """Draw the most confident mistakes."""
    wrong = data.require_predictions().mistakes().tolist()
    return _of_predictions(data, wrong, "Evidence in the most confident mistakes")


def _of_predictions(data: FigureData, indices: list[int], heading: str) -> Figure:
    """Draw the evidence for the true class or the predicted one, whichever is rarer."""
    classes = data.require_explaining_model().task.classes
    predictions = data.require_predictions()
    truth = predictions.expected
    labels = predictions.labels
    indices = [index for index in indices if truth[index] in classes][:MAPS_IN_REPORT]
    if not indices:
        raise data.lacks("such images")
    predicted = [labels[index] for index in indices]
    explained = [min(truth[index], labels[index], key=truth.count) for index in indices]
    if data.cross_validated:
        heading += ", by the final model, which has trained on them"
    return _draw(data, data.predicted_images(indices), predicted, explained, heading)


def _draw(
    data: FigureData, images: Dataset, predicted: list[str], explained: list[str], heading: str
) -> Figure:
    """Draw each image above the heat map of its class in `explained`."""
    model = data.require_explaining_model()
    heat_maps = model.explain(images, explained)
    if model.task.normal:
        explained = [ANOMALY] * len(images)

    panels = []
    findings = []
    for index, (name, heat_map) in enumerate(zip(images.ids(), heat_maps, strict=True)):
        point = heat_map.strongest_point
        where = "at x {}, y {}".format(*point) if point else "nowhere"
        finding = f"strongest {where}" if point else where
        findings.append(f"{name}: the evidence for {explained[index]!r} is {finding}")

        resizing = Preprocessing(
            heat_map.heat.shape, model.extractor.preprocessing.channels, "stretch"
        )
        [pixels] = images[index : index + 1].load(resizing)
        outcome = f"{shorten(images.labels[index])} → {shorten(predicted[index])}"
        title = f"{shorten(Path(name).name)}\n{outcome}"
        caption = f"for {shorten(explained[index])}\n{where}"
        panels.append(galleries.HeatPanel(pixels, title, heat_map.heat, caption, _ring(heat_map)))
    report_step("\n".join(findings))
    return galleries.heat_maps(panels, heading)


def _ring(heat_map: HeatMap) -> tuple[float, float] | None:
    """Return the strongest point in the heat map's own pixels."""
    point = heat_map.strongest_point
    if not point:
        return None
    x, y = np.multiply(point, heat_map.heat.shape[::-1]) / heat_map.size[::-1]
    return x, y
