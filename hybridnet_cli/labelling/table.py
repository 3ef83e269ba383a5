"""The table that the labelling page saves."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.tables.cells import from_cell
from hybridnet_cli.data.tables.columns import SPLIT
from hybridnet_cli.pipeline.job import Job


def table_columns(
    job: Job, paths: list[Path], images: Dataset, group_column: str
) -> dict[str, list[str]]:
    """Path, label and the user's other columns: of the images, then of their other splits."""
    chosen = min(images.splits) if len(images.splits) == 1 else job.given.get("split", "train")
    parts, tables = {chosen: images}, []
    for split in sorted(images.splits - {chosen}):
        parts[split] = replace(job, given=job.given | {"split": split}).open(paths)
    for split, part in parts.items():
        table: dict[str, Any] = {"path": part.ids(), "label": part.labels}
        for title, read in part.columns.written.items():
            is_taken = title.lower() in ("path", "label", SPLIT) or (
                title == group_column and images.grouped_by not in ((), (title,))
            )
            table[f"old {title}" if is_taken else title] = list(map(from_cell, read()))
        if part.groups is not None:
            table[group_column] = part.groups
        tables.append(table | ({SPLIT: [split] * len(part)} if images.splits else {}))
    titles = dict.fromkeys(title for table in tables for title in table)
    return {
        title: [cell for table in tables for cell in table.get(title, [""] * len(table["path"]))]
        for title in titles
    }
