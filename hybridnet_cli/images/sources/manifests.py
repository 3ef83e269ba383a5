"""Manifests: tables that list image files, with their labels."""

import os
from pathlib import Path

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.labels.delimited import (
    read_rows,
    split_rows,
)
from hybridnet_cli.images.labels.tables import find_image_column, labels_in_rows
from hybridnet_cli.images.naming import is_image
from hybridnet_cli.images.request import Request
from hybridnet_cli.images.sources.folders import FileSource


def open_manifest(path: Path, request: Request) -> FileSource:
    """Paths are relative to the manifest. A column `split` divides it."""
    header, rows, named = find_image_column(path, list(read_rows(path)), is_image)
    splits, wanted = split_rows(path, header, rows, request)
    rows = list(filter(wanted, rows))
    for line, cells in rows:
        if not cells[named]:
            raise HybridNetError(f"{path}: line {line} names no image")
    labels, columns = labels_in_rows(path, header, rows, named, request.settings)
    paths = [_located(path.parent, row.cells[named]) for row in rows]
    source = FileSource(str(path), paths, labels, request)
    source.splits, source.columns = splits, columns
    return source


def _located(folder: Path, name: str) -> str:
    path = os.path.join(folder if folder != Path() else "", name)
    return path if "\\" not in name or os.path.exists(path) else path.replace("\\", "/")
