"""The --report of `audit` and `suggest` is a page of their images, with a remark on each."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.report.page import Page, name_as_html
from hybridnet_cli.report.thumbnails import thumbnails_as_html

MAX_SHOWN = 600  # in a section. More would make the page large and slow.


class Entry(NamedTuple):
    """An image on the page."""

    image_index: int
    remark: str
    twin: int | None = None  # the index of a near-duplicate, which is shown beside it

    @property
    def pictured(self) -> list[int]:
        """The indices of the images that it shows."""
        return [self.image_index] if self.twin is None else [self.image_index, self.twin]


def listing_html(
    page: Page, images: Dataset, sections: Mapping[str, Sequence[Entry]], label_command: str
) -> str:
    """Add a section of pictures under each heading, and return the whole page."""
    page.add_text("p", "This page is only for looking. To give or correct labels, run:")
    page.add_text("pre", label_command)

    shown = chain.from_iterable(entries[:MAX_SHOWN] for entries in sections.values())
    indices = sorted({index for entry in shown for index in entry.pictured})
    thumbnails = dict(zip(indices, thumbnails_as_html(images[np.array(indices, int)]), strict=True))
    ids = images.ids()
    for heading, entries in sections.items():
        page.add_text("h2", f"{heading}: {len(entries):,}")
        if len(entries) > MAX_SHOWN:
            page.add_text("p", f"The first {MAX_SHOWN:,} are shown here.")
        page.add_html('<ul class="gallery">')
        for entry in entries[:MAX_SHOWN]:
            pictures = "".join(thumbnails[index] for index in entry.pictured)
            text = f"<b>{name_as_html(entry.remark)}</b><br>{name_as_html(ids[entry.image_index])}"
            page.add_html(f"<li><div>{pictures}</div>{text}</li>")
        page.add_html("</ul>")
    return page.html()
