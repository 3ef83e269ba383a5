"""This source reads Parquet files that hold images, as Hugging Face keeps its data sets."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import FileOpener, open_binary, reporting_damage
from hybridnet_cli.data.naming import MASK_WORD, as_text, split_named, split_of_table
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.unpacking import Extent, PackedFiles, require_room, scratch_file
from hybridnet_cli.data.tables.exports import REGION_MARK, regions_error
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.parquet import ParquetTable
from hybridnet_cli.data.tables.rows import Row
from hybridnet_cli.data.tables.sheets import Sheet
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.paths import relative_path
from hybridnet_cli.runtime.progress import some_of


class ParquetSource(FileSource):
    """Image files that were the cells of a table. An id is `FILE:ROW`, and is not a path."""

    has_file_names = False

    def _dicom_columns(self, request: Request) -> Columns:
        return Columns()


def holds_images(path: str, opener: FileOpener = open_binary) -> bool:
    """Return whether a Parquet file has a column of files, and does not only name them."""
    with reporting_damage(path), opener(path) as file:
        return bool(ParquetTable(path, file).file_columns)


def open_parquet_files(
    root: Path, paths: list[str], opener: FileOpener, request: Request
) -> ParquetSource:
    """Open the files of the wanted split. Each file's name or folder gives its split, if any."""
    splits = [_split_of(relative_path(path, root)) for path in paths]
    paths = [paths[index] for index in request.indices_of_split(root, splits, paths)]
    folders = sorted({os.path.dirname(path) for path in paths})
    if len(folders) > 1:
        raise HybridNetError(
            f"{root}: it has Parquet files in several folders, which may be different data sets; "
            f"give one of {some_of(folders)}"
        )

    tables = []
    extents = []
    with scratch_file() as scratch:
        for path in paths:
            with opener(path) as file:
                with reporting_damage(path):
                    parquet = ParquetTable(path, file)
                tables.append(_read_labels(path, parquet, request))
                for content in parquet.files(_image_column(path, parquet)):
                    require_room(path, len(content))
                    extents.append(Extent(scratch.tell(), len(content)))
                    scratch.write(content)
        files = PackedFiles(scratch)

    table = LabelTable.join(str(root), tables)
    ids = table.images.tolist()
    extent_of = dict(zip(ids, extents, strict=True))
    source = ParquetSource(str(root), ids, request, lambda image: files.open(extent_of[image]))
    source.labels = table.labels
    source.columns = table.columns
    source.splits = set(splits) - {""}
    source.leaves_unlabelled = True
    return source


def _split_of(path: str) -> str:
    return split_of_table(path) or split_named(os.path.dirname(path)) or ""


def _image_column(path: str, parquet: ParquetTable) -> str:
    """Return the title of the only column of files that are not masks."""
    titles = [title for title in parquet.file_columns if not MASK_WORD.search(title.lower())]
    if not titles:
        raise HybridNetError(f"{path}: none of its columns holds images")
    if len(titles) > 1:
        listed = some_of(list(map(repr, titles)))
        raise HybridNetError(
            f"{path}: the images could be in any of the columns {listed}; save it with only one"
        )
    return titles[0]


def _read_labels(path: str, parquet: ParquetTable, request: Request) -> LabelTable:
    """Read the columns of values, as a table whose first column has the images' ids."""
    titles, *records = parquet.cell_rows()
    rows = [Row(row, [f"{as_text(path)}:{row}", *cells]) for row, cells in enumerate(records)]
    sheet = Sheet(request.table(path), ["", *titles], rows)

    def read(label_column: str | None) -> LabelTable:
        return LabelTable.from_sheet(sheet, 0, replace(request.settings, label_column=label_column))

    if not rows:
        return LabelTable.in_order(path, np.empty(0, object), [])
    try:
        return read(request.settings.label_column or _declared_label_column(sheet, parquet))
    except HybridNetError:
        if request.needs_own_labels:
            raise
        return read("none")


def _declared_label_column(sheet: Sheet, parquet: ParquetTable) -> str | None:
    """Return the title of the one column that the file says has classes, if it says so of any."""
    titles = list(parquet.class_names)
    if len(titles) > 1:
        raise sheet.ambiguous_labels_error([sheet.header.index(title) for title in titles])
    if not titles and any(REGION_MARK.search(" ".join(row.cells)) for row in sheet.rows):
        raise regions_error(sheet.table)
    return titles[0] if titles else None
