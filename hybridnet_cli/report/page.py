"""One self-contained HTML page. All text that goes in is escaped here."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape, unescape
from io import BytesIO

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

    def table(self, rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> None:
        lines = [[_element("th", cell) for cell in header]] if header else []
        lines += [[_element("td", cell) for cell in row] for row in rows]
        self.parts += ["<table>", *(f"<tr>{''.join(line)}</tr>" for line in lines), "</table>"]

    def figure(self, name: str, figure: Figure) -> None:
        figure.savefig(png := BytesIO(), format="png")
        source = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
        self.parts.append(f'<img alt="{escape(name)}" src="{source}">')

    @contextmanager
    def folded(self, summary: str) -> Iterator[None]:
        """What is added within the block is hidden until the summary is clicked."""
        self.parts += ["<details>", _element("summary", summary)]
        yield
        self.parts.append("</details>")

    def html(self) -> str:
        return "\n".join([*self.parts, "</html>\n"])


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
