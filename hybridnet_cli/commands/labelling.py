"""What audit and suggest share: opening their images, embedding them, and writing their page."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hybridnet_cli.commands.job import Job
from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.labelling.embeddings import embed
from hybridnet_cli.labelling.table import Card
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.pipeline.reading import Reader
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import steps_as_details
from hybridnet_cli.settings.general import WorkdirSettings
from hybridnet_cli.settings.results import ReportSettings
from hybridnet_cli.store.atomic import exclusive_use
from hybridnet_cli.store.files import Header
from hybridnet_cli.store.workdir import EMBEDDINGS, LABELLED_EMBEDDINGS, Workdir
from hybridnet_cli.tasks.classes import Classes

if TYPE_CHECKING:  # It imports matplotlib, which is slow.
    from hybridnet_cli.commands.pages import PageFile


def claim_page(job: Job, inputs: Sequence[Path]) -> "PageFile | None":
    """Claim the file of the labelling page, if the job asks for one."""
    if not job.settings(ReportSettings).report:
        return None
    from hybridnet_cli.commands.pages import PageFile

    page = PageFile.for_labelling(job, inputs)
    if job.reader.settings.limit:
        raise SettingsError(
            "with --limit, the table that --report saves would lose labels; leave out one of them"
        )
    return page


def open_hashed(reader: Reader, paths: list[Path]) -> Dataset:
    """Open and hash images, with whatever labels and groups they have so far."""
    return reader.open(paths, "train").hashed()


def cached_embeddings(job: Job, images: Dataset, use_labels: bool) -> Array:
    """Return an embedding of each image, from the work folder if it has them."""
    # They are kept in the order of the digests, which a change of label leaves alone.
    order = np.argsort(fingerprints.keys(images.digests()), kind="stable")
    images = images[order]
    recipe = Recipe.for_images(images, Classes(images.classes), job.features)
    source = images.fingerprint() if use_labels else fingerprints.of_images(images.digests())
    header = Header(
        "survey", {"recipe": recipe.fingerprint(), "seed": job.seed}, {"images": source}
    )

    workdir = Workdir(job.outputs.force, folder=Path(job.settings(WorkdirSettings).workdir))
    name = LABELLED_EMBEDDINGS if use_labels else EMBEDDINGS
    with exclusive_use(workdir.folder), steps_as_details():
        embeddings = workdir.load_embeddings(name, header)
        if embeddings is None:
            embeddings = embed(images, recipe, job.context, use_labels)
            workdir.save_embeddings(name, embeddings, header)
    return embeddings[order.argsort()]


def write_page(
    job: Job,
    page: "PageFile",
    paths: list[Path],
    images: Dataset,
    cards: Sequence[Card],
    total: int = 0,
) -> None:
    """Write the labelling page. `total` counts the findings, if some have no card."""
    from hybridnet_cli.labelling.page import labelling_html

    # The table that the page saves must also keep the images of the sources' other splits.
    opened = min(images.splits) if len(images.splits) == 1 else job.reader.settings.split or "train"
    splits = {opened: images}
    for split in sorted(images.splits - {opened}):
        splits[split] = job.reader.with_settings(split=split).open(paths)

    def command_line(command: str, arguments: list[str]) -> str:
        """Write a command that reads the saved table, which has its own labels and splits."""
        return job.suggest_command(
            command, arguments, labels=None, label_column=None, class_level=None, split=None
        )

    page.write(labelling_html(page.title, images, splits, cards, command_line, total))
