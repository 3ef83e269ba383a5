"""Tables that give labels to images by their names: manifests, and what --labels takes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.naming import is_image, words
from hybridnet_cli.data.tables.delimited import (
    INDEX_NAMES,
    LABEL_NAMES,
    SPLIT_NAMES,
    Row,
    Table,
    group_names,
    label_column,
    labels_of_cells,
    read_rows,
)
from hybridnet_cli.data.tables.matching import ImageNames
from hybridnet_cli.data.tables.names import label_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.sources import SourceSettings


def read_label_table(
    table: Table, ids: list[str], settings: SourceSettings, named_only: bool = False
) -> tuple[Array, Columns]:
    """Labels and other columns for these images: by name, or in order if there is one column.

    With `named_only`, a column is taken for the labels only if its name says so.
    """
    rows = list(read_rows(table))
    if not rows or len(rows[0].cells) == 1:
        headed = len(rows) > len(ids) and rows[0].cells[0].lower() in LABEL_NAMES
        labels = labels_of_cells(table, [row.cells[0] for row in rows[headed:]])
        return label_array([""] * len(ids)) if named_only else labels, {}

    names = ImageNames(ids)
    header, rows, named = find_image_column(
        table, rows, lambda c: is_image(c) or bool(names.find(c)), names.exactly
    )
    labels, columns = labels_in_rows(table, header, rows, named, settings, named_only)
    exact = {place for row in rows for place in names.exactly(row.cells[named])}
    row_of, unmatched = np.full(len(ids), -1), []
    for number, (line, cells) in enumerate(rows):
        name = cells[named]
        matches = names.exactly(name) or [p for p in names.find(name) if p not in exact]
        if len(matches) > 1:
            raise HybridNetError(
                f"{table}: line {line}: {name} could be {ids[matches[0]]} or "
                f"{ids[matches[1]]}; give more of its path"
            )
        if not matches:
            unmatched.append(name)
        elif row_of[matches[0]] >= 0 and labels[row_of[matches[0]]] not in ("", labels[number]):
            raise HybridNetError(f"{table}: line {line} gives {name} a second label")
        else:
            row_of[matches[0]] = number
    found = np.append(labels, "")[row_of]
    if row_of.max() < 0:
        raise HybridNetError(f"{table}: it labels none of the images, such as {ids[0]}")
    if not any(found) and not named_only:
        raise HybridNetError(
            f"{table}: it names the images, but their labels are empty or have no column; "
            "fill them in, or check --label-column"
        )
    if unmatched:
        note(
            f"{table}: {len(unmatched):,} of its {len(rows):,} rows name none of the images, such "
            f"as {unmatched[0]!r}; if they should, check their names and the folder"
        )
    return found, {name: partial(_by_row, read, row_of) for name, read in columns.items()}


def _by_row(read: Callable[[], Array], rows: Array) -> Array:
    return np.append(read(), "")[rows]


def find_image_column(
    path: Table,
    rows: list[Row],
    names_image: Callable[[str], bool],
    is_exact: Callable[[str], object] = bool,
) -> tuple[list[str], list[Row], int]:
    """The header if there is one, the other rows, and the column that names the images."""
    columns = range(len(rows[0].cells))
    hits = [len({row.cells[c] for row in rows if names_image(row.cells[c])}) for c in columns]
    if not max(hits):
        raise HybridNetError(f"{path}: none of its columns names the images")

    def merit(column: int) -> tuple[int, ...]:
        """Row numbers and labels can match files named by numbers, so they come last."""
        cells = [row.cells[column] for row in rows]
        counter = cells[0].lower() in INDEX_NAMES and cells[0].lower() != "id"
        distinct = hits[column] > 0 and len(set(cells)) == len(cells)
        exact = sum(bool(is_exact(cell)) and names_image(cell) for cell in set(cells))
        fit = distinct and not counter
        return (
            any(map(is_image, cells)),
            fit and exact > 0,
            exact,
            fit,
            hits[column],
            _is_titled_image(cells[0]),
        )

    named = max(columns, key=merit)
    if names_image(rows[0].cells[named]) or rows[0].cells[named].isdigit():
        return [], rows, named
    return rows[0].cells, rows[1:], named


def labels_in_rows(
    path: Table,
    header: list[str],
    rows: list[Row],
    named: int,
    settings: SourceSettings,
    named_only: bool = False,
) -> tuple[Array, Columns]:
    """Each row's label, and the table's other named columns."""
    others, wanted = [c for c in range(len(rows[0].cells)) if c != named], settings.label_column
    column, labels = label_column(path, header, others, wanted), None
    if named_only and wanted is None and column is not None and header[column].lower() == "y":
        column = None  # It may as well be a coordinate.
    if wanted is None and not header and others and path.path.endswith("val_annotations.txt"):
        column = others[0]  # In Tiny ImageNet, a box follows.
    elif column is None and wanted is None and not named_only:
        no_labels = (*INDEX_NAMES, *SPLIT_NAMES, (settings.groups or "").lower())
        possible = [c for c in others if not header or header[c].lower() not in no_labels]
        if len(possible) > 1 and header and (names := _one_hot(header, rows, possible)):
            labels, others = label_array(names), [c for c in others if c not in possible]
        elif len(possible) > 1:
            raise HybridNetError(f"{path}: several columns could be labels; give --label-column")
        column = possible[0] if possible else None
    if labels is None:
        labels = labels_of_cells(
            path, ["" if column is None else row.cells[column] for row in rows]
        )
    return labels, {
        header[c]: partial(group_names, [row.cells[c] for row in rows])
        for c in others
        if header and header[c] and c != column
    }


def _is_titled_image(title: str) -> bool:
    return not {"file", "filename", "image", "img", "name", "path", "id"}.isdisjoint(words(title))


def _one_hot(header: list[str], rows: list[Row], columns: list[int]) -> list[str]:
    """The name of each row's column of 1, if every row has one and zeros beside it."""
    marks = [[c for c in columns if row.cells[c] not in ("0", "0.0")] for row in rows]
    ones = ([row.cells[c] for c in marked] for row, marked in zip(rows, marks, strict=True))
    return [header[c] for [c] in marks] if all(one in (["1"], ["1.0"]) for one in ones) else []
