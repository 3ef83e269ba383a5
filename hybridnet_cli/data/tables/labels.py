"""The table of labels: the one type that manifests, --labels and every export are read into."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hybridnet_cli.data.groups import Columns, placed_columns
from hybridnet_cli.data.naming import LABEL_NAMES, is_image, split_named
from hybridnet_cli.data.tables.columns import SPLIT, Sheet, find_image_column, read_columns
from hybridnet_cli.data.tables.matching import ImageNames, NamesNoImages
from hybridnet_cli.data.tables.rows import Table, read_rows
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.sources import SourceSettings


@dataclass(frozen=True)
class LabelTable:
    """Each row names an image, and gives it a label and further columns."""

    name: str
    lines: Array  # of the file, for messages
    images: Array  # as the cells name them
    labels: Array
    columns: Columns

    @classmethod
    def read(
        cls, table: Table, ids: Sequence[str], settings: SourceSettings, named_only: bool = False
    ) -> Self:
        """A table about these images. A single column lists their labels in order.

        With `named_only`, a column is taken for the labels only if its name says so.
        """
        rows = list(read_rows(table))
        if rows and len(rows[0].cells) > 1:
            names = ImageNames(ids)
            sheet, column = find_image_column(
                table, rows, lambda cell: is_image(cell) or names.find(cell), names.exactly
            )
            return cls.of_sheet(sheet, column, settings, named_only)
        if named_only:
            raise NamesNoImages(f"{table}: none of its columns names the images")
        headed = len(rows) > len(ids) and rows[0].cells[0].lower() in LABEL_NAMES
        return cls.in_order(str(table), Sheet(table, [], rows[headed:]).labels_in(0), ids)

    @classmethod
    def in_order(cls, name: str, labels: Array, ids: Sequence[str]) -> Self:
        if len(labels) != len(ids):
            raise HybridNetError(f"{name}: it has {len(labels):,} labels for {len(ids):,} images")
        return cls(name, np.arange(len(ids)) + 1, np.array(ids, object), labels, Columns())

    @classmethod
    def of_sheet(
        cls, sheet: Sheet, image_column: int, settings: SourceSettings, named_only: bool = False
    ) -> Self:
        lines, images = np.array([row.line for row in sheet.rows]), sheet.cells(image_column)
        labels, columns = read_columns(sheet, image_column, settings, named_only)
        return cls(sheet.table.path, lines, np.array(images, object), labels, columns)

    @property
    def splits(self) -> list[str]:
        """Each row's split. It is empty if no column names them."""
        return list(self.columns.tidied[SPLIT]()) if SPLIT in self.columns.tidied else []

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Array) -> Self:
        """These rows. Row −1 is blank."""
        lines = np.append(self.lines, 0)[rows]
        images, labels = np.append(self.images, "")[rows], np.append(self.labels, "")[rows]
        columns = placed_columns(len(self) + 1, [(slice(len(self)), self.columns)])[rows]
        return replace(self, lines=lines, images=images, labels=labels, columns=columns)

    def rows_for(self, ids: Sequence[str]) -> Array:
        """The row that names each image, or −1."""
        if self.images.tolist() == list(ids) and len(set(ids)) == len(ids):
            return np.arange(len(ids))
        names, rows = ImageNames(ids), np.full(len(ids), -1)
        exact = {place for cell in self.images for place in names.exactly(cell)}
        splits = self.splits
        for row, cell in enumerate(self.images):
            places = names.exactly(cell) or [p for p in names.find(cell) if p not in exact]
            if len(places) > 1 and splits:
                in_split = (p for p in places if splits[row] in map(split_named, ids[p].split("/")))
                places = list(in_split) or places
            if len(places) > 1:
                raise HybridNetError(
                    f"{self.name}: line {self.lines[row]}: {cell} could be {ids[places[0]]} or "
                    f"{ids[places[1]]}; give more of its path"
                )
            for place in places:
                rows[place] = self.agreeing(rows[place], row)
        return rows

    def agreeing(self, earlier: int, row: int) -> int:
        """Of two rows about one image, the one to keep. `earlier` may be −1."""
        if earlier < 0 or not self.labels[earlier]:
            return row
        if self.labels[row].casefold() not in ("", self.labels[earlier].casefold()):
            raise HybridNetError(
                f"{self.name}: line {self.lines[row]} gives {self.images[row]} a second label, "
                f"{self.labels[row]!r}, after {self.labels[earlier]!r} in line "
                f"{self.lines[earlier]}"
            )
        return earlier

    def naming_none_of(self, ids: Sequence[str]) -> Self:
        """The rows that are about other images than these."""
        names = ImageNames(ids)
        return self[np.flatnonzero([not names.find(cell) for cell in self.images])]
