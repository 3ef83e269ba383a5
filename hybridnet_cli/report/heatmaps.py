"""Heat maps of chosen images, and of a report's hits and misses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.learn.heads.evidence import Evidence
from hybridnet_cli.report import images as pictures
from hybridnet_cli.report.charts import Figure
from hybridnet_cli.report.figure_data import FigureData
from hybridnet_cli.report.text import shortened
from hybridnet_cli.runtime.progress import report_step, some_of
from hybridnet_cli.runtime.sampling import ranks_in_order
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.validation.predictions import ANOMALY

USUAL_MAPS, REPORTED_MAPS = 6, 4


def heatmap(data: FigureData) -> Figure:
    """For the class of --class, or else for each image's best."""
    evidence, model = _evidence(data), data.model
    assert model
    if (name := data.job.given.get("class_")) is not None and name not in model.classes:
        raise SettingsError(
            f"--class: {data.file} has no class {name!r}; its classes are "
            + some_of(list(map(repr, model.classes)))
        )
    images = data.some_images(USUAL_MAPS)[0]
    best = model.scores(data.extractor.transform(images)).argmax(axis=1)
    guesses = [model.classes[each] for each in best]
    shown = guesses if name is None else [name] * len(images)
    return _drawn(data, evidence, images, guesses, shown, "Where the model finds its evidence")


def hits(data: FigureData) -> Figure:
    """The surest hit of each class in turn, starting with the rarest class."""
    evidence, found = _evidence(data), data.predictions.with_unknown_as_anomaly()
    rows = np.flatnonzero(np.equal(found.labels, found.truth) & found.answered)
    labels = encode_labels(found.truth)[0]
    ranks = ranks_in_order(labels[rows], np.argsort(-found.scores[rows].max(axis=1)))[0]
    order = np.lexsort([np.bincount(labels + 1)[labels[rows] + 1], ranks])
    return _of_predictions(data, evidence, rows[order].tolist(), "Evidence in some hits")


def misses(data: FigureData) -> Figure:
    evidence, wrong = _evidence(data), data.predictions.mistakes().tolist()
    return _of_predictions(data, evidence, wrong, "Evidence in the surest mistakes")


def _evidence(data: FigureData) -> Evidence:
    if not data.model:
        raise data.lacks("a model")
    if lacking := (evidence := Evidence(data.extractor, data.model)).lacks:
        raise data.lacks(lacking)
    return evidence


def _of_predictions(data: FigureData, evidence: Evidence, rows: list[int], heading: str) -> Figure:
    """The evidence is for the rarer of an image's class and its label: the fault, as a rule."""
    found, guesses = data.predictions.with_unknown_as_anomaly(), data.predictions.labels
    if not (rows := [row for row in rows if found.truth[row] in found.classes][:REPORTED_MAPS]):
        raise data.lacks("such images")
    shown = [min(found.truth[row], guesses[row], key=found.truth.count) for row in rows]
    heading += ", by the final model, which has trained on them" * data.cross_validated
    return _drawn(
        data, evidence, data.predicted_images(rows), [guesses[r] for r in rows], shown, heading
    )


def _drawn(
    data: FigureData,
    evidence: Evidence,
    images: Dataset,
    guesses: Sequence[str],
    shown: Sequence[str],
    heading: str,
) -> Figure:
    assert data.model
    shown = [ANOMALY] * len(images) if data.model.normal else shown
    classes, channels = data.model.classes, data.extractor.preprocessing.channels

    def panel(n: int) -> pictures.HeatPanel:
        image, [name] = images[n : n + 1], images[n : n + 1].ids()
        found = evidence.heat_map(image, classes.index(shown[n]))
        [pixels] = image.load(Preprocessing(found.heat.shape, channels, "stretch"))
        where, ring = "nowhere", None
        if point := found.hottest:
            where = "at x {}, y {}".format(*point)
            ring = tuple(np.multiply(point, found.heat.shape[::-1]) / found.size[::-1])
        findings[n] = (
            f"{name}: the evidence for {shown[n]!r} is {'strongest ' * bool(point)}{where}"
        )
        title = (
            f"{shortened(Path(name).name)}\n{shortened(images.labels[n])} → {shortened(guesses[n])}"
        )
        return pictures.HeatPanel(
            pixels, title, found.heat, f"for {shortened(shown[n])}\n{where}", ring
        )

    findings = [""] * len(images)
    panels = list(in_threads(panel, range(len(images))))
    report_step("\n".join(findings))
    return pictures.heat_maps(panels, heading)
