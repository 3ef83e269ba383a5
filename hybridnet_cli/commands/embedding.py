"""What audit and suggest share: opening their images, embedding them, and writing their page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hybridnet_cli.commands.job import Job
from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.labelling.embeddings import embed_fully, embed_quickly, quick_plan
from hybridnet_cli.pipeline.reading import Reader
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import steps_as_details
from hybridnet_cli.settings.general import WorkdirSettings
from hybridnet_cli.settings.results import ReportSettings
from hybridnet_cli.store.files import Header
from hybridnet_cli.store.locking import exclusive_use
from hybridnet_cli.store.workdir import EMBEDDINGS, LABELLED_EMBEDDINGS, Workdir
from hybridnet_cli.tasks.base import Task

if TYPE_CHECKING:  # It imports matplotlib, which is slow.
    from hybridnet_cli.commands.pages import PageFile
    from hybridnet_cli.report.listing import Entry


def claim_page(job: Job, inputs: Sequence[Path]) -> "PageFile | None":
    """Claim the file of the page, if the job asks for one."""
    if not job.settings(ReportSettings).report:
        return None
    from hybridnet_cli.commands.pages import PageFile

    return PageFile.for_listing(job, inputs)


def open_hashed(reader: Reader, paths: list[Path]) -> Dataset:
    """Open and hash images, with whatever labels and groups they have so far."""
    return reader.open(paths, "train").hashed()


def cached_embeddings(job: Job, images: Dataset, task: Task | None = None) -> Array:
    """Return an embedding of each image, from the work folder if it has them.

    With a task it is the full embedding, which the labels weigh, and otherwise the quick one.
    """
    # They are kept in the order of the digests, which a change of label leaves alone.
    order = np.argsort(fingerprints.keys(images.digests()), kind="stable")
    images = images[order]
    if task:
        name = LABELLED_EMBEDDINGS
        plan = Plan.of_candidates(images, job.features)
        source = images.fingerprint()
    else:
        name = EMBEDDINGS
        plan = quick_plan(images.without_labels(), job.features)
        source = fingerprints.of_images(images.digests())
    recipe = fingerprints.fingerprint(
        [fingerprints.ALGORITHMS, plan.settings(), task and task.name], {}
    )
    header = Header("survey", {"recipe": recipe, "seed": job.seed}, {"images": source})

    workdir = Workdir(job.outputs.force, folder=Path(job.settings(WorkdirSettings).workdir))
    with exclusive_use(workdir.folder), steps_as_details():
        embeddings = workdir.load_embeddings(name, header)
        if embeddings is None:
            if task:
                embeddings = embed_fully(images, plan, task, job.context)
            else:
                embeddings = embed_quickly(images, plan, job.context)
            workdir.save_embeddings(name, embeddings, header)
    return embeddings[order.argsort()]


def write_page(
    job: Job,
    page_file: "PageFile",
    paths: list[Path],
    images: Dataset,
    sections: Mapping[str, Sequence["Entry"]],
) -> None:
    """Write the page that shows the images of each section."""
    from hybridnet_cli.report.listing import listing_html

    folders = [path for path in paths if path.is_dir()]
    if len(folders) == len(paths) == 1:
        command = job.suggest_command("label", folders, split=None)
    else:
        command = "hybridnet label FOLDER-OF-IMAGES"
    page_file.write(listing_html(page_file.new_page(images.name), images, sections, command))
