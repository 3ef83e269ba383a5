"""This module finds the tables, lists and sidecars among a folder's files that name its images."""

import os
import re
from bisect import bisect
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.listing import FileOpener, is_hidden, open_binary, reporting_damage
from hybridnet_cli.data.naming import (
    LABEL_TITLES,
    SPLIT_TITLES,
    TABLE_SUFFIXES,
    as_text,
    is_group_name,
    is_image,
    words_in,
)
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.tables.app_format import is_app_header
from hybridnet_cli.data.tables.image_column import find_image_column
from hybridnet_cli.data.tables.matching import ImageNames
from hybridnet_cli.data.tables.rows import LEADING_PATH, Table, is_number, read_rows
from hybridnet_cli.data.tables.sheets import Sheet
from hybridnet_cli.data.tables.sidecars import Sidecar, find_sidecars, match_sidecars, sidecar_sheet
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.paths import join_path, relative_path, with_slashes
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
SPREADSHEET_SUFFIXES = ".xls", ".ods", ".numbers"
UNREAD_SUFFIXES = *SPREADSHEET_SUFFIXES, ".csv.gz", ".tsv.gz", ".mat", ".pkl", ".yaml", ".yml"
SPLIT_WORDS = {"split", "splits"}
LABEL_WORDS = {"label", "labels", "annotations"}
# A file with one of these words in its name may list the images, but never has their labels.
UNRELATED_WORDS = {"readme", "license", "licence", "attribution", "attributions"}
SUBMISSION_NAME = re.compile(r"(sample[-_ ]?)?submission", re.IGNORECASE)  # Its labels are made up.
# The headers of the tables that hybridnet prints, which hold its guesses, and not labels.
OWN_HEADER = re.compile(
    r"id,(guess|issue,score,detail|value,low,high(,.*)?|label,p_.*"
    r"|label,score(,((label|score|probability)(_\d+)?|x|y|width|height|reason|truth|attention_\w+))*)"
)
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

    @property
    def other_column_names(self) -> list[str]:
        """The names of the columns, apart from the one that names the images."""
        return list(map(self.sheet.name, self.sheet.columns_except(self.image_column)))


class SideFiles:
    """The files that lie among a folder's images. Each is read only when it is asked for."""

    def __init__(
        self, paths: list[str], ids: list[str], splits: Array, opener: FileOpener, request: Request
    ) -> None:
        """`paths` are those of all the files, and `splits` those that the folders give."""
        self._ids = ids
        self._splits = splits
        self._file_names = ImageNames([os.path.basename(image) for image in ids])
        self.unrelated: list[str] = []  # the tables that were read, and are not about the images
        self._scopes: dict[tuple[str, str], tuple[Array, ImageNames]] = {}

        tables = [
            request.table(path, opener)
            for path in paths
            if path.lower().endswith((*TABLE_SUFFIXES, *UNREAD_SUFFIXES))
            and not is_hidden(os.path.basename(path))
        ]
        self.sidecars = find_sidecars(tables, self._file_names)
        sidecar_paths = {sidecar.file.path for of_kind in self.sidecars for sidecar in of_kind}
        self.tables = [table for table in tables if table.path not in sidecar_paths]

    def read_app_table(self, table: Table) -> SideFile:
        """Return a table that `hybridnet label` wrote. It may name any image below its folder."""
        with reporting_damage(table.path):
            sheet, image_column = find_image_column(table, list(read_rows(table)), is_image)
        return SideFile(sheet, image_column, np.arange(len(self._ids)), ImageNames(self._ids))

    def read_sidecars(self, sidecars: list[Sidecar]) -> list[SideFile]:
        """Read the sidecars of one kind as a single table, unless all their images are gone."""
        files = match_sidecars(sidecars, self._ids)
        return [SideFile(sidecar_sheet(files), 0, *self._scope("", ""))] if files else []

    def read_table(self, table: Table) -> list[SideFile]:
        """Return a table, or each sheet of a workbook, if it is about the images."""
        words = set(words_in(os.path.basename(table.path)))
        if words & UNRELATED_WORDS or SUBMISSION_NAME.match(os.path.basename(table.path)):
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
        if not side_files:
            self.unrelated.append(table.path)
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
            if OWN_HEADER.fullmatch(",".join(rows[0].cells)):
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
        name most of the images, if the table's name says what it is, or if a title says so and the
        table has few other words.
        """
        in_scope = set(indices.tolist())
        names = set()
        for word in words:
            file_name = word.replace("\\", "/").rpartition("/")[2]
            matches = self._file_names.find(file_name) or self._file_names.find(word)
            if not in_scope.isdisjoint(matches):
                names.add(word)

        number_count = sum(map(is_number, names))
        other_words = {word.lower() for word in words if not is_number(word)}
        has_telling_title = not other_words.isdisjoint((*LABEL_TITLES, *SPLIT_TITLES))
        has_classes = has_telling_title and number_count > len(other_words)
        if 2 * number_count > len(indices) or table.split or is_customary(table) or has_classes:
            return len(names)
        return len(names) - number_count

    def _folder_with_images(self, path: str) -> str:
        """Return the nearest folder above a table that has images beneath it."""
        for folder in PurePosixPath(as_text(path)).parents:
            prefix = join_path(folder, "")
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
    if not any(image_names.groups.find(word) or is_group_name(word) for word in words):
        return None
    try:
        rows = list(read_rows(table))
    except HybridNetError:  # Any text may have a folder's name in it.
        return None
    return image_names.groups.sheet_of_images(table, rows) if rows else None


def is_from_app(table: Table) -> bool:
    """Return whether `hybridnet label` wrote a table."""
    if not table.path.lower().endswith(".csv"):
        return False
    with suppress(HybridNetError), reporting_damage(table.path), table.open_text("replace") as text:
        return is_app_header(CELL_BOUNDARY.split(text.readline(SEARCHED_CHARACTERS)))
    return False


def is_customary(table: Table) -> bool:
    """Return whether a table has the name under which a labelling tool exports its labels."""
    return os.path.basename(table.path) in CUSTOMARY_NAMES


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
    parent = relative_path(join_path(folder, os.pardir))
    request = Request(SourceSettings(), wants_labels=False)
    splits = np.full(len(ids), "", object)
    with suppress(OSError):
        paths = sorted(map(with_slashes, Path(parent).iterdir()))
        files = SideFiles(paths, ids, splits, open_binary, request)
        for table in files.tables:
            if files.names_most_images(table):
                return table.path
    return None
