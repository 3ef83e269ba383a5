"""This source reads tables that have the pixels of one image in each row.

Those are CSV and TSV files as Kaggle serves them, and Larochelle's .amat files.
"""

import re
from collections import Counter
from itertools import chain, islice
from pathlib import Path

import numpy as np

from hybridnet_cli.data.naming import INDEX_TITLES, SPLIT_TITLES
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.arrangement import flat_arrangement, flat_shape, require_flat_shape
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.stacks import FileStack, StackSource, fits_uint8
from hybridnet_cli.data.sources.unpacking import scratch_file
from hybridnet_cli.data.tables.columns import make_columns, splits_in
from hybridnet_cli.data.tables.names import natural_key
from hybridnet_cli.data.tables.rows import Row, Table, is_number, read_rows
from hybridnet_cli.data.tables.sheets import Sheet
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.sources import SourceSettings

# This many rows decide which column has the labels. More rows are safer, and take more memory.
SAMPLE_ROWS = 1000
# An untitled column with more values than this is not taken for class numbers. With a higher
# limit, a column of pixels could pass for them.
MAX_INFERRED_CLASSES = 128
# A cell with this many spaces holds a whole image, as in FER-2013. With a lower limit, a short
# text could pass for an image.
MIN_SPACES_IN_IMAGE_CELL = 15


def open_pixel_table(table: Table, request: Request) -> Source:
    """Open a table of pixels.

    The pixels go to a temporary file, so that a large table need not fit in memory.
    """
    settings = request.settings
    path = Path(table.path)
    rows = read_rows(table)
    first_rows = list(islice(rows, SAMPLE_ROWS))
    header = []
    if first_rows and _is_header(first_rows[0].cells):
        header = first_rows.pop(0).cells
    if not first_rows:
        raise HybridNetError(f"{path}: there are no images in it")

    pixel_columns, label_column = _find_columns(Sheet(table, header, first_rows), settings)
    pixel_count = len(pixel_columns)
    if len(pixel_columns) == 1:  # One cell holds all the pixels.
        pixel_count = len(first_rows[0].cells[pixel_columns[0]].split())
    arrange = flat_arrangement(str(path), pixel_count, settings)

    other_columns = sorted(set(range(len(header))) - set(pixel_columns) - {label_column})
    other_cells: dict[int, list[str]] = {column: [] for column in other_columns}
    label_rows = []
    is_8_bit = True
    with scratch_file() as file:
        for row in chain(first_rows, rows):
            if row.cells == header:  # Tables that were joined repeat their header.
                continue
            pixels = _read_pixels(path, row, pixel_columns, pixel_count)
            is_8_bit = is_8_bit and fits_uint8(pixels)
            file.write(pixels.data)

            label_cell = "" if label_column is None else row.cells[label_column]
            label_rows.append(Row(row.line, [label_cell]))
            for column, cells in other_cells.items():
                cells.append(row.cells[column])
        file.seek(0)
        stack = FileStack(path, file, (len(label_rows), pixel_count), np.float32)

    table.note_encoding()
    dtype = np.uint8 if is_8_bit else np.float32
    labels = Sheet(table, [], label_rows).labels_in(0)
    source = StackSource(
        str(path), stack, labels, settings, lambda batch: arrange(batch).astype(dtype)
    )
    cells_by_title = {header[column]: cells for column, cells in other_cells.items()}
    source.columns = make_columns(cells_by_title, _find_splits(cells_by_title))
    source.leaves_unlabelled = True
    return source


def _is_header(cells: list[str]) -> bool:
    """Return whether a row has titles, or the column numbers that pandas writes in their place."""
    words = []
    for cell in cells:
        words += cell.split() or [""]
    middle = words[2:-1] or words  # The ends may hold an index or a label.

    numbers = [word for word in middle if is_number(word)]
    if len(numbers) <= len(middle) / 2:
        return True
    for start in range(4):
        column_numbers = [str(number) for number in range(start, start + len(middle))]
        if middle == column_numbers:
            return True
    return False


def _find_columns(sheet: Sheet, settings: SourceSettings) -> tuple[list[int], int | None]:
    """Return the columns of the pixels in order, and the column of the labels if there is one."""
    table = sheet.table
    first_row = sheet.rows[0]
    columns = list(range(len(first_row.cells)))
    if sheet.header:
        other_titles = (*INDEX_TITLES, *SPLIT_TITLES, settings.groups_title)
        columns = [column for column in columns if sheet.header[column].lower() not in other_titles]
    words = " ".join(first_row.cells[column] for column in columns).split()
    if not any(map(is_number, words)):
        raise HybridNetError(
            f"{table}: line {first_row.line} has neither pixel values nor the name of an image file"
        )

    requested = settings.label_column
    if not requested:
        requested = "last" if table.path.lower().endswith(".amat") else None
    label_column = sheet.label_column(columns, requested)

    image_cells = [
        column
        for column in columns
        if first_row.cells[column].count(" ") >= MIN_SPACES_IN_IMAGE_CELL
    ]
    if image_cells:
        pixel_columns = image_cells[:1]
    else:
        unlabelled_columns = [column for column in columns if column != label_column]
        pixel_columns = _numbered_columns(sheet.header, unlabelled_columns)

    if label_column is None and requested is None:
        other_columns = sorted(set(columns) - set(pixel_columns))
        if len(other_columns) > 1:
            raise sheet.ambiguous_labels_error(other_columns)
        if other_columns:
            label_column = other_columns[0]
        elif not image_cells and not flat_shape(len(columns), settings):
            require_flat_shape(table.path, len(columns) - 1, settings)
            label_column = _end_with_labels(sheet, columns)
        if label_column is not None:
            log.info(f"{table}: taking column {label_column + 1} for the labels")
    return [column for column in pixel_columns if column != label_column], label_column


def _numbered_columns(header: list[str], columns: list[int]) -> list[int]:
    """Return the columns with titles such as `pixel0` and `pixel1`, sorted by their numbers.

    Unless most of the columns have such titles, return all of them as they are.
    """
    if not header or not columns:
        return columns
    patterns = {column: re.sub(r"\d+", "0", header[column]) for column in columns}
    [(commonest, count)] = Counter(patterns.values()).most_common(1)
    if count <= len(columns) / 2:
        return columns
    numbered = [column for column in columns if patterns[column] == commonest]
    return sorted(numbered, key=lambda column: natural_key(header[column]))


def _end_with_labels(sheet: Sheet, columns: list[int]) -> int:
    """Return the first column or the last, if only one of them can be the labels."""
    for looks_like_labels in _has_words, _has_class_numbers:
        ends = [end for end in (columns[0], columns[-1]) if looks_like_labels(sheet.cells(end))]
        if len(ends) == 1:
            return ends[0]
    raise HybridNetError(
        f"{sheet.table}: the labels could be in the first column or the last; give "
        "--label-column first or --label-column last"
    )


def _has_words(cells: list[str]) -> bool:
    return not all(map(is_number, cells))


def _has_class_numbers(cells: list[str]) -> bool:
    """Return whether the cells hold a few consecutive numbers, of which most recur."""
    if _has_words(cells):
        return False
    values = np.unique([float(cell.replace(",", ".")) for cell in cells])
    are_few = 2 <= len(values) <= min(MAX_INFERRED_CLASSES, len(cells) / 2)
    return are_few and bool((np.diff(values) == 1).all())


def _find_splits(cells_by_title: dict[str, list[str]]) -> list[str] | None:
    """Return each row's split, from the first column that names splits."""
    for title, cells in cells_by_title.items():
        splits = splits_in(title, cells)
        if splits:
            return splits
    return None


def _read_pixels(path: Path, row: Row, columns: list[int], pixel_count: int) -> Array:
    """Read a row's pixels as float32, from a column each or else from a single cell."""
    if len(columns) != 1:
        return _parse_numbers(path, row, columns)

    words = row.cells[columns[0]].split()
    if len(words) != pixel_count:
        raise HybridNetError(
            f"{path}: line {row.line} has {len(words):,} pixels, but the first image has "
            f"{pixel_count:,}"
        )
    return _parse_numbers(path, Row(row.line, words), list(range(pixel_count)))


def _parse_numbers(path: Path, row: Row, columns: list[int]) -> Array:
    cells = [row.cells[column] for column in columns]
    try:
        # An overflow gives infinity, for which the image is refused by name when it is read.
        with np.errstate(over="ignore"):
            return np.fromiter(map(float, cells), np.float32, len(cells))
    except ValueError:
        index = next(
            index for index, cell in enumerate(cells) if "," in cell or not is_number(cell)
        )
        cell = cells[index]
        problem = f"{cell!r} is not a number" if cell else "a pixel is missing"
        if "," in cell:
            problem += "; write decimals with a point, and use no commas"
        location = f"line {row.line}, column {columns[index] + 1}"
        raise HybridNetError(f"{path}: {location}: {problem}") from None
