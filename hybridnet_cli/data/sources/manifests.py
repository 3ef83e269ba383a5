"""Manifests: tables that list image files, with their labels."""

import os
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import IO

from hybridnet_cli.data.listing import FileOpener, open_binary, sniffed
from hybridnet_cli.data.naming import is_image
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.zips import Archive
from hybridnet_cli.data.tables.delimited import Table, is_number, read_rows, split_rows
from hybridnet_cli.data.tables.tables import find_image_column, labels_in_rows
from hybridnet_cli.errors import HybridNetError

ZIP = re.compile(r".+?\.zip(?=/)", re.IGNORECASE)


def open_manifest(path: Path, request: Request) -> FileSource:
    """Paths are relative to the manifest. A column `split` divides it."""
    table, folder = Table(str(path)), path.parent
    header, rows, named = find_image_column(
        table, list(read_rows(table)), partial(names_file, folder)
    )
    splits, wanted = split_rows(path, header, rows, request)
    rows = list(filter(wanted, rows))
    for line, cells in rows:
        if not cells[named]:
            raise HybridNetError(f"{path}: line {line} names no image")
    if not rows:
        raise HybridNetError(f"{path}: there are no images in it")
    labels, columns = labels_in_rows(table, header, rows, named, request.settings)
    listing = cache(_names_by_form)
    paths = [_located(folder, row.cells[named], listing) for row in rows]
    source = FileSource(str(path), paths, labels, request, _opener(paths, request))
    source.splits, source.columns = splits, {**source.columns, **columns}
    return source


def _opener(paths: list[str], request: Request) -> FileOpener:
    """A path may lead into a zip, as the ids of its images do."""
    zips = {found[0] for path in paths if (found := ZIP.match(path))}
    zips = set(filter(os.path.isfile, zips))
    archive = cache(lambda name: Archive(Path(name), request.settings.max_pixels))

    def open_file(path: str) -> IO[bytes]:
        if (found := ZIP.match(path)) and found[0] in zips and path in archive(found[0]).members:
            return archive(found[0]).open(path)
        return open_binary(path)

    return open_file if zips else open_binary


def names_file(folder: Path, cell: str) -> bool:
    """Whether a cell is an image's name, or that of a DICOM file without a suffix."""
    return is_image(cell) or (
        not is_number(cell) and sniffed(os.path.join(folder, cell)) == "dicom"
    )


def _located(folder: Path, name: str, listing: Callable[[str], dict[str, str]]) -> str:
    """Where the name is not found as it is, allow for backslashes and for other Unicode forms."""
    path = os.path.join(folder if folder != Path() else "", name)
    if (name.isascii() and "\\" not in name) or os.path.exists(path):
        return path
    found = "/" * path.startswith("/")
    for part in re.split(r"[/\\]", path):
        found = os.path.join(found, listing(found).get(unicodedata.normalize("NFC", part), part))
    return found


def _names_by_form(folder: str) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return {unicodedata.normalize("NFC", name): name for name in os.listdir(folder or ".")}
    return {}
