"""Tables that lie among a folder's images, as labelling tools export them."""

import os
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import islice

import numpy as np

from hybridnet_cli.data.groups import placed_columns
from hybridnet_cli.data.listing import is_stray
from hybridnet_cli.data.naming import TABLE_SUFFIXES, as_text, split_named
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.levels import are_identifiers
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.matching import ImageNames, NamesNoImages
from hybridnet_cli.data.tables.rows import Table, read_rows
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step

# Of Hugging Face, Tiny ImageNet, Roboflow, Edge Impulse, CVAT and FiftyOne.
CUSTOMARY = (
    "metadata.jsonl metadata.csv val_annotations.txt _classes.csv info.labels annotations.xml "
    "labels.json"
).split()
MOST_LOOKED_AT, FIRST_ROWS = 10, 200


def use_tables_among(source: FileSource, paths: list[str], request: Request) -> bool:
    """Take labels and columns from the tables among a folder's files; say whether any has labels.

    Those with customary names are read, or else the only one that names the images.
    """
    tables = [path for path in paths if path.lower().endswith(TABLE_SUFFIXES)]
    tables = [path for path in tables if not is_stray(os.path.basename(path))]
    if parquet := next((path for path in paths if path.endswith("/metadata.parquet")), None):
        note(f"{parquet}: Parquet is not read; if it has the labels, save it as metadata.csv")
    folders = set(source.labels)
    lacks_classes = request.wants_labels and len(folders) == 1
    ids = [source.id(row) for row in range(len(source.paths))]
    names = cache(lambda: ImageNames(ids))
    used = _read(source, ids, [p for p in tables if os.path.basename(p) in CUSTOMARY], request)
    if (unasked := not used) and request.wants_labels:
        looked_at = (Table(path, source.opener) for path in tables[:MOST_LOOKED_AT])
        others = [table.path for table in looked_at if _names_images(source, table, names)]
        with suppress(HybridNetError):  # It was not asked for, so it may be anything.
            used = _read(source, ids, others, request) if len(others) == 1 else []
    labels = np.full(len(ids), "", object)
    for rows, listed in used:
        labels[rows] = listed.labels
    source.columns |= placed_columns(len(ids), [(rows, table.columns) for rows, table in used])
    pairs = {pair for pair in zip(labels, source.labels, strict=True) if pair[0]}
    if not pairs:
        if lacks_classes:
            _note_unused(source, tables, names)
        return False
    table_name = used[0][1].name
    one_to_one = all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
    if one_to_one and all(folders) and (len(folders) > 1 or source.splits):
        return True  # The folders give the same classes, and their names stay.
    if unasked and not lacks_classes and not one_to_one:
        if 2 * np.count_nonzero(labels != "") <= len(labels):
            return False
        if not are_identifiers(folders):
            raise HybridNetError(
                f"{source.name}: its folders and {table_name} give other classes; give "
                "--labels and that table, or --label-column none for the folders"
            )
    say = note if len(folders) > 1 else report_step
    say(f"{source.name}: the labels are its table's; --label-column none takes its folders'")
    source.labels, source.leaves_unlabelled = labels, True
    source.reading = f"labels from {os.path.basename(table_name)}"
    return True


def _read(
    source: FileSource, ids: list[str], paths: list[str], request: Request
) -> list[tuple[Array, LabelTable]]:
    """For each table, the images beneath its folder that it names, and its rows about them."""
    all_ids, tables = [*ids, *source.other_ids], []
    order = sorted(range(len(all_ids)), key=all_ids.__getitem__) if paths else []
    for path in paths:
        folder = as_text(os.path.join(os.path.dirname(path), ""))
        start = bisect(order, folder, key=all_ids.__getitem__)
        stop = bisect(order, f"{folder}\U0010ffff", key=all_ids.__getitem__)
        beneath = np.array(order[start:stop], int)
        if split_named(os.path.basename(path)):  # It is about one split alone.
            beneath = beneath[beneath < len(ids)]
        if not (beneath < len(ids)).any():
            continue
        names = [all_ids[row][len(folder) :] for row in beneath]
        try:
            table = LabelTable.read(Table(path, source.opener), names, request.settings, True)
            rows = table.rows_for(names)
        except HybridNetError as error:
            if len(set(source.labels)) == 1 and not isinstance(error, NamesNoImages):
                raise
            note(f"{error}. So this table is not used")  # Its name may be a coincidence.
            continue
        named = (rows >= 0) & (beneath < len(ids))
        tables.append((beneath[named], table[rows[named]]))
    return tables


def _names_images(source: FileSource, table: Table, names: Callable[[], ImageNames]) -> bool:
    """Whether a table could label these images. Predictions, and another split's table, cannot."""
    name = os.path.basename(table.path)
    splits = None, *map(split_named, source.paths[0].split("/"))
    if "submission" in name.lower() or (source.splits and split_named(name) not in splits):
        return False
    with suppress(Exception):  # It was not asked for, so it may be anything.
        rows = list(islice(read_rows(table), FIRST_ROWS))
        if rows[0].cells[:3] != ["id", "label", "score"] and 1 < len(rows[0].cells) < FIRST_ROWS:
            return any(names().find(cell) for row in rows for cell in row.cells)
    return False


def _note_unused(source: FileSource, inside: list[str], names: Callable[[], ImageNames]) -> None:
    """Point to a table, in the folder or next to it, that names some of these unlabelled images."""
    above = os.path.dirname(os.path.abspath(source.name))
    tables = [Table(path, source.opener) for path in inside[:MOST_LOOKED_AT]]
    with suppress(OSError):
        nearby = sorted(name for name in os.listdir(above) if name.lower().endswith(TABLE_SUFFIXES))
        paths = (os.path.relpath(os.path.join(above, name)) for name in nearby[:MOST_LOOKED_AT])
        tables += map(Table, paths)
    if table := next((table for table in tables if _names_images(source, table, names)), None):
        source.unused_table = table.path
        note(
            f"{source.name}: its {len(source.paths):,} images have no classes, and {table} is not "
            f"used; if it has their labels, give --labels {table}"
        )
