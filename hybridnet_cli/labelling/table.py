"""The labelling app's table on the disk, and the hidden file that has its classes."""

import csv
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from io import StringIO
from itertools import count
from operator import attrgetter
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import reporting_damage
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.tables import app_format
from hybridnet_cli.data.tables.app_format import BOOKKEEPING_TITLES, LABEL, MODEL, PATH, path_key
from hybridnet_cli.data.tables.cells import as_cell, from_cell
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.matching import ImageNames
from hybridnet_cli.data.tables.names import encode_labels, unify_spelling
from hybridnet_cli.data.tables.rows import read_rows
from hybridnet_cli.data.tables.sheets import Sheet, cell_value
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.store.atomic import write_bytes

# A spreadsheet would run such a path as a formula, or a reader would trim it.
UNSAFE_PATH = re.compile(r"[\s'=+\-@]")


class Record(NamedTuple):
    """What the table says about one image. Each field but the last is a column."""

    label: str = ""
    labelled_by: str = ""
    reviewed: str = ""
    random_sample: str = ""
    checksum: str = ""
    other_cells: Mapping[str, str] = MappingProxyType({})  # of the user's own columns, by title

    @property
    def truth(self) -> str:
        """Its label, unless that is only the model's guess."""
        return "" if self.labelled_by == MODEL else self.label

    @property
    def verdict(self) -> tuple[str, ...]:
        """Its label, and who stands behind that."""
        return self.label, self.labelled_by, self.reviewed


@dataclass(frozen=True, eq=False)
class Labels:
    """All the work that has been done in a folder. A change makes a new object."""

    records: dict[str, Record] = field(default_factory=dict)  # by relative path
    other_titles: tuple[str, ...] = ()  # of the user's own columns
    classes: tuple[str, ...] = ()  # in the order of their keys. Some may have no label yet.
    skipped: frozenset[str] = frozenset()  # the images that are not to be offered again
    recent: tuple[str, ...] = ()  # the images that a person labelled last, the newest at the end

    def with_all_classes(self) -> "Labels":
        """Add any label of the records that is missing from the classes."""
        _, used = encode_labels(record.label for record in self.records.values())
        return replace(self, classes=tuple(dict.fromkeys([*self.classes, *used])))


class LabelFile:
    """The table in which the labels are kept. It may start as a table of the user's own."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path = path
        self._request = request
        self._notes_path = path.with_name(f".{path.name}.json")
        self._known_stamp: tuple[int, int] | None = None
        self.is_users_own = False  # whether the file is not yet in the app's form

    def has_changed(self) -> bool:
        """Tell whether another program has written the table since it was last read or written."""
        return self._stamp() not in (None, self._known_stamp)

    def _stamp(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_mtime_ns, status.st_size
        return None

    # Reading.

    def read(self, ids: Sequence[str], paths: Sequence[str]) -> Labels:
        """Read the table. The images' `ids` and relative `paths` serve to read a user's own."""
        stamp = self._stamp()
        table = self._request.table(self.path)
        with reporting_damage(self.path):
            rows = list(read_rows(table))
            is_users_own = bool(rows) and not app_format.is_app_header(rows[0].cells)
            if is_users_own:
                image_names = ImageNames(ids)
                users_table = LabelTable.read(table, image_names, self._request.settings)
                labels = _from_users_table(users_table, image_names, paths)
            else:
                labels = _from_sheet(Sheet(table, rows[0].cells, rows[1:])) if rows else Labels()
        self._known_stamp = stamp
        self.is_users_own = is_users_own
        return self._with_notes(labels).with_all_classes()

    def _with_notes(self, labels: Labels) -> Labels:
        """Add what the hidden file has. It holds no label, so a damaged one is passed over."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            notes = json.loads(self._notes_path.read_bytes())
            return replace(
                labels,
                classes=tuple(notes["classes"]),
                skipped=frozenset(notes["skipped"]),
                recent=tuple(notes["recent"]),
            )
        return labels

    # Writing.

    def write(self, labels: Labels) -> None:
        """Replace the table. A table of the user's own is copied first."""
        if self.is_users_own:
            self._keep_copy()
        notes = {
            "classes": labels.classes,
            "skipped": sorted(labels.skipped),
            "recent": labels.recent,
        }
        text = _as_csv(labels)
        # Excel needs the byte order mark to read anything but ASCII.
        write_bytes(self.path, [text.encode("ascii" if text.isascii() else "utf-8-sig")])
        self._known_stamp = self._stamp()
        self.is_users_own = False
        write_bytes(self._notes_path, [json.dumps(notes).encode()])

    def _keep_copy(self) -> None:
        names = (f"{self.path.name}.bak{number or ''}" for number in count())
        copy = next(path for path in map(self.path.with_name, names) if not path.exists())
        try:
            shutil.copy2(self.path, copy)
        except OSError as error:
            raise HybridNetError(f"{copy}: it cannot be written: {error.strerror}") from None
        log.info(f"your table {self.path} is kept as {copy}")


def label_cell(label: str) -> str:
    """Write a label so that it is read back as the same text, even if it is `NA` or `1.0`."""
    cell = as_cell(label)
    return cell if cell_value(cell) == label else f"'{label}"


def users_columns(columns: Columns) -> dict[str, Array]:
    """Return the cells of the user's own columns. One is renamed if the app needs its title."""
    cells_by_title = {}
    for title, read_cells in columns.written.items():
        if title.lower() in (PATH, LABEL, SPLIT_COLUMN, *BOOKKEEPING_TITLES):
            title = f"old {title}"
        cells_by_title[title] = read_cells()
    if SPLIT_COLUMN in columns.parsed:
        cells_by_title[SPLIT_COLUMN] = columns.parsed[SPLIT_COLUMN]()
    return cells_by_title


def _from_users_table(table: LabelTable, image_names: ImageNames, paths: Sequence[str]) -> Labels:
    """Convert any table of labels. Its rows about other images keep their own names."""
    image_rows = table.rows_for(image_names).tolist()
    path_of_row = {row: path for path, row in zip(paths, image_rows, strict=True) if row >= 0}
    stray_names = set(table.unmatched_rows(image_names).images)
    columns = users_columns(table.columns)

    records = {}
    for row, label in enumerate(unify_spelling(table.labels)):
        name = table.images[row]
        if row in path_of_row or name in stray_names:
            other_cells = {title: cells[row] for title, cells in columns.items()}
            records[path_of_row.get(row, name)] = Record(label, other_cells=other_cells)
    return Labels(records, tuple(columns))


def _from_sheet(sheet: Sheet) -> Labels:
    titles = [title for title in sheet.header if title not in (PATH, LABEL, *BOOKKEEPING_TITLES)]
    labels = unify_spelling(sheet.labels_in(sheet.header.index(LABEL)))
    records: dict[str, Record] = {}
    for row, label in zip(sheet.rows, labels, strict=True):
        cells = dict(zip(sheet.header, row.cells, strict=True))
        path = path_key(cells[PATH])
        if path in records:
            raise HybridNetError(
                f"{sheet.table}: line {row.line} names {path} a second time; keep only one line"
            )
        bookkeeping = {title: cells.get(title, "") for title in BOOKKEEPING_TITLES}
        other_cells = {title: cells[title] for title in titles}
        records[path] = Record(label, other_cells=other_cells, **bookkeeping)
    return Labels(records, tuple(titles))


def _as_csv(labels: Labels) -> str:
    text = StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    other_titles = labels.other_titles
    writer.writerow([PATH, LABEL, *map(_other_cell, other_titles), *BOOKKEEPING_TITLES])
    cached_label_cell = cache(label_cell)
    bookkeeping_of = attrgetter(*BOOKKEEPING_TITLES)
    for path, record in labels.records.items():
        path_cell = f"./{path}" if UNSAFE_PATH.match(path) else path
        others = [_other_cell(record.other_cells.get(title, "")) for title in other_titles]
        writer.writerow(
            [path_cell, cached_label_cell(record.label), *others, *bookkeeping_of(record)]
        )
    return text.getvalue()


def _other_cell(cell: str) -> str:
    """Keep a cell of the user's from running as a formula, unless it is protected already."""
    return as_cell(from_cell(cell))
