"""What the labelling page holds: the cards that it shows, and the table that it saves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN


class Card(NamedTuple):
    """An image on the page."""

    row: int
    remark: str
    guess: str = ""
    twin: int | None = None  # the row of a look-alike, which is shown beside it
    earlier: bool = False  # labelled before this round


def table_columns(
    images: Dataset, splits: Mapping[str, Dataset], group_column: str
) -> dict[str, list[str]]:
    """Path, label and the user's other columns: of the images, then of their other splits."""
    tables = []
    for split, part in splits.items():
        table: dict[str, Any] = {"path": part.ids(), "label": part.labels}
        for title, read in part.columns.written.items():
            is_taken = title.lower() in ("path", "label", SPLIT_COLUMN) or (
                title == group_column and images.grouped_by not in ((), (title,))
            )
            table[f"old {title}" if is_taken else title] = list(map(from_cell, read()))
        if part.groups is not None:
            table[group_column] = part.groups
        tables.append(table | ({SPLIT_COLUMN: [split] * len(part)} if images.splits else {}))
    titles = dict.fromkeys(title for table in tables for title in table)
    return {
        title: [cell for table in tables for cell in table.get(title, [""] * len(table["path"]))]
        for title in titles
    }
