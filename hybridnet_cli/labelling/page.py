"""--report of audit and suggest."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import isqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import AS_WRITTEN
from hybridnet_cli.data.preprocessing import Preprocessing, within_area
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.labelling.cards import Card, add_labeller, picture
from hybridnet_cli.labelling.table import table_columns
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.report.page import Page, is_page
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log, some_of
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.store.atomic import write_bytes

PAGE_PIXELS, LEAST_PIXELS = 2**26, 200**2  # of all pictures together, and of one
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
        group = group if AS_WRITTEN + group in images.columns else "group"
        columns = table_columns(self.job, paths, images, group)
        how = f"{shlex.quote(images.name)} --labels labels.csv"
        if all(isinstance(source, FileSource) for source in images.sources):
            # The table may be saved in any folder.
            columns["path"], how = list(map(os.path.abspath, columns["path"])), "labels.csv"
        how += f" --groups {shlex.quote(group)}" * (images.groups is not None)
        labelled, rows = np.flatnonzero(images.labels != ""), {found.row for found in findings}
        is_done = len(rows.union(labelled)) == len(images)
        step = f"audit {how} --report audit" if is_done else f"suggest {how} --report next"
        if total > len(findings) or not findings:
            page.text("p", f"Shown here: {len(findings):,} of {total:,} findings.")
        earlier = [Shown(row, "", earlier=True) for row in labelled.tolist() if row not in rows]
        if len(earlier) > MOST_EARLIER:
            page.text("p", f"Of {len(earlier):,} other labelled images, {MOST_EARLIER:,} are here.")
        add_labeller(page, columns, group, _cards(images, [*findings, *earlier[-MOST_EARLIER:]]))
        page.text("h2", "What to do next")
        page.text("p", f"Save downloads a table of {len(columns['path']):,} images.")
        if images.skipped:
            unread = some_of(list(images.skipped))
            page.text("p", f"It lacks {len(images.skipped):,} files that cannot be read: {unread}")
        page.text("p", "Move it to the folder where you run hybridnet. For another round:")
        page.text("pre", f"hybridnet {step}.html")
        page.text("p", "To train on it:")
        page.text("pre", f"hybridnet run {how}")
        write_bytes(self.path, [page.html().encode(errors="backslashreplace")])
        log.info(f"wrote {self.path}")


def _cards(images: Dataset, shown: list[Shown]) -> list[Card]:
    """All pictures have one scale of brightness, which a few extreme images do not set."""
    ranges = in_threads(
        lambda s: [(p.min(), p.max()) for p in _pixels(images, s, LEAST_PIXELS)], shown
    )
    lows, highs = np.transpose([pair for pairs in ranges for pair in pairs] or [(0, 1)])
    low, high = (
        np.quantile(lows, 0.02, method="nearest"),
        np.quantile(highs, 0.98, method="nearest"),
    )
    counts = Counter(found.earlier for found in shown)

    def card(found: Shown) -> Card:
        area = max(
            LEAST_PIXELS, PAGE_PIXELS // (8 if found.earlier else 1) // counts[found.earlier]
        )
        pictures = [picture(image, low, high) for image in _pixels(images, found, area)]
        return Card(*found[:3], pictures, found.earlier)

    return list(in_threads(card, shown))


def _pixels(images: Dataset, shown: Shown, area: int) -> Iterator[Array]:
    """The image and any twin, C×H×W within this area, if they can be read."""
    for row in [shown.row] if shown.twin is None else [shown.row, shown.twin]:
        with suppress(UnreadableImage):
            _, height, width, channels = (stack := images.decode(row, (isqrt(area),) * 2)).shape
            form = Preprocessing(
                within_area((height, width), area), 3 if channels == 3 else 1, "stretch"
            )
            yield form.apply(images.floats(stack))[0]
