"""suggest: the images whose labels would help the most."""

from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from hybridnet_cli.commands.embedding import cached_embeddings, claim_page, open_hashed, write_page
from hybridnet_cli.commands.job import started
from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.naming import TABLE_SUFFIXES
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.labelling.embeddings import to_unit_length
from hybridnet_cli.labelling.next_labels import likeliest_classes, next_to_label
from hybridnet_cli.pipeline.reading import Reader
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.fields import Paths
from hybridnet_cli.settings.keywords import SuggestKeywords
from hybridnet_cli.settings.results import SuggestSettings
from hybridnet_cli.settings.sources import UnlabelledSettings
from hybridnet_cli.settings.tasks import CLASSES

# Of a large pool, only a sample is embedded. It grows in steps of this size, up to the limit.
SAMPLE_STEP = 1500
MAX_CANDIDATES = 4000


class Suggestion(NamedTuple):
    """An image to label, with its likeliest class. That is empty until two classes have labels."""

    id: str
    guess: str


def suggest(images: Paths, **settings: Unpack[SuggestKeywords]) -> list[Suggestion]:
    """Choose among the images that have no label, and those of `unlabelled`: the best first."""
    with started("suggest", settings) as job:
        paths = path_list(images)
        unlabelled = job.settings(UnlabelledSettings).unlabelled
        pool_paths = path_list(unlabelled) if unlabelled else []
        page = claim_page(job, paths + pool_paths)
        # Folders that are given as unlabelled too are no classes, however they are arranged.
        reader = replace(job.reader, wants_labels=paths != pool_paths)
        dataset = _open_with_pool(reader, paths, pool_paths)

        count = job.settings(SuggestSettings).count
        labelled = np.flatnonzero(dataset.labels != "")
        candidates = _candidates(dataset, count, job.seed)
        # With few labels, views of equal weight choose better than weighed ones.
        embedded = dataset[np.concatenate([labelled, candidates])]
        embeddings = to_unit_length(cached_embeddings(job, embedded))
        of_labelled, of_candidates = np.split(embeddings, [len(labelled)])
        chosen = next_to_label(of_labelled, of_candidates, count)

        guesses = [""] * len(chosen)
        class_indices, classes = encode_labels(dataset.labels[labelled])
        if len(classes) > 1 and dataset.label_kind == CLASSES:
            best_classes = likeliest_classes(of_labelled, class_indices, of_candidates[chosen])
            guesses = [classes[best] for best in best_classes]
        picks = list(zip(candidates[chosen].tolist(), guesses, strict=True))
        if page:
            from hybridnet_cli.report.listing import Entry

            entries = [Entry(index, f"guess: {guess}" if guess else "") for index, guess in picks]
            write_page(job, page, paths, dataset, {"Images to label next": entries})
        ids = dataset.ids()
        return [Suggestion(ids[index], guess) for index, guess in picks]


def _open_with_pool(reader: Reader, paths: list[Path], pool_paths: list[Path]) -> Dataset:
    """Open the images, followed by those of the pool that are not among them."""
    images = open_hashed(reader, paths)
    is_one_folder = not pool_paths and len(set(images.labels)) == 1  # It only wraps the images.
    if not _has_table(reader, paths) and (is_one_folder or paths == pool_paths):
        images = images.without_labels()
    if not pool_paths:
        return images

    reader = replace(reader.for_other_images(), wants_labels=False)
    pool = open_hashed(reader.without_groups(), pool_paths)
    if not _has_table(reader, pool_paths):
        pool = pool.without_labels()
    return images.followed_by(pool[~fingerprints.among(pool.digests(), images.digests())])


def _has_table(reader: Reader, paths: list[Path]) -> bool:
    are_tables = all(path.suffix.lower() in TABLE_SUFFIXES for path in paths)
    return bool(reader.settings.labels) or are_tables


def _candidates(images: Dataset, count: int, seed: int) -> Array:
    """Return the indices of distinct images without a label. Of a large pool, it takes a sample.

    The sample stays the same from round to round, so that its embeddings can be reused, until half
    of it has been asked for.
    """
    is_labelled = images.labels != ""
    digests = images.digests()
    distinct = np.unique(digests, return_index=True, axis=0)[1]
    size = SAMPLE_STEP * ceil(2 * (np.count_nonzero(is_labelled) + count) / SAMPLE_STEP)
    sampled = distinct[sample(len(distinct), size, seed)]
    candidates = sampled[~fingerprints.among(digests[sampled], digests[is_labelled])]
    if not len(candidates):
        raise HybridNetError(
            f"{images.name}: every image has a label, such as {images.labels[0]!r}; give images to "
            "choose from with --unlabelled, or leave their labels blank in a table. If these "
            "folders are not classes, give the same path as --unlabelled too"
        )
    if len(candidates) < count:
        note(f"only {len(candidates):,} distinct images are left to label")
    return candidates[sample(len(candidates), MAX_CANDIDATES, seed)]
