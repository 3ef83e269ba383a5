"""Predictions as the tables that `classify` prints."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hybridnet_cli.data.tables.cells import as_cell
from hybridnet_cli.runtime.text import table_line
from hybridnet_cli.settings.results import ColumnSettings
from hybridnet_cli.tasks.base import GroupShare, Predictions
from hybridnet_cli.tasks.reasons import UNREADABLE


def prediction_lines(
    batches: Iterable[Predictions], settings: ColumnSettings, with_reasons: bool, delimiter: str
) -> Iterator[str]:
    """Yield the text of each batch of predictions. The first batch starts with the header."""
    for number, batch in enumerate(batches):
        columns = _columns(batch, settings, with_reasons)
        header = [list(columns)] if number == 0 else []
        rows = zip(*columns.values(), strict=True)
        yield _lines([*header, *rows], delimiter)


def _columns(batch: Predictions, settings: ColumnSettings, with_reasons: bool) -> dict[str, Any]:
    columns = {"id": _cells(batch.ids)}
    # Where a column says that an image was rejected, --top can still show its candidates.
    keep_rejected = with_reasons and settings.top is not None
    for title, values in batch.task.columns(batch, settings, keep_rejected).items():
        columns[title] = _cells(values)
        if not isinstance(values, np.ndarray):
            for row in _unreadable_rows(batch):  # These were never scored, so have no candidates.
                columns[title][row] = ""

    if batch.points is not None:
        for title, pixels in zip("xy", batch.points.T, strict=True):
            columns[title] = ["" if pixel < 0 else str(pixel) for pixel in pixels]
    if with_reasons:
        columns["reason"] = _cells(batch.reasons or [""] * len(batch.ids))
    for view, weights in batch.attention.items():
        for cell, cell_weights in enumerate(weights.T):
            columns[f"attention_{view}_{cell}"] = [f"{weight:.5f}" for weight in cell_weights]
    return columns


def _unreadable_rows(batch: Predictions) -> list[int]:
    reasons = batch.reasons or []
    return [row for row, reason in enumerate(reasons) if reason.startswith(UNREADABLE)]


def share_lines(shares: Iterable[GroupShare], delimiter: str) -> str:
    """Return the table of `classify --per-group`."""
    rows = [["group", "class", "count", "share", "low", "high"]]
    for row in shares:
        figures = np.array([row.share, row.low, row.high])
        rows.append([*_cells([row.group, row.label]), str(row.count), *_cells(figures)])
    return _lines(rows, delimiter)


def _cells(values: Any) -> list[str]:
    """Format an array of numbers, or protect a list of texts from a spreadsheet's guessing."""
    if isinstance(values, np.ndarray):
        return [f"{value:.4f}" for value in values]
    return list(map(as_cell, values))


def _lines(rows: Iterable[Sequence[str]], delimiter: str) -> str:
    return "".join(table_line(row, delimiter) + "\n" for row in rows)
