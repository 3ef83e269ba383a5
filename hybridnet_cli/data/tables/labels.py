"""Manifests, --labels and every tool's export are all read into the one type defined here."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from hybridnet_cli.data.groups import Columns, concatenate_columns, join_columns
from hybridnet_cli.data.naming import LABEL_TITLES, split_named
from hybridnet_cli.data.tables.app_format import path_key
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN, make_columns, read_columns
from hybridnet_cli.data.tables.image_column import find_image_column
from hybridnet_cli.data.tables.matching import ImageNames, are_channels_of_one_image
from hybridnet_cli.data.tables.rows import Table, read_rows
from hybridnet_cli.data.tables.sheets import Sheet
from hybridnet_cli.data.tables.tags import as_tag_list, split_tags
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.settings.tasks import TAGS

# Under this key, `Columns.about_labels` says in which table and line each label is written.
ORIGIN = "origin"


@dataclass(frozen=True)
class LabelTable:
    """A table in which each row names an image, and gives it a label and further columns."""

    name: str
    lines: Array  # each row's line in the file, for messages
    images: Array  # the cells that name the images
    labels: Array
    columns: Columns
    has_label_column: bool = True
    is_from_app: bool = False  # If so, its paths are exact, and relative to the images' folder.

    @classmethod
    def read(cls, table: Table, image_names: ImageNames, settings: SourceSettings) -> Self:
        """Read a table that the user gave for some images, or its sheets if those are splits."""
        parts = table.parts()
        tables = [cls._read_part(part, image_names, settings) for part in parts]
        return cls.of_sheets(table.path, parts, tables)

    @classmethod
    def _read_part(cls, table: Table, image_names: ImageNames, settings: SourceSettings) -> Self:
        """Read one sheet. If it has a single column, that lists the images' labels in order."""
        rows = list(read_rows(table))
        if rows and len(rows[0].cells) > 1:
            by_image = None
            if not any(map(image_names.may_name_image, rows[-1].cells)):
                by_image = image_names.groups.sheet_of_images(table, rows)
            if by_image:
                return cls.from_sheet(by_image, 0, settings)
            sheet, image_column = find_image_column(
                table, rows, image_names.may_name_image, is_exact=image_names.find_exact
            )
            return cls.from_sheet(sheet, image_column, settings)

        table.note_encoding()
        has_header = len(rows) > len(image_names.ids) and rows[0].cells[0].lower() in LABEL_TITLES
        if has_header:
            rows = rows[1:]
        return cls.in_order(
            str(table), Sheet(table, [], rows).labels_in(0, settings.task), image_names.ids
        )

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
        """Make a table from a sheet whose column of images is known.

        With `named_only`, a column is taken for the labels only if its title says so.
        """
        sheet.table.note_encoding()
        lines = np.array([row.line for row in sheet.rows])
        images = np.array(sheet.cells(image_column), object)
        labels, columns = read_columns(sheet, image_column, settings, named_only)
        if labels is not None:
            columns.about_labels[ORIGIN] = partial(_origins, str(sheet.table), lines)
            if settings.task == TAGS:
                labels = _with_rows_joined(images, labels)
        return cls(
            str(sheet.table),
            lines,
            images,
            np.full(len(lines), "", object) if labels is None else labels,
            columns,
            has_label_column=labels is not None,
            is_from_app=sheet.is_from_app,
        )

    @classmethod
    def of_sheets(cls, name: str, sheets: Sequence[Table], tables: Sequence[Self]) -> Self:
        """Join the tables that were read from a workbook's sheets, each of which is a split."""
        if len(tables) == 1:
            return tables[0]
        pairs = zip(sheets, tables, strict=True)
        return cls.join(name, [table.in_split(sheet.split) for sheet, table in pairs])

    @classmethod
    def join(cls, name: str, tables: Sequence[Self]) -> Self:
        """Put tables one below another."""
        return cls(
            name,
            np.concatenate([table.lines for table in tables]),
            np.concatenate([table.images for table in tables]),
            np.concatenate([table.labels for table in tables]),
            concatenate_columns([(len(table), table.columns) for table in tables]),
            any(table.has_label_column for table in tables),
        )

    def in_split(self, split: str) -> Self:
        """Return this table with all its rows in one split, unless a column gives their splits."""
        if not split or self.has_splits:
            return self
        return replace(self, columns=self.columns | make_columns({}, [split] * len(self)))

    @property
    def has_splits(self) -> bool:
        """Whether a column names the rows' splits."""
        return SPLIT_COLUMN in self.columns.parsed

    @property
    def splits(self) -> list[str]:
        """Each row's split, which is the empty string if no column names them."""
        if not self.has_splits:
            return [""] * len(self)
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

    def rows_for(self, image_names: ImageNames) -> Array:
        """Return for each image the row that names it, or −1."""
        ids = image_names.ids
        if self.images.tolist() == list(ids) and len(set(ids)) == len(ids):
            return np.arange(len(ids))

        # An image that one row names exactly cannot also be another row's loose match.
        exactly_named: set[int] = set()
        for cell in self.images:
            exactly_named.update(image_names.find_exact(cell))

        rows = np.full(len(ids), -1)
        splits = self.splits
        for row, cell in enumerate(self.images):
            matches = image_names.find_exact(cell)
            if not matches:
                matches = [index for index in image_names.find(cell) if index not in exactly_named]
            if not matches:  # The rows of an image's channels must agree.
                matches = image_names.find_by_channel(cell)
            if matches:
                index = self.only_match(row, splits[row], matches, ids)
                rows[index] = self.row_to_keep(rows[index], row)
        return rows

    def rows_below(self, folder: str, ids: Sequence[str]) -> Array:
        """Return for each image the row that has exactly its path from this folder, or −1."""
        row_of: dict[str, int] = {}
        for row, cell in enumerate(self.images):
            key = path_key(os.path.join(folder, cell))
            row_of[key] = self.row_to_keep(row_of.get(key, -1), row)
        return np.array([row_of.get(path_key(image_id), -1) for image_id in ids], int)

    def only_match(self, row: int, split: str, matches: list[int], ids: Sequence[str]) -> int:
        """Return the one image that a row means. Of several, only one may be in its split."""
        if len(matches) > 1 and split:
            matches = [index for index in matches if _is_in_split(ids[index], split)] or matches
        if len(matches) > 1:
            raise HybridNetError(
                f"{self.name}: line {self.lines[row]}: {self.images[row]} could be "
                f"{ids[matches[0]]} or {ids[matches[1]]}; give more of its path"
            )
        return matches[0]

    def row_to_keep(self, earlier: int, later: int) -> int:
        """Choose between two rows about one image, and refuse them if their labels differ.

        `earlier` is −1 if there is no earlier row.
        """
        if earlier < 0 or not self.labels[earlier]:
            return later
        if self.labels[later].casefold() not in ("", self.labels[earlier].casefold()):
            advice = "keep only the right one"
            if are_channels_of_one_image(self.images[earlier], self.images[later]):
                advice += ", or give --no-join-channels if these files are not one image's channels"
            else:
                advice += ", or give --task tags if an image can have several"
            raise HybridNetError(
                f"{self.name}: line {self.lines[later]} gives {self.images[later]} a second label, "
                f"{self.labels[later]!r}, after {self.labels[earlier]!r} in line "
                f"{self.lines[earlier]}; {advice}"
            )
        return earlier

    def unmatched_rows(self, image_names: ImageNames) -> Self:
        """Return a table of the rows that name none of these images."""
        is_unmatched = [not image_names.find(cell) for cell in self.images]
        return self[np.flatnonzero(is_unmatched)]

    def note_stray_rows(self, stray: Self) -> None:
        """Tell the user about these rows of the table, which name no image."""
        if len(stray):
            note(
                f"{self.name}: {len(stray):,} of its {len(self):,} rows name none of the images, "
                f"such as {stray.images[0]!r}; if they should, check their names and the folder"
            )


def _origins(table: str, lines: Array) -> Array:
    return np.array([f"{table}: line {line}" for line in lines], object)


def _with_rows_joined(images: Array, labels: Array) -> Array:
    """Give each row the tags of all the rows that name its image."""
    labels_by_image = defaultdict(list)
    for image, label in zip(images, labels, strict=True):
        if label:
            labels_by_image[image].append(label)
    if all(len(set(listed)) == 1 for listed in labels_by_image.values()):
        return labels
    joined = {
        image: as_tag_list(split_tags(";".join(listed)))
        for image, listed in labels_by_image.items()
    }
    return np.array([joined.get(image, "") for image in images], object)


def _is_in_split(path: str, split: str) -> bool:
    return any(split_named(part) == split for part in path.split("/"))
