"""The labelling page saves a table of all the images, and shows some of its rows as cards.

This is apart from `page`, so that cards can be made without importing matplotlib.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.naming import LABEL_TITLES
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN

FILE_NAME = "labels.csv"  # under which labeller.js saves the table


class Card(NamedTuple):
    """An image on the page. labeller.js reads these fields by their names."""

    row: int  # of the table, which is also the index of the image
    remark: str
    guess: str = ""
    twin: int | None = None  # the row of a near-duplicate, which is shown beside it
    earlier: bool = False  # whether it was labelled before this round


@dataclass(frozen=True)
class SavedTable:
    """The table that the page saves, as it is before the user changes any label."""

    columns: dict[str, list[str]]  # by title: the path, the label and the user's other columns
    group_column: str  # the title under which the groups are, if there are any
    arguments: list[str]  # with which a command reads the images through this table

    @classmethod
    def of(cls, images: Dataset, splits: Mapping[str, Dataset]) -> Self:
        """Make the table of these images. `splits` has them first, and then their other splits."""
        group_column = "group"
        if len(images.grouped_by) == 1 and images.grouped_by[0] in images.columns.written:
            group_column = images.grouped_by[0]
        tables = [
            _columns_of_split(images, name, split, group_column) for name, split in splits.items()
        ]
        columns = _concatenate(tables)

        if all(source.has_file_names for source in images.sources) and not images.channel_files:
            # The table may be saved in any folder, so its paths must be absolute.
            columns["path"] = [os.path.abspath(path) for path in columns["path"]]
            arguments = [FILE_NAME]
        else:
            arguments = [images.name, "--labels", FILE_NAME]
        if images.groups is not None:
            arguments += ["--groups", group_column]
        if any(title.lower() in LABEL_TITLES for title in columns if title != "label"):
            # One of the user's own columns could pass for that of the labels.
            arguments += ["--label-column", "label"]
        return cls(columns, group_column, arguments)

    def __len__(self) -> int:
        return len(self.columns["path"])


def _columns_of_split(
    images: Dataset, split_name: str, split: Dataset, group_column: str
) -> dict[str, Any]:
    """Return one split's columns. A column of the user's is renamed if we need its title."""
    columns: dict[str, Any] = {"path": split.ids(), "label": split.labels}
    has_other_groups = images.grouped_by not in ((), (group_column,))
    for title, read_cells in split.columns.written.items():
        is_reserved = title.lower() in ("path", "label", SPLIT_COLUMN)
        if is_reserved or (title == group_column and has_other_groups):
            title = f"old {title}"
        columns[title] = [from_cell(cell) for cell in read_cells()]

    if split.groups is not None:
        columns[group_column] = split.groups
    if images.splits:
        columns[SPLIT_COLUMN] = [split_name] * len(split)
    return columns


def _concatenate(tables: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Put tables one below another. Where one lacks a column, its cells are blank."""
    columns: dict[str, list[str]] = {title: [] for table in tables for title in table}
    for table in tables:
        blanks = [""] * len(table["path"])
        for title, cells in columns.items():
            cells.extend(table.get(title, blanks))
    return columns
