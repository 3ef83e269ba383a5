"""Tables that lie among a folder's images, as labelling tools export them."""

import os
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import islice

import numpy as np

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
    *("metadata.jsonl", "metadata.csv", "val_annotations.txt", "_classes.csv", "info.labels"),
    *("annotations.xml", "labels.json"),
)
MOST_LOOKED_AT, FIRST_ROWS = 10, 200


def use_tables_among(source: FileSource, paths: list[str], request: Request) -> bool:
    """Take labels and columns from the customary tables among a folder's files, if any has labels.

    Failing those, the only other table that names the images will do.
    """
    tables = [
        p for p in paths if p.lower().endswith(TABLE_SUFFIXES) and not is_stray(os.path.basename(p))
    ]
    if parquet := next((path for path in paths if path.endswith("/metadata.parquet")), None):
        note(f"{parquet}: Parquet is not read; if it has the labels, save it as metadata.csv")
    lacks_classes = request.wants_labels and len(set(source.labels)) == 1
    ids = [source.id(row) for row in range(len(source.paths))]
    names = cache(lambda: ImageNames(ids))
    used = _read(source, ids, [p for p in tables if os.path.basename(p) in CUSTOMARY], request)
    if (unasked := not used) and request.wants_labels:
        others = [
            p
            for p in tables[:MOST_LOOKED_AT]
            if _names_images(source, Table(p, source.opener), names)
        ]
        with suppress(HybridNetError):  # It was not asked for, so it may be anything.
            used = _read(source, ids, others, request) if len(others) == 1 else []
    labels = _overlaid(len(ids), [(rows, table.labels.copy) for rows, table in used])
    columns = defaultdict(list)
    for rows, table in used:
        for name, read in table.columns.items():
            columns[name].append((rows, read))
    gathered = {name: partial(_overlaid, len(ids), parts) for name, parts in columns.items()}
    source.columns = {**source.columns, **gathered}
    pairs = {pair for pair in zip(labels, source.labels, strict=True) if pair[0]}
    one_to_one = all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
    in_folders = all(source.labels) and (len(set(source.labels)) > 1 or bool(source.splits))
    if pairs and unasked and not lacks_classes and not one_to_one:
        if 2 * np.count_nonzero(labels != "") <= len(labels):
            return False
        if not are_identifiers(set(source.labels)):
            raise HybridNetError(
                f"{source.name}: its folders and {used[0][1].name} give other classes; give "
                "--labels and that table, or --label-column none for the folders"
            )
    if pairs and not (one_to_one and in_folders):
        say = note if len(set(source.labels)) > 1 else report_step
        say(f"{source.name}: the labels are its table's; --label-column none takes its folders'")
        source.labels, source.leaves_unlabelled = labels, True
        source.reading = f"labels from {os.path.basename(used[0][1].name)}"
    elif lacks_classes and not pairs:
        _note_unused(source, tables, names)
    return bool(pairs)


def _read(
    source: FileSource, ids: list[str], paths: list[str], request: Request
) -> list[tuple[Array, LabelTable]]:
    """For each table, the images beneath its folder that it names, and its rows about them."""
    all_ids, tables = [*ids, *source.other_ids], []
    order = sorted(range(len(all_ids)), key=all_ids.__getitem__) if paths else []
    for path in paths:
        folder = as_text(os.path.join(os.path.dirname(path), ""))
        ends = (
            bisect(order, end, key=all_ids.__getitem__) for end in (folder, f"{folder}\U0010ffff")
        )
        beneath = np.array(order[slice(*ends)], int)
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


def _overlaid(count: int, parts: list[tuple[Array, Callable[[], Array]]]) -> Array:
    values = np.full(count, "", object)
    for rows, read in parts:
        values[rows] = read()
    return values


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
    if table := next((each for each in tables if _names_images(source, each, names)), None):
        source.unused_table = table.path
        note(
            f"{source.name}: its {len(source.paths):,} images have no classes, and {table} is not "
            f"used; if it has their labels, give --labels {table}"
        )
