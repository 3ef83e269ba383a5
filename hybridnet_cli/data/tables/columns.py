"""This module decides which columns of a table hold the image, its label, its split and groups."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.naming import (
    INDEX_TITLES,
    LABEL_TITLES,
    MASK_WORD,
    NO_LABEL,
    SPLIT_TITLES,
    is_group_name,
    is_image,
    split_named,
    words_in,
)
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.matching import UnrelatedTable
from hybridnet_cli.data.tables.names import label_array, unify_spelling
from hybridnet_cli.data.tables.rows import Row, Table, is_number
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.sources import SourceSettings

SPLIT_COLUMN = "split"  # The column of splits goes by this name, whatever its title in the table.
SPLIT_CODES = {"0": "train", "1": "val", "2": "test", "tr": "train", "va": "val", "te": "test"}
# A column with more distinct values is not taken for splits. A higher limit would allow more
# spellings, and could mistake classes such as `train` and `test tube` for splits.
MAX_SPLIT_VALUES = 6
# Spreadsheets and programs write these where a value is missing.
MISSING_VALUE = re.compile(r"NA|N/A|n/a|NaN|nan|NULL|null|<NA>|\?|#[A-Z][A-Z/0_]+[!?]|#N/A|#NV")
LABEL_SEPARATOR = re.compile(r"\s*[|;,+&/\n]\s*")
ONE_HOT_CELLS = {"", "0", "0.0", "1", "1.0"}
IMAGE_TITLE_WORDS = {"file", "filename", "image", "img", "path"}
# A column could serve for the images if it names at least this fraction as many as the best one.
# A lower value refuses more tables in which a measurement happens to match files' numbers.
MIN_RIVAL_FRACTION = 0.8

CellTest = Callable[[str], object]


class AmbiguousColumns(HybridNetError):
    """The error for a table in which several columns could be the labels, or the images."""

    def __init__(self, message: str, header: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.header = header


class Sheet(NamedTuple):
    """A table's content, divided into its header and its rows. The header may be empty."""

    table: Table
    header: list[str]
    rows: list[Row]

    def cells(self, column: int) -> list[str]:
        """Return the cells of one column, without its title."""
        return [row.cells[column] for row in self.rows]

    def title(self, column: int) -> str:
        """Return a column's title, which is empty if the table has no header."""
        return self.header[column] if self.header else ""

    def describe_choice(self, columns: list[int]) -> str:
        """List columns for a message, as in `column 2 ('label') or column 3 ('class')`."""
        names = []
        for column in columns:
            title = f" ({self.title(column)!r})" if self.title(column) else ""
            names.append(f"column {column + 1}{title}")
        return f"{some_of(names[:-1], 8)} or {names[-1]}"

    def label_column(self, columns: list[int], requested: str | None) -> int | None:
        """Return the column that --label-column names, or else the one with a title like `label`.

        If several have such a title and their cells differ, the table is refused.
        """
        if requested == "none":
            return None
        titles = LABEL_TITLES if requested is None else (requested.lower(),)
        titled = [column for column in columns if self.title(column).lower() in titles]
        if any(self.cells(column) != self.cells(titled[0]) for column in titled[1:]):
            raise self.ambiguous_labels_error(titled)
        if titled:
            return titled[0]
        if requested is None:
            return None

        if columns and requested.lower() == "first":
            return columns[0]
        if columns and requested.lower() == "last":
            return columns[-1]
        raise HybridNetError(f"{self.table}: it has no column {requested!r}; check --label-column")

    def ambiguous_labels_error(self, columns: list[int]) -> AmbiguousColumns:
        """Return the error that asks the user which of these columns has the labels."""
        titles = {self.title(column).lower() for column in columns} - {""}
        if len(titles) == len(columns):
            advice = "give --label-column with the title of the right one"
        else:
            advice = "give each column a title of its own, and choose one with --label-column"
        message = f"{self.table}: the labels could be in {self.describe_choice(columns)}; {advice}"
        return AmbiguousColumns(message, self.header)

    def labels_in(self, column: int | None) -> Array:
        """Return a column's labels, or blanks for no column. A cell may hold one label at most."""
        cells = [""] * len(self.rows) if column is None else self.cells(column)
        labels = label_array(
            "" if NO_LABEL.fullmatch(cell) else _cell_value(cell) for cell in cells
        )
        classes = {label.casefold() for label in set(labels)} - {""}

        first_rows = dict(zip(labels[::-1], self.rows[::-1], strict=True))
        for label, row in first_rows.items():
            if label.startswith(("[{", '{"')) and "choices" not in label:
                raise HybridNetError(
                    f"{self.table}: line {row.line} has boxes or regions where a label should be; "
                    "label whole images, or check --label-column"
                )
            is_list = label.startswith(('["', "['", '{"choices"'))
            if is_list or _joins_classes(label, classes):
                raise self._several_labels_error(row, label)
        return labels

    def one_hot_labels(self, columns: list[int]) -> Array:
        """Return for each row the title of the column in which it has a 1."""
        labels = []
        for row in self.rows:
            titles = [
                self.header[column] for column in columns if row.cells[column].startswith("1")
            ]
            if len(titles) > 1:
                raise self._several_labels_error(row, " and ".join(titles))
            label = titles[0] if titles else ""
            labels.append("" if NO_LABEL.fullmatch(label) else label)
        return label_array(labels)

    def _several_labels_error(self, row: Row, labels: str) -> HybridNetError:
        return HybridNetError(
            f"{self.table}: line {row.line} has several labels, {labels}; keep one for each image, "
            "or give the combination a name of its own"
        )


def _joins_classes(label: str, classes: set[str]) -> bool:
    """Return whether a label lists several classes, as `cat|dog` does."""
    if is_number(label):
        return False
    label = label.casefold()
    for parts in LABEL_SEPARATOR.split(label), label.split():
        if len(set(parts)) > 1 and classes.issuperset(parts):
            return True
    # These two separators are so rare in a name that one class before them is evidence enough.
    leading_parts = re.findall("([^|;]+)[|;]", label)
    return any(part in classes for part in leading_parts)


class _ImageEvidence(NamedTuple):
    """The signs that a column names the images, in the order in which they count.

    Row numbers and labels can match files that are named by numbers, so mere matches come late.
    """

    has_suffixes: bool
    is_exact_key: bool
    exact_count: int  # of the distinct cells that are an image's name exactly
    is_key: bool  # Every cell is different, and they are not row numbers.
    match_count: int  # of the distinct cells that name an image in any way
    is_row_number: bool  # The title is that of an index, and no cell has an image's suffix.


def find_image_column(
    table: Table, rows: list[Row], names_image: CellTest, is_exact: CellTest = bool
) -> tuple[Sheet, int]:
    """Return the rows divided from any header, and the column that names the images.

    `names_image` tells whether a cell may name an image, and `is_exact` whether it does exactly.
    If several columns could serve and they name different images, then a title such as `file`
    must single one out, or the table is refused.
    """
    columns = range(len(rows[0].cells))
    evidence = [_image_evidence(rows, column, names_image, is_exact) for column in columns]
    if not any(signs.match_count for signs in evidence):
        raise UnrelatedTable(f"{table}: none of its columns names the images")

    best = max(columns, key=lambda column: evidence[column])
    sheet = _split_off_header(table, rows, best, names_image)
    candidates = [column for column in columns if _rivals(evidence[column], evidence[best])]
    titled = [column for column in candidates if _is_image_title(sheet.title(column))]
    candidates = titled or candidates or [best]

    image_column = max(candidates, key=lambda column: evidence[column])
    for column in candidates:
        if not _name_same_images(sheet.cells(column), sheet.cells(image_column)):
            choice = sheet.describe_choice(sorted([image_column, column]))
            raise AmbiguousColumns(
                f"{table}: the images could be named in {choice}; delete the wrong one, or title "
                "the right one 'file' and the other 'other'",
                sheet.header,
            )
    return sheet, image_column


def _rivals(evidence: _ImageEvidence, best: _ImageEvidence) -> bool:
    """Return whether a column names the images about as well as the best column does."""
    if evidence.is_row_number or evidence.has_suffixes != best.has_suffixes:
        return False
    if best.exact_count:
        return evidence.exact_count >= MIN_RIVAL_FRACTION * best.exact_count
    return evidence.match_count >= MIN_RIVAL_FRACTION * best.match_count


def _name_same_images(cells: list[str], other_cells: list[str]) -> bool:
    """Return whether each row has the same path twice, or a path and a tail of it."""
    for pair in zip(cells, other_cells, strict=True):
        shorter, longer = sorted(pair, key=len)
        if shorter != longer and not longer.endswith((f"/{shorter}", f"\\{shorter}")):
            return False
    return True


def _image_evidence(
    rows: list[Row], column: int, names_image: CellTest, is_exact: CellTest
) -> _ImageEvidence:
    cells = {row.cells[column] for row in rows}
    matches = [cell for cell in cells if names_image(cell)]
    exact_matches = [cell for cell in matches if is_exact(cell)]

    has_suffixes = any(map(is_image, cells))
    title = rows[0].cells[column].lower()
    is_row_number = title in INDEX_TITLES and title != "id" and not has_suffixes
    is_key = bool(matches) and len(cells) == len(rows) and not is_row_number
    return _ImageEvidence(
        has_suffixes=has_suffixes,
        is_exact_key=is_key and bool(exact_matches),
        exact_count=len(exact_matches),
        is_key=is_key,
        match_count=len(matches),
        is_row_number=is_row_number,
    )


def _split_off_header(
    table: Table, rows: list[Row], image_column: int, names_image: CellTest
) -> Sheet:
    """Divide a table into its header, which takes up to two rows, and the rest."""
    first_cell = rows[0].cells[image_column]
    if names_image(first_cell) or first_cell.isdigit():
        return Sheet(table, [], rows)

    header = rows[0].cells
    header_rows = [header]
    if _has_second_header_row(rows, image_column, names_image):
        header_rows.append(rows[1].cells)
        header = _merge_header_rows(upper=rows[0].cells, lower=rows[1].cells)
    # Tables that were joined repeat their header.
    return Sheet(table, header, [row for row in rows if row.cells not in header_rows])


def _has_second_header_row(rows: list[Row], image_column: int, names_image: CellTest) -> bool:
    """Return whether the second row names no image, and shares no cell with the rows below."""
    if len(rows) <= 2:
        return False
    image_cell = rows[1].cells[image_column]
    if names_image(image_cell) or re.search("[0-9]", image_cell):
        return False
    titles = set(rows[1].cells) - {""}
    return all(titles.isdisjoint(row.cells) for row in rows[2:])


def _merge_header_rows(upper: list[str], lower: list[str]) -> list[str]:
    """Return the row with more customary titles, with its blanks filled from the other.

    The other row may hold headings or units.
    """
    if _count_customary_titles(upper) > _count_customary_titles(lower):
        return [title or fallback for title, fallback in zip(upper, lower, strict=True)]
    return [title or fallback for title, fallback in zip(lower, upper, strict=True)]


def _count_customary_titles(titles: list[str]) -> int:
    customary_words = IMAGE_TITLE_WORDS | {"name", "id"}
    return sum(
        1
        for title in titles
        if title.lower() in LABEL_TITLES or customary_words.intersection(words_in(title))
    )


def _is_image_title(title: str) -> bool:
    """Return whether a title says that its column names images, and not their masks."""
    words = words_in(title)
    is_of_masks = any(MASK_WORD.fullmatch(word) for word in words)
    return not is_of_masks and any(word in IMAGE_TITLE_WORDS for word in words)


def read_columns(
    sheet: Sheet, image_column: int, settings: SourceSettings, named_only: bool
) -> tuple[Array, Columns]:
    """Return each row's label, and the other columns that have titles.

    With `named_only`, a column is taken for the labels only if its title says so.
    """
    width = len(sheet.header or sheet.rows[0].cells)
    columns = [column for column in range(width) if column != image_column]
    split_column, splits = _find_split_column(sheet, columns)

    label_columns = _find_label_columns(sheet, columns, split_column, settings, named_only)
    if len(label_columns) > 1:
        labels = sheet.one_hot_labels(label_columns)
    else:
        labels = sheet.labels_in(label_columns[0] if label_columns else None)
    if split_column in label_columns:
        splits = None

    cells_by_title = {
        sheet.title(column): sheet.cells(column)
        for column in columns
        if sheet.title(column) and column != split_column and column not in label_columns
    }
    return labels, make_columns(cells_by_title, splits)


def _find_split_column(sheet: Sheet, columns: list[int]) -> tuple[int | None, list[str] | None]:
    """Return the first column that names splits and each row's split, or None for both."""
    for column in columns:
        splits = splits_in(sheet.title(column), sheet.cells(column))
        if splits:
            return column, splits
    return None, None


def _find_label_columns(
    sheet: Sheet,
    columns: list[int],
    split_column: int | None,
    settings: SourceSettings,
    named_only: bool,
) -> list[int]:
    """Return the column of the labels, or several columns if they are one-hot, or none."""
    if settings.label_column is not None:
        label_column = sheet.label_column(columns, settings.label_column)
        return [] if label_column is None else [label_column]

    # A column `y` may be a coordinate, so its title alone does not always make it the labels.
    doubts_y = named_only or any(sheet.title(column).lower() == "x" for column in columns)
    eligible = [column for column in columns if not doubts_y or sheet.title(column).lower() != "y"]
    label_column = sheet.label_column(eligible, requested=None)
    if label_column is not None:
        return [label_column]
    if not sheet.header and sheet.table.path.endswith("val_annotations.txt"):
        return columns[:1]  # In Tiny ImageNet, a bounding box follows the label.

    other_columns = [column for column in columns if column != split_column]
    candidates = _possible_label_columns(sheet, other_columns, settings)
    if _are_one_hot(sheet, candidates):
        is_roboflow_export = sheet.table.path.endswith("_classes.csv")
        return candidates if is_roboflow_export or not named_only else []
    if named_only:
        return []
    if len(candidates) > 1:
        raise sheet.ambiguous_labels_error(candidates)
    return candidates


def _possible_label_columns(
    sheet: Sheet, columns: list[int], settings: SourceSettings
) -> list[int]:
    """Return the columns that are not an index, nor clearly a group."""
    if sheet.header:
        other_titles = (*INDEX_TITLES, (settings.groups or "").lower())
        columns = [column for column in columns if sheet.title(column).lower() not in other_titles]
    if all(is_group_name(sheet.title(column)) for column in columns):
        return columns

    # A title such as `plant` may mean the class, if no other column has fewer distinct values.
    value_counts = {column: len(set(sheet.cells(column))) for column in columns}
    fewest = min(value_counts.values())
    return [
        column
        for column in columns
        if not is_group_name(sheet.title(column)) or value_counts[column] == fewest
    ]


def _are_one_hot(sheet: Sheet, columns: list[int]) -> bool:
    if len(columns) < 2 or not sheet.header:
        return False
    return all(ONE_HOT_CELLS.issuperset(sheet.cells(column)) for column in columns)


def make_columns(cells_by_title: dict[str, list[str]], splits: list[str] | None) -> Columns:
    """Return the columns that may give groups, with the column of splits if there is one."""
    columns = Columns()
    for title, cells in cells_by_title.items():
        columns.written[title] = partial(np.array, cells, object)
        if title != SPLIT_COLUMN:
            columns.parsed[title] = partial(_group_names, cells)
    if splits is not None:
        columns.parsed[SPLIT_COLUMN] = partial(label_array, splits)
    return columns


def splits_in(title: str, cells: list[str]) -> list[str] | None:
    """Return each row's split, if a column's title or most of its cells say that it has splits."""
    values = {cell.lower() for cell in cells}
    flagged_split = split_named(title)
    if flagged_split and values <= {"0", "1", "true", "false"}:  # a column such as `is_test`
        other_split = "test" if flagged_split == "train" else "train"
        return [flagged_split if cell.lower() in ("1", "true") else other_split for cell in cells]
    if len(values) > MAX_SPLIT_VALUES or any(map(is_image, values)):
        return None

    has_split_title = title.lower() in SPLIT_TITLES
    if has_split_title and values <= SPLIT_CODES.keys() and values != {"0", "1"}:
        split_of = {cell: SPLIT_CODES[cell.lower()] for cell in set(cells)}
    else:
        split_of = {cell: split_named(cell) or "" for cell in set(cells)}
    named_splits = set(split_of.values()) - {""}

    if has_split_title and named_splits:
        if "train" not in named_splits:  # Only the held-out rows are marked.
            split_of[""] = "train"
        return [split_of[cell] for cell in cells]

    splits = [split_of[cell] for cell in cells]
    are_mostly_named = splits.count("") < len(splits) / 2
    has_train_and_another = "train" in named_splits and len(named_splits) > 1
    if (are_mostly_named and has_train_and_another) or values == {"unassigned"}:
        return splits
    return None


def _group_names(cells: list[str]) -> Array:
    """Return each row's group.

    If at least half the cells are blank, the first is not, and no name is repeated, then each name
    is filled down into the blank rows beneath it.
    """
    names = unify_spelling(label_array(map(_cell_value, cells)))
    filled_rows = np.flatnonzero(np.array(cells, object) != "")
    are_written_once = len(set(names[filled_rows])) == len(filled_rows)
    are_sparse = 1 < len(filled_rows) <= len(cells) / 2
    if are_written_once and are_sparse and filled_rows[0] == 0:
        run_lengths = np.diff(filled_rows, append=len(cells))
        return names[filled_rows].repeat(run_lengths)
    return names


def _cell_value(cell: str) -> str | float:
    """Return what a cell means: `3.0` and `3.00e+00` are the number 3, but `007` stays text."""
    if MISSING_VALUE.fullmatch(cell):
        return ""
    if cell.startswith("'"):  # As in a spreadsheet, an apostrophe says that the rest is text.
        text = cell[1:]
        if MISSING_VALUE.fullmatch(text) or ("." in text and is_number(text)):
            return text
    if "." in cell and "," not in cell and is_number(cell) and float(cell).is_integer():
        return float(cell)
    return from_cell(cell).replace("\xa0", " ")  # A no-break space looks like any other.
