"""A table may have a row for each patient or well, which holds for all of that group's images."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from hybridnet_cli.data.naming import LABEL_TITLES, is_group_name, words_in
from hybridnet_cli.data.tables.rows import Row, Table, is_number
from hybridnet_cli.data.tables.sheets import Sheet

WORD_BOUNDARY = re.compile(r"[-_. ]")
WORD_AND_NUMBER = re.compile(r"([a-z]+)[-_ ]?0*([0-9]+)")


class GroupNames:
    """An index of images by the names of their folders, and by the words of their file names."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids
        self._images: dict[str, set[int]] = defaultdict(set)
        for index, image in enumerate(ids):
            *folders, file_name = image.casefold().split("/")
            stem = os.path.splitext(file_name)[0]
            starts = [stem[: boundary.start()] for boundary in WORD_BOUNDARY.finditer(stem)]
            # A number within a name may count anything, so it goes only with the word before it.
            words = [word for word in WORD_BOUNDARY.split(stem) if not word.isdecimal()]
            numbered = map(" ".join, WORD_AND_NUMBER.findall(image.casefold()))
            for name in *folders, *starts, *words, *numbered:
                self._images[name].add(index)

    def find(self, cell: str, title: str = "") -> set[int]:
        """Return the indices of the images of the group that a cell names. It cannot be all.

        Under the title `patient`, the cell `3` also names `patient_03`.
        """
        names = [f"{word} {cell.lstrip('0') or '0'}" for word in words_in(title)]
        matches = (self._images.get(name) for name in (*names, cell.casefold()))
        images = next(filter(None, matches), set())
        return images if len(images) < len(self._ids) else set()

    def sheet_of_images(self, table: Table, rows: list[Row]) -> Sheet | None:
        """Repeat each group's row for its images, whose ids are then the first column.

        The result is None unless exactly one column names groups.
        """
        columns = range(len(rows[0].cells))
        keys = [column for column in columns if self._names_groups(table, rows, column)]
        if len(keys) != 1:
            return None
        [key] = keys

        key_title = rows[0].cells[key]
        has_header = not self.find(key_title)
        titles = list(rows[0].cells) if has_header else [f"column {n + 1}" for n in columns]
        if not is_group_name(titles[key]):
            titles[key] = "group"
        image_rows = [
            Row(row.line, [self._ids[index], *row.cells])
            for row in rows
            for index in sorted(self.find(row.cells[key], key_title))
        ]
        return Sheet(table, ["", *titles], image_rows)

    def _names_groups(self, table: Table, rows: list[Row], column: int) -> bool:
        """Tell whether each of a column's cells names other images, and together they name most.

        A table of one split need not name most. A column such as `class_id` describes classes.
        """
        title = rows[0].cells[column]
        if any(word in LABEL_TITLES for word in words_in(title)):
            return False
        find = partial(self.find, title=title)
        cells = [row.cells[column] for row in rows if find(row.cells[column])]
        if not cells or (all(map(is_number, cells)) and not is_group_name(title)):
            return False

        named = set().union(*map(find, cells))
        are_distinct = len(named) == sum(len(find(cell)) for cell in cells)
        is_enough = 2 * len(named) > len(self._ids) or (table.split and 2 * len(cells) >= len(rows))
        return are_distinct and bool(is_enough)
