"""Tables with one image a row: CSV and TSV as Kaggle serves them, and Larochelle's .amat."""

import re
from collections import Counter
from itertools import chain, islice
from pathlib import Path

import numpy as np

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.arrangement import flat_arrangement, flat_shape, required_shape
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.stacks import FileStack, StackSource, is_bytes, scratch_file
from hybridnet_cli.data.tables.columns import (
    INDEX_NAMES,
    SPLIT_NAMES,
    label_column,
    labels_in_column,
    other_columns,
    splits_in,
)
from hybridnet_cli.data.tables.names import natural_key
from hybridnet_cli.data.tables.rows import Row, Table, is_number, read_rows
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.sources import SourceSettings

FIRST_LINES = 1000  # Rows that settle which end has the labels.
MOST_GUESSED_CLASSES = 128
LEAST_PACKED = 15  # A cell with this many spaces holds a whole image, as in FER-2013.


def open_pixel_table(path: Path, request: Request) -> Source:
    """The pixels go to a temporary file, so that a table of any length fits in memory."""
    settings, amat = request.settings, path.suffix.lower() == ".amat"
    table = Table(str(path))
    rows = read_rows(table, " ") if amat else read_rows(table)
    head = list(islice(rows, FIRST_LINES))
    header = head.pop(0).cells if head and _is_header(head[0].cells) else []
    if not head:
        raise HybridNetError(f"{path}: there are no images in it")
    pixels, labelled = _columns(
        path, header, head, settings.label_column or ("last" if amat else None), settings
    )
    packed = len(pixels) == 1
    count = len(head[0].cells[pixels[0]].split()) if packed else len(pixels)
    arrange = flat_arrangement(str(path), count, settings)

    labels, only_bytes = [], True
    others = {c: list[str]() for c in sorted(set(range(len(header))) - {*pixels, labelled})}
    with scratch_file() as file:
        for row in chain(head, rows):
            if row.cells != header:  # Tables that were joined repeat it.
                values = (
                    _unpacked(path, row, pixels[0], count)
                    if packed
                    else _numbers(path, row, pixels)
                )
                only_bytes = only_bytes and is_bytes(values)
                file.write(values.data)
                labels.append(Row(row.line, ["" if labelled is None else row.cells[labelled]]))
                for column, cells in others.items():
                    cells.append(row.cells[column])
        file.flush()
        stack = FileStack(str(path), file, 0, (len(labels), count), np.float32)
    kind = np.uint8 if only_bytes else np.float32
    source = StackSource(
        str(path),
        stack,
        labels_in_column(table, labels, 0),
        settings,
        lambda some: arrange(some).astype(kind),
    )
    named = {header[column]: cells for column, cells in others.items()}
    splits = next(filter(None, (splits_in(*column) for column in named.items())), None)
    source.columns, source.leaves_unlabelled = other_columns(named, splits), True
    return source


def _columns(
    path: Path, header: list[str], head: list[Row], wanted: str | None, settings: SourceSettings
) -> tuple[list[int], int | None]:
    """The columns of the pixels, in order, and that of the labels."""
    columns = list(range(len(head[0].cells)))
    if header:
        neither = (*INDEX_NAMES, *SPLIT_NAMES, (settings.groups or "").lower())
        columns = [c for c in columns if header[c].lower() not in neither]
    if not any(is_number(word) for c in columns for word in head[0].cells[c].split()):
        raise HybridNetError(
            f"{path}: line {head[0].line} has neither pixel values nor the name of an image file"
        )
    labelled = label_column(path, header, columns, wanted)
    undecided = labelled is None and wanted is None
    packed = [c for c in columns if head[0].cells[c].count(" ") >= LEAST_PACKED][:1]
    pixels = packed or _numbered(header, [c for c in columns if c != labelled])
    others = sorted(set(columns) - set(pixels))
    if undecided and len(others) > 1:
        raise HybridNetError(f"{path}: several columns could be labels; give --label-column")
    if undecided and others:
        log.info(f"{path}: taking column {others[0] + 1} for the labels")
        labelled = others[0]
    elif undecided and not packed and not flat_shape(len(columns), settings):
        required_shape(str(path), len(columns) - 1, settings)
        labelled = _label_end(path, head, columns)
    return [column for column in pixels if column != labelled], labelled


def _numbered(header: list[str], columns: list[int]) -> list[int]:
    """If most columns share a name but for its numbers, those, by number. Else all, as they are."""
    stems = [re.sub(r"\d+", "0", header[column]) for column in columns] if header else []
    for stem, count in Counter(stems).most_common(1):
        if count > len(columns) / 2:
            family = (c for c, own in zip(columns, stems, strict=True) if own == stem)
            return sorted(family, key=lambda column: natural_key(header[column]))
    return columns


def _is_header(cells: list[str]) -> bool:
    """Names, or the column numbers that pandas writes for want of names."""
    cells = [word for cell in cells for word in cell.split() or [""]]
    middle = cells[2:-1] or cells
    if sum(map(is_number, middle)) <= len(middle) / 2:
        return True
    return any(middle == [str(start + n) for n in range(len(middle))] for start in range(4))


def _label_end(path: Path, head: list[Row], columns: list[int]) -> int:
    """The first or the last column, if only one of them can be the labels."""

    def worded(column: int) -> bool:
        return not all(is_number(row.cells[column]) for row in head)

    def numbered(column: int) -> bool:
        """Classes are a few consecutive whole numbers, and most of them recur."""
        if worded(column):
            return False
        values = np.unique([float(row.cells[column].replace(",", ".")) for row in head])
        few = 2 <= len(values) <= min(MOST_GUESSED_CLASSES, len(head) / 2)
        return few and bool((np.diff(values) == 1).all())

    for test in (worded, numbered):
        if len(ends := [column for column in (columns[0], columns[-1]) if test(column)]) == 1:
            log.info(f"{path}: taking column {ends[0] + 1} for the labels")
            return ends[0]
    raise HybridNetError(
        f"{path}: the labels could be in the first column or the last; give --label-column"
    )


def _unpacked(path: Path, row: Row, column: int, count: int) -> Array:
    cells = row.cells[column].split()
    if len(cells) != count:
        raise HybridNetError(f"{path}: line {row.line} has {len(cells):,} pixels, not {count:,}")
    return _numbers(path, Row(row.line, cells), list(range(count)))


def _numbers(path: Path, row: Row, columns: list[int]) -> Array:
    cells = [row.cells[column] for column in columns]
    try:
        with np.errstate(over="ignore"):  # The image is refused by name when it is read.
            return np.fromiter(map(float, cells), np.float32, len(cells))
    except ValueError:
        bad = next(c for c in columns if "," in row.cells[c] or not is_number(row.cells[c]))
        cell = row.cells[bad]
        problem = f"{cell!r} is no number" if cell else "a pixel is missing"
        advice = "; write decimals with a point, and no other marks" if "," in cell else ""
        raise HybridNetError(
            f"{path}: line {row.line}, column {bad + 1}: {problem}{advice}"
        ) from None
