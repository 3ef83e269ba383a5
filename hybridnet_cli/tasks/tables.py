"""Predictions as the tables that `classify` prints."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from hybridnet_cli.data.tables.cells import as_cell
from hybridnet_cli.runtime.text import table_line
from hybridnet_cli.settings.results import ColumnSettings
from hybridnet_cli.tasks.base import BOX_COLUMNS, GroupShare, Predictions
from hybridnet_cli.tasks.reasons import UNREADABLE

ATTENTION = "attention_"  # This starts the titles of the attention weights.


def prediction_lines(
    batches: Iterable[Predictions], settings: ColumnSettings, with_reasons: bool, delimiter: str
) -> Iterator[str]:
    """Yield the text of each batch of predictions. The first batch starts with the header."""
    for number, batch in enumerate(batches):
        columns = _columns(batch, settings, with_reasons)
        header = [list(columns)] if number == 0 else []
        rows = zip(*starmap(_cells, columns.items()), strict=True)
        yield _lines([*header, *rows], delimiter)


def prediction_records(batch: Predictions, settings: ColumnSettings) -> list[dict[str, Any]]:
    """Return each row of the table, with its reason, as plain values by the columns' titles."""
    columns = _columns(batch, settings, with_reasons=True)
    for title, values in columns.items():
        if isinstance(values, np.ndarray):
            columns[title] = list(map(float, _cells(title, values)))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _columns(batch: Predictions, settings: ColumnSettings, with_reasons: bool) -> dict[str, Any]:
    """Return each column as an array of floats, or as a list in which None is an empty cell."""
    if settings.top:
        batch.task.require_classes("--top")
    # Where a column says that an image was rejected, --top can still show its candidates.
    keep_rejected = with_reasons and settings.top is not None
    answers = batch.task.columns(batch, settings, keep_rejected)
    unreadable_rows = _unreadable_rows(batch)
    for values in answers.values():
        for row in unreadable_rows:  # These were never scored, so have no candidates.
            if isinstance(values[row], str):
                values[row] = ""

    columns = {"id": batch.ids} | answers
    if batch.boxes is not None:
        columns |= dict(zip(BOX_COLUMNS, batch.boxes.T.tolist(), strict=True))
    if batch.points is not None:
        for title, pixels in zip("xy", batch.points.T.tolist(), strict=True):
            columns[title] = [None if pixel < 0 else pixel for pixel in pixels]
    if with_reasons:
        columns["reason"] = batch.reasons or [""] * len(batch.ids)
    for view, weights in batch.attention.items():
        for cell, cell_weights in enumerate(weights.T):
            columns[f"{ATTENTION}{view}_{cell}"] = cell_weights
    return columns


def _unreadable_rows(batch: Predictions) -> list[int]:
    reasons = batch.reasons or []
    return [row for row, reason in enumerate(reasons) if reason.startswith(UNREADABLE)]


def share_lines(shares: Iterable[GroupShare], delimiter: str) -> str:
    """Return the table of `classify --per-group`."""
    rows = [["group", "class", "count", "share", "low", "high"]]
    for row in shares:
        figures = _cells("share", np.array([row.share, row.low, row.high]))
        rows.append([*map(_cell, [row.group, row.label]), str(row.count), *figures])
    return _lines(rows, delimiter)


def _cells(title: str, values: Any) -> list[str]:
    """Format a column. Its texts are protected from a spreadsheet's guessing."""
    if isinstance(values, np.ndarray):
        decimals = 5 if title.startswith(ATTENTION) else 4
        return [f"{value:.{decimals}f}" for value in values]
    return list(map(_cell, values))


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return as_cell(value)
    return "" if value is None else str(value)


def _lines(rows: Iterable[Sequence[str]], delimiter: str) -> str:
    return "".join(table_line(row, delimiter) + "\n" for row in rows)
