"""Tables that lie among a folder's images, as labelling tools export them."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from itertools import islice

import numpy as np

from hybridnet_cli.data.listing import FileOpener, is_stray, open_binary
from hybridnet_cli.data.naming import TABLE_SUFFIXES, as_text, split_named
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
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


def customary_tables(paths: list[str]) -> list[str]:
    return sorted(path for path in paths if os.path.basename(path) in CUSTOMARY)


def use_tables_among(source: FileSource, paths: list[str], request: Request) -> None:
    """Take labels and columns from the customary tables among a folder's files.

    Where the folders give no classes, any other table that has a column of labels will do.
    """
    tables = [
        p for p in paths if p.lower().endswith(TABLE_SUFFIXES) and not is_stray(os.path.basename(p))
    ]
    if parquet := next((path for path in paths if path.endswith("/metadata.parquet")), None):
        note(f"{parquet}: Parquet is not read; if it has the labels, save it as metadata.csv")
    lacks_classes = request.wants_labels and len(set(source.labels)) == 1
    used = _read(source, customary_tables(tables), request)
    if not used and lacks_classes:
        with suppress(HybridNetError):  # They were not asked for, so they may be anything.
            others = [path for path in tables[:MOST_LOOKED_AT] if _names_images(source, path)]
            used = _read(source, others, request) if len(others) == 1 else []
    labels, columns = np.full(len(source.paths), "", object), defaultdict(list)
    for table in used:
        labels = np.where(table.labels != "", table.labels, labels)
        for name, read in table.columns.items():
            columns[name].append(read)
    source.columns = {**source.columns, **{n: partial(_overlaid, c) for n, c in columns.items()}}
    pairs = {pair for pair in zip(labels, source.labels, strict=True) if pair[0]}
    one_to_one = all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
    in_folders = all(source.labels) and (len(set(source.labels)) > 1 or bool(source.splits))
    if pairs and not (one_to_one and in_folders):
        say = note if len(set(source.labels)) > 1 else report_step
        say(f"{source.name}: the labels are its table's; --label-column none takes its folders'")
        source.labels, source.leaves_unlabelled = labels, True
        source.reading = f"labels from {os.path.basename(used[0].name)}"
    elif lacks_classes and not pairs:
        _note_unused(source, tables)


def _read(source: FileSource, paths: list[str], request: Request) -> list[LabelTable]:
    """For each table that names some of the images beneath its folder, a row for each image."""
    ids, tables = [source.id(row) for row in range(len(source.paths))], []
    for path in paths:
        folder = as_text(os.path.join(os.path.dirname(path), ""))
        beneath = np.flatnonzero([name.startswith(folder) for name in ids])
        if not len(beneath):
            continue
        names = [ids[row][len(folder) :] for row in beneath]
        others = [name[len(folder) :] for name in source.other_ids if name.startswith(folder)]
        if split_named(os.path.basename(path)):  # It is about one split alone.
            others = []
        try:
            table = LabelTable.read(
                Table(path, source.opener), names + others, request.settings, True
            )
        except NamesNoImages:  # Its name is a coincidence.
            continue
        rows = np.full(len(ids), -1)
        rows[beneath] = table.rows_for(names + others)[: len(names)]
        tables.append(table[rows])
    return tables


def _overlaid(columns: list[Callable[[], Array]]) -> Array:
    return reduce(lambda old, new: np.where(new != "", new, old), (read() for read in columns))


def _names_images(source: FileSource, path: str, opener: FileOpener | None = None) -> bool:
    """Whether a table could label these images. Predictions, and another split's table, cannot."""
    name, split = os.path.basename(path).lower(), split_named(os.path.basename(path))
    if "submission" in name or (
        source.splits and split not in (None, *map(split_named, source.paths[0].split("/")))
    ):
        return False
    with suppress(Exception):  # It was not asked for, so it may be anything.
        rows = list(islice(read_rows(Table(path, opener or source.opener)), FIRST_ROWS))
        if rows[0].cells[:3] != ["id", "label", "score"] and 1 < len(rows[0].cells) < FIRST_ROWS:
            names = ImageNames([source.id(row) for row in range(len(source.paths))])
            return any(names.find(cell) for row in rows for cell in row.cells)
    return False


def _note_unused(source: FileSource, inside: list[str]) -> None:
    """Point to a table, in the folder or next to it, that names some of these unlabelled images."""
    above = os.path.dirname(os.path.abspath(source.name))
    tables = [(path, source.opener) for path in inside[:MOST_LOOKED_AT]]
    with suppress(OSError):
        nearby = sorted(name for name in os.listdir(above) if name.lower().endswith(TABLE_SUFFIXES))
        for name in nearby[:MOST_LOOKED_AT]:
            tables.append((os.path.relpath(os.path.join(above, name)), open_binary))
    if table := next(
        (path for path, opener in tables if _names_images(source, path, opener)), None
    ):
        note(
            f"{source.name}: its {len(source.paths):,} images have no classes, and {table} is not "
            f"used; if it has their labels, give --labels {table}"
        )
