"""This module decides which columns of a table hold the labels, the splits and the groups."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.naming import (
    INDEX_TITLES,
    LABEL_TITLES,
    SPLIT_TITLES,
    SPLITS,
    is_group_name,
    is_image,
    split_named,
    words_in,
)
from hybridnet_cli.data.tables import app_format
from hybridnet_cli.data.tables.exports import LABEL_STUDIO_TITLE, regions_error
from hybridnet_cli.data.tables.names import label_array, unify_spelling
from hybridnet_cli.data.tables.numbers import are_mostly_numbers
from hybridnet_cli.data.tables.rows import is_number
from hybridnet_cli.data.tables.sheets import MARKED, UNMARKED, Sheet, cell_value
from hybridnet_cli.data.tables.tags import are_tag_lists
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.settings.tasks import NUMBERS, TAGS

SPLIT_COLUMN = "split"  # The column of splits goes by this name, whatever its title in the table.
SPLIT_CODES = {"0": "train", "1": "val", "2": "test", "tr": "train", "va": "val", "te": "test"}
AMBIGUOUS_CODES = {"0", "1"}, {"1", "2"}
# A column with more distinct values is not taken for splits. A higher limit would allow more
# spellings, and could mistake classes such as `train` and `test tube` for splits.
MAX_SPLIT_VALUES = 6
UNMARKED_SPLITS = "", "default"  # The second is what CVAT calls an image of no subset.
ONE_HOT_CELLS = {"", "0", "0.0", "1", "1.0"}
LABEL_STUDIO_OWN_TITLES = LABEL_STUDIO_TITLE, "annotator", "created_at", "updated_at", "lead_time"
# A title of a box's left edge, without its punctuation, ends in one of these.
BOX_TITLE_ENDINGS = "xmin", "x1", "bbox", "bboxx", "xcenter", "regionshapeattributes"


def read_columns(
    sheet: Sheet, image_column: int, settings: SourceSettings, named_only: bool
) -> tuple[Array | None, Columns]:
    """Return each row's label, or None if no column has labels, and the other named columns.

    With `named_only`, a column is taken for the labels only if its title says so.
    """
    columns = sheet.columns_except(image_column)
    if sheet.is_from_app:
        return _read_app_columns(sheet, columns, settings, named_only)
    labels, others = _read_plain_columns(sheet, image_column, columns, settings, named_only)
    if labels is not None and app_format.LABELLED_BY in sheet.header:
        # It may be a table of the app's, from which the user has deleted other columns.
        labels[sheet.cells_titled(app_format.LABELLED_BY) == app_format.MODEL] = ""
    return labels, others


def _read_plain_columns(
    sheet: Sheet, image_column: int, columns: list[int], settings: SourceSettings, named_only: bool
) -> tuple[Array | None, Columns]:
    split_column, splits = _find_split_column(sheet, columns)
    if settings.label_column is None:
        _refuse_boxes(sheet, image_column)

    label_columns = _find_label_columns(sheet, columns, split_column, settings, named_only)
    labels = None
    if len(label_columns) > 1:
        labels = sheet.one_hot_labels(label_columns, settings.task)
    elif label_columns:
        labels = sheet.labels_in(label_columns[0], settings.task)
    if split_column in label_columns:
        splits = None

    cells_by_title = {
        sheet.name(column): sheet.cells(column)
        for column in columns
        if sheet.name(column) and column != split_column and column not in label_columns
    }
    return labels, make_columns(cells_by_title, splits)


def _read_app_columns(
    sheet: Sheet, columns: list[int], settings: SourceSettings, named_only: bool
) -> tuple[Array | None, Columns]:
    """Read a table of `hybridnet label`. A label that the model gave counts as no label."""
    requested = settings.label_column or app_format.LABEL
    reads_app_labels = requested.lower() == app_format.LABEL
    ignored = [*app_format.BOOKKEEPING_TITLES, *([] if reads_app_labels else [app_format.LABEL])]
    labels, others = _read_plain_columns(
        sheet,
        sheet.header.index(app_format.PATH),
        [column for column in columns if sheet.title(column) not in ignored],
        replace(settings, label_column=requested),
        named_only,
    )
    if labels is None or not reads_app_labels:
        return labels, others

    labelled_by = sheet.cells_titled(app_format.LABELLED_BY)
    labels[labelled_by == app_format.MODEL] = ""
    random_sample = sheet.cells_titled(app_format.RANDOM_SAMPLE)
    is_scored = app_format.is_fair_to_score(random_sample, labels != "")
    others.about_labels[app_format.LABELLED_BY] = labelled_by.copy
    others.about_labels[app_format.UNSCORED] = np.where(is_scored, "", app_format.YES).copy
    return labels, others


def _refuse_boxes(sheet: Sheet, image_column: int) -> None:
    """Refuse a table that has a row for each box, and so several rows for some images."""
    titles = ["".join(filter(str.isalnum, title.lower())) for title in sheet.header]
    has_boxes = any(title.endswith(BOX_TITLE_ENDINGS) for title in titles)
    if has_boxes and len(set(sheet.cells(image_column))) < len(sheet.rows):
        raise regions_error(sheet.table)


def _find_split_column(sheet: Sheet, columns: list[int]) -> tuple[int | None, list[str] | None]:
    """Return the first column that names splits and each row's split, or None for both."""
    for column in columns:
        splits = splits_in(sheet.title(column), sheet.cells(column))
        if splits:
            return column, splits

    for column in columns:
        values = sorted(set(sheet.cells(column)))
        if sheet.title(column).lower() == SPLIT_COLUMN and 1 < len(values) <= len(SPLITS):
            raise HybridNetError(
                f"{sheet.table}: its column {sheet.title(column)!r} has {' and '.join(values)}, "
                "which could be any splits; write train, val and test, or give it another title"
            )
    return None, None


def _find_label_columns(
    sheet: Sheet,
    columns: list[int],
    split_column: int | None,
    settings: SourceSettings,
    named_only: bool,
) -> list[int]:
    """Return the column of the labels, or several columns if they are one-hot, or none."""
    requested = settings.label_column
    if requested is not None:
        names = ["first", "last", *(sheet.name(column).lower() for column in columns)]
        if named_only and requested.lower() not in names:
            return []  # Another of the folder's tables may have it.
        label_column = sheet.label_column(columns, requested)
        return [] if label_column is None else [label_column]

    other_columns = [column for column in columns if column != split_column]
    candidates = _possible_label_columns(sheet, other_columns, settings)
    if LABEL_STUDIO_TITLE in sheet.header:
        return _only_one(sheet, _label_studio_answers(sheet, candidates))

    # A column `y` may be a coordinate, so its title alone does not always make it the labels.
    doubts_y = named_only or any(sheet.title(column).lower() == "x" for column in columns)
    eligible = [column for column in columns if not doubts_y or sheet.title(column).lower() != "y"]
    label_column = sheet.label_column(eligible, requested=None)
    if label_column is not None:
        rivals = [column for column in candidates if _relabels(sheet, column, label_column)]
        return _only_one(sheet, sorted([label_column, *rivals]))
    if not sheet.header and sheet.table.path.endswith("val_annotations.txt"):
        return columns[:1]  # In Tiny ImageNet, a bounding box follows the label.

    if settings.task == TAGS and sheet.header:
        marks = [column for column in candidates if _has_only_marks(sheet.cells(column))]
        if len(marks) > 1:
            return marks
    if settings.task != NUMBERS and _are_one_hot(sheet, candidates):
        return candidates
    if settings.task in (NUMBERS, TAGS):
        fitting = [
            column for column in candidates if could_be_labels(sheet.cells(column), settings.task)
        ]
        candidates = fitting or candidates
    return [] if named_only else _only_one(sheet, candidates)


def _only_one(sheet: Sheet, columns: list[int]) -> list[int]:
    if len(columns) > 1:
        raise sheet.ambiguous_labels_error(columns)
    return columns


def _possible_label_columns(
    sheet: Sheet, columns: list[int], settings: SourceSettings
) -> list[int]:
    """Return the columns that are not an index, nor names of images, nor clearly a group."""
    columns = [column for column in columns if not is_image(sheet.rows[0].cells[column])]
    if sheet.header:
        other_titles = (*INDEX_TITLES, settings.groups_title)
        columns = [column for column in columns if sheet.title(column).lower() not in other_titles]
    if all(is_group_name(sheet.title(column)) for column in columns):
        return columns

    # A title such as `plant` may mean the class, if no other column has fewer distinct values.
    value_counts = {column: len(set(sheet.cells(column))) for column in columns}
    fewest = min(value_counts.values())
    return [
        column
        for column in columns
        if not is_group_name(sheet.title(column)) or value_counts[column] == fewest
    ]


def _label_studio_answers(sheet: Sheet, columns: list[int]) -> list[int]:
    """Return the columns that could be the answers to a question. Their titles show nothing."""
    return [
        column
        for column in columns
        if sheet.title(column) not in LABEL_STUDIO_OWN_TITLES
        and (sheet.title(column).lower() in LABEL_TITLES or could_be_labels(sheet.cells(column)))
    ]


def _relabels(sheet: Sheet, column: int, label_column: int) -> bool:
    """Return whether a column gives some images another of the classes, as a correction would."""
    cells = [cell.casefold() for cell in sheet.cells(column)]
    labels = [cell.casefold() for cell in sheet.cells(label_column)]
    values = set(cells) - {""}
    if 2 * len(values.intersection(labels)) <= len(values):
        return False
    if all(cell in ("", label) for cell, label in zip(cells, labels, strict=True)):
        return False

    # Unrelated columns often have the same numbers or answers, so then the title must agree too.
    are_codes = all(map(is_number, values)) or values <= MARKED | UNMARKED
    title_words = words_in(sheet.title(column))
    return not are_codes or sheet.title(label_column).lower() in title_words


def could_be_labels(cells: Sequence[str], task: str | None = None) -> bool:
    """Return whether cells could be the labels of a task, or without one, classes or tags."""
    values = set(cells)
    if task in (NUMBERS, TAGS):
        filled = [cell for cell in cells if cell_value(cell) != ""]
        return len(values) > 1 and are_mostly_numbers(filled) == (task == NUMBERS)
    return _could_be_classes(cells) or (not task and are_tag_lists(values))


def _has_only_marks(cells: list[str]) -> bool:
    return (MARKED | UNMARKED).issuperset(map(str.lower, cells))


def _could_be_classes(cells: Sequence[str]) -> bool:
    """Return whether cells could name classes: they differ, they recur, and none is a fraction."""
    values = set(cells)
    has_fractions = any(
        is_number(value) and not float(value.replace(",", ".")).is_integer()
        for value in values
        if cell_value(value) != ""
    )
    return 2 <= len(values) <= max(2, len(cells) / 2) and not has_fractions


def _are_one_hot(sheet: Sheet, columns: list[int]) -> bool:
    """Return whether columns hold only 0 and 1, and most rows have a 1 in one of them."""
    if len(columns) < 2 or not sheet.header:
        return False
    if not all(ONE_HOT_CELLS.issuperset(sheet.cells(column)) for column in columns):
        return False
    has_one = [any(row.cells[column].startswith("1") for column in columns) for row in sheet.rows]
    return 2 * sum(has_one) > len(has_one)


def make_columns(cells_by_title: dict[str, list[str]], splits: list[str] | None) -> Columns:
    """Return the columns that may give groups, with the column of splits if there is one."""
    columns = Columns()
    for title, cells in cells_by_title.items():
        columns.written[title] = partial(np.array, cells, object)
        if title != SPLIT_COLUMN:
            columns.parsed[title] = partial(_group_names, cells)
    if splits is not None:
        columns.parsed[SPLIT_COLUMN] = partial(label_array, splits)
    return columns


def splits_in(title: str, cells: list[str]) -> list[str] | None:
    """Return each row's split, if a column's title or most of its cells say that it has splits."""
    values = {cell.lower() for cell in cells}
    flagged_split = split_named(title)
    if (
        flagged_split and values <= MARKED | UNMARKED and values != {""}
    ):  # a column such as `is_test`
        other_split = "test" if flagged_split == "train" else "train"
        return [flagged_split if cell.lower() in MARKED else other_split for cell in cells]
    if len(values) > MAX_SPLIT_VALUES or any(map(is_image, values)):
        return None

    has_split_title = title.lower() in SPLIT_TITLES
    if has_split_title and values <= SPLIT_CODES.keys() and values not in AMBIGUOUS_CODES:
        split_of = {cell: SPLIT_CODES[cell.lower()] for cell in set(cells)}
    else:
        split_of = {cell: split_named(cell) or "" for cell in set(cells)}
    named_splits = set(split_of.values()) - {""}

    if has_split_title and named_splits:
        if "train" not in named_splits:  # Only the held-out rows are marked.
            split_of |= dict.fromkeys(UNMARKED_SPLITS, "train")
        return [split_of[cell] for cell in cells]

    splits = [split_of[cell] for cell in cells]
    are_mostly_named = splits.count("") < len(splits) / 2
    has_train_and_another = "train" in named_splits and len(named_splits) > 1
    if (are_mostly_named and has_train_and_another) or values == {"unassigned"}:
        return splits
    return None


def _group_names(cells: list[str]) -> Array:
    """Return each row's group.

    If at least half the cells are blank, the first is not, and no name is repeated, then each name
    is filled down into the blank rows beneath it.
    """
    names = unify_spelling(label_array(map(cell_value, cells)))
    filled_rows = np.flatnonzero(np.array(cells, object) != "")
    are_written_once = len(set(names[filled_rows])) == len(filled_rows)
    are_sparse = 1 < len(filled_rows) <= len(cells) / 2
    if are_written_once and are_sparse and filled_rows[0] == 0:
        run_lengths = np.diff(filled_rows, append=len(cells))
        return names[filled_rows].repeat(run_lengths)
    return names
