"""Reading back the tables that `classify` writes, so that they can be scored.

A table names the images, but not their true labels. Those come from --labels, or else from the
array that an id names, or else from the folders in the ids.
"""

import csv
import io
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.naming import ARRAY_IMAGE_ID
from hybridnet_cli.data.opening import STDIN, read_labels
from hybridnet_cli.data.sources.files import folder_name
from hybridnet_cli.data.sources.folders import labels_from_folders
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.matching import ImageNames
from hybridnet_cli.data.tables.names import encode_labels, label_array, unify_spelling
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.pipeline.reading import Reader
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.classes import Classes

ASSUMED = (
    "a table has no true labels, so they are taken from the images' {}; if classify had others, "
    "from a manifest, --labels or --dataset, give evaluate the same as --labels or --dataset"
)
REMEDY = "give --labels, or evaluate the images with --model"


class _Record(NamedTuple):
    id: str
    reason: str  # why it got no label, or empty
    labels: list[str]  # its best classes, in order


def read_prediction_tables(reader: Reader, paths: Sequence[Path]) -> tuple[Predictions, int]:
    """Return the predictions, with ranks in place of scores, and how many classes each lists."""
    name = _name(paths[0])
    records = [record for path in paths for record in _read_records(reader, path)]
    ids = [record.id for record in records]
    repeated = [image for image, count in Counter(ids).items() if count > 1]
    if repeated:
        raise HybridNetError(f"{name}: {repeated[0]} is listed twice; list each image once")

    predicted = sorted({label for record in records for label in record.labels})
    truth = _true_labels(reader, name, ids, set(predicted) - {""})
    truth = unify_spelling(np.array(truth, object), predicted).tolist()
    classes = encode_labels([*truth, *predicted])[1]

    depth = min(len(record.labels) for record in records)
    scores = np.zeros((len(ids), len(classes)), np.float32)
    for rank in range(depth):
        class_indices = encode_labels([record.labels[rank] for record in records], classes)[0]
        is_listed = class_indices >= 0
        scores[is_listed, class_indices[is_listed]] = depth - rank

    reasons = [record.reason for record in records]
    predictions = Predictions(
        ids, Classes(classes), scores, truth, reasons=reasons if any(reasons) else None
    )
    return predictions, depth


def _name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def _read_records(reader: Reader, path: Path) -> list[_Record]:
    name = _name(path)
    content = sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
    table = reader.table(name, lambda _: io.BytesIO(content))
    with table.open_text() as file:
        text = file.read()
    start = re.match(r"id([\t,;])label\1score\b", text)
    if not start and re.match(r"id([\t,;])(value\1low|label\1p_)", text):
        raise SettingsError(
            f"{name}: predictions of numbers or tags can be scored only from an .h5 file; use "
            "`classify --out preds.h5`, or evaluate the images with --model"
        )
    if not start:
        raise SettingsError(f"{name}: these are not predictions; add --model to classify them")
    table.note_encoding()
    try:
        header, *rows = filter(any, csv.reader(io.StringIO(text, newline=""), delimiter=start[1]))
    except csv.Error as error:
        raise HybridNetError(f"{name}: it is damaged, or is not a table ({error})") from None
    rows = [row for row in rows if row != header]  # Tables that were joined repeat their header.
    if not rows:
        raise HybridNetError(f"{name}: the table has no predictions")

    label_titles = [title for title in header if re.fullmatch("label(_[0-9]+)?", title)]
    required_titles = ["id", "score", *label_titles[1:]]  # Only the first label may be empty.
    records = []
    for number, row in enumerate(rows, 1):
        cells = dict(zip(header, row, strict=False))
        if len(row) != len(header) or not all(cells[title] for title in required_titles):
            raise HybridNetError(f"{name}: row {number} is cut short or has other columns")
        reason = cells.get("reason") or ("" if cells["label"] else "no label")
        labels = [from_cell(cells[title]) for title in label_titles]
        records.append(_Record(from_cell(cells["id"]), reason, labels))
    return records


def _true_labels(reader: Reader, name: str, ids: list[str], predicted: set[str]) -> list[str]:
    if reader.settings.labels:
        image_names = ImageNames(ids)
        table = read_labels(reader.settings.labels, image_names, reader)
        return table[table.rows_for(image_names)].labels.tolist()
    if all(map(ARRAY_IMAGE_ID.fullmatch, ids)):
        return _labels_in_arrays(reader, name, ids)
    return _labels_in_folders(name, ids, predicted)


def _labels_in_folders(name: str, ids: list[str], predicted: set[str]) -> list[str]:
    """Take each image's class from the one folder of its path that is named as a predicted class.

    If two of its folders are, nothing says which is meant, so the table is refused.
    """
    folders = [label_array(Path(image).parts[:-1]).tolist() for image in ids]
    # Folders that all the images share, such as `cats/`, are classes only if there are no others.
    names_by_level = map(set, zip(*folders, strict=False))
    shared_count = len(list(takewhile(lambda names: len(names) == 1, names_by_level)))
    parents = label_array(map(folder_name, ids)).tolist()
    tops = label_array(labels_from_folders(ids)).tolist()

    truth: list[str | None] = []
    for image, path, parent in zip(ids, folders, parents, strict=True):
        candidates = _among(path[shared_count:], predicted) or _among([*path, parent], predicted)
        if len(candidates) > 1:
            raise HybridNetError(
                f"{name}: the class of {image} could be {candidates[0]!r} or {candidates[1]!r}; "
                + REMEDY
            )
        truth.append(candidates[0] if candidates else None)
    if not any(truth):
        raise HybridNetError(
            f"{name}: the table has no true labels, and no folder in its ids is named as a class "
            f"that it predicts; {REMEDY}"
        )

    # A class that was never predicted lies at the same level as those that were.
    levels = [level for level in (tops, parents) if _agrees(level, truth)]
    labels = []
    for index, label in enumerate(truth):
        options = [label] if label else list(dict.fromkeys(level[index] for level in levels))
        if len(options) != 1:
            raise HybridNetError(
                f"{name}: no folder of {ids[index]} is plainly its class; {REMEDY}"
            )
        labels.append(options[0])
    note(f"{name}: {ASSUMED.format('folders')}")
    return labels


def _among(folders: list[str], classes: set[str]) -> list[str]:
    return [folder for folder in dict.fromkeys(folders) if folder in classes]


def _agrees(level: list[str], truth: list[str | None]) -> bool:
    """Tell whether a level of folders gives every label that is already known."""
    return all(label in (None, folder) for label, folder in zip(truth, level, strict=True))


def _labels_in_arrays(reader: Reader, name: str, ids: list[str]) -> list[str]:
    """Look up ids of the form FILE:ROW or FILE:ARRAY:ROW."""
    labels: dict[str, str] = {}
    for source in dict.fromkeys(image.rpartition(":")[0] for image in ids):
        path = source
        array_reader = reader
        if not os.path.exists(source) and ":" in source:
            path, _, array = source.rpartition(":")
            array_reader = reader.with_settings(dataset=reader.settings.dataset or (array,))
        images = array_reader.open(path, "test")
        labels.update(zip(images.ids(), images.labels, strict=True))

    missing = [image for image in ids if image not in labels]
    if missing:
        raise HybridNetError(f"{name}: it names {missing[0]}, and there is no such image")
    note(f"{name}: {ASSUMED.format('own files')}")
    return [labels[image] for image in ids]
