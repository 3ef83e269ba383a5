"""This module finds the tables, lists and sidecars among a folder's files that name its images."""

import os
import re
from bisect import bisect
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.listing import FileOpener, is_hidden, open_binary, reporting_damage
from hybridnet_cli.data.naming import (
    TABLE_SUFFIXES,
    TEXT_TABLE_SUFFIXES,
    as_text,
    is_image,
    words_in,
)
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.tables.image_column import find_image_column
from hybridnet_cli.data.tables.matching import ImageNames
from hybridnet_cli.data.tables.rows import LEADING_PATH, Row, Table, is_number, read_rows
from hybridnet_cli.data.tables.sheets import Sheet
from hybridnet_cli.data.tables.sidecars import sidecar_table
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.sources import SourceSettings

CUSTOMARY_NAMES = (
    "metadata.jsonl",  # Hugging Face
    "metadata.csv",  # Hugging Face
    "metadata.parquet",  # Hugging Face
    "val_annotations.txt",  # Tiny ImageNet
    "_classes.csv",  # Roboflow
    "info.labels",  # Edge Impulse
    "annotations.xml",  # CVAT
    "labels.json",  # FiftyOne
)
# Such a file may hold a table that cannot be read. It matters if its name has one of the words.
UNREAD_SUFFIXES = ".xls", ".ods", ".numbers", ".csv.gz", ".tsv.gz", ".mat", ".pkl", ".yaml", ".yml"
SPLIT_WORDS = {"split", "splits"}
LABEL_WORDS = {"label", "labels", "annotations", "metadata"}
SPREADSHEET_SUFFIXES = UNREAD_SUFFIXES[:3]
# A file with one of these words in its name may list the images, but never has their labels. Those
# of Kaggle's sample submission are made up.
UNRELATED_WORDS = {"readme", "license", "licence", "attribution", "attributions", "submission"}
# The tables that hybridnet prints start with these titles. They hold its guesses, and not labels.
OWN_HEADERS = ["id", "label", "score"], ["id", "issue", "score"], ["id", "guess"]
# This many characters of a text are searched for the names of images. More would find a table whose
# first rows are all about other images, and slow down a folder that has large unrelated files.
SEARCHED_CHARACTERS = 2**20
CELL_BOUNDARY = re.compile(r"""[,;|\t\r\n"'<>]+""")
# A file that cannot be read as a table stops the job if it names this many images, or half of them.
# With a lower limit, a README that mentions some would stop it too.
MIN_NAMED_IMAGES = 10


class SideFile(NamedTuple):
    """A table that is about some of a folder's images."""

    sheet: Sheet
    image_column: int
    indices: Array  # of the images that it may name
    image_names: ImageNames  # of those images
    split: str = ""  # that the table's name stands for


class SideFiles:
    """The files that lie among a folder's images. Each is read only when it is asked for."""

    def __init__(
        self, paths: list[str], ids: list[str], splits: Array, opener: FileOpener, request: Request
    ) -> None:
        """`paths` are those of all the files, and `splits` those that the folders give."""
        self._ids = ids
        self._splits = splits
        self._file_names = ImageNames([os.path.basename(image) for image in ids])
        self._scopes: dict[tuple[str, str], tuple[Array, ImageNames]] = {}

        tables = [
            request.table(path, opener)
            for path in paths
            if path.lower().endswith((*TABLE_SUFFIXES, *UNREAD_SUFFIXES))
            and not is_hidden(os.path.basename(path))
        ]
        self.sidecars = self._find_sidecars(tables)
        sidecar_paths = {table.path for of_kind in self.sidecars for table in of_kind.values()}
        self.tables = [table for table in tables if table.path not in sidecar_paths]

    def _find_sidecars(self, tables: list[Table]) -> list[dict[str, Table]]:
        """Return the sidecars of each suffix, by their image's id. A lone file is no sidecar."""
        by_suffix: dict[str, dict[str, Table]] = defaultdict(dict)
        for table in tables:
            stem, suffix = os.path.splitext(as_text(table.path))
            if suffix.lower() not in TEXT_TABLE_SUFFIXES:
                continue
            indices = self._file_names.find_exact(os.path.basename(stem))
            if indices:
                images = (self._ids[index] for index in indices)
                nearest = max(images, key=lambda image: _closeness(image, stem))
                by_suffix[suffix][nearest] = table
        return [sidecars for sidecars in by_suffix.values() if len(sidecars) > 1]

    def read_sidecars(self, sidecars: dict[str, Table]) -> SideFile:
        """Read the sidecars of one kind as a single table."""
        table = sidecar_table(sidecars)
        assert table.read_cells
        header, *records = table.read_cells()
        rows = [Row(line, cells) for line, cells in enumerate(records, 1)]
        return SideFile(Sheet(table, header, rows), 0, *self._scope("", ""))

    def read_table(self, table: Table) -> list[SideFile]:
        """Return a table, or each sheet of a workbook, if it is about the images."""
        words = set(words_in(os.path.basename(table.path)))
        if words & UNRELATED_WORDS:
            return []
        if table.path.lower().endswith(UNREAD_SUFFIXES):
            _report_unread(table, words)
            return []

        with reporting_damage(table.path):
            side_files = list(filter(None, map(self._read_sheet, table.sheets())))
        if words & SPLIT_WORDS and not side_files and not self._splits.any():
            raise HybridNetError(
                f"{table}: it may hold splits, but does not name the images; list their names in "
                "train.txt and test.txt"
            )
        return side_files

    def _read_sheet(self, table: Table) -> SideFile | None:
        indices, image_names = self._scope(self._folder_with_images(table.path), table.split)
        words = _words_in(table)
        named_count = self._count_names(table, words, indices)
        if not named_count:
            sheet = _sheet_of_groups(table, words, image_names)
            return sheet and SideFile(sheet, 0, indices, image_names, table.split)

        try:
            rows = list(read_rows(table))
            if any(rows[0].cells[: len(header)] == header for header in OWN_HEADERS):
                return None
            if all(is_image(cell) for cell in rows[-1].cells) and len(rows[-1].cells) > 1:
                return None  # It has nothing but images, such as pairs of them.
            sheet, image_column = find_image_column(
                table, rows, image_names.may_name_image, is_exact=image_names.find_exact
            )
        except HybridNetError:
            if named_count >= min(MIN_NAMED_IMAGES, len(indices) / 2) or is_customary(table):
                raise
            return None

        # Checksums and logs have a path at the end of each line.
        is_one_column = len(rows[0].cells) == 1
        if is_one_column and not table.split and not any(map(image_names.find, sheet.cells(0))):
            return None
        is_mostly_about_images = 2 * named_count >= min(len(sheet.rows), len(indices))
        if not is_mostly_about_images and named_count < MIN_NAMED_IMAGES:
            return None
        return SideFile(sheet, image_column, indices, image_names, table.split)

    def names_most_images(self, table: Table) -> bool:
        """Return whether a table has the names of at least half of the images."""
        indices = np.arange(len(self._ids))
        with suppress(HybridNetError), reporting_damage(table.path):
            named_count = sum(
                self._count_names(sheet, _words_in(sheet), indices) for sheet in table.sheets()
            )
            return 2 * named_count >= len(set(self._file_names.ids))
        return False

    def _count_names(self, table: Table, words: set[str], indices: Array) -> int:
        """Count the words in a table that are the file name of one of these images.

        Any table may have numbers that are also the names of files. So those count only if they
        name most of the images, or if the table's own name says what it is.
        """
        in_scope = set(indices.tolist())
        names = set()
        for word in words:
            file_name = word.replace("\\", "/").rpartition("/")[2]
            matches = self._file_names.find(file_name) or self._file_names.find(word)
            if not in_scope.isdisjoint(matches):
                names.add(word)

        number_count = sum(map(is_number, names))
        if 2 * number_count > len(indices) or table.split or is_customary(table):
            return len(names)
        return len(names) - number_count

    def _folder_with_images(self, path: str) -> str:
        """Return the nearest folder above a table that has images beneath it."""
        for folder in PurePosixPath(as_text(path)).parents:
            prefix = os.path.join(folder, "")
            if len(self._indices_beneath(prefix)):
                return prefix
        return ""

    def _scope(self, folder: str, split: str) -> tuple[Array, ImageNames]:
        """Return the images beneath a folder. If it has folders for this split, only theirs."""
        if (folder, split) not in self._scopes:
            indices = self._indices_beneath(folder)
            if split and split in self._splits[indices]:
                indices = indices[self._splits[indices] == split]
            self._scopes[folder, split] = indices, ImageNames([self._ids[i] for i in indices])
        return self._scopes[folder, split]

    def _indices_beneath(self, folder: str) -> Array:
        highest_character = "\U0010ffff"
        start = bisect(self._order, folder, key=lambda index: self._ids[index])
        stop = bisect(self._order, folder + highest_character, key=lambda index: self._ids[index])
        return np.array(self._order[start:stop], int)

    @cached_property
    def _order(self) -> list[int]:
        return sorted(range(len(self._ids)), key=lambda index: self._ids[index])


def _report_unread(table: Table, words: set[str]) -> None:
    """Stop at a file that cannot be read if its name says that it has labels or splits."""
    advice = "if it has labels or splits, save it as .csv or .xlsx"
    if table.split or words & (SPLIT_WORDS | LABEL_WORDS):
        raise HybridNetError(f"{table}: this kind of file cannot be read; {advice}")
    if table.path.lower().endswith(SPREADSHEET_SUFFIXES):
        note(f"this kind of file cannot be read; {advice}", table.path)


def _sheet_of_groups(table: Table, words: set[str], image_names: ImageNames) -> Sheet | None:
    """Read a table that has a row for each patient or well, as one with a row for each image."""
    if not any(map(image_names.groups.find, words)):
        return None
    try:
        rows = list(read_rows(table))
    except HybridNetError:  # Any text may have a folder's name in it.
        return None
    return image_names.groups.sheet_of_images(table, rows) if rows else None


def is_customary(table: Table) -> bool:
    """Return whether a table has the name under which a labelling tool exports its labels."""
    return os.path.basename(table.path) in CUSTOMARY_NAMES


def _closeness(image: str, sidecar: str) -> tuple[bool, int]:
    """Rank images of one name: first that in the sidecar's folder, then by folders in common."""
    image_folders = image.split("/")[:-1]
    sidecar_folders = sidecar.split("/")[:-1]
    return image_folders == sidecar_folders, len(set(image_folders) & set(sidecar_folders))


def _words_in(table: Table) -> set[str]:
    """Return whatever could be a cell of a table. A text need not be a well-formed one."""
    if not table.is_text:
        rows = table.read_cells() if table.read_cells else (row.cells for row in read_rows(table))
        return set(chain.from_iterable(rows))

    with table.open_text(errors="replace") as file:
        pieces = CELL_BOUNDARY.split(file.read(SEARCHED_CHARACTERS))
    words = set()
    for piece in set(pieces):
        leading_path = LEADING_PATH.match(piece)
        words.add(leading_path[1] if leading_path else piece.strip())
        words.update(piece.split()[:1])  # A list may have `name 3`, where the name has no suffix.
    return words


def table_beside(folder: str, ids: list[str]) -> str | None:
    """Return the path of a table next to a folder that names its images, if there is one."""
    parent = os.path.relpath(os.path.join(folder, os.pardir))
    request = Request(SourceSettings(), wants_labels=False)
    splits = np.full(len(ids), "", object)
    with suppress(OSError):
        paths = sorted(str(path) for path in Path(parent).iterdir())
        files = SideFiles(paths, ids, splits, open_binary, request)
        for table in files.tables:
            if files.names_most_images(table):
                return table.path
    return None
