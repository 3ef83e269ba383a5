"""A sheet is a table's content, divided into its header and its rows."""

import json
import re
from ast import literal_eval
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.naming import LABEL_TITLES, NO_LABEL
from hybridnet_cli.data.tables.app_format import is_app_header
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.exports import regions_error
from hybridnet_cli.data.tables.names import label_array
from hybridnet_cli.data.tables.rows import Row, Table, is_number
from hybridnet_cli.data.tables.tags import as_tag_list
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.tasks import TAGS

# Spreadsheets and programs write these where a value is missing.
MISSING_VALUE = re.compile(r"NA|N/A|n/a|NaN|nan|NULL|null|<NA>|\?|#[A-Z][A-Z/0_]+[!?]|#N/A|#NV")
DOUBTFUL_SEPARATOR = re.compile(r"\s*[,+&/\n]\s*")
LIST_STARTS = '["', "['", "[]", '{"choices"'
# A column for a single tag or class has such cells, in lower case.
MARKED = {"1", "1.0", "true", "yes", "y", "x"}
UNMARKED = {"0", "0.0", "false", "no", "n", ""}


class Sheet(NamedTuple):
    """A table's content, divided into its header and its rows. The header may be empty."""

    table: Table
    header: list[str]
    rows: list[Row]

    @property
    def is_from_app(self) -> bool:
        """Whether `hybridnet label` wrote this table."""
        return is_app_header(self.header)

    def cells_titled(self, title: str) -> Array:
        """Return the cells of the column with exactly this title."""
        return np.array(self.cells(self.header.index(title)), object)

    def cells(self, column: int) -> list[str]:
        """Return the cells of one column, without its title."""
        return [row.cells[column] for row in self.rows]

    def columns_except(self, excluded: int) -> list[int]:
        """Return the index of every column but one."""
        width = len(self.header or self.rows[0].cells)
        return [column for column in range(width) if column != excluded]

    def title(self, column: int) -> str:
        """Return a column's title, which is empty if the table has no header."""
        return self.header[column] if self.header else ""

    def name(self, column: int) -> str:
        """Return a column's title or, if the table has no header, a name such as `column 2`."""
        return self.title(column) if self.header else f"column {column + 1}"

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
        titled = [column for column in columns if self.name(column).lower() in titles]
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
        raise missing_column_error(str(self.table), requested, list(map(self.name, columns)))

    def ambiguous_labels_error(self, columns: list[int]) -> HybridNetError:
        """Return the error that asks the user which of these columns has the labels."""
        titles = {self.name(column).lower() for column in columns} - {""}
        if len(titles) == len(columns):
            advice = "give --label-column with the title of the right one"
        else:
            advice = "give each column a title of its own, and choose one with --label-column"
        choice = self.describe_choice(columns)
        return HybridNetError(f"{self.table}: the labels could be in {choice}; {advice}")

    def labels_in(self, column: int, task: str | None = None) -> Array:
        """Return a column's labels. A list in a cell gives tags."""
        cells = self.cells(column)
        labels = label_array("" if NO_LABEL.fullmatch(cell) else cell_value(cell) for cell in cells)
        if self.is_from_app:  # Each label was typed as the name of one class.
            return labels

        classes = {label.casefold() for label in set(labels)} - {""}
        first_rows = dict(zip(labels[::-1], self.rows[::-1], strict=True))
        spellings = {}
        for label, row in first_rows.items():
            if label.startswith(("[{", '{"')) and "choices" not in label:
                raise regions_error(f"{self.table}: line {row.line}")
            if label.startswith(LIST_STARTS):
                spellings[label] = as_tag_list(self._items_of(label, row))
            elif not task and _may_join_classes(label, classes):
                raise HybridNetError(
                    f"{self.table}: line {row.line} may have several labels, {label}; if it has, "
                    "give --task tags, and if that is the name of one class, give --task classes"
                )
        return label_array(spellings.get(label, label) for label in labels)

    def _items_of(self, cell: str, row: Row) -> list[str]:
        """Read a list as JSON or Python write it, or the choices of Label Studio."""
        try:
            items = json.loads(cell) if '"' in cell[:2] else literal_eval(cell)
            return [str(item) for item in (items["choices"] if isinstance(items, dict) else items)]
        except (ValueError, SyntaxError, TypeError):
            raise HybridNetError(
                f"{self.table}: line {row.line} has a list that cannot be read, {cell}; separate "
                "its tags with ;"
            ) from None

    def one_hot_labels(self, columns: list[int], task: str | None) -> Array:
        """Return for each row the titles of the columns that it marks.

        They are tags if that is the task, or if any row marks several.
        """
        cells = np.array([self.cells(column) for column in columns], object).T
        is_marked = np.isin(np.char.lower(cells.astype(str)), list(MARKED))
        titles = np.array([self.header[column] for column in columns], object)
        marked = [
            [title for title in titles[row] if not NO_LABEL.fullmatch(title)] for row in is_marked
        ]
        if task != TAGS and max(map(len, marked)) <= 1:
            return label_array(titles[0] if titles else "" for titles in marked)

        # Where a missing tag is written as 0, a blank means that nobody has looked for it.
        is_blank = cells == ""
        writes_zeros = (~is_marked & ~is_blank).any(axis=0)
        is_unlabelled = is_blank[:, writes_zeros].any(axis=1)
        # Otherwise a blank row has no tag, unless it is among the last, where the work has stopped.
        is_unlabelled |= np.logical_and.accumulate(is_blank.all(axis=1)[::-1])[::-1]
        pairs = zip(marked, is_unlabelled, strict=True)
        return label_array("" if is_blank else as_tag_list(titles) for titles, is_blank in pairs)


def _may_join_classes(label: str, classes: set[str]) -> bool:
    """Return whether a label could list several of the classes, as `cat, dog` could."""
    parts = DOUBTFUL_SEPARATOR.split(label.casefold())
    return not is_number(label) and len(set(parts)) > 1 and classes.issuperset(parts)


def cell_value(cell: str) -> str | float:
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


def missing_column_error(table_name: str, title: str, choices: list[str]) -> HybridNetError:
    """Return the error for a --label-column that is none of the columns that could have labels."""
    cause = f"{table_name}: it has no column of labels called {title!r}"
    if not choices:
        return HybridNetError(f"{cause}; add one beside the names of the images")
    listed = some_of(list(map(repr, choices)), 10)
    return HybridNetError(f"{cause}; give --label-column one of these: {listed}")
