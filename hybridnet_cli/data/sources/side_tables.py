"""Tables that lie among a folder's images. Some are read by custom; others get a warning."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np

from hybridnet_cli.data.listing import is_stray
from hybridnet_cli.data.naming import TABLE_SUFFIXES, as_text
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.tables.delimited import Table, read_rows
from hybridnet_cli.data.tables.matching import ImageNames
from hybridnet_cli.data.tables.tables import read_label_table
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log

CUSTOMARY = "metadata.jsonl", "metadata.csv", "val_annotations.txt"  # Hugging Face, Tiny ImageNet
MOST_LOOKED_AT, FIRST_ROWS = 10, 200


def use_tables_among(source: FileSource, paths: list[str], request: Request) -> None:
    """Take labels and columns from the customary tables among a folder's files."""
    tables = [
        p for p in paths if p.lower().endswith(TABLE_SUFFIXES) and not is_stray(os.path.basename(p))
    ]
    labels, parts = np.full(len(source.paths), "", object), defaultdict(list)
    for table in (each for each in tables if os.path.basename(each) in CUSTOMARY):
        folder = os.path.join(os.path.dirname(table), "")
        if rows := [row for row, path in enumerate(source.paths) if path.startswith(folder)]:
            ids = [source.id(row)[len(as_text(folder)) :] for row in rows]
            try:
                labels[rows], columns = read_label_table(
                    Table(table, source.opener), ids, request.settings, named_only=True
                )
            except HybridNetError as error:  # Such a name may be a coincidence.
                note(f"{error}. So this table is not used; mend it, or give --labels")
                continue
            for name, read in columns.items():
                parts[name].append((rows, read))
    source.columns = {
        **source.columns,
        **{name: partial(_gathered, len(labels), own) for name, own in parts.items()},
    }
    pairs = {pair for pair in zip(labels, source.labels, strict=True) if pair[0]}
    one_to_one = all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
    in_folders = all(source.labels) and (len(set(source.labels)) > 1 or bool(source.splits))
    if pairs and not (one_to_one and in_folders):
        say = note if len(set(source.labels)) > 1 else log.info
        say(f"{source.name}: the labels are its table's; --label-column none takes its folders'")
        source.labels = labels
    elif request.wants_labels and not pairs and len(set(source.labels)) == 1:
        _warn_of_unused(source, tables)


def _gathered(count: int, parts: list[tuple[list[int], Callable[[], Array]]]) -> Array:
    values = np.full(count, "", object)
    for rows, read in parts:
        values[rows] = read()
    return values


def _warn_of_unused(source: FileSource, inside: list[str]) -> None:
    """Warn of a table, in the folder or next to it, that names some of these unlabelled images."""
    above = os.path.dirname(os.path.abspath(source.name))
    tables = [Table(path, source.opener) for path in inside[:MOST_LOOKED_AT]]
    with suppress(OSError):
        nearby = sorted(name for name in os.listdir(above) if name.lower().endswith(TABLE_SUFFIXES))
        tables += [
            Table(os.path.relpath(os.path.join(above, name))) for name in nearby[:MOST_LOOKED_AT]
        ]
    names = ImageNames([source.id(row) for row in range(len(source.paths))]) if tables else None
    for table in tables:
        with suppress(Exception):  # It was not asked for, so it may be anything.
            rows = list(islice(read_rows(table), FIRST_ROWS))
            ours = rows[0].cells[:3] == ["id", "label", "score"]  # from classify
            if (
                names
                and not ours
                and 1 < len(rows[0].cells) < FIRST_ROWS
                and any(names.find(c) for row in rows for c in row.cells)
            ):
                note(
                    f"{source.name}: its {len(source.paths):,} images have no classes, and "
                    f"{table} is not used; if it has their labels, give --labels {table}"
                )
                return
