"""The report's list of mistakes, which report.html lets a reader search and filter."""

from base64 import b64encode
from contextlib import suppress
from html import escape
from io import BytesIO

import numpy as np
from matplotlib.image import imsave

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing, within_area
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.report.figure_data import FigureData, NothingToDraw
from hybridnet_cli.report.page import Page, isolated
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import ranks_in_order
from hybridnet_cli.runtime.threads import in_threads

MOST_LISTED, PICTURE_AREA, TINY_AREA = 200, 200**2, 64**2


def add_mistakes(page: Page, data: FigureData) -> None:
    ids, truth, labels = data.predictions.ids, data.predictions.truth, data.predictions.labels
    page.text("h2", "Mistakes")
    if not len(wrong := data.predictions.mistakes()):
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
    for row, picture in zip(rows, pictures, strict=True):
        mistake = f"<b>{isolated(truth[row])}</b>, taken for <b>{isolated(labels[row])}</b>"
        page.parts.append(f"<li>{picture}{mistake}<br>{isolated(ids[row])}</li>")
    page.parts.append("</ul>")


def _class_menu(title: str, name: str, classes: list[str]) -> str:
    texts = map(escape, encode_labels(classes)[1])
    options = "".join(f'<option value="{text}">{text}' for text in texts)
    return f'<label>{title} <select name="{name}"><option value="">any{options}</select></label>'


def _pictures(images: Dataset) -> list[str]:
    """Whole images as HTML, on one scale of brightness."""

    def thumbnail(row: int) -> Array:
        [summary] = (image := images[row : row + 1]).summaries
        size, channels = within_area(summary.size, PICTURE_AREA), 3 if summary.channels > 2 else 1
        return image.load(Preprocessing(size, channels, "stretch"))[0].transpose(1, 2, 0)

    thumbnails, pictures = list(in_threads(thumbnail, range(len(images)))), []
    low, high = min(map(np.min, thumbnails)), max(map(np.max, thumbnails))
    for pixels in thumbnails:
        shades = np.broadcast_to((pixels - low) / (high - low or 1), (*pixels.shape[:2], 3))
        kind, style = ("png", "tiny") if shades[..., 0].size <= TINY_AREA else ("jpeg", "")
        imsave(file := BytesIO(), shades, format=kind)
        source = f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
        pictures.append(f'<img alt="" class="{style}" src="{source}">')
    return pictures
