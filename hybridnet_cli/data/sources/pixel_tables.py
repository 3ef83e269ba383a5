"""Tables with one image a row: CSV and TSV as Kaggle serves them, and Larochelle's .amat."""

import re
from collections import Counter
from itertools import chain, islice
from pathlib import Path

import numpy as np

from hybridnet_cli.data.naming import INDEX_NAMES, SPLIT_NAMES
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.arrangement import flat_arrangement, flat_shape, required_shape
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.stacks import FileStack, StackSource, is_bytes, scratch_file
from hybridnet_cli.data.tables.columns import Sheet, other_columns, splits_in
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
    settings, table = request.settings, Table(str(path))
    rows = read_rows(table)
    head = list(islice(rows, FIRST_LINES))
    header = head.pop(0).cells if head and _is_header(head[0].cells) else []
    if not head:
        raise HybridNetError(f"{path}: there are no images in it")
    wanted = settings.label_column or ("last" if path.suffix.lower() == ".amat" else None)
    pixels, labelled = _columns(Sheet(table, header, head), wanted, settings)
    packed = len(pixels) == 1  # All are in one cell.
    count = len(head[0].cells[pixels[0]].split()) if packed else len(pixels)
    arrange = flat_arrangement(str(path), count, settings)

    def read_pixels(row: Row) -> Array:
        if not packed:
            return _numbers(path, row, pixels)
        if len(cells := row.cells[pixels[0]].split()) != count:
            problem = f"has {len(cells):,} pixels, not {count:,}"
            raise HybridNetError(f"{path}: line {row.line} {problem}")
        return _numbers(path, Row(row.line, cells), list(range(count)))

    label_rows, only_bytes = [], True
    others = {c: list[str]() for c in sorted(set(range(len(header))) - {*pixels, labelled})}
    with scratch_file() as file:
        for row in chain(head, rows):
            if row.cells == header:  # Tables that were joined repeat it.
                continue
            values = read_pixels(row)
            only_bytes = only_bytes and is_bytes(values)
            file.write(values.data)
            label_rows.append(Row(row.line, ["" if labelled is None else row.cells[labelled]]))
            for column, cells in others.items():
                cells.append(row.cells[column])
        file.seek(0)
        stack = FileStack(path, file, (len(label_rows), count), np.float32)
    kind = np.uint8 if only_bytes else np.float32
    labels = Sheet(table, [], label_rows).labels_in(0)
    source = StackSource(str(path), stack, labels, settings, lambda r: arrange(r).astype(kind))
    named = {header[column]: cells for column, cells in others.items()}
    splits = next(filter(None, (splits_in(*column) for column in named.items())), None)
    source.columns, source.leaves_unlabelled = other_columns(named, splits), True
    return source


def _columns(
    sheet: Sheet, wanted: str | None, settings: SourceSettings
) -> tuple[list[int], int | None]:
    """The columns of the pixels, in order, and that of the labels."""
    path, header, head = sheet
    columns = list(range(len(head[0].cells)))
    if header:
        neither = (*INDEX_NAMES, *SPLIT_NAMES, (settings.groups or "").lower())
        columns = [c for c in columns if header[c].lower() not in neither]
    if not any(is_number(word) for c in columns for word in head[0].cells[c].split()):
        raise HybridNetError(
            f"{path}: line {head[0].line} has neither pixel values nor the name of an image file"
        )
    labelled = sheet.label_column(columns, wanted)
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
        labelled = _label_end(sheet, columns)
    return [column for column in pixels if column != labelled], labelled


def _numbered(header: list[str], columns: list[int]) -> list[int]:
    """If most columns share a name but for its numbers, those, by number. Else all, as they are."""
    stems = [re.sub(r"\d+", "0", header[column]) for column in columns] if header else []
    for stem, count in Counter(stems).most_common(1):
        if count > len(columns) / 2:
            family = (c for c, name in zip(columns, stems, strict=True) if name == stem)
            return sorted(family, key=lambda column: natural_key(header[column]))
    return columns


def _is_header(cells: list[str]) -> bool:
    """Names, or the column numbers that pandas writes for want of names."""
    cells = [word for cell in cells for word in cell.split() or [""]]
    middle = cells[2:-1] or cells
    if sum(map(is_number, middle)) <= len(middle) / 2:
        return True
    return any(middle == [str(start + n) for n in range(len(middle))] for start in range(4))


def _label_end(sheet: Sheet, columns: list[int]) -> int:
    """The first or the last column, if only one of them can be the labels."""

    def worded(column: int) -> bool:
        return not all(map(is_number, sheet.cells(column)))

    def numbered(column: int) -> bool:
        """Classes are a few consecutive whole numbers, and most of them recur."""
        if worded(column):
            return False
        values = np.unique([float(cell.replace(",", ".")) for cell in sheet.cells(column)])
        few = 2 <= len(values) <= min(MOST_GUESSED_CLASSES, len(sheet.rows) / 2)
        return few and bool((np.diff(values) == 1).all())

    for test in (worded, numbered):
        if len(ends := [column for column in (columns[0], columns[-1]) if test(column)]) == 1:
            log.info(f"{sheet.table}: taking column {ends[0] + 1} for the labels")
            return ends[0]
    raise HybridNetError(
        f"{sheet.table}: the labels could be in the first column or the last; give --label-column"
    )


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
        where = f"line {row.line}, column {bad + 1}"
        raise HybridNetError(f"{path}: {where}: {problem}{advice}") from None
