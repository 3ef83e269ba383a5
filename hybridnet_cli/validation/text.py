"""Tables in which users' text stays text."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from io import StringIO
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridnet_cli.data.tables.cells import as_cell

if TYPE_CHECKING:
    from hybridnet_cli.validation.predictions import GroupShare, Predictions

DELIMITERS = {"tsv": "\t", "csv": ","}


def table_line(cells: Sequence[str], delimiter: str = "\t") -> str:
    """Without a line end. A cell with the delimiter, a line break or a quote is quoted."""
    line = StringIO()
    csv.writer(line, delimiter=delimiter).writerow(cells)
    return line.getvalue()[:-2]  # Only with CRLF as its line end does csv quote both breaks.


def prediction_tables(
    batches: Iterable["Predictions"], given: Mapping[str, Any], delimiter: str = "\t"
) -> Iterator[str]:
    """The lines of each batch, after a header. `given` are the settings of `classify`."""
    explains = given.get("reject") or "min_probability" in given or given.get("on_error") == "skip"
    for number, batch in enumerate(batches):
        columns = {"id": [as_cell(name) for name in batch.ids]}
        figures = {"score": batch.scores}
        if given.get("probabilities") and batch.probabilities is not None:
            figures["probability"] = batch.probabilities
        for rank, best in enumerate(batch.ranking(given.get("top", 1)).T, 1):
            suffix = f"_{rank}" if rank > 1 else ""
            ranked = rank > 1 or ("top" in given and explains)
            labels = [batch.classes[k] for k in best] if ranked else batch.labels
            columns[f"label{suffix}"] = list(map(as_cell, labels))
            for name, table in figures.items():
                columns[name + suffix] = [f"{x:.4f}" for x in table[range(len(best)), best]]
        for axis, places in zip("xy", () if batch.points is None else batch.points.T, strict=False):
            columns[axis] = ["" if place < 0 else str(place) for place in places]
        if explains:
            columns["reason"] = [as_cell(text) for text in batch.reasons or [""] * len(batch.ids)]
        for view, weights in batch.attention.items():
            for cell, column in enumerate(weights.T):
                columns[f"attention_{view}_{cell}"] = [f"{x:.5f}" for x in column]
        rows = [*([list(columns)] if number == 0 else []), *zip(*columns.values(), strict=True)]
        yield "".join(table_line(row, delimiter) + "\n" for row in rows)


def shares_table(shares: Iterable["GroupShare"], delimiter: str = "\t") -> str:
    rows = [["group", "class", "count", "share", "low", "high"]]
    for row in shares:
        figures = (f"{figure:.4f}" for figure in (row.share, row.low, row.high))
        rows.append([as_cell(row.group), as_cell(row.label), str(row.count), *figures])
    return "".join(table_line(row, delimiter) + "\n" for row in rows)


def html_table(rows: Iterable[Sequence[object]], caption: str = "") -> str:
    """For a notebook."""

    def cell(value: object) -> str:
        text = f"{value:.4f}" if isinstance(value, np.floating) else str(value)
        return f"<td>{escape(text)}</td>"

    lines = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    return f"<table><caption>{escape(caption)}</caption>{lines}</table>"
