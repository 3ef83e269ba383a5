"""Tables with one image a row: CSV and TSV as Kaggle serves them, and Larochelle's .amat."""

import tempfile
from itertools import chain, islice
from pathlib import Path

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.arrangement import flat_arrangement, flat_shape, required_shape
from hybridnet_cli.images.delimited import Row, is_number, label_column, label_value, read_rows
from hybridnet_cli.images.labels import label_array
from hybridnet_cli.images.manifests import INDEX_NAMES
from hybridnet_cli.images.source import Request, Source
from hybridnet_cli.images.stacks import FileStack, StackSource, is_bytes
from hybridnet_cli.progress import log

GLANCE = 1000  # Rows that settle which end has the labels.
MOST_GUESSED_CLASSES = 128


def open_pixel_table(path: Path, request: Request) -> Source:
    """The pixels go to a temporary file, so that a table of any length fits in memory."""
    settings, amat = request.settings, path.suffix.lower() == ".amat"
    rows = read_rows(path, " ") if amat else read_rows(path)
    head = list(islice(rows, GLANCE))
    header = head.pop(0).cells if head and _is_header(head[0].cells) else []
    if not head:
        raise HybridNetError(f"{path}: there are no images in it")
    columns = list(range(len(head[0].cells)))
    if header:
        columns = [c for c in columns if header[c].lower() not in INDEX_NAMES]
    wanted = settings.label_column or ("last" if amat else None)
    labelled = label_column(path, header, columns, wanted)
    if labelled is None and wanted is None and not flat_shape(len(columns), settings):
        required_shape(str(path), len(columns) - 1, settings)
        labelled = _label_end(path, header, head, columns)
    pixels = [column for column in columns if column != labelled]
    arrange = flat_arrangement(str(path), len(pixels), settings)

    labels, only_bytes = [], True
    with tempfile.TemporaryFile() as file:
        for row in chain(head, rows):
            if row.cells != header:  # Tables that were joined repeat it.
                values = _numbers(path, row, pixels)
                only_bytes = only_bytes and is_bytes(values)
                file.write(values.data)
                labels.append("" if labelled is None else label_value(row.cells[labelled]))
        file.flush()
        stack = FileStack(str(path), file, 0, (len(labels), len(pixels)), np.float32)
    kind = np.uint8 if only_bytes else np.float32
    return StackSource(
        str(path), stack, label_array(labels), settings, lambda some: arrange(some).astype(kind)
    )


def _is_header(cells: list[str]) -> bool:
    """Names, or the column numbers that pandas writes for want of names."""
    middle = cells[2:-1] or cells
    if sum(map(is_number, middle)) <= len(middle) / 2:
        return True
    return any(middle == [str(start + n) for n in range(len(middle))] for start in range(4))


def _label_end(path: Path, header: list[str], head: list[Row], columns: list[int]) -> int:
    """The first or the last column, if only one of them can be the labels."""

    def named_apart(column: int) -> bool:
        stems = [name.rstrip("0123456789") for name in header]
        return bool(header) and stems.count(stems[column]) == 1

    def worded(column: int) -> bool:
        return not all(is_number(row.cells[column]) for row in head)

    def numbered(column: int) -> bool:
        """Classes are a few consecutive whole numbers, and most of them recur."""
        if worded(column):
            return False
        values = np.unique([float(row.cells[column].replace(",", ".")) for row in head])
        few = 2 <= len(values) <= min(MOST_GUESSED_CLASSES, len(head) / 2)
        return few and bool((np.diff(values) == 1).all())

    for test in (named_apart, worded, numbered):
        if len(ends := [column for column in (columns[0], columns[-1]) if test(column)]) == 1:
            log.info(f"{path}: taking column {ends[0] + 1} for the labels")
            return ends[0]
    raise HybridNetError(
        f"{path}: the labels could be in the first column or the last; give --label-column"
    )


def _numbers(path: Path, row: Row, columns: list[int]) -> Array:
    cells = [row.cells[column] for column in columns]
    try:
        return np.fromiter(map(float, cells), np.float32, len(cells))
    except ValueError:
        bad = next(c for c in columns if "," in row.cells[c] or not is_number(row.cells[c]))
        cell = row.cells[bad]
        problem = f"{cell!r} is no number" if cell else "a pixel is missing"
        advice = "; write decimals with a point, and no other marks" if "," in cell else ""
        raise HybridNetError(
            f"{path}: line {row.line}, column {bad + 1}: {problem}{advice}"
        ) from None
