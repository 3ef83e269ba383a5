"""The page on which a person gives or corrects labels, and saves them as a table."""

import json
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from io import BytesIO
from typing import Any, NamedTuple

from matplotlib.image import imsave

from hybridnet_cli.data.tables.columns import MISSING
from hybridnet_cli.report.images import visible
from hybridnet_cli.report.page import Page
from hybridnet_cli.runtime.arrays import Array

MOST_LOSSLESS = 64 * 64  # pixels. Larger pictures would make a page of hundreds of megabytes.


class Card(NamedTuple):
    row: int  # of the table
    remark: str
    guess: str
    pictures: list[str]  # the image, and any twin


def picture(image: Array) -> str:
    """An image C×H×W as an address that a page can hold."""
    kind = "png" if image[0].size <= MOST_LOSSLESS else "jpeg"
    imsave(file := BytesIO(), visible(image), cmap="gray", vmin=0, vmax=1, format=kind)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"


def add_labeller(
    page: Page, table: list[list[str]], classes: list[str], cards: Sequence[Card]
) -> None:
    """`table` has a header, and then a path and a label first in each row."""
    data: dict[str, Any] = {
        "table": table,
        "classes": classes,
        "cards": [c._asdict() for c in cards],
    }
    data["missing"] = MISSING.pattern
    # With every < escaped, no name can end the element.
    content = json.dumps(data).replace("<", "\\u003c")
    page.parts.append(f'<script id="data" type="application/json">{content}</script>')
    page.parts.append(files(__package__).joinpath("labeller.html").read_text("utf-8"))
