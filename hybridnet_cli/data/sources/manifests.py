"""Manifests: tables that list image files, with their labels."""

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

from hybridnet_cli.data.listing import FileOpener, open_binary, sniffed
from hybridnet_cli.data.naming import is_image
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.zips import Archive
from hybridnet_cli.data.tables.columns import find_image_column
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.rows import Table, is_number, read_rows
from hybridnet_cli.errors import HybridNetError

ZIP = re.compile(r".+?\.zip(?=/)", re.IGNORECASE)


def open_manifest(path: Path, request: Request) -> FileSource:
    """Paths are relative to the manifest. A column `split` divides it."""
    table, folder = Table(str(path)), path.parent
    sheet, named = find_image_column(table, list(read_rows(table)), partial(names_file, folder))
    for line, cells in sheet.rows:
        if not cells[named]:
            raise HybridNetError(f"{path}: line {line} names no image")
    listed = LabelTable.of_sheet(sheet, named, request.settings)
    listing, row_of = cache(_names_by_form), dict[tuple[str, str], int]()
    splits = listed.splits or [""] * len(listed)
    for row, (cell, split) in enumerate(zip(listed.images, splits, strict=True)):
        key = _located(folder, cell, listing), split
        row_of[key] = listed.agreeing(row_of.get(key, -1), row)
    paths, listed = [path for path, _ in row_of], listed[np.array(list(row_of.values()))]
    source = FileSource(str(path), paths, request, _opener(paths, request))
    source.labels, source.leaves_unlabelled = listed.labels, True
    source.columns |= listed.columns
    return source


def _opener(paths: list[str], request: Request) -> FileOpener:
    """A path may lead into a zip, as the ids of its images do."""
    zips = {match[0] for path in paths if (match := ZIP.match(path))}
    zips = set(filter(os.path.isfile, zips))
    archive = cache(lambda name: Archive(Path(name), request.settings.max_pixels))

    def open_file(path: str) -> IO[bytes]:
        if (match := ZIP.match(path)) and match[0] in zips and path in archive(match[0]).members:
            return archive(match[0]).open(path)
        return open_binary(path)

    return open_file if zips else open_binary


def names_file(folder: Path, cell: str) -> bool:
    """Whether a cell is an image's name, or that of a DICOM file without a suffix."""
    path = os.path.join(folder, cell)
    return is_image(cell) or (not is_number(cell) and sniffed(path) == "dicom")


def _located(folder: Path, name: str, listing: Callable[[str], dict[str, list[str]]]) -> str:
    """A listed file's path, allowing for backslashes, letter case and Unicode forms."""
    path = os.path.join(folder if folder != Path() else "", name)
    if os.path.exists(path):
        return path
    located = "/" * path.startswith("/")
    for part in re.split(r"[/\\]", path):
        fitting = listing(located).get(_caseless(part), [])
        located = os.path.join(located, fitting[0] if len(fitting) == 1 else part)
    return located


def _names_by_form(folder: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    with suppress(OSError, ValueError):
        for name in os.listdir(folder or "."):
            names[_caseless(name)].append(name)
    return names


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
