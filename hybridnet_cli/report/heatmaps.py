"""Heat maps of chosen images, and of a report's hits and misses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.report import galleries
from hybridnet_cli.report.charts import Figure, shortened
from hybridnet_cli.report.figure_data import FigureData
from hybridnet_cli.runtime.progress import report_step, some_of
from hybridnet_cli.runtime.sampling import ranks_in_order
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.validation.predictions import ANOMALY

USUAL_MAPS, REPORTED_MAPS = 6, 4


def heatmap(data: FigureData) -> Figure:
    """For the class of --class, or else for each image's best."""
    model = data.evidence.model
    if (name := data.job.given.get("class_")) is not None and name not in model.classes:
        raise SettingsError(
            f"--class: {data.file} has no class {name!r}; its classes are "
            + some_of(list(map(repr, model.classes)))
        )
    images = data.sample_images(USUAL_MAPS)[0]
    best = model.scores(data.extractor.transform(images)).argmax(axis=1)
    guesses = [model.classes[k] for k in best]
    shown = guesses if name is None else [name] * len(images)
    return _drawn(data, images, guesses, shown, "Where the model finds its evidence")


def hits(data: FigureData) -> Figure:
    """The surest hit of each class in turn, starting with the rarest class."""
    predictions = data.predictions.with_unknown_as_anomaly()
    rows = np.flatnonzero(np.equal(predictions.labels, predictions.truth) & predictions.answered)
    labels = encode_labels(predictions.truth)[0]
    ranks = ranks_in_order(labels[rows], np.argsort(-predictions.scores[rows].max(axis=1)))[0]
    order = np.lexsort([np.bincount(labels + 1)[labels[rows] + 1], ranks])
    return _of_predictions(data, rows[order].tolist(), "Evidence in some hits")


def misses(data: FigureData) -> Figure:
    wrong = data.predictions.mistakes().tolist()
    return _of_predictions(data, wrong, "Evidence in the surest mistakes")


def _of_predictions(data: FigureData, rows: list[int], heading: str) -> Figure:
    """The evidence is for the rarer of an image's class and its label: the fault, as a rule."""
    classes, labels = data.evidence.model.classes, data.predictions.labels
    truth = data.predictions.with_unknown_as_anomaly().truth
    if not (rows := [row for row in rows if truth[row] in classes][:REPORTED_MAPS]):
        raise data.lacks("such images")
    shown = [min(truth[row], labels[row], key=truth.count) for row in rows]
    if data.cross_validated:
        heading += ", by the final model, which has trained on them"
    return _drawn(data, data.predicted_images(rows), [labels[row] for row in rows], shown, heading)


def _drawn(
    data: FigureData, images: Dataset, guesses: Sequence[str], shown: Sequence[str], heading: str
) -> Figure:
    """`guesses` are the model's labels, and `shown` the classes whose evidence is drawn."""
    model, channels, ids = data.evidence.model, data.extractor.preprocessing.channels, images.ids()
    shown = [ANOMALY] * len(images) if model.normal else shown

    def panel(n: int) -> galleries.HeatPanel:
        heat_map = data.evidence.heat_map(images[n : n + 1], model.classes.index(shown[n]))
        [pixels] = images[n : n + 1].load(Preprocessing(heat_map.heat.shape, channels, "stretch"))
        where, ring = "nowhere", None
        if point := heat_map.hottest:
            where = "at x {}, y {}".format(*point)
            ring = tuple(np.multiply(point, heat_map.heat.shape[::-1]) / heat_map.size[::-1])
        finding = f"strongest {where}" if point else where
        findings[n] = f"{ids[n]}: the evidence for {shown[n]!r} is {finding}"
        name, truth, guess = map(shortened, (Path(ids[n]).name, images.labels[n], guesses[n]))
        title, caption = f"{name}\n{truth} → {guess}", f"for {shortened(shown[n])}\n{where}"
        return galleries.HeatPanel(pixels, title, heat_map.heat, caption, ring)

    findings = [""] * len(images)
    panels = list(in_threads(panel, range(len(images))))
    report_step("\n".join(findings))
    return galleries.heat_maps(panels, heading)
