"""This module writes the report's heat maps. All of them share one scale of colour."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from hybridnet_cli.data.pictures import brightness_range
from hybridnet_cli.data.preprocessing import within_area
from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.report.figure_data import FigureData, NothingToDraw
from hybridnet_cli.report.heatmaps import Explained, explain
from hybridnet_cli.report.page import Page, name_as_html
from hybridnet_cli.report.thumbnails import picture_as_html
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import ranks_in_order
from hybridnet_cli.tasks.base import Predictions

# Each map takes time to compute, and room on the page.
MAX_FAULTY_PARTS = 24
MAX_OTHER_IMAGES = 6
PICTURE_AREA = 320 * 320
RED = 1, 0, 0
BLUE = 0, 0, 1
MAX_OPACITY = 0.85

CLASS_LEGEND = (
    "Beside each image, red marks the evidence for what is named below it, and blue the "
    "evidence against it. The ring marks where the evidence is strongest."
)
INSPECTION_LEGEND = (
    "Beside each image, red marks what is unlike the good parts. If a part fails, a ring marks the "
    "most unusual place."
)


def add_heat_maps(page: Page, data: FigureData) -> None:
    """Add the section on where the model looks, if it can show that."""
    with suppress(NothingToDraw):
        predictions = data.require_predictions()
        choose = _choose_parts if predictions.normal else _choose_images
        chosen = {
            heading: indices for heading, indices in choose(predictions).items() if len(indices)
        }
        sections = {
            heading: _explain(data, indices[:MAX_FAULTY_PARTS])
            for heading, indices in chosen.items()
        }
        if sections:
            _add_sections(page, data, sections, chosen)


def _add_sections(
    page: Page,
    data: FigureData,
    sections: Mapping[str, list[Explained]],
    chosen: Mapping[str, Array],
) -> None:
    everything = [one for section in sections.values() for one in section]
    max_heat = max(abs(one.heat_map.heat).max() for one in everything) or 1
    black, white = brightness_range(one.pixels for one in everything)

    is_inspection = data.require_explaining_model().task.normal is not None
    legend = INSPECTION_LEGEND if is_inspection else CLASS_LEGEND
    legend += " All the maps have the same scale of colour."
    if data.cross_validated:
        legend += " They are drawn by the final model, which has been trained on these images."
    page.add_text("h2", "Where the model looks")
    page.add_text("p", legend)
    for heading, section in sections.items():
        total = len(chosen[heading])
        page.add_text(
            "h3", heading if len(section) == total else f"{heading}: {len(section)} of {total:,}"
        )
        page.add_html('<ul class="gallery heat-maps">')
        for one in section:
            shades = (one.pixels - black) / (white - black or 1)
            heat = one.heat_map.heat / max_heat
            if is_inspection:  # Every place is a little unusual, so weak heat must stay faint.
                page.add_html(_as_html(one, shades, heat, [name_as_html(one.truth)]))
            else:
                page.add_html(
                    _as_html(one, shades, np.sign(heat) * abs(heat) ** 0.5, _outcome(one))
                )
        page.add_html("</ul>")


# Choosing the images.


def _choose_parts(predictions: Predictions) -> dict[str, Array]:
    """Choose the faulty parts, the false alarms, and a few good parts to compare them with."""
    normal = predictions.normal or ""
    is_good = np.equal(predictions.truth, normal)
    is_faulty = ~is_good & predictions.has_truth
    passes = np.equal(predictions.labels, normal)
    fails = ~passes & predictions.answered
    return {
        "Faults that were missed": _classes_in_turn(predictions, is_faulty & passes),
        "Faults that were found": _classes_in_turn(predictions, is_faulty & fails),
        "False alarms": _classes_in_turn(predictions, is_good & fails),
        "Some good parts that passed": np.flatnonzero(is_good & passes)[:MAX_OTHER_IMAGES],
    }


def _choose_images(predictions: Predictions) -> dict[str, Array]:
    wrong = predictions.mistakes()
    is_right = predictions.answered & predictions.has_truth
    is_right[wrong] = False
    if predictions.task.is_categorical:
        right = _classes_in_turn(predictions, is_right)
        wrong = wrong[[predictions.expected[index] in predictions.classes for index in wrong]]
    else:  # The highest scores have the most evidence to show.
        right = np.flatnonzero(is_right)
        right = right[np.argsort(-predictions.scores[right].max(axis=1))]
    return {
        "Some right answers": right[:MAX_OTHER_IMAGES],
        "The worst mistakes": wrong[:MAX_OTHER_IMAGES],
    }


def _classes_in_turn(predictions: Predictions, is_wanted: Array) -> Array:
    """Order images so that the most confident of each class come first, the rarest class first."""
    indices = np.flatnonzero(is_wanted)
    class_indices = encode_labels(predictions.truth)[0]
    class_sizes = np.bincount(class_indices + 1)[class_indices[indices] + 1]
    most_confident_first = np.argsort(-predictions.scores[indices].max(axis=1))
    ranks = ranks_in_order(class_indices[indices], most_confident_first)[0]
    return indices[np.lexsort([class_sizes, ranks])]


def _explain(data: FigureData, indices: Array) -> list[Explained]:
    """Explain each prediction. Of a true and a predicted class, the rarer one is explained."""
    predictions = data.require_predictions()
    truth = predictions.expected
    labels = predictions.labels
    predicted = [labels[index] for index in indices]
    if predictions.task.is_categorical:
        explained = [min(truth[index], labels[index], key=truth.count) for index in indices]
    else:
        explained = predictions.task.to_explain(predictions.select(indices))
    model = data.require_explaining_model()
    return explain(model, data.predicted_images(indices), predicted, explained)


# Drawing.


def _outcome(one: Explained) -> list[str]:
    """Return lines of HTML that say what an image was taken for, and what its map shows."""
    outcome = f"<b>{name_as_html(one.truth)}</b>"
    if one.predicted != one.truth:
        outcome += f", taken for <b>{name_as_html(one.predicted)}</b>"
    return [outcome, f"evidence for {name_as_html(one.explained)}"]


def _as_html(one: Explained, shades: Array, heat: Array, lines: list[str]) -> str:
    """Write an image beside its heat map. `shades` run from 0 to 1, and `heat` from −1 to 1."""
    size = within_area(heat.shape, PICTURE_AREA)
    shades = resampled(shades[None], size)[0]
    heat = resampled(heat[None, None], size)[0]
    colours = np.where(heat > 0, np.reshape(RED, (3, 1, 1)), np.reshape(BLUE, (3, 1, 1)))
    opacity = MAX_OPACITY * abs(heat)
    overlay = (1 - opacity) * shades.mean(axis=0).clip(0, 1) + opacity * colours
    if len(shades) != 3:
        shades = shades.mean(axis=0, keepdims=True)

    ring = ""
    if one.peak:
        x, y = np.divide(one.peak, one.heat_map.size[::-1])
        ring = f'<i class="ring" style="left: {x:.1%}; top: {y:.1%}"></i>'
    pictures = f"<span>{picture_as_html(shades, 0, 1)}</span>"
    pictures += f"<span>{picture_as_html(overlay, 0, 1)}{ring}</span>"
    text = "<br>".join([*lines, name_as_html(one.id)])
    aspect = f"--aspect: {size[1] / size[0]:.3f}"
    return f'<li><div style="{aspect}">{pictures}</div>{text}</li>'
