"""The report's list of mistakes, which report.html lets a reader search and filter."""

from contextlib import suppress
from functools import partial
from html import escape

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.report.figure_data import FigureData, NothingToDraw
from hybridnet_cli.report.page import Page, isolated
from hybridnet_cli.report.thumbnails import MOST_LOSSLESS, brightness_range, picture, shrunk
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.sampling import ranks_in_order
from hybridnet_cli.runtime.threads import in_threads

MOST_LISTED = 200


def add_mistakes(page: Page, data: FigureData) -> None:
    predictions = data.require_predictions()
    ids, truth, labels = predictions.ids, predictions.truth, predictions.labels
    page.text("h2", "Mistakes")
    if unanswered := np.flatnonzero(~predictions.answered).tolist():
        names = some_of([ids[row] for row in unanswered], 20)
        page.text("p", f"Images that got no label: {len(unanswered):,} ({names}).")
    if not len(wrong := predictions.mistakes()):
        return page.text("p", "The model gave no image a wrong label.")
    # Classes take turns, so that a rare class's mistakes are listed too.
    ranks = ranks_in_order(encode_labels(truth)[0][wrong], np.arange(len(wrong)))[0]
    rows = wrong[np.sort(np.argsort(ranks, kind="stable")[:MOST_LISTED])]
    which = "the surest of each class" if len(rows) < len(wrong) else "the surest first"
    page.text("p", f"The model's mistakes: {len(wrong):,}. Listed here: {len(rows):,}, {which}.")
    pictures = [""] * len(rows)
    with suppress(NothingToDraw):
        pictures = _pictures(data.predicted_images(rows))
    page.parts += [
        '<search><label>Search names <input name="words" type="search"></label>',
        _class_menu("True class", "truth", [truth[row] for row in rows]),
        _class_menu("Taken for", "label", [labels[row] for row in rows]),
        '</search><output></output><ul id="mistakes" tabindex="0" aria-label="Mistakes">',
    ]
    for row, image in zip(rows, pictures, strict=True):
        mistake = f"<b>{isolated(truth[row])}</b>, taken for <b>{isolated(labels[row])}</b>"
        page.parts.append(f"<li>{image}{mistake}<br>{isolated(ids[row])}</li>")
    page.parts.append("</ul>")


def _class_menu(title: str, name: str, classes: list[str]) -> str:
    texts = map(escape, encode_labels(classes)[1])
    options = "".join(f'<option value="{text}">{text}' for text in texts)
    return f'<label>{title} <select name="{name}"><option value="">any{options}</select></label>'


def _pictures(images: Dataset) -> list[str]:
    """Whole images as HTML, on one scale of brightness."""
    thumbnails = list(in_threads(partial(shrunk, images), range(len(images))))
    low, high = brightness_range(thumbnails)
    return [
        f'<img alt="" class="{"tiny" if image[0].size <= MOST_LOSSLESS else ""}" '
        f'src="{picture(image, low, high)}">'
        for image in thumbnails
    ]
