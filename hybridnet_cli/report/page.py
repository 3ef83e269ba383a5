"""One self-contained HTML page. All text that goes in is escaped here."""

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
    """Whether a text is one of our pages with this title."""
    return GENERATOR in html and f"<title>{escape(title)}</title>" in html


def command_of(html: str) -> str:
    """The command at the end of one of our pages; of any other text, the empty string."""
    blocks = re.findall("<pre>(.*?)</pre>", html, re.DOTALL) if GENERATOR in html else []
    return unescape(blocks[-1]) if blocks else ""


class Page:
    def __init__(self, title: str) -> None:
        self.parts = [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            f'{GENERATOR}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title>\n<style>{STYLE}</style>",
        ]
        self.text("h1", title)

    def text(self, tag: str, text: str) -> None:
        self.parts.append(_element(tag, text))

    def table(
        self, rows: Iterable[Sequence[str]], header: Sequence[str] = (), style: str = ""
    ) -> None:
        lines = [[f"<th>{isolated(cell)}</th>" for cell in header]] if header else []
        lines += [[_element("td", cell) for cell in row] for row in rows]
        self._table(lines, style)

    def matrix(self, names: Sequence[str], counts: Sequence[Sequence[int]]) -> None:
        """Cells are shaded by their share of the row: on a root scale, so that a few show."""
        lines = [[f"<th>{isolated(name)}</th>" for name in ["true class", *names]]]
        for name, row in zip(names, counts, strict=True):
            shades = [(count / (sum(row) or 1)) ** 0.5 for count in row]
            cells = map('<td style="--share: {:.2f}">{}</td>'.format, shades, row)
            lines.append([_element("td", name), *cells])
        self._table(lines, "numbers matrix")

    def _table(self, lines: Iterable[Sequence[str]], style: str) -> None:
        rows = "\n".join(f"<tr>{''.join(line)}</tr>" for line in lines)
        self.parts.append(f'<div class="scroll"><table class="{style}">{rows}</table></div>')

    def figure(self, name: str, figure: Figure) -> None:
        """Its text stays text, which the browser draws in any script."""
        with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure.savefig(svg := BytesIO(), format="svg")
        source = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
        style = "wide" if figure.get_figwidth() >= WIDE_INCHES else ""
        image = f'<img alt="{escape(name)}" class="{style}" src="{source}">'
        self.parts.append(f'<div class="scroll">{image}</div>')

    @contextmanager
    def folded(self, summary: str) -> Iterator[None]:
        """What is added within the block is hidden until the summary is clicked."""
        self.parts += ["<details>", _element("summary", summary)]
        yield
        self.parts.append("</details>")

    def html(self) -> str:
        """Return the whole page."""
        return "\n".join([*self.parts, "</html>\n"])


def isolated(name: str) -> str:
    """A name as HTML. One that runs from right to left leaves its neighbours in their order."""
    return _element("bdi", name)


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
