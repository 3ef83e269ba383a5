"""The images of audit and suggest, with whatever labels and groups they have so far."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import NoSuchGroups
from hybridnet_cli.data.naming import TABLE_SUFFIXES
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.store import fingerprints


def open_labelled(job: Job, paths: list[Path]) -> Dataset:
    if "limit" in job.given and "report" in job.given:
        raise SettingsError(
            "with --limit, the table that --report saves would lose labels; leave out one of them"
        )
    return job.open(paths, "train").hashed()


def open_with_pool(job: Job, paths: list[Path], pool: list[Path]) -> Dataset:
    """The images, then those of the pool that are not among them."""
    images = open_labelled(job, paths)
    one_folder = not pool and len(set(images.labels)) == 1  # It only wraps the images.
    if not _has_table(job, paths) and (one_folder or paths == pool):
        images = _unlabelled(images)
    if not pool:
        return images
    try:
        others = open_labelled(other := job.for_other_images(), pool)
    except NoSuchGroups as error:
        note(f"{error}. So add the groups of its images to the saved table yourself")
        others = open_labelled(other.without_groups(), pool)
    if "report" in job.given and len(others.splits) > 1:
        note(f"{others.name}: the page and its table have only one of its splits")
    if not _has_table(other, pool):
        others = _unlabelled(others)
    return images.followed_by(others[~fingerprints.among(others.digests(), images.digests())])


def _has_table(job: Job, paths: list[Path]) -> bool:
    return "labels" in job.given or all(p.suffix.lower() in TABLE_SUFFIXES for p in paths)


def _unlabelled(images: Dataset) -> Dataset:
    return replace(images, labels=np.full(len(images), "", object))
