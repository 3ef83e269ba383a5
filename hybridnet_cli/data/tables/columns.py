"""What each column of a table is: the image, its label, its split, or something to group by."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data import naming
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.naming import NO_LABEL, is_image, names_group, split_named, words
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.matching import NamesNoImages
from hybridnet_cli.data.tables.names import label_array, one_spelling
from hybridnet_cli.data.tables.rows import Row, Table, is_number
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.sources import SourceSettings

SPLIT = "split"  # the name of that column, whatever its title
SHORT_SPLITS = {"0": "train", "1": "val", "2": "test", "tr": "train", "va": "val", "te": "test"}
MISSING = re.compile(r"NA|N/A|n/a|NaN|nan|NULL|null|<NA>|\?|#[A-Z][A-Z/0_]+[!?]|#N/A|#NV")
BETWEEN_LABELS = re.compile(r"\s*[|;,+&/\n]\s*")
MARKS = {"", "0", "0.0", "1", "1.0"}  # the cells of one-hot columns

CellTest = Callable[[str], object]


class Sheet(NamedTuple):
    """A table's content. The header is empty if it has none."""

    table: Table
    header: list[str]
    rows: list[Row]

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def label_column(self, columns: list[int], wanted: str | None) -> int | None:
        """Among `columns`, the one that --label-column means or else one with a customary name."""
        names = {self.header[column].lower(): column for column in columns} if self.header else {}
        if wanted is None and {"choice", "annotation_id"} <= names.keys():
            return names["choice"]  # In Label Studio's export, `label` is what was imported.
        if wanted is None:
            return next((names[name] for name in naming.LABEL_NAMES if name in names), None)
        if wanted == "none":
            return None
        places = {"first": columns[0], "last": columns[-1]} if columns else {}
        if (column := (places | names).get(wanted.lower())) is None:
            raise HybridNetError(f"{self.table}: it has no column {wanted!r}; check --label-column")
        return column

    def labels_in(self, column: int | None) -> Array:
        """A column's labels, of which a cell must hold one at most. No column gives blanks."""
        cells = [""] * len(self.rows) if column is None else self.cells(column)
        labels = label_array("" if NO_LABEL.fullmatch(cell) else _value(cell) for cell in cells)
        classes = {label.casefold() for label in set(labels)} - {""}
        first_rows = dict(zip(labels[::-1], self.rows[::-1], strict=True))
        for label, row in first_rows.items():
            if label.startswith(("[{", '{"')) and "choices" not in label:
                raise HybridNetError(
                    f"{self.table}: line {row.line} has boxes or regions where a label should be; "
                    "label whole images, or check --label-column"
                )
            if _joins_classes(label, classes) or label.startswith(('["', "['", '{"choices"')):
                raise self._several_labels(row, label)
        return labels

    def one_hot_labels(self, columns: list[int]) -> Array:
        """The title of the column in which each row has a 1."""
        labels = []
        for row in self.rows:
            titles = [self.header[c] for c in columns if row.cells[c].startswith("1")]
            if len(titles) > 1:
                raise self._several_labels(row, " and ".join(titles))
            labels.append("" if NO_LABEL.fullmatch(label := "".join(titles)) else label)
        return label_array(labels)

    def _several_labels(self, row: Row, labels: str) -> HybridNetError:
        return HybridNetError(
            f"{self.table}: line {row.line} has several labels, {labels}; keep one for each image, "
            "or give the combination a name of its own"
        )


def _joins_classes(label: str, classes: set[str]) -> bool:
    """Whether a label is several of the classes, as `cat|dog`."""
    splittings = BETWEEN_LABELS.split(label.casefold()), label.casefold().split()
    several = any(len(set(parts)) > 1 and classes.issuperset(parts) for parts in splittings)
    several = several or not classes.isdisjoint(re.findall("([^|;]+)[|;]", label.casefold()))
    return several and not is_number(label)


def find_image_column(
    table: Table, rows: list[Row], names_image: CellTest, is_exact: CellTest = bool
) -> tuple[Sheet, int]:
    """The rows parted from any header, and the column that names the images."""
    columns = range(len(rows[0].cells))
    hits = [len({row.cells[c] for row in rows if names_image(row.cells[c])}) for c in columns]
    if not max(hits):
        raise NamesNoImages(f"{table}: none of its columns names the images")

    def merit(column: int) -> tuple[int, ...]:
        """Row numbers and labels can match files named by numbers, so they come last."""
        cells = [row.cells[column] for row in rows]
        counter = cells[0].lower() in naming.INDEX_NAMES and cells[0].lower() != "id"
        distinct = hits[column] > 0 and len(set(cells)) == len(cells)
        exact = sum(1 for cell in set(cells) if is_exact(cell) and names_image(cell))
        fit, has_suffixes = distinct and not counter, any(map(is_image, cells))
        return has_suffixes, fit and exact > 0, exact, fit, hits[column], _is_titled_image(cells[0])

    named = max(columns, key=merit)
    if names_image(rows[0].cells[named]) or rows[0].cells[named].isdigit():
        return Sheet(table, [], rows), named
    body = {cell for row in rows[2:] for cell in row.cells}
    depth = 1
    if len(rows) > 2 and not names_image(title := rows[1].cells[named]):
        is_header = not re.search("[0-9]", title) and body.isdisjoint(filter(None, rows[1].cells))
        depth += is_header
    # Of two header rows, one may hold headings or units. The other has the names that we know.
    titles = [row.cells for row in rows[:depth]]
    best, *rest = sorted(titles[::-1], key=_known_titles, reverse=True)
    header = [title or other for title, other in zip(best, (rest or [best])[0], strict=True)]
    return Sheet(table, header, [row for row in rows[depth:] if row.cells not in titles]), named


def _known_titles(titles: list[str]) -> int:
    return sum(title.lower() in naming.LABEL_NAMES or _is_titled_image(title) for title in titles)


def _is_titled_image(title: str) -> bool:
    return not {"file", "filename", "image", "img", "name", "path", "id"}.isdisjoint(words(title))


def read_columns(
    sheet: Sheet, image_column: int, settings: SourceSettings, named_only: bool
) -> tuple[Array, Columns]:
    """Each row's label, and the other titled columns. See `LabelTable.read` for `named_only`."""
    table, header, rows = sheet
    titles, wanted = header or [""] * len(rows[0].cells), settings.label_column
    others = [c for c in range(len(titles)) if c != image_column]
    cells = {c: sheet.cells(c) for c in others}
    splits = {c: names for c in others if (names := splits_in(titles[c], cells[c]))}
    split = min(splits, default=None)
    column, one_hot = sheet.label_column(others, wanted), list[int]()
    is_y = wanted is None and column is not None and header[column].lower() == "y"
    if is_y and (named_only or any(titles[c].lower() == "x" for c in others)):
        column = None  # It may as well be a coordinate.
    if wanted is None and not header and others and table.path.endswith("val_annotations.txt"):
        column = others[0]  # In Tiny ImageNet, a box follows.
    elif column is None and wanted is None:
        no_labels = (*naming.INDEX_NAMES, (settings.groups or "").lower()) if header else ()
        possible = [c for c in others if c != split and titles[c].lower() not in no_labels]
        variety = {c: len(set(cells[c])) for c in possible}
        fewest = min(variety.values(), default=0)
        possible = [c for c in possible if not names_group(titles[c]) or variety[c] == fewest]
        if len(possible) > 1 and header and all(MARKS.issuperset(cells[c]) for c in possible):
            one_hot = possible if not named_only or table.path.endswith("_classes.csv") else []
        elif len(possible) > 1 and not named_only:
            listed = f" ({some_of([header[c] for c in possible], 8)})" if header else ""
            raise HybridNetError(
                f"{table}: several columns could be labels{listed}; give --label-column"
            )
        elif possible and not named_only:
            column = possible[0]
    labels = sheet.one_hot_labels(one_hot) if one_hot else sheet.labels_in(column)
    used = column, split, *one_hot
    named = {titles[c]: cells[c] for c in others if titles[c] and c not in used}
    return labels, other_columns(named, None if split is None or split == column else splits[split])


def other_columns(named: dict[str, list[str]], splits: list[str] | None) -> Columns:
    """Columns that may give groups, and the column of splits if there is one."""
    columns = Columns()
    for title, cells in named.items():
        columns.written[title] = partial(np.array, cells, object)
        if title != SPLIT:
            columns.tidied[title] = partial(_group_names, cells)
    if splits is not None:
        columns.tidied[SPLIT] = partial(label_array, splits)
    return columns


def splits_in(title: str, cells: list[str]) -> list[str] | None:
    """Each row's split, if this is a column of them: by its title, or by what it mostly says."""
    values, titled = {cell.lower() for cell in cells}, title.lower() in naming.SPLIT_NAMES
    if (marked := split_named(title)) and values <= {"0", "1", "true", "false"}:  # is_test
        other = "test" if marked == "train" else "train"
        return [marked if cell.lower() in ("1", "true") else other for cell in cells]
    if len(values) > 6 or any(map(is_image, values)):
        return None
    names = {cell: split_named(cell) or "" for cell in set(cells)}
    if titled and values <= SHORT_SPLITS.keys() and values != {"0", "1"}:
        names = {cell: SHORT_SPLITS[cell.lower()] for cell in names}
    if titled and "train" not in names.values() and any(names.values()):
        names[""] = "train"
    splits = [names[cell] for cell in cells]
    mostly = 2 * splits.count("") < len(splits) and {"train"} < set(splits) - {""}
    return splits if (titled and any(splits)) or mostly or values == {"unassigned"} else None


def _group_names(cells: list[str]) -> Array:
    """Where each name is written only once, it also holds for the blank rows beneath it."""
    names = one_spelling(label_array(map(_value, cells)))
    written = np.flatnonzero(np.array(cells, object) != "")
    each_once = 1 < len(set(names[written])) == len(written) <= len(cells) / 2
    if each_once and written[0] == 0:
        return names[written].repeat(np.diff(written, append=len(cells)))
    return names


def _value(cell: str) -> str | float:
    """What a program wrote as `3.0` or `3.00e+00` is the number; `007` stays text."""
    if MISSING.fullmatch(cell):
        return ""
    if cell[:1] == "'" and (MISSING.fullmatch(cell[1:]) or ("." in cell and is_number(cell[1:]))):
        return cell[1:]  # As in a spreadsheet, the apostrophe says that it is text.
    if "." in cell and "," not in cell and is_number(cell) and float(cell).is_integer():
        return float(cell)
    return from_cell(cell).replace("\xa0", " ")  # A no-break space looks like any other.
