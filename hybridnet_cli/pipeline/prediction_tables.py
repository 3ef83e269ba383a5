"""The tables that `classify` writes, read back to be scored.

A table names the images but not their true labels. Those come from --labels, else from the array
that an id names, else from the folders in the ids.
"""

import csv
import io
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data.naming import ARRAY_ROW
from hybridnet_cli.data.opening import STDIN, read_labels
from hybridnet_cli.data.sources.files import folder_name
from hybridnet_cli.data.sources.folders import class_folders
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.names import encode_labels, label_array, one_spelling
from hybridnet_cli.data.tables.rows import open_text
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.validation.predictions import Predictions

ASSUMED = (
    "a table has no true labels, so they are taken from the images' {}; if classify had others, "
    "from a manifest, --labels or --dataset, give evaluate the same as --labels or --dataset"
)


def read_prediction_tables(job: Job, paths: Sequence[Path]) -> tuple[Predictions, int]:
    """The predictions, with ranks in place of scores, and how many classes each image lists."""
    rows = [row for path in paths for row in _rows(path)]
    ids, ranked = [row[0] for row in rows], [row[2:] for row in rows]
    reasons = [row[1] for row in rows] if any(row[1] for row in rows) else None
    if twice := [name for name, count in Counter(ids).items() if count > 1]:
        raise HybridNetError(f"{_name(paths[0])}: {twice[0]} is listed twice; list each image once")
    depth = min(map(len, ranked))
    predicted = sorted({name for row in ranked for name in row})
    truth = _true_labels(job, _name(paths[0]), ids, set(predicted) - {""})
    truth = one_spelling(np.array(truth, object), predicted).tolist()
    classes = encode_labels([*truth, *predicted])[1]
    scores = np.zeros((len(ids), len(classes)), np.float32)
    for rank in range(depth):
        listed = encode_labels((row[rank] for row in ranked), classes)[0]
        scores[listed >= 0, listed[listed >= 0]] = depth - rank
    return Predictions(ids, classes, scores, truth, reasons=reasons), depth


def _name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def _rows(path: Path) -> list[list[str]]:
    """For each image, its id, any reason for its rejection, and its best classes."""
    name = _name(path)
    content = sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
    text = open_text(io.BytesIO(content)).read()
    if not (start := re.match(r"id([\t,;])label\1score\b", text)):
        raise SettingsError(f"{name}: these are no predictions; add --model to classify them")
    try:
        header, *rows = filter(any, csv.reader(io.StringIO(text, newline=""), delimiter=start[1]))
    except csv.Error as error:
        raise HybridNetError(f"{name}: this is no sound table ({error})") from None
    labels = [n for n, title in enumerate(header) if re.fullmatch("label(_[0-9]+)?", title)]
    rows = [row for row in rows if row != header]  # Tables that were joined repeat it.
    if not rows:
        raise HybridNetError(f"{name}: the table has no predictions")
    images = []
    for number, row in enumerate(rows, 1):
        if len(row) != len(header) or not all(row[n] for n in (0, 2, *labels[1:])):
            raise HybridNetError(f"{name}: row {number} is cut short or has other columns")
        reason = row[header.index("reason")] if "reason" in header else ""
        reason = reason or ("" if row[1] else "no label")
        images.append([from_cell(row[0]), reason, *(from_cell(row[n]) for n in labels)])
    return images


def _true_labels(job: Job, name: str, ids: list[str], predicted: set[str]) -> list[str]:
    if "labels" in job.given:
        table = read_labels(job.given["labels"], ids, SourceSettings.pick(job.given))
        return table[table.rows_for(ids)].labels.tolist()
    if all(map(ARRAY_ROW.fullmatch, ids)):
        return _labels_in_arrays(job, name, ids)
    parents = list(map(folder_name, ids))
    readings = [label_array(names).tolist() for names in (class_folders(ids), parents)]
    for image, top, parent in zip(ids, *readings, strict=True):
        if top != parent and {top, parent} <= predicted:
            raise HybridNetError(
                f"{name}: the class of {image} could be {top!r} or {parent!r}; give --labels, or "
                "evaluate the images with --model"
            )
    truth = max(readings, key=lambda labels: sum(label in predicted for label in labels))
    for row, image in enumerate(ids):  # Images from several folders may lie at several depths.
        named = predicted.intersection(label_array(Path(image).parts[:-1]))
        if truth[row] not in predicted and len(named) == 1:
            [truth[row]] = named
    if predicted.isdisjoint(truth):
        raise HybridNetError(
            f"{name}: the table has no true labels, and no folder in its ids is named as a class "
            "that it predicts; give --labels, or evaluate the images with --model"
        )
    note(f"{name}: {ASSUMED.format('folders')}")
    return truth


def _labels_in_arrays(job: Job, name: str, ids: list[str]) -> list[str]:
    """Ids are FILE:ROW or FILE:ARRAY:ROW."""
    labels: dict[str, str] = {}
    for source in dict.fromkeys(image.rpartition(":")[0] for image in ids):
        file, _, array = (source, "", "") if os.path.exists(source) else source.rpartition(":")
        given = ({"dataset": (array,)} if array else {}) | job.given
        images = replace(job, given=given).open(file or source, "test")
        labels.update(zip(images.ids(), images.labels, strict=True))
    if missing := [image for image in ids if image not in labels]:
        raise HybridNetError(f"{name}: it names {missing[0]}, and there is no such image")
    note(f"{name}: {ASSUMED.format('own files')}")
    return [labels[image] for image in ids]
