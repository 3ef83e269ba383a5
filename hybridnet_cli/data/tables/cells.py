"""These functions turn values into a table's cells, which must never run as formulas."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

CellRows = Iterator[list[str]]

FORMULA = re.compile(r"'*\s*[=+\-@]")
# These may start as a formula does, but are harmless.
NUMBER_OR_SIGN = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?|[+-]")


def cell_text(value: object) -> str:
    """Return a value from a workbook, JSON or Parquet as the text of a cell."""
    if value is None:
        return ""
    if isinstance(value, list) and len(value) == 1:
        return cell_text(value[0])
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str) if value else ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def rows_of_records(records: Sequence[Mapping[str, object]]) -> CellRows:
    """Yield a header of all the records' keys, and then a row for each record."""
    header = list(dict.fromkeys(chain.from_iterable(records)))
    yield header
    for record in records:
        yield [cell_text(record.get(key)) for key in header]


def as_cell(text: str) -> str:
    """Return the text, with an apostrophe in front if a spreadsheet would run it as a formula."""
    if FORMULA.match(text) and not NUMBER_OR_SIGN.fullmatch(text):
        return f"'{text}"
    return text


def from_cell(cell: str) -> str:
    """Return the text from which `as_cell` made this cell."""
    unescaped = cell[1:]
    return unescaped if as_cell(unescaped) == cell else cell
