"""This module builds a self-contained HTML page, and escapes all the text that goes into it."""

import re
import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from html import escape, unescape
from importlib.resources import files
from io import BytesIO

from matplotlib import rc_context
from matplotlib.figure import Figure

# Longer names than this would make the head of a confusion matrix tall, so they are numbered.
MAX_COLUMN_NAME = 14
GENERATOR = '<meta name="generator" content="hybridnet'


def is_our_page(html: str, command: str = "") -> bool:
    """Tell whether a text is a page that we wrote: with this command, or with any."""
    return GENERATOR in html and f"<title>hybridnet {command}" in html


def command_of(html: str) -> str:
    """Return the command at the end of one of our pages, or the empty string for any other text."""
    if GENERATOR not in html:
        return ""
    blocks = re.findall("<pre>(.*?)</pre>", html, re.DOTALL)
    return unescape(blocks[-1]) if blocks else ""


class Page:
    """An HTML page, to which content is added from top to bottom."""

    def __init__(self, command: str, subject: str) -> None:
        """Start the page of a command, about the images that are named `subject`."""
        today = date.today().isoformat()
        self._parts = [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            f'{GENERATOR}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            _element("title", f"hybridnet {command}: {subject}, {today}"),
            f"<style>{_read_resource('report.css')}</style>",
            f"<script>{_read_resource('report.js')}</script>",
            f"<h1>{name_as_html(subject)} <small>hybridnet {command}, {today}</small></h1>",
        ]

    def add_html(self, html: str) -> None:
        """Add markup as it is. The caller must have escaped any text in it."""
        self._parts.append(html)

    def add_text(self, tag: str, text: str) -> None:
        """Add an element, such as a heading or a paragraph, that holds this text."""
        self.add_html(_element(tag, text))

    def add_table(
        self, rows: Iterable[Sequence[str]], header: Sequence[str] = (), css_class: str = ""
    ) -> None:
        """Add a table of text."""
        html_rows = [_row(_header_cells(header))] if header else []
        for row in rows:
            html_rows.append(_row(_element("td", cell) for cell in row))
        self.add_html(f'<table class="{css_class}">{"".join(html_rows)}</table>')

    def add_confusion_matrix(self, classes: Sequence[str], counts: Sequence[Sequence[int]]) -> None:
        """Add a table of counts, in which each cell is shaded by its share of its row."""
        if max(map(len, classes)) > MAX_COLUMN_NAME:
            numbers = [str(number) for number in range(1, len(classes) + 1)]
            html_rows = [_row(_header_cells(["true class", *numbers]))]
            classes = [f"{number}. {name}" for number, name in zip(numbers, classes, strict=True)]
        else:
            html_rows = [_row(_header_cells(["true class", *classes]), "upright")]

        for name, row in zip(classes, counts, strict=True):
            total = sum(row) or 1
            cells = [_element("td", name)]
            for count in row:
                shade = (count / total) ** 0.5  # On a root scale, even a few mistakes show.
                cells.append(f'<td style="--share: {shade:.2f}">{count}</td>')
            html_rows.append(_row(cells))
        attributes = f'class="numbers matrix" style="--classes: {len(classes)}"'
        self.add_html(f"<table {attributes}>{''.join(html_rows)}</table>")

    def add_figure(self, name: str, figure: Figure) -> None:
        """Add a figure as SVG. Its text stays text, so the browser can draw any alphabet."""
        svg = BytesIO()
        with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure.savefig(svg, format="svg")

        source = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
        self.add_html(f'<img alt="{escape(name)}" src="{source}">')

    @contextmanager
    def collapsed(self, summary: str) -> Iterator[None]:
        """Hide whatever is added within the block, until the reader clicks the summary."""
        self.add_html("<details>")
        self.add_text("summary", summary)
        yield
        self.add_html("</details>")

    def html(self) -> str:
        """Return the whole page."""
        return "\n".join([*self._parts, "</html>\n"])


def name_as_html(name: str) -> str:
    """Escape a user's name. If it runs from right to left, its neighbours keep their order."""
    return _element("bdi", name)


def _read_resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _row(cells: Iterable[str], css_class: str = "") -> str:
    return f'<tr class="{css_class}">{"".join(cells)}</tr>\n'


def _header_cells(titles: Sequence[str]) -> list[str]:
    return [f"<th>{name_as_html(title)}</th>" for title in titles]


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
