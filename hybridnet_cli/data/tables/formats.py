"""Tables in formats that need no guessing: Excel, JSON lines, and Label Studio's JSON export."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any, TypeAlias

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import log, some_of

Cells: TypeAlias = Iterator[list[str]]


def excel_rows(name: str, file: IO[bytes], is_wanted: Callable[[str], bool]) -> Cells:
    """The only sheet with content, or else the only one in which some early cell `is_wanted`."""
    from openpyxl import load_workbook

    def rows_of(sheet: Any) -> Cells:
        sheet.reset_dimensions()  # Some programs write wrong ones.
        return (list(map(_text, row)) for row in sheet.iter_rows(values_only=True))

    with warnings.catch_warnings(action="ignore"):  # of styles and extensions
        book = load_workbook(file, read_only=True, data_only=True)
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
    margin = min(
        (next(n for n, cell in enumerate(row) if cell) for row in rows if any(row)), default=0
    )
    return (row[margin:] for row in rows)


def json_rows(name: str, text: str) -> Cells:
    """A header of the keys, and a row for each object of a list or of JSON lines."""
    listed = text.lstrip().startswith("[")
    records = json.loads(text) if listed else [json.loads(x) for x in text.split("\n") if x.strip()]
    if not all(isinstance(record, dict) for record in records):
        raise HybridNetError(f"{name}: it must hold one JSON object for each image")
    try:
        records = [_task(name, r) if {"data", "annotations"} <= r.keys() else r for r in records]
    except (KeyError, TypeError, AttributeError):
        raise HybridNetError(
            f"{name}: its annotations are not as Label Studio writes them"
        ) from None
    header = list(dict.fromkeys(key for record in records for key in record))
    yield header
    yield from ([_text(record.get(key)) for key in header] for record in records)


def _task(name: str, task: dict[str, Any]) -> dict[str, Any]:
    """A task of Label Studio: its data, and a column for each question that has choices."""
    answers = defaultdict(set)
    for annotation in (each for each in task["annotations"] if not each.get("was_cancelled")):
        for result in (each for each in annotation["result"] if "choices" in each.get("value", ())):
            answers[result.get("from_name", "choice")].update(result["value"]["choices"])
    if several := [sorted(own) for own in answers.values() if len(own) > 1]:
        raise HybridNetError(
            f"{name}: task {task.get('id')} has the labels {some_of(several[0])}; keep one of them"
        )
    chosen = {question: min(own) for question, own in answers.items() if own}
    return task["data"] | chosen | ({"label": min(chosen.values())} if len(chosen) == 1 else {})


def _text(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _text(value[0])
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
