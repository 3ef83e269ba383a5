"""The page on which a person gives or corrects labels, and saves them as a table."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from hybridnet_cli.data.tables.columns import MISSING
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.report.page import Page
from hybridnet_cli.runtime.arrays import Array


class Card(NamedTuple):
    row: int  # of the table
    remark: str
    guess: str
    pictures: list[str]  # the image, and any twin
    earlier: bool  # labelled before this round


def add_labeller(
    page: Page,
    columns: dict[str, list[str]],
    group_column: str,
    digests: Array,
    cards: Sequence[Card],
) -> None:
    """The first two columns are the path and the label. The first rows have `digests`."""
    data = {
        "table": [list(columns), *zip(*columns.values(), strict=True)],
        "copied": [title for title in columns if title not in ("path", "label", group_column)],
        "classes": encode_labels(columns["label"])[1],
        "digests": [digest[:8].tobytes().hex() for digest in digests],
        "cards": [card._asdict() for card in cards],
        "missing": MISSING.pattern,
    }
    # With every < escaped, no name can end the element.
    content = json.dumps(data).replace("<", "\\u003c")
    page.parts.append(f'<script id="data" type="application/json">{content}</script>')
    for kind, form in ("css", "<style>{}</style>"), ("html", "{}"), ("js", "<script>{}</script>"):
        page.parts.append(form.format((files(__package__) / f"labeller.{kind}").read_text("utf-8")))
