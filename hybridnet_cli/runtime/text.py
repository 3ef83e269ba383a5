"""Percentages, lines of tables, and tables for notebooks. Users' text stays text in them."""

import csv
import re
from collections.abc import Iterable, Sequence
from html import escape
from io import StringIO

import numpy as np

DELIMITERS = {"tsv": "\t", "csv": ","}
CONTROL_CODE = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def percent(share: float | None) -> str:
    """Write a share as a percentage, or as a dash if it was not measured."""
    return "-" if share is None else f"{share:.2%}"


def quoted(name: str) -> str:
    """Put a user's name for something in quotes, on one line and without Python's escapes."""
    return f"'{CONTROL_CODE.sub(' ', name)}'"


def table_line(cells: Sequence[str], delimiter: str = "\t") -> str:
    """Join cells into a line without a line end, with quotes where a cell needs them."""
    line = StringIO()
    # Only with its default line end, CRLF, does csv quote cells that hold either kind of break.
    csv.writer(line, delimiter=delimiter).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def html_table(rows: Iterable[Sequence[object]], caption: str = "") -> str:
    """Write rows as an HTML table."""

    def cell(value: object) -> str:
        text = f"{value:.4f}" if isinstance(value, np.floating) else str(value)
        return f"<td>{escape(text)}</td>"

    lines = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    return f"<table><caption>{escape(caption)}</caption>{lines}</table>"
