"""Tables that name image files: manifests, and the tables that --labels takes."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from hybridnet_cli.arrays import Array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.delimited import LABEL_NAMES, Row, label_column, label_value, read_rows
from hybridnet_cli.images.folders import FileSource, is_image
from hybridnet_cli.images.labels import label_array
from hybridnet_cli.images.source import Request, split_named

INDEX_NAMES = ("", "unnamed: 0", "index", "id")


def open_manifest(path: Path, request: Request) -> FileSource:
    """Paths are relative to the manifest. A column `split` divides it."""
    header, rows, named = _parts(path, list(read_rows(path)), is_image)
    splits: set[str] = set()
    for column in [c for c, name in enumerate(header) if name.lower() == "split"][:1]:
        splits = {split for row in rows if (split := split_named(row.cells[column]))}
        if split := request.split_of(path, splits):
            rows = [row for row in rows if split_named(row.cells[column]) == split]
    for line, cells in rows:
        if not cells[named]:
            raise HybridNetError(f"{path}: line {line} names no image")
    labels = _labels(path, header, rows, named, request.settings.label_column)
    paths = [_located(path.parent, row.cells[named]) for row in rows]
    source = FileSource(str(path), paths, labels, request)
    source.splits = splits
    return source


def read_label_table(path: Path, ids: list[str], wanted: str | None) -> Array:
    """Labels for these images: by name if the table has several columns, and else in order."""
    rows = list(read_rows(path))
    if not rows or len(rows[0].cells) == 1:
        headed = len(rows) > len(ids) and rows[0].cells[0].lower() in LABEL_NAMES
        return label_array(label_value(row.cells[0]) for row in rows[headed:])

    places = defaultdict(list)  # An image goes by any tail of its path, with or without its suffix.
    for place, name in enumerate(ids):
        parts = _plain(name).split("/")
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            for form in {tail, os.path.splitext(tail)[0] if is_image(tail) else tail}:
                places[form].append(place)
    header, rows, named = _parts(path, rows, lambda cell: is_image(cell) or _plain(cell) in places)
    found = [""] * len(ids)
    for (line, cells), label in zip(rows, _labels(path, header, rows, named, wanted), strict=True):
        matches = places.get(_plain(cells[named]), [])
        if len(matches) > 1:
            raise HybridNetError(
                f"{path}: line {line}: {cells[named]} could be {ids[matches[0]]} or "
                f"{ids[matches[1]]}; give more of its path"
            )
        for place in matches:
            if found[place] not in ("", label):
                raise HybridNetError(f"{path}: line {line} gives {cells[named]} a second label")
            found[place] = label
    if not any(found):
        raise HybridNetError(f"{path}: it labels none of the images, such as {ids[0]}")
    return label_array(found)


def _parts(
    path: Path, rows: list[Row], names_image: Callable[[str], bool]
) -> tuple[list[str], list[Row], int]:
    """The header if there is one, the other rows, and the column that names the images."""
    columns = range(len(rows[0].cells))
    hits = [len({row.cells[c] for row in rows if names_image(row.cells[c])}) for c in columns]
    if not max(hits):
        raise HybridNetError(f"{path}: none of its columns names the images")
    named = hits.index(max(hits))
    if names_image(rows[0].cells[named]) or rows[0].cells[named].isdigit():
        return [], rows, named
    return rows[0].cells, rows[1:], named


def _labels(
    path: Path, header: list[str], rows: list[Row], named: int, wanted: str | None
) -> Array:
    others = [column for column in range(len(rows[0].cells)) if column != named]
    column = label_column(path, header, others, wanted)
    if column is None and wanted is None:
        others = [
            c for c in others if not header or header[c].lower() not in (*INDEX_NAMES, "split")
        ]
        if len(others) > 1:
            raise HybridNetError(f"{path}: several columns could be labels; give --label-column")
        column = others[0] if others else None
    return label_array("" if column is None else label_value(row.cells[column]) for row in rows)


def _located(folder: Path, name: str) -> str:
    path = os.path.join(folder if folder != Path() else "", name)
    return path if "\\" not in name or os.path.exists(path) else path.replace("\\", "/")


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
