"""--report of audit and suggest."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.labelling.cards import Card, add_labeller
from hybridnet_cli.labelling.table import table_columns
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.report.advice import command_on
from hybridnet_cli.report.page import Page, is_page
from hybridnet_cli.report.pictures import THUMBNAIL_AREA, brightness_range, picture, shrunk
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log, some_of
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.store.atomic import write_bytes

PAGE_PIXELS = 2**26  # of all pictures together
MOST_EARLIER = 2000  # pictures of images that were labelled before this round


class Shown(NamedTuple):
    """An image to show."""

    row: int
    remark: str
    guess: str = ""
    twin: int | None = None
    earlier: bool = False


class LabellingPage:
    """Made before the work starts, so that a name that is taken is refused in time."""

    def __init__(self, job: Job, command: str, inputs: Sequence[Path]) -> None:
        self.job, self.title = job, f"hybridnet {command}"
        self.path = output_path(job.given["report"], inputs)
        if not (
            self.path.is_file() and is_page(self.path.read_text("utf-8", "replace"), self.title)
        ):
            job.outputs.new_file(self.path)

    def write(
        self, paths: list[Path], images: Dataset, findings: Sequence[Shown], total: int = 0
    ) -> None:
        """`paths` is where the images are from. `total` counts findings, if some are not shown."""
        page = Page(self.title)
        group = images.grouped_by[0] if len(images.grouped_by) == 1 else ""
        group = group if group in images.columns.written else "group"
        columns = table_columns(self.job, paths, images, group)
        inputs = [images.name, "--labels", "labels.csv"]
        if all(isinstance(source, FileSource) for source in images.sources):
            # The table may be saved in any folder.
            columns["path"], inputs = list(map(os.path.abspath, columns["path"])), ["labels.csv"]
        if images.groups is not None:
            inputs += ["--groups", group]
        reading = self.job.without("labels", "label_column", "class_level", "split").given
        labelled, rows = np.flatnonzero(images.labels != ""), {found.row for found in findings}
        is_done = len(rows.union(labelled)) == len(images)
        step, report = ("audit", "audit.html") if is_done else ("suggest", "next.html")
        if total > len(findings) or not findings:
            page.text("p", f"Shown here: {len(findings):,} of {total:,} findings.")
        earlier = [Shown(row, "", earlier=True) for row in labelled.tolist() if row not in rows]
        if len(earlier) > MOST_EARLIER:
            page.text("p", f"Of {len(earlier):,} other labelled images, {MOST_EARLIER:,} are here.")
        cards = _cards(images, [*findings, *earlier[-MOST_EARLIER:]])
        add_labeller(page, columns, group, images.digests(), cards)
        page.text("h2", "What to do next")
        page.text("p", f"Save downloads a table of {len(columns['path']):,} images.")
        if images.skipped:
            unread = some_of(list(images.skipped))
            page.text("p", f"It lacks {len(images.skipped):,} files that cannot be read: {unread}")
        page.text("p", "Move it to the folder where you run hybridnet. For another round:")
        page.text("pre", command_on(step, [*inputs, "--report", report], reading))
        page.text("p", "To train on it:")
        page.text("pre", command_on("run", inputs, reading))
        write_bytes(self.path, [page.html().encode(errors="backslashreplace")])
        log.info(f"wrote {self.path}")


def _cards(images: Dataset, shown: list[Shown]) -> list[Card]:
    low, high = brightness_range(
        chain.from_iterable(in_threads(lambda found: _pixels(images, found, THUMBNAIL_AREA), shown))
    )
    counts = Counter(found.earlier for found in shown)

    def card(found: Shown) -> Card:
        area = max(
            THUMBNAIL_AREA, PAGE_PIXELS // (8 if found.earlier else 1) // counts[found.earlier]
        )
        pictures = [picture(image, low, high) for image in _pixels(images, found, area)]
        return Card(*found[:3], pictures, found.earlier)

    return list(in_threads(card, shown))


def _pixels(images: Dataset, shown: Shown, area: int) -> list[Array]:
    """The image and any twin, if they can be read."""
    pixels = []
    for row in [shown.row] if shown.twin is None else [shown.row, shown.twin]:
        with suppress(UnreadableImage):
            pixels.append(shrunk(images, row, area))
    return pixels
