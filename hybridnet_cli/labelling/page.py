"""--report of audit and suggest."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing, within_area
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.labelling.cards import Card, add_labeller, picture
from hybridnet_cli.labelling.inputs import GROUP_COLUMN
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.report.page import Page, is_page
from hybridnet_cli.runtime.progress import log, some_of
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.store.atomic import write_bytes

PICTURE_SIDE = 200


class Shown(NamedTuple):
    """An image to show."""

    row: int
    remark: str
    guess: str = ""
    twin: int | None = None


class LabellingPage:
    """Made before the work starts, so that a name that is taken is refused in time."""

    def __init__(self, job: Job, command: str, inputs: Sequence[Path]) -> None:
        self.job, self.title = job, f"hybridnet {command}"
        self.path = output_path(job.given["report"], inputs)
        if not (
            self.path.is_file() and is_page(self.path.read_text("utf-8", "replace"), self.title)
        ):
            job.outputs.new_file(self.path)

    def write(self, images: Dataset, findings: Sequence[Shown], total: int = 0) -> None:
        """`total` counts the findings, if some are not shown."""
        page, names = Page(self.title), images.ids()
        if files := all(isinstance(source, FileSource) for source in images.sources):
            names = list(map(os.path.abspath, names))  # The table may be saved in any folder.
        columns = {"path": names, "label": images.labels.tolist()}
        how = "labels.csv" if files else f"{shlex.quote(images.name)} --labels labels.csv"
        if images.groups is not None:
            columns[GROUP_COLUMN], how = images.groups.tolist(), f"{how} --groups {GROUP_COLUMN}"
        page.text("p", f"Save writes a table of all {len(images):,} images. Then go on, or train:")
        page.text("pre", f"hybridnet suggest {how} --report next.html\nhybridnet run {how}")
        if images.skipped:
            unread = some_of(list(images.skipped))
            page.text("p", f"It lacks {len(images.skipped):,} files that cannot be read: {unread}")
        if total > len(findings) or not findings:
            page.text("p", f"Shown here: {len(findings):,} of {total:,} findings.")

        def card(found: Shown) -> Card:
            shown = [found.row] if found.twin is None else [found.row, found.twin]
            return Card(*found[:3], [each for row in shown for each in _pictures(images, row)])

        table = [list(columns), *map(list, zip(*columns.values(), strict=True))]
        cards = list(in_threads(card, findings))
        add_labeller(page, table, encode_labels(images.labels)[1], cards)
        write_bytes(self.path, [page.html().encode(errors="backslashreplace")])
        log.info(f"wrote {self.path}")


def _pictures(images: Dataset, row: int) -> list[str]:
    """One, or none if the image cannot be read."""
    try:
        [own] = images[row : row + 1].summaries
    except UnreadableImage:
        return []
    size, channels = within_area(own.size, PICTURE_SIDE**2), 3 if own.channels == 3 else 1
    return [picture(images[row : row + 1].load(Preprocessing(size, channels, "stretch"))[0])]
