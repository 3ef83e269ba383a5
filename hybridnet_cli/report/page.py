"""This module builds a self-contained HTML page, and escapes all the text that goes into it."""

import re
import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape, unescape
from io import BytesIO

from matplotlib import rc_context
from matplotlib.figure import Figure

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
td, th { text-align: left; padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #ddd }
td, pre { white-space: pre-wrap; overflow-wrap: anywhere }
td:first-child { min-width: 10rem }
pre { background: #f4f4f4; padding: .8rem }
img { display: block; max-width: 100%; margin: 1.5rem 0 }
"""
WIDE_INCHES = 7  # A wider figure would be illegible if it were shrunk to fit a phone.
GENERATOR = '<meta name="generator" content="hybridnet'


def is_page(html: str, title: str) -> bool:
    """Tell whether a text is one of our pages with this title."""
    return GENERATOR in html and f"<title>{escape(title)}</title>" in html


def command_of(html: str) -> str:
    """Return the command at the end of one of our pages, or the empty string for any other text."""
    if GENERATOR not in html:
        return ""
    blocks = re.findall("<pre>(.*?)</pre>", html, re.DOTALL)
    return unescape(blocks[-1]) if blocks else ""


class Page:
    """An HTML page, to which content is added from top to bottom."""

    def __init__(self, title: str) -> None:
        self._parts = [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            f'{GENERATOR}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title>\n<style>{STYLE}</style>",
        ]
        self.add_text("h1", title)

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
        html_rows = [_header_cells(header)] if header else []
        for row in rows:
            html_rows.append([_element("td", cell) for cell in row])
        self._add_html_rows(html_rows, css_class)

    def add_confusion_matrix(self, classes: Sequence[str], counts: Sequence[Sequence[int]]) -> None:
        """Add a table of counts, in which each cell is shaded by its share of its row."""
        html_rows = [_header_cells(["true class", *classes])]
        for name, row in zip(classes, counts, strict=True):
            total = sum(row) or 1
            cells = [_element("td", name)]
            for count in row:
                shade = (count / total) ** 0.5  # On a root scale, even a few mistakes show.
                cells.append(f'<td style="--share: {shade:.2f}">{count}</td>')
            html_rows.append(cells)
        self._add_html_rows(html_rows, "numbers matrix")

    def _add_html_rows(self, html_rows: Iterable[Sequence[str]], css_class: str) -> None:
        body = "\n".join(f"<tr>{''.join(cells)}</tr>" for cells in html_rows)
        self.add_html(f'<div class="scroll"><table class="{css_class}">{body}</table></div>')

    def add_figure(self, name: str, figure: Figure) -> None:
        """Add a figure as SVG. Its text stays text, so the browser can draw any alphabet."""
        svg = BytesIO()
        with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure.savefig(svg, format="svg")

        source = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
        css_class = "wide" if figure.get_figwidth() >= WIDE_INCHES else ""
        image = f'<img alt="{escape(name)}" class="{css_class}" src="{source}">'
        self.add_html(f'<div class="scroll">{image}</div>')

    @contextmanager
    def collapsed(self, summary: str) -> Iterator[None]:
        """Hide whatever is added within the block, until the reader clicks the summary."""
        self.add_html("<details>")
        self.add_text("summary", summary)
        yield
        self.add_html("</details>")

    @contextmanager
    def optional_section(self, heading: str, introduction: str) -> Iterator[None]:
        """Put a heading and a paragraph above what is added within the block, if anything is."""
        start = len(self._parts)
        yield
        if len(self._parts) > start:
            self._parts[start:start] = [_element("h2", heading), _element("p", introduction)]

    def html(self) -> str:
        """Return the whole page."""
        return "\n".join([*self._parts, "</html>\n"])


def name_as_html(name: str) -> str:
    """Escape a user's name. If it runs from right to left, its neighbours keep their order."""
    return _element("bdi", name)


def _header_cells(titles: Sequence[str]) -> list[str]:
    return [f"<th>{name_as_html(title)}</th>" for title in titles]


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
