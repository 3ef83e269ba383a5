"""The page on which a person gives or corrects labels, and saves them as a table."""

import json
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from io import BytesIO
from typing import NamedTuple

from matplotlib.image import imsave

from hybridnet_cli.data.tables.columns import MISSING
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.report.page import Page
from hybridnet_cli.runtime.arrays import Array

MOST_LOSSLESS = 64 * 64  # pixels. Larger pictures would make a page of hundreds of megabytes.


class Card(NamedTuple):
    row: int  # of the table
    remark: str
    guess: str
    pictures: list[str]  # the image, and any twin
    earlier: bool  # labelled before this round


def picture(image: Array, low: float, high: float) -> str:
    """An image of one or three channels, C×H×W, as an address that a page can hold."""
    kind = "png" if image[0].size <= MOST_LOSSLESS else "jpeg"
    shades = ((image - low) / (high - low or 1)).clip(0, 1).repeat(3 // len(image), axis=0)
    imsave(file := BytesIO(), shades.transpose(1, 2, 0).copy(), format=kind)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"


def add_labeller(
    page: Page, columns: dict[str, list[str]], group_column: str, cards: Sequence[Card]
) -> None:
    """The first two columns are the path and the label."""
    data = {
        "table": [list(columns), *zip(*columns.values(), strict=True)],
        "copied": [title for title in columns if title not in ("path", "label", group_column)],
        "classes": encode_labels(columns["label"])[1],
        "cards": [card._asdict() for card in cards],
        "missing": MISSING.pattern,
    }
    # With every < escaped, no name can end the element.
    content = json.dumps(data).replace("<", "\\u003c")
    page.parts.append(f'<script id="data" type="application/json">{content}</script>')
    for kind, form in ("css", "<style>{}</style>"), ("html", "{}"), ("js", "<script>{}</script>"):
        page.parts.append(form.format((files(__package__) / f"labeller.{kind}").read_text("utf-8")))
