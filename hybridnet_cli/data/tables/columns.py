"""What each column of a table is: the image, its label, its split, or something to group by."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from hybridnet_cli.data.groups import AS_WRITTEN, Columns
from hybridnet_cli.data.naming import NO_LABEL, is_image, names_group, split_named, words
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.matching import NamesNoImages
from hybridnet_cli.data.tables.names import label_array, one_spelling
from hybridnet_cli.data.tables.rows import LABEL_NAMES, Row, Table, is_number
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.sources import SourceSettings

SPLIT = "split"  # the name of that column, whatever its title
INDEX_NAMES = ("", "unnamed: 0", "index", "id")
SPLIT_NAMES = ("split", "usage", "partition")
SHORT_SPLITS = {"0": "train", "1": "val", "2": "test", "tr": "train", "va": "val", "te": "test"}
MISSING = re.compile(r"NA|N/A|n/a|NaN|nan|NULL|null|<NA>|\?|#[A-Z][A-Z/0_]+[!?]|#N/A|#NV")
BETWEEN_LABELS = re.compile(r"\s*[|;,+&/\n]\s*")


def find_image_column(
    path: Table,
    rows: list[Row],
    names_image: Callable[[str], bool],
    is_exact: Callable[[str], object] = bool,
) -> tuple[list[str], list[Row], int]:
    """The header if there is one, the other rows, and the column that names the images."""
    columns = range(len(rows[0].cells))
    hits = [len({row.cells[c] for row in rows if names_image(row.cells[c])}) for c in columns]
    if not max(hits):
        raise NamesNoImages(f"{path}: none of its columns names the images")

    def merit(column: int) -> tuple[int, ...]:
        """Row numbers and labels can match files named by numbers, so they come last."""
        cells = [row.cells[column] for row in rows]
        counter = cells[0].lower() in INDEX_NAMES and cells[0].lower() != "id"
        distinct = hits[column] > 0 and len(set(cells)) == len(cells)
        exact = sum(bool(is_exact(cell)) and names_image(cell) for cell in set(cells))
        fit = distinct and not counter
        return (
            any(map(is_image, cells)),
            fit and exact > 0,
            exact,
            fit,
            hits[column],
            _is_titled_image(cells[0]),
        )

    named = max(columns, key=merit)
    if names_image(rows[0].cells[named]) or rows[0].cells[named].isdigit():
        return [], rows, named
    body = {cell for row in rows[2:] for cell in row.cells}
    depth = 1
    if len(rows) > 2 and not names_image(title := rows[1].cells[named]):
        is_header = not re.search("[0-9]", title) and body.isdisjoint(filter(None, rows[1].cells))
        depth += is_header
    # Of two header rows, one may hold headings or units. The other has the names that we know.
    titles = [row.cells for row in rows[:depth]]
    best, *rest = sorted(titles[::-1], key=_known_titles, reverse=True)
    header = [title or other for title, other in zip(best, (rest or [best])[0], strict=True)]
    return header, [row for row in rows[depth:] if row.cells not in titles], named


def _known_titles(titles: list[str]) -> int:
    return sum(title.lower() in LABEL_NAMES or _is_titled_image(title) for title in titles)


def _is_titled_image(title: str) -> bool:
    return not {"file", "filename", "image", "img", "name", "path", "id"}.isdisjoint(words(title))


def read_columns(
    table: Table,
    header: list[str],
    rows: list[Row],
    image_column: int,
    settings: SourceSettings,
    named_only: bool,
) -> tuple[Array, Columns]:
    """Each row's label, and the table's other named columns."""
    others = [c for c in range(len(header or rows[0].cells)) if c != image_column]
    titles, wanted = header or [""] * (len(others) + 1), settings.label_column
    cells = {c: [row.cells[c] for row in rows] for c in others}
    splits = {c: found for c in others if (found := splits_in(titles[c], cells[c]))}
    split = min(splits, default=None)
    column, labels = label_column(table, header, others, wanted), None
    is_y = wanted is None and column is not None and header[column].lower() == "y"
    if is_y and (named_only or (len(others) > 1 and "x" in (titles[c].lower() for c in others))):
        column = None  # It may as well be a coordinate.
    if wanted is None and not header and others and table.path.endswith("val_annotations.txt"):
        column = others[0]  # In Tiny ImageNet, a box follows.
    elif column is None and wanted is None:
        no_labels = (*INDEX_NAMES, (settings.groups or "").lower()) if header else ()
        possible = [c for c in others if c != split and titles[c].lower() not in no_labels]
        fewest = min((len(set(cells[c])) for c in possible), default=0)
        possible = [
            c for c in possible if not names_group(titles[c]) or len(set(cells[c])) <= fewest
        ]
        if len(possible) > 1 and header and _are_marks([cells[c] for c in possible]):
            if not named_only or table.path.endswith("_classes.csv"):
                labels = _marked(table, header, rows, possible)
                others = [c for c in others if c not in possible]
        elif len(possible) > 1 and not named_only:
            listed = f" ({some_of([header[c] for c in possible], 8)})" if header else ""
            raise HybridNetError(
                f"{table}: several columns could be labels{listed}; give --label-column"
            )
        elif possible and not named_only:
            column = possible[0]
    if labels is None:
        labels = labels_in_column(table, rows, column)
    named = {titles[c]: cells[c] for c in others if titles[c] and c not in (column, split)}
    return labels, other_columns(named, None if split is None or split == column else splits[split])


def other_columns(named: dict[str, list[str]], splits: list[str] | None) -> Columns:
    """Columns that may give groups, and the column of splits if there is one."""
    columns = {title: partial(_group_names, cells) for title, cells in named.items()}
    columns |= {AS_WRITTEN + title: partial(np.array, named[title], object) for title in named}
    columns.pop(SPLIT, None)
    if splits is not None:
        columns[SPLIT] = partial(label_array, splits)
    return columns


def splits_in(title: str, cells: list[str]) -> list[str] | None:
    """Each row's split, if this is a column of them: by its title, or by what it mostly says."""
    counts, titled = Counter(cell.lower() for cell in cells), title.lower() in SPLIT_NAMES
    if (marked := split_named(title)) and counts.keys() <= {"0", "1", "true", "false"}:  # is_test
        other = "test" if marked == "train" else "train"
        return [marked if cell.lower() in ("1", "true") else other for cell in cells]
    if len(counts) > 6 or any(map(is_image, counts)):
        return None
    names = {cell: split_named(cell) or "" for cell in set(cells)}
    if titled and counts.keys() <= SHORT_SPLITS.keys() and counts.keys() != {"0", "1"}:
        names = {cell: SHORT_SPLITS[cell.lower()] for cell in names}
    if titled and "train" not in names.values() and any(names.values()):
        names[""] = "train"
    splits = [names[cell] for cell in cells]
    mostly = 2 * splits.count("") < len(splits) and {"train"} < set(splits) - {""}
    return splits if (titled and any(splits)) or mostly or set(counts) == {"unassigned"} else None


def label_column(
    path: object, header: list[str], columns: list[int], wanted: str | None
) -> int | None:
    """Among `columns`, the one that --label-column means or else one with a customary name."""
    names = {header[column].lower(): column for column in columns} if header else {}
    if wanted is None and {"choice", "annotation_id"} <= names.keys():
        return names["choice"]  # In Label Studio's export, `label` is what was imported.
    if wanted is None:
        return next((names[name] for name in LABEL_NAMES if name in names), None)
    if wanted == "none":
        return None
    places = {"first": columns[0], "last": columns[-1]} if columns else {}
    if (column := (places | names).get(wanted.lower())) is None:
        raise HybridNetError(f"{path}: it has no column {wanted!r}; check --label-column")
    return column


def labels_in_column(table: Table, rows: list[Row], column: int | None) -> Array:
    """A cell must hold one label at most."""
    cells = ["" if column is None else row.cells[column] for row in rows]
    labels = label_array("" if NO_LABEL.fullmatch(cell) else _value(cell) for cell in cells)
    classes = {label.casefold() for label in set(labels)} - {""}
    for label, row in {
        label: row for label, row in zip(labels[::-1], rows[::-1], strict=True)
    }.items():
        if label.startswith(("[{", '{"')) and "choices" not in label:
            raise HybridNetError(
                f"{table}: line {row.line} has boxes or regions where a label should be; label "
                "whole images, or check --label-column"
            )
        splittings = BETWEEN_LABELS.split(label.casefold()), label.casefold().split()
        several = any(len(set(parts)) > 1 and classes.issuperset(parts) for parts in splittings)
        several = several or not classes.isdisjoint(re.findall("([^|;]+)[|;]", label.casefold()))
        if (several and not is_number(label)) or label.startswith(('["', "['", '{"choices"')):
            raise _several_labels(table, row, label)
    return labels


def _several_labels(table: Table, row: Row, labels: str) -> HybridNetError:
    return HybridNetError(
        f"{table}: line {row.line} has several labels, {labels}; keep one for each image, or give "
        "the combination a name of its own"
    )


def _are_marks(columns: list[list[str]]) -> bool:
    return all({"", "0", "0.0", "1", "1.0"}.issuperset(cells) for cells in columns)


def _marked(table: Table, header: list[str], rows: list[Row], columns: list[int]) -> Array:
    """The title of the column in which each row has a 1."""
    labels = []
    for row in rows:
        titles = [header[c] for c in columns if row.cells[c].startswith("1")]
        if len(titles) > 1:
            raise _several_labels(table, row, " and ".join(titles))
        labels.append("" if NO_LABEL.fullmatch(label := "".join(titles)) else label)
    return label_array(labels)


def _group_names(cells: list[str]) -> Array:
    """Where each name is written only once, it also holds for the blank rows beneath it."""
    names = one_spelling(label_array(map(_value, cells)))
    written = np.flatnonzero(np.array(cells, object) != "")
    if (
        written[:1].tolist() == [0]
        and 1 < len(set(names[written])) == len(written) <= len(cells) / 2
    ):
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
