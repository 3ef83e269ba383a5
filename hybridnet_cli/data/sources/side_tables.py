"""This module takes labels, splits and groups from the tables that lie among a folder's images.

A table is used where its meaning is plain. Where it may hold labels or splits and its meaning is
not plain, the job stops and names it, unless the job needs no labels or has them from elsewhere.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.groups import join_columns, subdivides_classes
from hybridnet_cli.data.label_kinds import kind_of_labels
from hybridnet_cli.data.listing import FileOpener
from hybridnet_cli.data.naming import (
    INDEX_TITLES,
    are_identifiers,
    as_text,
    first_and_count,
    is_group_name,
    is_metadata_title,
    names_good_parts,
    words_in,
)
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.side_files import (
    LABEL_WORDS,
    SideFile,
    SideFiles,
    is_customary,
    is_from_app,
)
from hybridnet_cli.data.tables import app_format
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN, could_be_labels
from hybridnet_cli.data.tables.exports import HasRegions
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.numbers import are_mostly_numbers
from hybridnet_cli.data.tables.rows import Table, is_number
from hybridnet_cli.data.tables.sheets import missing_column_error
from hybridnet_cli.data.tables.sidecars import TEXT_TITLE
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.settings.tasks import NUMBERS, TAGS

HOW_TO_GO_ON = "To ignore this file, give --label-column none, or another table as --labels"
BOX_COORDINATES = 4


class _SideTable(NamedTuple):
    """What one table says about a folder's images."""

    file: SideFile
    indices: Array  # of the images that it names
    rows: LabelTable  # one for each of those images


class SideTables:
    """All that a folder's tables say about its images, whatever their split.

    `splits` has each image's split, by the tables or else by its folder, and `columns` the tables'
    other columns.
    """

    def __init__(
        self, paths: list[str], ids: list[str], splits: Array, opener: FileOpener, request: Request
    ) -> None:
        """`paths` are those of all the folder's files, and `splits` those that its folders give."""
        settings = request.settings
        self._ids = ids
        self._settings = settings
        self._has_split_folders = splits.any()
        self._wants_labels = request.wants_labels
        files = SideFiles(paths, ids, splits, opener, request)
        from_app = list(filter(is_from_app, files.tables))

        # The labelling app started from all the other labels, so its table takes their place.
        requested = "none" if settings.labels else settings.label_column
        self._follows_app = bool(from_app) and requested in (None, app_format.LABEL)
        self._label_column = "none" if self._follows_app else requested
        self._stops_at_errors = request.wants_labels and self._label_column != "none"

        self._tables: list[_SideTable] = []
        readers = [partial(files.read_sidecars, sidecars) for sidecars in files.sidecars]
        readers += [
            partial(files.read_table, table) for table in files.tables if table not in from_app
        ]
        for read in readers:
            with self._handling_errors():
                for side_file in read():
                    self._add(side_file)
        if settings.labels:  # That table has all the columns that are wanted.
            from_app = []
        for table in _current_app_tables(from_app):
            self._tables.append(self._match_app_table(files.read_app_table(table), requested))
        if files.unrelated:
            log.info(f"passed over {first_and_count(files.unrelated)}, as not about the images")

        try:
            self.splits = self._merged_splits(splits)
        except HybridNetError:
            if request.wants_labels:  # No flag makes it safe to train on a test image.
                raise
            self.splits = splits
        parts = [(table.indices, table.rows.columns) for table in self._tables]
        self.columns = join_columns(len(ids), parts)
        self.columns.parsed.pop(SPLIT_COLUMN, None)

    @contextmanager
    def _handling_errors(self) -> Iterator[None]:
        """Stop at an error in the block if the job needs the labels, and otherwise go on."""
        try:
            yield
        except HybridNetError as error:
            if self._stops_at_errors:
                raise HybridNetError(f"{error}. {HOW_TO_GO_ON}") from None
            if isinstance(error, HasRegions):
                return
            cause = str(error).partition("; ")[0]  # The advice is of no use here.
            tell = note if self._wants_labels and not self._settings.labels else log.info
            tell(f"{cause}, so this table is not used")

    # Reading.

    def _add(self, file: SideFile) -> None:
        """Add a table. If only its labels are unclear, its splits and groups still count."""
        try:
            table = self._read(file, self._label_column)
        except HybridNetError:
            self._tables.append(self._read(file, "none"))
            raise
        self._tables.append(table)

        if (
            _is_bare_list(file)
            and not table.rows.has_splits
            and len(table.indices) < len(file.indices)
        ):
            raise HybridNetError(
                f"{table.rows.name}: it lists {len(table.indices):,} of the {len(file.indices):,} "
                "images, and does not say what they are. If they are a split, name it train.txt or "
                "test.txt; if they are a class, give a table with a column `label` as --labels"
            )

    def _read(self, file: SideFile, label_column: str | None) -> _SideTable:
        settings = replace(self._settings, label_column=label_column)
        table = LabelTable.from_sheet(file.sheet, file.image_column, settings, named_only=True)
        table = table.in_split(file.split)
        rows = table.rows_for(file.image_names)
        is_named = rows >= 0
        if not is_named.any():
            raise HybridNetError(
                f"{table.name}: it has the names of these images, but paths such as "
                f"{table.images[0]} do not lead to them; correct its paths"
            )
        return _SideTable(file, file.indices[is_named], table[rows[is_named]])

    def _match_app_table(self, file: SideFile, label_column: str | None) -> _SideTable:
        """Match the rows of one of the app's tables with the images, by their exact paths."""
        settings = replace(self._settings, label_column=label_column)
        table = LabelTable.from_sheet(file.sheet, file.image_column, settings, named_only=True)
        rows = table.rows_below(os.path.dirname(as_text(file.sheet.table.path)), self._ids)
        if self._wants_labels:
            table.note_stray_rows(table[np.setdiff1d(np.flatnonzero(table.labels != ""), rows)])
        return _SideTable(file, np.flatnonzero(rows >= 0), table[rows[rows >= 0]])

    # Splits.

    def _merged_splits(self, folder_splits: Array) -> Array:
        """Return each image's split by the tables. An image in a test or val folder stays in it."""
        splits = self._listed_splits()
        if not self._has_split_folders:
            listed = set(splits) - {""}
            if listed == {"train"} and not splits.all():
                self._refuse_lone_training_list()
                return folder_splits  # The table labels some images, and the others have no label.
            if listed and "train" not in listed:
                splits[splits == ""] = "train"  # Only the held-out images are listed.
        is_held_out = np.isin(folder_splits, ("val", "test"))
        return np.where(is_held_out | (splits == ""), folder_splits, splits)

    def _refuse_lone_training_list(self) -> None:
        for table in self._tables:
            if table.rows.has_splits and _is_bare_list(table.file):
                raise HybridNetError(
                    f"{table.rows.name}: it lists only some of the images, and nothing says what "
                    "the others are for; list the test images in test.txt, or remove this file"
                )

    def _listed_splits(self) -> Array:
        """Return each image's split by the tables, of which no two may train and test on it."""
        splits = np.full(len(self._ids), "", object)
        listed_in = np.full(len(self._ids), "", object)
        # A list of the training and validation images together gives way to the list of either.
        for table in sorted(self._tables, key=_is_of_train_and_val):
            if not table.rows.has_splits:
                continue
            old = splits[table.indices]
            new = np.array(table.rows.splits, object)
            clashes = (old != "") & (new != "") & ((old == "train") != (new == "train"))
            if clashes.any() and not _is_of_train_and_val(table):
                index = table.indices[clashes.argmax()]
                raise HybridNetError(
                    f"{table.rows.name}: it puts {self._ids[index]} in the {new[clashes.argmax()]} "
                    f"split, and {listed_in[index]} puts it in the {splits[index]} split; keep "
                    "only the tables of one division"
                )
            is_new = (old == "") | (new == "test")
            splits[table.indices[is_new]] = new[is_new]
            listed_in[table.indices[is_new]] = table.rows.name
        return splits

    # Labels.

    def settle_labels(self, source: Source, indices: Array, folders: Array) -> bool:
        """Give the tables' labels to the source of these images, unless its folders' are to stay.

        `folders` has the label that each image's folder gives, in every split. Return whether a
        table settles the labels, so that the folders' levels need not.
        """
        if self._follows_app:
            self._follow_app(source, indices, folders)
            return True
        if self._label_column == "none":
            return False
        with self._handling_errors():
            tables = [table for table in self._tables if table.rows.labels.any()]
            if not tables:
                tables = self._with_untitled_labels(source, indices)
            labels = self._merged_labels(tables)
            if not labels[indices].any():
                return False
            named_kind = kind_of_labels(labels) if self._label_column else None
            are_no_classes = (self._settings.task or named_kind) in (NUMBERS, TAGS)
            if are_no_classes or not self._folders_agree(labels, folders, indices):
                tables = [table for table in tables if np.isin(table.indices, indices).any()]
                self._overrule_folders(source, indices, labels[indices], tables)
            return True
        return False

    def _follow_app(self, source: Source, indices: Array, folders: Array) -> None:
        """Use the labels of the app's tables, and say where those differ from the folders."""
        tables = [table for table in self._tables if table.rows.is_from_app]
        is_listed = np.zeros(len(self._ids), bool)
        labels = np.full(len(self._ids), "", object)
        for table in tables:
            is_listed[table.indices] = True
            labels[table.indices] = table.rows.labels
        labels = app_format.with_new_images_labelled(labels, is_listed, folders)[indices]

        name = first_and_count([table.rows.name for table in tables])
        changed = np.flatnonzero((source.labels != "") & (labels != "") & (labels != source.labels))
        if len(changed) and len(set(source.labels)) > 1 and self._wants_labels:
            first = changed[0]
            note(
                f"{source.name}: the labels come from {name}, which corrects the folders of "
                f"{len(changed):,} of the images. For instance, {source.id(first)} is labelled "
                f"{quoted(labels[first])}. To use the folders instead, give --label-column none"
            )
        _use_table_labels(source, labels, name)

    def _folders_agree(self, labels: Array, folders: Array, indices: Array) -> bool:
        """Return whether these images' folders give the tables' classes, and so their names stay.

        The other splits' folders must agree too, as the few patients of one split may by chance.
        """
        names = set(folders[indices])
        if "" in names or (len(names) == 1 and not self._has_split_folders):
            return False
        is_compared = np.isin(np.arange(len(folders)), indices)
        for split in set(self.splits):
            in_split = self.splits == split
            if len(set(folders[in_split])) > 1:
                is_compared |= in_split
        return _agree(labels[is_compared], folders[is_compared])

    def _with_untitled_labels(self, source: Source, indices: Array) -> list[_SideTable]:
        """Read the labels from a column whose title does not say so, if nothing else has any."""
        requested = self._label_column
        if requested and self._tables:
            if any(table.rows.has_label_column for table in self._tables):
                return []
            name = first_and_count([table.rows.name for table in self._tables])
            choices = [title for table in self._tables for title in table.file.other_column_names]
            raise missing_column_error(name, requested, list(dict.fromkeys(choices)))

        folders = source.labels
        task = self._settings.task
        folders_say_nothing = len(set(folders)) == 1 and not _is_named_good(source)
        titles = self._possible_titles(task)
        if not titles and not task and folders_say_nothing:
            titles = self._possible_titles(NUMBERS)
        values = {title: self.columns.parsed[title]()[indices] for title in titles}
        is_asked_for = task in (NUMBERS, TAGS)
        if len(set(folders)) > 1 and not is_asked_for:
            # Folders such as `P01` may be patients, with whom a column of their names also agrees.
            agree = [_agree(cells, folders) for cells in values.values()]
            if any(agree) and not are_identifiers(set(folders)):
                return []
            values = {
                title: cells
                for title, cells in values.items()
                if _could_replace_folders(cells, folders)
            }
        titles = [title for title, cells in values.items() if cells.any()]
        if not titles:
            return []

        tables = [table for table in self._tables if titles[0] in table.rows.columns.written]
        is_plain = folders_say_nothing and _is_for_labels(tables[0].file)
        if len(titles) == 1 and (is_plain or (is_asked_for and not are_mostly_numbers(folders))):
            del source.columns.parsed[titles[0]]
            del source.columns.written[titles[0]]
            return [self._read(table.file, titles[0]) for table in tables]
        raise HybridNetError(
            f"{tables[0].rows.name}: the labels could be in {' or '.join(map(repr, titles))}; "
            "give --label-column with the title of the right column"
            + (", or --task tags if each column is a tag" if len(titles) > 1 else "")
        )

    def _possible_titles(self, task: str | None) -> list[str]:
        """Return the titles of the columns that could be labels, by their titles and cells."""
        cells_by_title: dict[str, list[str]] = defaultdict(list)
        for table in self._tables:
            if not _is_list_of_boxes(table.file):
                for title, read_cells in table.rows.columns.written.items():
                    cells_by_title[title] += read_cells().tolist()

        other_titles = (*INDEX_TITLES, SPLIT_COLUMN, self._settings.groups_title)
        return [
            title
            for title, cells in cells_by_title.items()
            if title.lower() not in other_titles
            and not is_group_name(title)
            and (self._settings.task == NUMBERS or not is_metadata_title(title))
            and could_be_labels(cells, task)
        ]

    def _merged_labels(self, tables: list[_SideTable]) -> Array:
        """Return each image's label by these tables, which must not contradict each other."""
        labels = np.full(len(self._ids), "", object)
        labelled_in = np.full(len(self._ids), "", object)
        for table in tables:
            for index, label in zip(table.indices, table.rows.labels, strict=True):
                if not labels[index]:
                    labels[index] = label
                    labelled_in[index] = table.rows.name
                elif label.casefold() not in ("", labels[index].casefold()):
                    raise HybridNetError(
                        f"{table.rows.name}: it labels {self._ids[index]} as {label!r}, and "
                        f"{labelled_in[index]} labels it as {labels[index]!r}; give the right "
                        "table as --labels"
                    )
        return labels

    def _overrule_folders(
        self, source: Source, indices: Array, labels: Array, tables: list[_SideTable]
    ) -> None:
        """Use the tables' labels, or stop if the folders may be the classes instead."""
        folder_names = set(source.labels)
        name = first_and_count([table.rows.name for table in tables])
        is_meant = (
            self._label_column
            or self._settings.task in (NUMBERS, TAGS)
            or any(is_customary(t.file.sheet.table) for t in tables)
        )
        labels_most = 2 * np.count_nonzero(labels != "") > len(labels)
        are_no_classes = len(folder_names) == 1 or (are_identifiers(folder_names) and labels_most)
        if not is_meant and not are_no_classes and not _agree(labels, source.labels):
            raise HybridNetError(
                f"{source.name}: its folders and {name} give different classes; to use the latter, "
                "give --label-column with the title of its labels"
            )

        if len(folder_names) > 1:
            note(
                f"{source.name}: the labels come from {name}; to take them from the folders, give "
                "--label-column none"
            )
        columns = join_columns(len(self._ids), [(one.indices, one.rows.columns) for one in tables])
        source.columns.about_labels.update(columns[indices].about_labels)
        _use_table_labels(source, labels, name)


def _current_app_tables(tables: list[Table]) -> list[Table]:
    """Choose one of the app's tables in each folder, as any others are copies.

    The outermost comes last, so that it overrules those that it started from.
    """
    by_folder = defaultdict(list)
    for table in tables:
        by_folder[os.path.dirname(table.path)].append(table)

    chosen = []
    for folder in sorted(by_folder, key=len, reverse=True):
        candidates = by_folder[folder]
        usual = [one for one in candidates if os.path.basename(one.path) == app_format.TABLE_NAME]
        if not usual and len(candidates) > 1:
            raise HybridNetError(
                f"{candidates[0]}: it and {candidates[1]} are both from `hybridnet label`; name "
                f"the current one {app_format.TABLE_NAME}"
            )
        chosen.append((usual or candidates)[0])
    return chosen


def _agree(labels: Array, folders: Array) -> bool:
    """Return whether labels name the same classes as the folders, perhaps in other words."""
    pairs = {
        (label.casefold(), folder.casefold())
        for label, folder in zip(labels, folders, strict=True)
        if label
    }
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({folder for _, folder in pairs})

    # A label must not be another folder's name, unless one counts from 0 and the other from 1.
    folder_names = {folder.casefold() for folder in set(folders)}
    is_swapped = any(label != folder and label in folder_names for label, folder in pairs)
    if all(label.isdecimal() and folder.isdecimal() for label, folder in pairs):
        is_swapped &= len({int(label) - int(folder) for label, folder in pairs}) > 1
    return bool(pairs) and is_one_to_one and not is_swapped


def _could_replace_folders(cells: Array, folders: Array) -> bool:
    """Return whether a column could be the classes in place of the folders, and is not groups."""
    are_groups = are_identifiers(set(cells) - {""}) or subdivides_classes(cells, folders)
    return not are_groups and not _agree(cells, folders)


def _is_named_good(source: Source) -> bool:
    return names_good_parts(source.labels[0]) or names_good_parts(source.base_name)


def _is_of_train_and_val(table: _SideTable) -> bool:
    return "trainval" in words_in(os.path.basename(table.rows.name))


def _is_bare_list(file: SideFile) -> bool:
    return len(file.sheet.rows[0].cells) == 1 and file.sheet.table.is_text


def _is_for_labels(file: SideFile) -> bool:
    """Return whether a table's name or form says that it has labels, as `train.csv` does."""
    words = words_in(os.path.basename(file.sheet.table.path))
    has_no_titles = file.sheet.header[1:] in ([], [TEXT_TITLE])
    return bool(file.split) or has_no_titles or not LABEL_WORDS.isdisjoint(words)


def _is_list_of_boxes(file: SideFile) -> bool:
    """Return whether a table has nothing but each image's box, as those of Tiny ImageNet do."""
    numbers = list(filter(is_number, file.sheet.rows[0].cells))
    return not file.sheet.header and len(numbers) == BOX_COORDINATES


def _use_table_labels(source: Source, labels: Array, table_name: str) -> None:
    source.labels = labels
    source.leaves_unlabelled = True
    source.has_table_labels = True
    source.reading = f"labels from {os.path.basename(table_name)}"
