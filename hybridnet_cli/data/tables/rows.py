"""This module reads a table as rows of cells, whatever its format, encoding and delimiter."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, pairwise
from statistics import multimode
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from hybridnet_cli.data.listing import FileOpener, open_binary
from hybridnet_cli.data.naming import IMAGE_SUFFIXES, LABEL_TITLES, is_image, split_of_table
from hybridnet_cli.data.tables.cells import CellRows
from hybridnet_cli.data.tables.exports import export_rows
from hybridnet_cli.data.tables.parquet import ParquetTable
from hybridnet_cli.data.tables.workbooks import sheet_readers
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log, some_of

# This many lines decide the delimiter and the table's width. More would be safer, and slower.
SAMPLE_LINES = 50
TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)
ANY_IMAGE_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# This matches an image's path, which may contain spaces, at the start of `my cat.png 3`.
LEADING_PATH = re.compile(
    rf'^ ?"?([^"]{{1,4096}}?({ANY_IMAGE_SUFFIX}))"?[ \t]+(?=\S)', re.IGNORECASE
)
NAME_AND_DELIMITER = re.compile(rf"({ANY_IMAGE_SUFFIX})[\t,;|]", re.IGNORECASE)
NAME_AND_NUMBERS = re.compile(r"\S*[0-9]\S*( +-?[0-9]+)+")  # such as `beagle_12 5 2`
# Excel saves in Unicode, or in a code page of Windows, MS-DOS or the Macintosh.
ENCODINGS = (
    "utf-8 utf-8-sig utf-16 cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 cp932 "
    "gb18030 cp949 big5hkscs cp850 mac-roman"
).split()
NON_ASCII_CELL = re.compile(rb"[A-Za-z]*[\x80-\xff][^,;\t\r\n]*")
# The encoding is detected from this many lines that are not ASCII. More would be safer, and slower.
ENCODING_SAMPLE_LINES = 2000

csv.field_size_limit(2**31 - 1)  # A cell may hold a whole image.


class Row(NamedTuple):
    """A row of a table, with the number of its line in the file."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """A table's file, on a disk or in an archive, or one sheet of a workbook."""

    path: str
    opener: FileOpener = open_binary
    requested_encoding: str | None = None  # by --encoding
    sheet: str = ""  # Its title is set only if the workbook has several.
    read_cells: Callable[[], CellRows] | None = None  # for cells that are not parsed from the file

    def __str__(self) -> str:
        return f"{self.path} (sheet {self.sheet!r})" if self.sheet else self.path

    @property
    def is_text(self) -> bool:
        """Whether its cells are parsed from a file of text."""
        return not self.read_cells and not self.path.lower().endswith((".xlsx", ".parquet"))

    @property
    def split(self) -> str:
        """The split that its name or its sheet's title stands for, or the empty string."""
        return split_of_table(self.sheet) or split_of_table(self.path)

    @cached_property
    def encoding(self) -> str:
        """The encoding that was asked for, or else the one that its cells beyond ASCII suggest."""
        if self.requested_encoding:
            return "utf-8-sig" if self.requested_encoding == "utf-8" else self.requested_encoding
        import chardet

        with self.opener(self.path) as file:
            non_ascii_lines = (line for line in file if not line.isascii())
            cells = NON_ASCII_CELL.findall(b"".join(islice(non_ascii_lines, ENCODING_SAMPLE_LINES)))
        distinct_cells = b" ".join(dict.fromkeys(cells))
        detected = chardet.detect(distinct_cells, include_encodings=ENCODINGS, compat_names=False)
        return detected["encoding"] or "utf-8"

    @contextmanager
    def open_text(self, errors: str = "strict") -> Iterator[io.TextIOWrapper]:
        """Open the file as text. Bytes that are not of its encoding give an error that says so."""
        try:
            with io.TextIOWrapper(
                self.opener(self.path), self.encoding, errors, newline=""
            ) as text:
                yield text
        except UnicodeError:
            raise HybridNetError(
                f"{self}: it cannot be read as {self.encoding}; give its --encoding, or save it as "
                "UTF-8"
            ) from None

    def note_encoding(self) -> None:
        """Tell the user which encoding was assumed, unless it is certain."""
        if self.is_text and not self.requested_encoding and not self.encoding.startswith("utf"):
            note(
                f"{self}: it is not Unicode, and was read as {self.encoding}; if its words look "
                "wrong, give its --encoding, or save it as UTF-8"
            )

    def sheets(self) -> list["Table"]:
        """Return a table for each sheet of a workbook that is not empty, or else just this one."""
        if self.read_cells or not self.path.lower().endswith(".xlsx"):
            return [self]
        with self.opener(self.path) as file:
            readers = sheet_readers(self.path, file)
        return [
            replace(self, sheet=title if len(readers) > 1 else "", read_cells=reader)
            for title, reader in readers.items()
        ]

    def parts(self) -> list["Table"]:
        """Return the one table that this file holds, or the sheets of a workbook's splits."""
        sheets = self.sheets()
        if len(sheets) <= 1:
            return sheets or [replace(self, read_cells=lambda: iter([]))]

        candidates = [sheet for sheet in sheets if _suggests_labels(sheet)]
        of_splits = [sheet for sheet in sheets if split_of_table(sheet.sheet)]
        if len(of_splits) > 1 and all(sheet in of_splits for sheet in candidates):
            return of_splits
        if len(candidates) != 1:
            titles = some_of([repr(sheet.sheet) for sheet in sheets])
            raise HybridNetError(
                f"{self}: the table could be in any of the sheets {titles}; save the right one as "
                "a file of its own, or name the sheets `train` and `test` if they are splits"
            )
        log.info(f"{self}: reading the sheet {candidates[0].sheet!r}")
        return candidates


def _suggests_labels(sheet: Table) -> bool:
    """Return whether a sheet starts with the names of images, or with a title such as `label`."""
    assert sheet.read_cells
    cells = chain.from_iterable(islice(sheet.read_cells(), SAMPLE_LINES))
    return any(is_image(cell) or cell.lower() in LABEL_TITLES for cell in cells)


def read_rows(table: Table) -> Iterator[Row]:
    """Yield a table's rows, all of one width and with their cells trimmed.

    Blank rows, empty last columns, a title above the table and a total below it are left out. A
    workbook must first be divided into its sheets.
    """
    try:
        yield from _with_equal_widths(table, _without_total(table, _parse(table)))
    except (csv.Error, json.JSONDecodeError, ParseError) as error:
        raise HybridNetError(f"{table}: it is damaged, or is not a table ({error})") from None


def _parse(table: Table) -> Iterator[Row]:
    """Yield the rows that are not blank, read in the format that the table's suffix names."""
    lower_path = table.path.lower()
    if table.read_cells:
        yield from _trim(enumerate(table.read_cells(), 1))
    elif lower_path.endswith(".parquet"):
        # Here and in an export, the header is line 0, so that the first record is line 1.
        with table.opener(table.path) as file:
            yield from _trim(enumerate(ParquetTable(table.path, file).cell_rows()))
    elif lower_path.endswith((".json", ".jsonl", ".labels", ".xml")):
        with table.open_text() as text:
            yield from _trim(enumerate(export_rows(table.path, text.read())))
    else:
        with table.open_text() as text:
            first_lines = list(islice(text, SAMPLE_LINES))
            delimiter = " " if lower_path.endswith(".amat") else _detect_delimiter(first_lines)
            yield from _parse_delimited(chain(first_lines, text), delimiter, strict=True)


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that best divides these lines."""
    rows_by_delimiter = {
        delimiter: list(_parse_delimited(lines, delimiter, strict=False)) for delimiter in "\t,;|"
    }
    best = max(rows_by_delimiter, key=lambda key: _fitness(rows_by_delimiter[key]))

    rows = rows_by_delimiter[best]
    filled_width, _ = _typical_widths(rows)
    if filled_width == 1 and any(LEADING_PATH.match(row.cells[0]) for row in rows):
        return " "  # Caffe's lists have lines such as `my cat.png 3`.
    if filled_width == 1 and NAME_AND_NUMBERS.fullmatch(rows[-1].cells[0]):
        return " "
    return best


def _fitness(rows: list[Row]) -> tuple[bool, int, tuple[int, int]]:
    """Rate the rows that a delimiter gives.

    Width alone would mislead, as a cell may have a decimal comma, or tags that are separated by ;.
    """
    divided_rows = [row for row in rows if len(row.cells) > 1]
    undivided_names = [row for row in rows if any(map(NAME_AND_DELIMITER.search, row.cells))]
    frees_names = bool(divided_rows) and 2 * len(undivided_names) <= len(rows)
    return frees_names, len(divided_rows), _typical_widths(rows)


def _parse_delimited(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[Row]:
    if delimiter == " ":  # Quotes keep a path with spaces in one cell.
        lines = ("" if line.startswith("#") else line for line in lines)  # a comment
        lines = (LEADING_PATH.sub(r'"\1" ', line).replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return _trim((reader.line_num, cells) for cells in reader)


def _trim(numbered_rows: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    """Strip the spaces around each cell, and leave out the rows that are then blank."""
    for line, cells in numbered_rows:
        cells = [cell.strip(" \t\xa0") for cell in cells]
        if any(cells):
            yield Row(line, cells)


def _without_total(table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """Leave out the last row, if it is the only one that looks like a total."""
    total_count = 0
    for row, next_row in pairwise(chain(rows, [None])):
        assert row is not None
        if _looks_like_total(row.cells):
            total_count += 1
            if total_count == 1 and next_row is None and len(row.cells) > 1:
                log.info(f"{table}: line {row.line} is a total, and is left out")
                continue
        yield row


def _looks_like_total(cells: list[str]) -> bool:
    """Return whether a row has a word such as `Total` at one end, and names no image."""
    ends = [next(cell for cell in cells if cell)]
    if len(cells) > 4:  # A table of pixels may have its labels last, and so this word too.
        ends.append(cells[-1])
    return any(map(TOTAL.fullmatch, ends)) and not any(map(is_image, cells[:4]))


def _with_equal_widths(table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """Leave out any title above the table, and pad or cut each row to the table's width."""
    first_rows = list(islice(rows, SAMPLE_LINES))
    width = _table_width(first_rows)
    while width > 1 and _is_title(first_rows[0].cells):
        del first_rows[0]
    if first_rows:  # A header may name columns that are blank below it.
        width = max(width, _filled_width(first_rows[0].cells))

    for line, cells in chain(first_rows, rows):
        filled_width = _filled_width(cells)
        if filled_width > width:
            raise HybridNetError(
                f"{table}: line {line} has {filled_width:,} cells, but other lines have {width:,}"
            )
        yield Row(line, cells[:filled_width] + [""] * (width - filled_width))


def _filled_width(cells: list[str]) -> int:
    """Return the number of cells, not counting the blank ones at the end."""
    width = len(cells)
    while not cells[width - 1]:
        width -= 1
    return width


def _typical_widths(rows: list[Row]) -> tuple[int, int]:
    """Return the commonest width of a row without its blank last cells, and then with them."""
    filled_widths = multimode(_filled_width(row.cells) for row in rows)
    written_widths = multimode(len(row.cells) for row in rows)
    return max(filled_widths, default=0), max(written_widths, default=0)


def _table_width(rows: list[Row]) -> int:
    """Return the width of most rows, or more if most rows leave a last column blank.

    Such a column's cells must differ in kind from those that end the other rows. Otherwise they
    could belong to rows that were pushed to the right.
    """
    typical_width, written_width = _typical_widths(rows)
    last_kinds_by_width = defaultdict(set)
    for row in rows:
        if len(row.cells) <= written_width:
            width = _filled_width(row.cells)
            last_cell = row.cells[width - 1]
            last_kinds_by_width[width].add((is_image(last_cell), is_number(last_cell)))

    typical_kinds = last_kinds_by_width[typical_width]
    other_widths = [width for width, kinds in last_kinds_by_width.items() if kinds - typical_kinds]
    return max([typical_width, *other_widths])


def _is_title(cells: list[str]) -> bool:
    return _filled_width(cells) == 1 and not is_image(cells[0]) and not is_number(cells[0])


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with either a decimal point or a decimal comma."""
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True
