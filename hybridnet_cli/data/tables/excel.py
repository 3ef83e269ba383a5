"""Excel workbooks as rows of cells."""

import json
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any, TypeAlias

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import log, some_of

Cells: TypeAlias = Iterator[list[str]]
MOST_CELLS = 20_000_000


def excel_rows(name: str, file: IO[bytes], is_wanted: Callable[[str], bool]) -> Cells:
    """The only sheet with content, or else the only one in which some early cell `is_wanted`."""
    from openpyxl import load_workbook

    def rows_of(sheet: Any) -> Cells:
        if sheet.max_row * sheet.max_column > MOST_CELLS:
            raise HybridNetError(f"{name}: its cells span {sheet.dimensions}; save it as CSV")
        return (list(map(cell_text, row)) for row in sheet.iter_rows(values_only=True))

    with warnings.catch_warnings(action="ignore"):  # of styles and extensions
        book = load_workbook(file, data_only=True)
    tops = {
        sheet: [c for row in islice(rows_of(sheet), 50) for c in row] for sheet in book.worksheets
    }
    sheets = [sheet for sheet, cells in tops.items() if any(cells)]
    if len(sheets) > 1:
        titles = some_of([repr(sheet.title) for sheet in sheets])
        if len(sheets := [sheet for sheet in sheets if any(map(is_wanted, tops[sheet]))]) != 1:
            raise HybridNetError(f"{name}: the table could be sheet {titles}; save that one alone")
        log.info(f"{name}: reading the sheet {sheets[0].title!r}")
    rows = [row for sheet in sheets for row in rows_of(sheet)]
    for merged in (merged for sheet in sheets for merged in sheet.merged_cells.ranges):
        for row in rows[
            merged.min_row : merged.max_row
        ]:  # It holds for all the rows that it spans.
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    margin = min(
        (next(n for n, cell in enumerate(row) if cell) for row in rows if any(row)), default=0
    )
    return (row[margin:] for row in rows)


def cell_text(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        return cell_text(value[0])
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
