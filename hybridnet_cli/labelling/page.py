"""The --report of `audit` and `suggest` is a page on which a person labels images."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import chain
from typing import Any

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.data.tables.sheets import MISSING_VALUE
from hybridnet_cli.labelling.table import Card, SavedTable
from hybridnet_cli.report.page import Page
from hybridnet_cli.report.thumbnails import (
    THUMBNAIL_AREA,
    as_data_url,
    brightness_range,
    read_thumbnail,
)
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.threads import in_threads

# The pictures of this round's cards share this many pixels, and those of the images that were
# labelled earlier share fewer. More pixels give sharper pictures, and a larger page.
ROUND_PIXELS = 2**26
EARLIER_PIXELS = 2**23
MAX_EARLIER_CARDS = 2000  # More would make the page large and slow.


def labelling_html(
    title: str,
    images: Dataset,
    splits: Mapping[str, Dataset],
    findings: Sequence[Card],
    command_line: Callable[[str, list[str]], str],
    total: int = 0,
) -> str:
    """Write the labelling page.

    `splits` has the images of every split that the saved table must keep. `command_line` writes a
    command, given its name and arguments. `total` counts the findings, if some are not shown.
    """
    page = Page(title)
    table = SavedTable.of(images, splits)
    if total > len(findings) or not findings:
        page.add_text("p", f"Shown here: {len(findings):,} of {total:,} findings.")

    labelled = np.flatnonzero(images.labels != "").tolist()
    shown = {card.row for card in findings}
    earlier = [Card(index, "", earlier=True) for index in labelled if index not in shown]
    if len(earlier) > MAX_EARLIER_CARDS:
        page.add_text(
            "p", f"Of {len(earlier):,} other labelled images, {MAX_EARLIER_CARDS:,} are shown here."
        )
    _add_labeller(page, table, images, [*findings, *earlier[-MAX_EARLIER_CARDS:]])

    page.add_text("h2", "What to do next")
    page.add_text("p", f"The Save button downloads a table of {len(table):,} images.")
    if images.skipped:
        names = some_of(list(images.skipped))
        page.add_text("p", f"It lacks {len(images.skipped):,} files that cannot be read: {names}")

    page.add_text("p", "Move the table to the folder where you run hybridnet. For another round:")
    completes_labels = len(shown.union(labelled)) == len(images)
    if completes_labels:
        next_round = command_line("audit", [*table.arguments, "--report", "audit.html"])
    else:
        next_round = command_line("suggest", [*table.arguments, "--report", "next.html"])
    page.add_text("pre", next_round)
    page.add_text("p", "To train on it:")
    page.add_text("pre", command_line("run", table.arguments))
    return page.html()


def _add_labeller(page: Page, table: SavedTable, images: Dataset, cards: list[Card]) -> None:
    """Add labeller.js, with its data, style and markup. The table's first rows are `images`."""
    titles = list(table.columns)
    rows = zip(*table.columns.values(), strict=True)
    _, classes = encode_labels(table.columns["label"])
    data = {
        "table": [titles, *rows],
        "copied": [title for title in titles if title not in ("path", "label", table.group_column)],
        "classes": classes,
        "digests": [digest[:8].tobytes().hex() for digest in images.digests()],
        "cards": _with_pictures(images, cards),
        "missing": MISSING_VALUE.pattern,
    }
    # With every < escaped, no name can end the element.
    content = json.dumps(data).replace("<", "\\u003c")
    page.add_html(f'<script id="data" type="application/json">{content}</script>')
    page.add_html(f"<style>{_read_resource('labeller.css')}</style>")
    page.add_html(_read_resource("labeller.html"))
    page.add_html(f"<script>{_read_resource('labeller.js')}</script>")


def _read_resource(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _with_pictures(images: Dataset, cards: list[Card]) -> list[dict[str, Any]]:
    """Return each card as plain data, with its pictures.

    The fewer the cards, the larger their pictures. All have the same scale of brightness.
    """
    thumbnails = in_threads(lambda card: _read_pictures(images, card, THUMBNAIL_AREA), cards)
    black, white = brightness_range(chain.from_iterable(thumbnails))
    earlier_count = sum(card.earlier for card in cards)

    def card_with_pictures(card: Card) -> dict[str, Any]:
        if card.earlier:
            area = EARLIER_PIXELS // earlier_count
        else:
            area = ROUND_PIXELS // (len(cards) - earlier_count)
        pictures = _read_pictures(images, card, max(THUMBNAIL_AREA, area))
        urls = [as_data_url(picture, black, white) for picture in pictures]
        return card._asdict() | {"pictures": urls}

    return list(in_threads(card_with_pictures, cards))


def _read_pictures(images: Dataset, card: Card, area: int) -> list[Array]:
    """Read a card's image and any near-duplicate, but leave out one that cannot be read."""
    indices = [card.row] if card.twin is None else [card.row, card.twin]
    pictures = []
    for index in indices:
        with suppress(UnreadableImage):
            pictures.append(read_thumbnail(images, index, area))
    return pictures
