"""This source reads a manifest, which is a table that lists image files with their labels."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import IO

import numpy as np

from hybridnet_cli.data.listing import FileOpener, open_binary, sniff_decoder
from hybridnet_cli.data.naming import is_image
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.zips import Archive
from hybridnet_cli.data.tables.columns import find_image_column
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.rows import Table, is_number, read_rows
from hybridnet_cli.errors import HybridNetError

ZIP_PREFIX = re.compile(r".+?\.zip(?=/)", re.IGNORECASE)  # `parts.zip` in `parts.zip/good/1.png`


def open_manifest(path: Path, request: Request) -> FileSource:
    """Open the images that a manifest lists, by paths that are relative to the manifest.

    A column `split` divides them into splits.
    """
    table = Table(str(path))
    rows = list(read_rows(table))
    sheet, image_column = find_image_column(table, rows, partial(names_file, path.parent))
    for row in sheet.rows:
        if not row.cells[image_column]:
            raise HybridNetError(
                f"{path}: line {row.line} names no image; add the file's name, or delete the line"
            )

    manifest = LabelTable.from_sheet(sheet, image_column, request.settings)
    paths, manifest = _locate_images(path.parent, manifest)
    source = FileSource(str(path), paths, request, _make_opener(paths, request))
    source.labels = manifest.labels
    source.leaves_unlabelled = True
    source.columns |= manifest.columns
    return source


def names_file(folder: Path, cell: str) -> bool:
    """Return whether a cell is the name of an image, or of a DICOM file without a suffix."""
    if is_image(cell):
        return True
    return not is_number(cell) and sniff_decoder(os.path.join(folder, cell)) == "dicom"


def _locate_images(folder: Path, manifest: LabelTable) -> tuple[list[str], LabelTable]:
    """Return each image's path and its row. A file that is repeated in a split counts once."""
    list_folder = cache(_names_by_caseless_form)
    splits = manifest.splits or [""] * len(manifest)
    row_of: dict[tuple[str, str], int] = {}
    for row, cell in enumerate(manifest.images):
        key = _locate(folder, cell, list_folder), splits[row]
        row_of[key] = manifest.row_to_keep(row_of.get(key, -1), row)

    paths = [path for path, _ in row_of]
    kept_rows = np.array(list(row_of.values()))
    return paths, manifest[kept_rows]


def _locate(folder: Path, name: str, list_folder: Callable[[str], dict[str, list[str]]]) -> str:
    """Return a listed file's path, allowing for backslashes, letter case and Unicode forms."""
    path = name if folder == Path() else os.path.join(folder, name)
    if os.path.exists(path):
        return path

    located = "/" if path.startswith("/") else ""
    for part in re.split(r"[/\\]", path):
        matches = list_folder(located).get(_caseless(part), [])
        located = os.path.join(located, matches[0] if len(matches) == 1 else part)
    return located


def _names_by_caseless_form(folder: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    with suppress(OSError, ValueError):
        for name in os.listdir(folder or "."):
            names[_caseless(name)].append(name)
    return names


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _make_opener(paths: list[str], request: Request) -> FileOpener:
    """Return an opener that also follows a path into a zip, as the ids of a zip's images lead."""
    prefixes = {_zip_prefix(path) for path in paths}
    zip_paths = {prefix for prefix in prefixes if os.path.isfile(prefix)}
    if not zip_paths:
        return open_binary

    @cache
    def open_archive(zip_path: str) -> Archive:
        return Archive(Path(zip_path), request.settings.max_pixels)

    def open_file(path: str) -> IO[bytes]:
        zip_path = _zip_prefix(path)
        if zip_path in zip_paths and path in open_archive(zip_path).members:
            return open_archive(zip_path).open(path)
        return open_binary(path)

    return open_file


def _zip_prefix(path: str) -> str:
    match = ZIP_PREFIX.match(path)
    return match[0] if match else ""
