"""--report of audit and suggest: a page on which a person gives labels, and saves a table."""

import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import chain
from typing import Any

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.naming import LABEL_TITLES
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.tables.columns import MISSING_VALUE
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.labelling.table import Card, table_columns
from hybridnet_cli.report.page import Page
from hybridnet_cli.report.thumbnails import THUMBNAIL_AREA, brightness_range, picture, shrunk
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.threads import in_threads

PAGE_PIXELS = 2**26  # of all pictures together
MOST_EARLIER = 2000  # pictures of images that were labelled before this round


def labelling_html(
    title: str,
    images: Dataset,
    splits: Mapping[str, Dataset],
    findings: Sequence[Card],
    command_line: Callable[[str, list[str]], str],
    total: int = 0,
) -> str:
    """Write the page.

    `splits` has the images of every split that the saved table must keep. `command_line` writes a
    command, given its name and arguments. `total` counts the findings, if some are not shown.
    """
    page = Page(title)
    group_column = "group"
    if len(images.grouped_by) == 1 and images.grouped_by[0] in images.columns.written:
        group_column = images.grouped_by[0]
    columns = table_columns(images, splits, group_column)
    inputs = [images.name, "--labels", "labels.csv"]
    if all(isinstance(source, FileSource) for source in images.sources):
        # The table may be saved in any folder.
        columns["path"] = list(map(os.path.abspath, columns["path"]))
        inputs = ["labels.csv"]
    if images.groups is not None:
        inputs += ["--groups", group_column]
    if any(title.lower() in LABEL_TITLES for title in columns if title != "label"):
        inputs += ["--label-column", "label"]  # One of the user's own columns could pass for it.

    if total > len(findings) or not findings:
        page.text("p", f"Shown here: {len(findings):,} of {total:,} findings.")
    labelled = np.flatnonzero(images.labels != "").tolist()
    shown = {card.row for card in findings}
    earlier = [Card(index, "", earlier=True) for index in labelled if index not in shown]
    if len(earlier) > MOST_EARLIER:
        page.text("p", f"Of {len(earlier):,} other labelled images, {MOST_EARLIER:,} are here.")
    _add_labeller(page, columns, group_column, images, [*findings, *earlier[-MOST_EARLIER:]])

    page.text("h2", "What to do next")
    page.text("p", f"Save downloads a table of {len(columns['path']):,} images.")
    if images.skipped:
        unread = some_of(list(images.skipped))
        page.text("p", f"It lacks {len(images.skipped):,} files that cannot be read: {unread}")
    page.text("p", "Move it to the folder where you run hybridnet. For another round:")
    if len(shown.union(labelled)) == len(images):
        page.text("pre", command_line("audit", [*inputs, "--report", "audit.html"]))
    else:
        page.text("pre", command_line("suggest", [*inputs, "--report", "next.html"]))
    page.text("p", "To train on it:")
    page.text("pre", command_line("run", inputs))
    return page.html()


def _add_labeller(
    page: Page, columns: dict[str, list[str]], group_column: str, images: Dataset, cards: list[Card]
) -> None:
    """labeller.js and its data. The table starts with the paths and labels of `images`."""
    data = {
        "table": [list(columns), *zip(*columns.values(), strict=True)],
        "copied": [title for title in columns if title not in ("path", "label", group_column)],
        "classes": encode_labels(columns["label"])[1],
        "digests": [digest[:8].tobytes().hex() for digest in images.digests()],
        "cards": _with_pictures(images, cards),
        "missing": MISSING_VALUE.pattern,
    }
    # With every < escaped, no name can end the element.
    content = json.dumps(data).replace("<", "\\u003c")
    page.parts.append(f'<script id="data" type="application/json">{content}</script>')
    for kind, form in ("css", "<style>{}</style>"), ("html", "{}"), ("js", "<script>{}</script>"):
        page.parts.append(form.format((files(__package__) / f"labeller.{kind}").read_text("utf-8")))


def _with_pictures(images: Dataset, cards: list[Card]) -> list[dict[str, Any]]:
    """The fewer the cards, the larger their pictures. All have one scale of brightness."""
    thumbnails = in_threads(lambda card: _pixels(images, card, THUMBNAIL_AREA), cards)
    low, high = brightness_range(chain.from_iterable(thumbnails))
    counts = Counter(card.earlier for card in cards)

    def with_pictures(card: Card) -> dict[str, Any]:
        share = PAGE_PIXELS // (8 if card.earlier else 1) // counts[card.earlier]
        pixels = _pixels(images, card, max(THUMBNAIL_AREA, share))
        return card._asdict() | {"pictures": [picture(image, low, high) for image in pixels]}

    return list(in_threads(with_pictures, cards))


def _pixels(images: Dataset, card: Card, area: int) -> list[Array]:
    """The image and any twin, if they can be read."""
    pixels = []
    for row in [card.row] if card.twin is None else [card.row, card.twin]:
        with suppress(UnreadableImage):
            pixels.append(shrunk(images, row, area))
    return pixels
