"""Manifests, --labels and every tool's export are all read into the one type defined here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hybridnet_cli.data.groups import Columns, join_columns
from hybridnet_cli.data.naming import LABEL_TITLES, is_image, split_named
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN, Sheet, find_image_column, read_columns
from hybridnet_cli.data.tables.matching import ImageNames, UnrelatedTable
from hybridnet_cli.data.tables.rows import Table, read_rows
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.sources import SourceSettings


@dataclass(frozen=True)
class LabelTable:
    """A table in which each row names an image, and gives it a label and further columns."""

    name: str
    lines: Array  # each row's line in the file, for messages
    images: Array  # the cells that name the images
    labels: Array
    columns: Columns

    @classmethod
    def read(
        cls, table: Table, ids: Sequence[str], settings: SourceSettings, named_only: bool = False
    ) -> Self:
        """Read a table about the images with these ids.

        A table of a single column lists their labels in order. With `named_only`, a column is
        taken for the labels only if its title says so.
        """
        rows = list(read_rows(table))
        if rows and len(rows[0].cells) > 1:
            image_names = ImageNames(ids)

            def names_image(cell: str) -> bool:
                return is_image(cell) or bool(image_names.find(cell))

            sheet, image_column = find_image_column(
                table, rows, names_image, is_exact=image_names.find_exact
            )
            return cls.from_sheet(sheet, image_column, settings, named_only)

        if named_only:
            raise UnrelatedTable(f"{table}: none of its columns names the images")
        has_header = len(rows) > len(ids) and rows[0].cells[0].lower() in LABEL_TITLES
        if has_header:
            rows = rows[1:]
        return cls.in_order(str(table), Sheet(table, [], rows).labels_in(0), ids)

    @classmethod
    def in_order(cls, name: str, labels: Array, ids: Sequence[str]) -> Self:
        """Make a table of one label for each of the images, in their order."""
        if len(labels) != len(ids):
            raise HybridNetError(f"{name}: it has {len(labels):,} labels for {len(ids):,} images")
        lines = np.arange(len(ids)) + 1
        return cls(name, lines, np.array(ids, object), labels, Columns())

    @classmethod
    def from_sheet(
        cls, sheet: Sheet, image_column: int, settings: SourceSettings, named_only: bool = False
    ) -> Self:
        """Make a table from a sheet whose column of images is known."""
        lines = np.array([row.line for row in sheet.rows])
        images = np.array(sheet.cells(image_column), object)
        labels, columns = read_columns(sheet, image_column, settings, named_only)
        return cls(sheet.table.path, lines, images, labels, columns)

    @property
    def splits(self) -> list[str]:
        """Each row's split, or an empty list if no column names them."""
        if SPLIT_COLUMN not in self.columns.parsed:
            return []
        return list(self.columns.parsed[SPLIT_COLUMN]())

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Array) -> Self:
        """Return a table of these rows. The number −1 gives a blank row."""
        padded_columns = join_columns(len(self) + 1, [(slice(len(self)), self.columns)])
        return replace(
            self,
            lines=np.append(self.lines, 0)[rows],
            images=np.append(self.images, "")[rows],
            labels=np.append(self.labels, "")[rows],
            columns=padded_columns[rows],
        )

    def rows_for(self, ids: Sequence[str]) -> Array:
        """Return for each image the row that names it, or −1."""
        if self.images.tolist() == list(ids) and len(set(ids)) == len(ids):
            return np.arange(len(ids))

        # An image that one row names exactly cannot also be another row's loose match.
        image_names = ImageNames(ids)
        exactly_named: set[int] = set()
        for cell in self.images:
            exactly_named.update(image_names.find_exact(cell))

        rows = np.full(len(ids), -1)
        splits = self.splits
        for row, cell in enumerate(self.images):
            matches = image_names.find_exact(cell)
            if not matches:
                matches = [index for index in image_names.find(cell) if index not in exactly_named]
            if len(matches) > 1 and splits:
                in_split = [index for index in matches if _is_in_split(ids[index], splits[row])]
                matches = in_split or matches
            if len(matches) > 1:
                raise HybridNetError(
                    f"{self.name}: line {self.lines[row]}: {cell} could be {ids[matches[0]]} or "
                    f"{ids[matches[1]]}; give more of its path"
                )
            if matches:
                [index] = matches
                rows[index] = self.row_to_keep(rows[index], row)
        return rows

    def row_to_keep(self, earlier: int, later: int) -> int:
        """Choose between two rows about one image, and refuse them if their labels differ.

        `earlier` is −1 if there is no earlier row.
        """
        if earlier < 0 or not self.labels[earlier]:
            return later
        if self.labels[later].casefold() not in ("", self.labels[earlier].casefold()):
            raise HybridNetError(
                f"{self.name}: line {self.lines[later]} gives {self.images[later]} a second label, "
                f"{self.labels[later]!r}, after {self.labels[earlier]!r} in line "
                f"{self.lines[earlier]}; keep only the right one"
            )
        return earlier

    def unmatched_rows(self, ids: Sequence[str]) -> Self:
        """Return a table of the rows that name none of these images."""
        image_names = ImageNames(ids)
        is_unmatched = [not image_names.find(cell) for cell in self.images]
        return self[np.flatnonzero(is_unmatched)]


def _is_in_split(path: str, split: str) -> bool:
    return any(split_named(part) == split for part in path.split("/"))
