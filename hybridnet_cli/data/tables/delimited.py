"""Tables as rows of cells."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from statistics import multimode
from typing import IO, NamedTuple, cast

from hybridnet_cli.data.listing import FileOpener, open_binary
from hybridnet_cli.data.naming import SUFFIXES, is_image, split_named
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.formats import excel_rows, json_rows
from hybridnet_cli.data.tables.names import label_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log

FIRST_LINES = 50  # Lines that settle the delimiter and the table's width.
LABEL_NAMES = ("label", "labels", "class", "category", "target", "y", "choice")
INDEX_NAMES = ("", "unnamed: 0", "index", "id")
SPLIT_NAMES = ("split", "usage")
TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)
LISTED_PATH = re.compile(
    rf'^ ?"?([^"]{{1,4096}}?({"|".join(map(re.escape, SUFFIXES))}))"?[ \t]+(?=\S)', re.IGNORECASE
)
MISSING = {"NA", "N/A", "#N/A", "NaN", "nan", "NULL"}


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


def read_rows(table: Table, delimiters: str = "\t,;|") -> Iterator[Row]:
    """Rows of one width, trimmed, without blank rows, empty last columns, a title or a total."""
    try:
        with io.TextIOWrapper(table.opener(table.path), "utf-8-sig", newline="") as text:
            rows = _without_total(table, _raw_rows(table, text, delimiters))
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
        raise HybridNetError(f"{table}: this is not UTF-8 text; save it as UTF-8") from None
    except (csv.Error, json.JSONDecodeError) as error:
        raise HybridNetError(f"{table}: this is no sound table ({error})") from None


def _raw_rows(table: Table, text: io.TextIOWrapper, delimiters: str) -> Iterator[Row]:
    if table.path.lower().endswith(".xlsx"):
        sheet = excel_rows(
            table.path,
            cast(IO[bytes], text.buffer),
            lambda c: is_image(c) or c.lower() in LABEL_NAMES,
        )
        return _trimmed(enumerate(sheet, 1))
    if table.path.lower().endswith((".json", ".jsonl")):
        return _trimmed(enumerate(json_rows(table.path, text.read())))
    top = list(islice(text, FIRST_LINES))
    tried = {d: list(_split(iter(top), d, False)) for d in delimiters}
    delimiter = max(tried, key=lambda d: _usual_widths(tried[d]))
    listed = any(LISTED_PATH.match(row.cells[0]) for row in tried[delimiter])
    if listed and _usual_widths(tried[delimiter])[0] == 1:
        delimiter = " "  # `my cat.png 3`, as Caffe's lists have it
    return _split(chain(top, text), delimiter, True)


def _split(lines: Iterator[str], delimiter: str, strict: bool) -> Iterator[Row]:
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
    """The usual width, with any last column that most rows leave blank, as few labels do.

    Its cells must differ in kind from those that end the other rows. Else they could belong to
    rows that were pushed to the right.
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


def label_column(
    path: object, header: list[str], columns: list[int], wanted: str | None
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


def split_rows(
    path: object, header: list[str], rows: Iterable[Row], request: Request
) -> tuple[set[str], Callable[[Row], bool]]:
    """The splits that a column names, if one does, and a test for the rows that are wanted."""
    column = next((c for c, name in enumerate(header) if name.lower() in SPLIT_NAMES), None)
    if column is None:
        return set(), lambda row: True
    cells = [row.cells[column] for row in rows]
    splits = {split for cell in cells if (split := split_named(cell))}
    wanted = request.split_of(path, splits)
    if splits and (
        outside := [cell for cell in cells if not split_named(cell) and cell != header[column]]
    ):
        note(
            f"{path}: passed over {len(outside):,} rows whose {header[column]} is none of train, "
            f"val and test, such as {outside[0]!r}; give them one"
        )
    return splits, lambda row: split_named(row.cells[column]) == wanted


def labels_of_cells(path: object, cells: list[str]) -> Array:
    """Among numbers, `NA` is no label. Among words it could be one, so it stays, with a warning."""
    if several := next((cell for cell in cells if cell.startswith(('["', '{"choices"'))), None):
        raise HybridNetError(f"{path}: an image has the labels {several}; keep one for each image")
    missing = MISSING.intersection(cells)
    if missing and not all(map(is_number, set(cells) - missing - {""})):
        note(f"{path}: {min(missing)!r} is taken for a class; leave a missing label empty")
        missing = set()
    return label_array("" if cell in missing else _label_value(cell) for cell in cells)


def group_names(cells: list[str]) -> Array:
    return label_array("" if cell in MISSING else _label_value(cell) for cell in cells)


def _label_value(cell: str) -> str | float:
    """A label that a program wrote as `3.0` or `3.00e+00` is the number; `007` stays text."""
    if cell[:1] == "'" and (cell[1:] in MISSING or ("." in cell and is_number(cell[1:]))):
        return cell[1:]  # As in a spreadsheet, the apostrophe says that it is text.
    if "." in cell and "," not in cell and is_number(cell) and float(cell).is_integer():
        return float(cell)
    return from_cell(cell).replace("\xa0", " ")  # A no-break space looks like any other.
