"""Text tables as rows of cells."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.folders import is_image

GLANCE = 50  # Lines that settle the delimiter and the table's width.
LABEL_NAMES = ("label", "labels", "class", "category", "target", "y")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path, delimiters: str = "\t,;|") -> Iterator[Row]:
    """Rows of one width, trimmed, without blank rows, empty last columns or a title above them."""
    try:
        with open(path, newline="", encoding="utf-8-sig") as file:
            top = list(islice(file, GLANCE))
            delimiter = max(delimiters, key=lambda d: _usual_width(_split(iter(top), d, False)))
            rows = _split(chain(top, file), delimiter, True)
            head = list(islice(rows, GLANCE))
            width = _usual_width(iter(head))
            while width > 1 and _is_title(head[0].cells):
                del head[0]
            width = max([width, *(len(row.cells) for row in head[:1])])
            for line, cells in chain(head, rows):
                if len(cells) > width:
                    raise HybridNetError(
                        f"{path}: line {line} has {len(cells):,} cells, and others have {width:,}"
                    )
                yield Row(line, cells + [""] * (width - len(cells)))
    except UnicodeError:
        raise HybridNetError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise HybridNetError(f"{path}: this is no sound table ({error})") from None


def _split(lines: Iterator[str], delimiter: str, strict: bool) -> Iterator[Row]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    for record in reader:
        cells = [cell.strip(" \xa0") for cell in record]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(reader.line_num, cells)


def _usual_width(rows: Iterator[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_title(cells: list[str]) -> bool:
    return len(cells) == 1 and not is_image(cells[0]) and not is_number(cells[0])


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def label_column(
    path: Path, header: list[str], columns: list[int], wanted: str | None
) -> int | None:
    """Among `columns`, the one that --label-column means or else one with a customary name."""
    names = {header[column].lower(): column for column in columns} if header else {}
    if wanted is None:
        return next((names[name] for name in LABEL_NAMES if name in names), None)
    if wanted == "none":
        return None
    places = {"first": columns[0], "last": columns[-1]} if columns else {}
    if (column := (places | names).get(wanted.lower())) is None:
        raise HybridNetError(f"{path}: it has no column {wanted!r}; check --label-column")
    return column


def label_value(cell: str) -> str | float:
    """A label that a program wrote as `3.0` or `3.00e+00` is the number; `007` stays text."""
    return (
        float(cell)
        if "." in cell and "," not in cell and is_number(cell) and float(cell).is_integer()
        else cell
    )
