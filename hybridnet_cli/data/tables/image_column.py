"""This module finds a table's header, and the column that names the images."""

import re
from collections.abc import Callable
from typing import NamedTuple

from hybridnet_cli.data.naming import INDEX_TITLES, LABEL_TITLES, MASK_WORD, is_image, words_in
from hybridnet_cli.data.tables.app_format import PATH, is_app_header
from hybridnet_cli.data.tables.matching import are_channels_of_one_image
from hybridnet_cli.data.tables.rows import Row, Table
from hybridnet_cli.data.tables.sheets import Sheet
from hybridnet_cli.errors import HybridNetError

IMAGE_TITLE_WORDS = {"file", "filename", "image", "img", "path"}
# A column could serve for the images if it names at least this fraction as many as the best one.
# A lower value refuses more tables in which a measurement happens to match files' numbers.
MIN_RIVAL_FRACTION = 0.8

CellTest = Callable[[str], object]


class _ImageEvidence(NamedTuple):
    """The signs that a column names the images, in the order in which they count.

    Row numbers and labels can match files that are named by numbers, so mere matches come late.
    """

    has_suffixes: bool
    is_exact_key: bool
    exact_count: int  # of the distinct cells that are an image's name exactly
    is_key: bool  # Every cell is different, and they are not row numbers.
    match_count: int  # of the distinct cells that name an image in any way
    is_row_number: bool  # The title is that of an index, and no cell has an image's suffix.


def find_image_column(
    table: Table, rows: list[Row], names_image: CellTest, is_exact: CellTest = bool
) -> tuple[Sheet, int]:
    """Return the rows divided from any header, and the column that names the images.

    `names_image` tells whether a cell may name an image, and `is_exact` whether it does exactly.
    If several columns could serve and they name different images, then a title such as `file`
    must single one out, or the table is refused.
    """
    if is_app_header(rows[0].cells) and len(rows) > 1:
        return Sheet(table, rows[0].cells, rows[1:]), rows[0].cells.index(PATH)

    columns = range(len(rows[0].cells))
    evidence = [_image_evidence(rows, column, names_image, is_exact) for column in columns]
    if not any(signs.match_count for signs in evidence):
        raise HybridNetError(f"{table}: none of its columns names the images")

    best = max(columns, key=lambda column: evidence[column])
    sheet = _split_off_header(table, rows, best, names_image)
    candidates = [column for column in columns if _rivals(evidence[column], evidence[best])]
    titled = [column for column in candidates if _is_image_title(sheet.title(column))]
    candidates = titled or candidates or [best]

    image_column = max(candidates, key=lambda column: evidence[column])
    for column in candidates:
        if not _name_same_images(sheet.cells(column), sheet.cells(image_column)):
            choice = sheet.describe_choice(sorted([image_column, column]))
            raise HybridNetError(
                f"{table}: the images could be named in {choice}; delete the wrong one, or title "
                "the right one 'file' and the other 'other'"
            )
    return sheet, image_column


def _rivals(evidence: _ImageEvidence, best: _ImageEvidence) -> bool:
    """Return whether a column names the images about as well as the best column does."""
    if evidence.is_row_number or evidence.has_suffixes != best.has_suffixes:
        return False
    if best.exact_count:
        return evidence.exact_count >= MIN_RIVAL_FRACTION * best.exact_count
    return evidence.match_count >= MIN_RIVAL_FRACTION * best.match_count


def _name_same_images(cells: list[str], other_cells: list[str]) -> bool:
    """Return whether each row has one path twice, a path and a tail of it, or two channels."""
    for pair in zip(cells, other_cells, strict=True):
        shorter, longer = sorted(pair, key=len)
        is_same_file = shorter == longer or longer.endswith((f"/{shorter}", f"\\{shorter}"))
        if not is_same_file and not are_channels_of_one_image(*pair):
            return False
    return True


def _image_evidence(
    rows: list[Row], column: int, names_image: CellTest, is_exact: CellTest
) -> _ImageEvidence:
    cells = {row.cells[column] for row in rows}
    matches = [cell for cell in cells if names_image(cell)]
    exact_matches = [cell for cell in matches if is_exact(cell)]

    has_suffixes = any(map(is_image, cells))
    title = rows[0].cells[column].lower()
    is_row_number = title in INDEX_TITLES and title != "id" and not has_suffixes
    is_key = bool(matches) and len(cells) == len(rows) and not is_row_number
    return _ImageEvidence(
        has_suffixes=has_suffixes,
        is_exact_key=is_key and bool(exact_matches),
        exact_count=len(exact_matches),
        is_key=is_key,
        match_count=len(matches),
        is_row_number=is_row_number,
    )


def _split_off_header(
    table: Table, rows: list[Row], image_column: int, names_image: CellTest
) -> Sheet:
    """Divide a table into its header, which takes up to two rows, and the rest."""
    first_cell = rows[0].cells[image_column]
    if names_image(first_cell) or first_cell.isdigit():
        return Sheet(table, [], rows)

    header = rows[0].cells
    header_rows = [header]
    if _has_second_header_row(rows, image_column, names_image):
        header_rows.append(rows[1].cells)
        header = _merge_header_rows(upper=rows[0].cells, lower=rows[1].cells)
    # Tables that were joined repeat their header.
    return Sheet(table, header, [row for row in rows if row.cells not in header_rows])


def _has_second_header_row(rows: list[Row], image_column: int, names_image: CellTest) -> bool:
    """Return whether the second row names no image, and shares no cell with the rows below."""
    if len(rows) <= 2:
        return False
    image_cell = rows[1].cells[image_column]
    if names_image(image_cell) or re.search("[0-9]", image_cell):
        return False
    titles = set(rows[1].cells) - {""}
    return all(titles.isdisjoint(row.cells) for row in rows[2:])


def _merge_header_rows(upper: list[str], lower: list[str]) -> list[str]:
    """Return the row with more customary titles, with its blanks filled from the other.

    The other row may hold headings or units.
    """
    if _count_customary_titles(upper) > _count_customary_titles(lower):
        return [title or fallback for title, fallback in zip(upper, lower, strict=True)]
    return [title or fallback for title, fallback in zip(lower, upper, strict=True)]


def _count_customary_titles(titles: list[str]) -> int:
    customary_words = IMAGE_TITLE_WORDS | {"name", "id"}
    return sum(
        1
        for title in titles
        if title.lower() in LABEL_TITLES or customary_words.intersection(words_in(title))
    )


def _is_image_title(title: str) -> bool:
    """Return whether a title says that its column names images, and not their masks."""
    words = words_in(title)
    is_of_masks = any(MASK_WORD.fullmatch(word) for word in words)
    return not is_of_masks and any(word in IMAGE_TITLE_WORDS for word in words)
