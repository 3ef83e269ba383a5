"""Tables that give labels to images by their names: manifests, and what --labels takes."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.groups import Columns
from hybridnet_cli.images.labels.delimited import (
    INDEX_NAMES,
    LABEL_NAMES,
    SPLIT_NAMES,
    Row,
    group_names,
    label_column,
    labels_of_cells,
    read_rows,
)
from hybridnet_cli.images.labels.names import label_array
from hybridnet_cli.images.naming import is_image
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.sources import SourceSettings


def read_label_table(path: Path, ids: list[str], settings: SourceSettings) -> tuple[Array, Columns]:
    """Labels and other columns for these images: by name, or in order if there is one column."""
    rows = list(read_rows(path))
    if not rows or len(rows[0].cells) == 1:
        headed = len(rows) > len(ids) and rows[0].cells[0].lower() in LABEL_NAMES
        return labels_of_cells(path, [row.cells[0] for row in rows[headed:]]), {}

    places = defaultdict(list)  # An image goes by any tail of its path, with or without its suffix.
    for place, name in enumerate(ids):
        parts = _plain(name).split("/")
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            for form in {tail, os.path.splitext(tail)[0] if is_image(tail) else tail}:
                places[form].append(place)
    header, rows, named = find_image_column(
        path, rows, lambda cell: is_image(cell) or _plain(cell) in places
    )
    labels, columns = labels_in_rows(path, header, rows, named, settings)
    found, row_of = [""] * len(ids), np.full(len(ids), -1)
    for number, ((line, cells), label) in enumerate(zip(rows, labels, strict=True)):
        matches = places.get(_plain(cells[named]), [])
        if len(matches) > 1:
            raise HybridNetError(
                f"{path}: line {line}: {cells[named]} could be {ids[matches[0]]} or "
                f"{ids[matches[1]]}; give more of its path"
            )
        for place in matches:
            if found[place] not in ("", label):
                raise HybridNetError(f"{path}: line {line} gives {cells[named]} a second label")
            found[place], row_of[place] = label, number
    if not any(found):
        raise HybridNetError(f"{path}: it labels none of the images, such as {ids[0]}")
    return label_array(found), {
        name: partial(_by_row, read, row_of) for name, read in columns.items()
    }


def _by_row(read: Callable[[], Array], rows: Array) -> Array:
    return np.append(read(), "")[rows]


def find_image_column(
    path: Path, rows: list[Row], names_image: Callable[[str], bool]
) -> tuple[list[str], list[Row], int]:
    """The header if there is one, the other rows, and the column that names the images."""
    columns = range(len(rows[0].cells))
    hits = [len({row.cells[c] for row in rows if names_image(row.cells[c])}) for c in columns]
    if not max(hits):
        raise HybridNetError(f"{path}: none of its columns names the images")

    def merit(column: int) -> tuple[bool, bool, int]:
        """Row numbers and labels can match files named by numbers, so they come last."""
        cells = [row.cells[column] for row in rows]
        counter = cells[0].lower() in INDEX_NAMES and cells[0].lower() != "id"
        distinct = hits[column] > 0 and len(set(cells)) == len(cells)
        return any(map(is_image, cells)), distinct and not counter, hits[column]

    named = max(columns, key=merit)
    if names_image(rows[0].cells[named]) or rows[0].cells[named].isdigit():
        return [], rows, named
    return rows[0].cells, rows[1:], named


def labels_in_rows(
    path: Path, header: list[str], rows: list[Row], named: int, settings: SourceSettings
) -> tuple[Array, Columns]:
    """Each row's label, and the table's other named columns."""
    others, wanted = [c for c in range(len(rows[0].cells)) if c != named], settings.label_column
    column, labels = label_column(path, header, others, wanted), None
    if column is None and wanted is None:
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
        if header and c != column
    }


def _one_hot(header: list[str], rows: list[Row], columns: list[int]) -> list[str]:
    """The name of each row's column of 1, if every row has one and zeros beside it."""
    marks = [[c for c in columns if row.cells[c] not in ("0", "0.0")] for row in rows]
    ones = ([row.cells[c] for c in marked] for row, marked in zip(rows, marks, strict=True))
    return [header[c] for [c] in marks] if all(one in (["1"], ["1.0"]) for one in ones) else []


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
