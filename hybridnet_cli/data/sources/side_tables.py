"""This module reads side tables, which lie among a folder's images, as labelling tools put them."""

import os
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.groups import join_columns
from hybridnet_cli.data.listing import is_hidden
from hybridnet_cli.data.naming import LABEL_TITLES, TABLE_SUFFIXES, as_text, split_named
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.levels import are_identifiers
from hybridnet_cli.data.tables.columns import AmbiguousColumns
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.matching import ImageNames, UnrelatedTable
from hybridnet_cli.data.tables.rows import Table, read_rows
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step

CUSTOMARY_NAMES = (
    "metadata.jsonl",  # Hugging Face
    "metadata.csv",  # Hugging Face
    "val_annotations.txt",  # Tiny ImageNet
    "_classes.csv",  # Roboflow
    "info.labels",  # Edge Impulse
    "annotations.xml",  # CVAT
    "labels.json",  # FiftyOne
)
# These limit the search for a table of another name. Higher limits would find it in more cases,
# and slow down the opening of folders that are full of unrelated text files.
MAX_TABLES_SEARCHED = 10
MAX_ROWS_SEARCHED = 200
MAX_COLUMNS_SEARCHED = 199  # A wider table is passed over.


class _SideTable(NamedTuple):
    """What one table says about a source's images."""

    indices: Array  # of the images that it names
    rows: LabelTable  # one for each of those images


def use_side_tables(source: FileSource, paths: list[str], request: Request) -> bool:
    """Give a source the labels and columns from the tables among its folder's files.

    Return whether a table settles the labels, so that the folders' levels need not.
    """
    table_paths = [
        path
        for path in paths
        if path.lower().endswith(TABLE_SUFFIXES) and not is_hidden(os.path.basename(path))
    ]
    _note_parquet(paths)
    ids = [source.id(index) for index in range(len(source.paths))]
    image_names = cache(lambda: ImageNames(ids))  # This is slow to build, and seldom needed.

    # Read the tables that have customary names, or else the only one that names the images.
    customary_paths = [path for path in table_paths if os.path.basename(path) in CUSTOMARY_NAMES]
    tables = _read_tables(source, ids, customary_paths, request)
    is_customary = bool(tables)
    if not is_customary and request.wants_labels:
        related_paths = [
            path
            for path in table_paths[:MAX_TABLES_SEARCHED]
            if _could_label_images(source, Table(path, source.opener), image_names)
        ]
        if len(related_paths) == 1:
            try:
                tables = _read_tables(source, ids, related_paths, request)
            except AmbiguousColumns:
                raise
            except HybridNetError:
                pass  # It was not asked for, so it may be anything.

    labels = np.full(len(ids), "", object)
    for table in tables:
        labels[table.indices] = table.rows.labels
    column_parts = [(table.indices, table.rows.columns) for table in tables]
    source.columns |= join_columns(len(ids), column_parts)

    lacks_classes = request.wants_labels and len(set(source.labels)) == 1
    if not labels.any():
        if lacks_classes:
            _note_unused_table(source, table_paths, image_names)
        return False
    overrules_folders = is_customary or lacks_classes
    return _reconcile_with_folders(source, labels, tables[0].rows.name, overrules_folders)


def _note_parquet(paths: list[str]) -> None:
    for path in paths:
        if path.endswith("/metadata.parquet"):
            note(f"{path}: Parquet is not read; if it has the labels, save it as metadata.csv")
            return


def _reconcile_with_folders(
    source: FileSource, labels: Array, table_name: str, overrules_folders: bool
) -> bool:
    """Choose between a table's labels and the folders', and return whether the table counts.

    Unless the table `overrules_folders`, it is an error if both give classes and these differ.
    """
    folder_names = set(source.labels)
    pairs = {(label, folder) for label, folder in zip(labels, source.labels, strict=True) if label}
    paired_labels = {label for label, _ in pairs}
    paired_folders = {folder for _, folder in pairs}
    is_one_to_one = len(pairs) == len(paired_labels) == len(paired_folders)
    has_class_folders = all(folder_names) and (len(folder_names) > 1 or bool(source.splits))
    if is_one_to_one and has_class_folders:
        return True  # The folders give the same classes, and their names stay.

    if not is_one_to_one and not overrules_folders:
        if np.count_nonzero(labels != "") <= len(labels) / 2:
            return False
        if not are_identifiers(folder_names):
            raise HybridNetError(
                f"{source.name}: its folders and {table_name} give different classes; give "
                "--labels with that table to use the table, or --label-column none to use the "
                "folders"
            )

    message = (
        f"{source.name}: the labels come from the table in it; to take them from its folders, "
        "give --label-column none"
    )
    if len(folder_names) > 1:
        note(message)
    else:
        report_step(message)
    source.labels = labels
    source.leaves_unlabelled = True
    source.reading = f"labels from {os.path.basename(table_name)}"
    return True


def _read_tables(
    source: FileSource, ids: list[str], paths: list[str], request: Request
) -> list[_SideTable]:
    """Read each table, and match its rows with the images that lie beneath its folder."""
    if not paths:
        return []
    # A table may also name the images of other splits. Their indices follow the source's own.
    all_ids = [*ids, *source.other_ids]
    order = sorted(range(len(all_ids)), key=lambda index: all_ids[index])

    tables = []
    for path in paths:
        folder = as_text(os.path.join(os.path.dirname(path), ""))
        indices = _indices_beneath(folder, all_ids, order)
        if split_named(os.path.basename(path)):  # The table is about one split alone.
            indices = indices[indices < len(ids)]
        is_in_source = indices < len(ids)
        if not is_in_source.any():
            continue

        names = [all_ids[index][len(folder) :] for index in indices]
        try:
            table = LabelTable.read(
                Table(path, source.opener), names, request.settings, named_only=True
            )
            rows = table.rows_for(names)
        except HybridNetError as error:
            if _must_stop(error, source, request):
                raise
            note(f"{error}. So this table is not used")  # Its name may be a coincidence.
            continue
        is_named = (rows >= 0) & is_in_source
        tables.append(_SideTable(indices[is_named], table[rows[is_named]]))
    return tables


def _must_stop(error: HybridNetError, source: FileSource, request: Request) -> bool:
    """Return whether an error in a table stops the job, instead of leaving the table unused."""
    if isinstance(error, AmbiguousColumns):
        # Only the user can settle it, but it matters only if the table is to give the labels.
        requested = request.settings.label_column
        if not request.wants_labels or requested == "none":
            return False
        return requested is not None or any(title.lower() in LABEL_TITLES for title in error.header)
    lacks_class_folders = len(set(source.labels)) == 1
    return lacks_class_folders and not isinstance(error, UnrelatedTable)


def _indices_beneath(folder: str, ids: list[str], order: list[int]) -> Array:
    """Return the indices of the ids that start with `folder`. `order` sorts the ids."""
    highest_character = "\U0010ffff"
    start = bisect(order, folder, key=lambda index: ids[index])
    stop = bisect(order, folder + highest_character, key=lambda index: ids[index])
    return np.array(order[start:stop], int)


def _could_label_images(
    source: FileSource, table: Table, image_names: Callable[[], ImageNames]
) -> bool:
    """Return whether a table names these images, and is neither predictions nor another split's."""
    name = os.path.basename(table.path)
    if "submission" in name.lower():
        return False
    table_split = split_named(name)
    splits_in_path = [split_named(part) for part in source.paths[0].split("/")]
    if source.splits and table_split and table_split not in splits_in_path:
        return False

    with suppress(Exception):  # It was not asked for, so it may be anything.
        rows = list(islice(read_rows(table), MAX_ROWS_SEARCHED))
        first_cells = rows[0].cells
        is_predictions = first_cells[:3] == ["id", "label", "score"]
        if is_predictions or not 2 <= len(first_cells) <= MAX_COLUMNS_SEARCHED:
            return False
        for row in rows:
            if any(image_names().find(cell) for cell in row.cells):
                return True
    return False


def _note_unused_table(
    source: FileSource, table_paths: list[str], image_names: Callable[[], ImageNames]
) -> None:
    """Point to a table, in the folder or next to it, that names some of these unlabelled images."""
    tables = [Table(path, source.opener) for path in table_paths[:MAX_TABLES_SEARCHED]]
    parent = os.path.dirname(os.path.abspath(source.name))
    with suppress(OSError):
        names = sorted(name for name in os.listdir(parent) if name.lower().endswith(TABLE_SUFFIXES))
        for name in names[:MAX_TABLES_SEARCHED]:
            tables.append(Table(os.path.relpath(os.path.join(parent, name))))

    for table in tables:
        if _could_label_images(source, table, image_names):
            source.unused_table = table.path
            note(
                f"{source.name}: its {len(source.paths):,} images have no classes, and {table} is "
                f"not used; if it has their labels, give --labels {table}"
            )
            return
