"""Tables as rows of cells."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from statistics import multimode
from typing import IO, NamedTuple, cast
from xml.etree.ElementTree import ParseError

from hybridnet_cli.data.listing import FileOpener, open_binary
from hybridnet_cli.data.naming import SUFFIXES, is_image
from hybridnet_cli.data.tables.exports import excel_rows, export_rows
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import log

FIRST_LINES = 50  # Lines that settle the delimiter and the table's width.
TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)
LISTED_PATH = re.compile(
    rf'^ ?"?([^"]{{1,4096}}?({"|".join(map(re.escape, SUFFIXES))}))"?[ \t]+(?=\S)', re.IGNORECASE
)
# What Excel saves in: Unicode, or the code page of Windows, MS-DOS or the Macintosh.
ENCODINGS = (
    "utf-8 utf-8-sig utf-16 cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp874 cp932 gb18030 "
    "cp949 big5hkscs cp850 mac-roman"
).split()
TELLING_CELL, MOST_TELLING_LINES = re.compile(rb"[A-Za-z]*[\x80-\xff][^,;\t\r\n]*"), 2000
csv.field_size_limit(2**31 - 1)  # A cell may hold a whole image.


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """A table's file, on a disk or in a zip."""

    path: str
    opener: FileOpener = open_binary

    def __str__(self) -> str:
        return self.path


def read_rows(table: Table) -> Iterator[Row]:
    """Rows of one width, trimmed, without blank rows, empty last columns, a title or a total."""
    try:
        with open_text(table.opener(table.path)) as text:
            rows = _without_total(table, _raw_rows(table, text))
            head = list(islice(rows, FIRST_LINES))
            width = _width(head)
            while width > 1 and _is_title(head[0].cells):
                del head[0]
            width = max([width, *(_filled(row.cells) for row in head[:1])])
            for line, cells in chain(head, rows):
                if (filled := _filled(cells)) > width:
                    raise HybridNetError(
                        f"{table}: line {line} has {filled:,} cells, and others have {width:,}"
                    )
                yield Row(line, cells[:filled] + [""] * (width - filled))
    except UnicodeError:
        problem = "its encoding is unknown or mixed; save it as UTF-8"
        raise HybridNetError(f"{table}: {problem}") from None
    except (csv.Error, json.JSONDecodeError, ParseError) as error:
        raise HybridNetError(f"{table}: this is no sound table ({error})") from None


def open_text(file: IO[bytes]) -> io.TextIOWrapper:
    """A file as text. Its encoding is guessed from the cells that are not plain ASCII."""
    import chardet

    lines = islice((line for line in file if not line.isascii()), MOST_TELLING_LINES)
    telling = b" ".join(dict.fromkeys(TELLING_CELL.findall(b"".join(lines))))
    file.seek(0)
    encoding = chardet.detect(telling, include_encodings=ENCODINGS, compat_names=False)["encoding"]
    return io.TextIOWrapper(file, encoding or "utf-8", newline="")


def _raw_rows(table: Table, text: io.TextIOWrapper) -> Iterator[Row]:
    if table.path.lower().endswith(".xlsx"):
        return _trimmed(enumerate(excel_rows(table.path, cast(IO[bytes], text.buffer)), 1))
    if table.path.lower().endswith((".json", ".jsonl", ".labels", ".xml")):
        return _trimmed(enumerate(export_rows(table.path, text.read())))
    delimiters = " " if table.path.lower().endswith(".amat") else "\t,;|"
    top = list(islice(text, FIRST_LINES))
    tried = {d: list(_split(top, d, strict=False)) for d in delimiters}
    delimiter = max(tried, key=lambda d: _usual_widths(tried[d]))
    listed = any(LISTED_PATH.match(row.cells[0]) for row in tried[delimiter])
    if listed and _usual_widths(tried[delimiter])[0] == 1:
        delimiter = " "  # `my cat.png 3`, as Caffe's lists have it
    return _split(chain(top, text), delimiter, strict=True)


def _split(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[Row]:
    if delimiter == " ":
        lines = (LISTED_PATH.sub(r'"\1" ', line).replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return _trimmed((reader.line_num, record) for record in reader)


def _trimmed(records: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    rows = (Row(line, [cell.strip(" \t\xa0") for cell in cells]) for line, cells in records)
    return (row for row in rows if any(row.cells))


def _without_total(table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """A last row that names no image is dropped if it is the only one that says `Total`."""
    totals = 0
    for row, following in pairwise(chain(rows, [None])):
        assert row
        # A table of pixels may have its labels last, and so the word too.
        ends = [next(filter(None, row.cells)), *row.cells[4:][-1:]]
        is_total = any(map(TOTAL.fullmatch, ends)) and not any(map(is_image, row.cells[:4]))
        totals += is_total
        if is_total and totals == 1 and not following and len(row.cells) > 1:
            log.info(f"{table}: line {row.line} is a total, and is left out")
        else:
            yield row


def _filled(cells: list[str]) -> int:
    """The number of cells, less the blank ones at the end."""
    return len(cells) - next(place for place, cell in enumerate(reversed(cells)) if cell)


def _usual_widths(rows: list[Row]) -> tuple[int, int]:
    """The commonest width of a row: without its blank last cells, and as written."""
    filled, written = (multimode(count(row.cells) for row in rows) for count in (_filled, len))
    return max(filled, default=0), max(written, default=0)


def _width(rows: list[Row]) -> int:
    """The table's width: that of most rows, or more if most rows leave a last column blank.

    Such a column's cells must differ in kind from those that end the other rows. Else they could
    belong to rows that were pushed to the right.
    """
    usual, written = _usual_widths(rows)
    ends = set()
    for _, cells in rows:
        if len(cells) <= written:
            last = cells[(filled := _filled(cells)) - 1]
            ends.add((filled, (is_image(last), is_number(last))))
    return max([usual, *(filled for filled, kind in ends if (usual, kind) not in ends)])


def _is_title(cells: list[str]) -> bool:
    return _filled(cells) == 1 and not is_image(cells[0]) and not is_number(cells[0])


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True
