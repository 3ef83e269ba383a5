"""This source reads a manifest, which is a table that lists image files with their labels."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np

from hybridnet_cli.data.listing import FileOpener, open_binary, sniff_decoder, walk
from hybridnet_cli.data.naming import ARCHIVE_SUFFIXES, is_image, names_good_parts
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.archives import Archive
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.channels import ImageFiles
from hybridnet_cli.data.sources.folders import labels_from_folders, read_archive
from hybridnet_cli.data.tables.image_column import find_image_column
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.matching import ImageNames, are_channels_of_one_image
from hybridnet_cli.data.tables.names import label_array
from hybridnet_cli.data.tables.rows import Table, is_number, read_rows
from hybridnet_cli.data.tables.sheets import Sheet
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.paths import join_path, with_slashes

# This matches the `parts.zip` of `parts.zip/good/1.png`.
ARCHIVE_PREFIX = re.compile(
    rf".+?({'|'.join(map(re.escape, ARCHIVE_SUFFIXES))})(?=/)", re.IGNORECASE
)
# Where a manifest's names are not paths, its images are looked for this many folders below it. A
# deeper search would take long in a folder such as the user's home.
SEARCH_DEPTH = 3
SEARCHED_ROWS = 20  # This many rows show whether a table names those images.


def open_manifest(path: Path, sheets: list[Table], request: Request) -> Source:
    """Open the images that a manifest lists, by paths that are relative to the manifest.

    A column `split` divides them into splits, and so do several `sheets`.
    """
    nearby_images = cache(partial(_images_near, path))
    tables = [_read_sheet(path, sheet, request, nearby_images) for sheet in sheets]
    manifest = LabelTable.of_sheets(str(path), sheets, tables)

    paths = manifest.images.tolist()
    files = ImageFiles(str(path), paths, request, make_opener(paths, request))
    paths, manifest = _one_row_for_each_image(manifest, files)
    source = files.source(paths)
    source.labels = manifest.labels
    source.leaves_unlabelled = True
    source.columns |= manifest.columns

    if not manifest.has_label_column:
        folders = label_array(labels_from_folders(list(map(files.place_of, paths))))
        if len(set(folders)) > 1 or names_good_parts(folders[0]):
            source.labels = folders
    return source


def names_file(folder: Path, cell: str) -> bool:
    """Return whether a cell is the name of an image, or of a DICOM file without a suffix."""
    if is_image(cell):
        return True
    return not is_number(cell) and sniff_decoder(os.path.join(folder, cell)) == "dicom"


def names_nearby_images(path: Path, table: Table) -> bool:
    """Return whether a column of a table starts with the names of different images below it."""
    rows = list(islice(read_rows(table), SEARCHED_ROWS))
    nearby_images = _images_near(path)
    for cells in zip(*(row.cells for row in rows), strict=True):
        names = {cell for cell in cells if nearby_images.find(cell)}
        if 2 * len(names) > len(rows):
            return True
    return False


def _images_near(path: Path) -> ImageNames:
    names: list[str] = []
    with suppress(OSError):
        names += filter(is_image, walk(str(path.parent), SEARCH_DEPTH))
    return ImageNames([with_slashes(path.parent / name) for name in sorted(names)])


def _read_sheet(
    path: Path, table: Table, request: Request, nearby_images: Callable[[], ImageNames]
) -> LabelTable:
    """Read a sheet as a table with a row for each file, in which `images` are the files' paths."""
    rows = list(read_rows(table))
    names_image: Callable[[str], object] = partial(names_file, path.parent)
    if any(map(names_image, chain.from_iterable(row.cells for row in rows))):
        sheet, image_column = find_image_column(table, rows, names_image)
    else:
        images = nearby_images()
        sheet, image_column = find_image_column(table, rows, images.find, images.find_exact)
    for row in sheet.rows:
        if not row.cells[image_column]:
            raise HybridNetError(
                f"{table}: line {row.line} names no image; add the file's name, or delete the line"
            )

    try:
        manifest = LabelTable.from_sheet(sheet, image_column, request.settings)
    except HybridNetError:
        if request.needs_own_labels:
            raise
        without_labels = replace(request.settings, label_column="none")
        manifest = LabelTable.from_sheet(sheet, image_column, without_labels)

    parts = [
        replace(manifest, images=np.array(sheet.cells(column), object))
        for column in _channel_columns(sheet, image_column)
    ]
    manifest = LabelTable.join(manifest.name, parts)
    paths = _locate_images(path.parent, manifest.in_split(table.split), nearby_images)
    return replace(manifest, images=np.array(paths, object))


def _channel_columns(sheet: Sheet, image_column: int) -> list[int]:
    """Return the column of the images, and any that name their other channels."""
    first_cells = sheet.rows[0].cells
    return [
        column
        for column, cell in enumerate(first_cells)
        if column == image_column
        or (is_image(cell) and are_channels_of_one_image(cell, first_cells[image_column]))
    ]


def _locate_images(
    folder: Path, manifest: LabelTable, nearby_images: Callable[[], ImageNames]
) -> list[str]:
    """Return the path of each row's file. If no name is a path, the files are searched for."""
    list_folder = cache(_names_by_caseless_form)
    paths = [_locate(folder, cell, list_folder) for cell in manifest.images]
    if any(os.path.isfile(_archive_prefix(path) or path) for path in paths):
        return paths

    images = nearby_images()
    splits = manifest.splits
    for row, cell in enumerate(manifest.images):
        matches = images.find(cell)
        if matches:
            paths[row] = images.ids[manifest.only_match(row, splits[row], matches, images.ids)]
    return paths


def _one_row_for_each_image(
    manifest: LabelTable, files: ImageFiles
) -> tuple[list[str], LabelTable]:
    """Return each image's path and its row. An image that is repeated in a split counts once."""
    splits = manifest.splits
    row_of: dict[tuple[str, str], int] = {}
    for row, path in enumerate(manifest.images):
        if path in files.image_of:
            key = files.image_of[path], splits[row]
            row_of[key] = manifest.row_to_keep(row_of.get(key, -1), row)

    paths = [path for path, _ in row_of]
    kept_rows = np.array(list(row_of.values()))
    return paths, manifest[kept_rows]


def _locate(folder: Path, name: str, list_folder: Callable[[str], dict[str, list[str]]]) -> str:
    """Return a listed file's path, allowing for backslashes, letter case and Unicode forms."""
    path = with_slashes(name) if folder == Path() else join_path(folder, name)
    if os.path.exists(path):
        return path

    located = with_slashes(Path(path).anchor)
    for part in re.split(r"[/\\]", path.removeprefix(located)):
        matches = list_folder(located).get(_caseless(part), [])
        located = join_path(located, matches[0] if len(matches) == 1 else part)
    return located


def _names_by_caseless_form(folder: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    with suppress(OSError, ValueError):
        for name in os.listdir(folder or "."):
            names[_caseless(name)].append(name)
    return names


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def make_opener(paths: list[str], request: Request) -> FileOpener:
    """Return an opener that also follows a path into an archive, as the ids of its images lead."""
    prefixes = {_archive_prefix(path) for path in paths}
    archives: dict[str, Archive] = {
        prefix: read_archive(Path(prefix), request) for prefix in prefixes if os.path.isfile(prefix)
    }
    if not archives:
        return open_binary

    def open_file(path: str) -> IO[bytes]:
        archive = archives.get(_archive_prefix(path))
        if archive and path in archive.members:
            return archive.open(path)
        return open_binary(path)

    return open_file


def _archive_prefix(path: str) -> str:
    match = ARCHIVE_PREFIX.match(path)
    return match[0] if match else ""
