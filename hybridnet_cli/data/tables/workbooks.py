"""This module turns the sheets of an Excel workbook into rows of cells."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from hybridnet_cli.data.tables.cells import CellRows, cell_text
from hybridnet_cli.errors import HybridNetError

# A sheet that spans more cells is refused, because even its empty cells take time and memory.
MAX_CELLS = 20_000_000


def sheet_readers(name: str, file: IO[bytes]) -> dict[str, Callable[[], CellRows]]:
    """Return, by its title, a function that reads each sheet that is not empty."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions.
        workbook = load_workbook(file, data_only=True)
    return {
        sheet.title: partial(_read_sheet, name, sheet)
        for sheet in workbook.worksheets
        if any(map(any, _plain_rows(name, sheet)))
    }


def _read_sheet(name: str, sheet: Any) -> CellRows:
    """Read a sheet, without any empty columns on its left."""
    rows = list(_plain_rows(name, sheet))
    for merged in sheet.merged_cells.ranges:  # A merged cell holds for all the rows that it spans.
        top = merged.min_row - 1
        column = merged.min_col - 1
        for row in rows[top + 1 : merged.max_row]:
            row[column] = rows[top][column]

    margin = 0
    while not any(row[margin] for row in rows):
        margin += 1
    return (row[margin:] for row in rows)


def _plain_rows(name: str, sheet: Any) -> CellRows:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise HybridNetError(
            f"{name}: its cells span {sheet.dimensions}, which is too large to read; save it as CSV"
        )
    return (list(map(cell_text, row)) for row in sheet.iter_rows(values_only=True))
