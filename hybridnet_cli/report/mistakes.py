"""This module writes the report's list of mistakes. report.js filters the list."""

from html import escape

import numpy as np

from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.report.figure_data import FigureData, NothingToDraw
from hybridnet_cli.report.page import Page, name_as_html
from hybridnet_cli.report.thumbnails import thumbnails_as_html
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.sampling import ranks_in_order
from hybridnet_cli.settings.tasks import NUMBERS

MAX_LISTED_MISTAKES = 200  # Each has a picture, so more would make the page larger and slower.
MAX_NAMED_UNANSWERED = 20


def add_mistakes(page: Page, data: FigureData) -> None:
    """Add the section on the images that got no label or a wrong one."""
    predictions = data.require_predictions()
    page.add_text("h2", "Mistakes")

    unanswered = [predictions.ids[index] for index in np.flatnonzero(~predictions.answered)]
    if unanswered:
        names = some_of(unanswered, MAX_NAMED_UNANSWERED)
        page.add_text("p", f"Images that got no label: {len(unanswered):,} ({names}).")

    if predictions.task.name == NUMBERS:
        page.add_text("p", "A value counts as a mistake if the true one lies outside its interval.")
    wrong = predictions.mistakes()
    if not len(wrong):
        page.add_text("p", "The model gave no image a wrong label.")
        return

    listed = _choose_mistakes(wrong, predictions.truth)
    if not predictions.task.is_categorical:
        listed = wrong[:MAX_LISTED_MISTAKES]
        choice = "the worst first"
    elif len(listed) < len(wrong):
        choice = "the most confident of each class"
    else:
        choice = "the most confident first"
    page.add_text(
        "p", f"The model's mistakes: {len(wrong):,}. Listed here: {len(listed):,}, {choice}."
    )
    _add_list(page, data, listed)


def _choose_mistakes(wrong: Array, truth: list[str]) -> Array:
    """Choose the mistakes to list. Classes take turns, so that a rare one is not left out."""
    class_indices, _ = encode_labels(truth)
    ranks_in_class, _ = ranks_in_order(class_indices[wrong], np.arange(len(wrong)))
    chosen = np.argsort(ranks_in_class, kind="stable")[:MAX_LISTED_MISTAKES]
    return wrong[np.sort(chosen)]


def _add_list(page: Page, data: FigureData, indices: Array) -> None:
    """Add the fields by which to filter these mistakes, and then the mistakes themselves."""
    predictions = data.require_predictions().select(indices)
    try:
        pictures = thumbnails_as_html(data.predicted_images(indices))
    except NothingToDraw:  # There are only predictions, without their images.
        pictures = [""] * len(indices)

    # With autocomplete, Back would restore the fields, but not what they had hidden.
    field = '<input name="words" type="search" autocomplete="off">'
    page.add_html(f"<search><label>Search names {field}</label>")
    if predictions.task.is_categorical:
        page.add_html(_class_menu("True class", "truth", predictions.truth))
        page.add_html(_class_menu("Taken for", "label", predictions.labels))
    page.add_html("</search><output></output>")
    page.add_html('<ul id="mistakes" class="gallery" tabindex="0" aria-label="Mistakes">')
    for picture, image_id, truth, label in zip(
        pictures, predictions.ids, predictions.truth, predictions.labels, strict=True
    ):
        mistake = f"<b>{name_as_html(truth)}</b>, taken for <b>{name_as_html(label)}</b>"
        page.add_html(f"<li>{picture}{mistake}<br>{name_as_html(image_id)}</li>")
    page.add_html("</ul>")


def _class_menu(title: str, name: str, labels: list[str]) -> str:
    """Return the HTML of a menu that offers each of these labels once."""
    _, classes = encode_labels(labels)
    options = "".join(f'<option value="{escape(text)}">{escape(text)}' for text in classes)
    menu = f'<select name="{name}" autocomplete="off"><option value="">any{options}</select>'
    return f"<label>{title} {menu}</label>"
