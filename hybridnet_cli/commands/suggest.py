"""suggest: the images whose labels would help the most."""

from math import ceil
from typing import NamedTuple, Unpack

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.labelling.inputs import open_with_pool
from hybridnet_cli.labelling.next_labels import next_to_label
from hybridnet_cli.labelling.survey import survey, unit_rows
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.keywords import Paths, SuggestKeywords
from hybridnet_cli.settings.labelling import SuggestSettings
from hybridnet_cli.store import fingerprints

POOL_IMAGES, MOST_CANDIDATES = 1500, 4000


class Suggestion(NamedTuple):
    """An image to label, and its likeliest class: empty until two classes have labels."""

    id: str
    guess: str


def suggest(images: Paths, **settings: Unpack[SuggestKeywords]) -> list[Suggestion]:
    """Choose among the images that have no label, and those of `unlabelled`: the best first."""
    with started("suggest", settings) as job:
        wanted, paths = SuggestSettings.pick(job.given), path_list(images)
        others = path_list(wanted.unlabelled) if wanted.unlabelled else []
        if "report" in job.given:
            from hybridnet_cli.labelling.page import Card, LabellingPage

            page = LabellingPage(job, "suggest", paths + others)
        pooled = open_with_pool(job, paths, others)
        labelled = np.flatnonzero(pooled.labels != "")
        rows = _candidates(pooled, wanted.count, job.seed)
        # With few labels, views that weigh alike choose better than weighed ones.
        points = unit_rows(survey(job, pooled[np.r_[labelled, rows]], use_labels=False))
        labels, classes = encode_labels(pooled.labels[labelled])
        known, pool = np.split(points, [len(labelled)])
        chosen, best = next_to_label(known, labels, pool, wanted.count)
        picks = [(int(row), [*classes, ""][k]) for row, k in zip(rows[chosen], best, strict=True)]
        if "report" in job.given:
            page.write(paths, pooled, [Card(row, "", name) for row, name in picks])
        ids = pooled.ids()
        return [Suggestion(ids[row], guess) for row, guess in picks]


def _candidates(images: Dataset, count: int, seed: int) -> Array:
    """Rows of distinct images without a label; of a large pool, a sample.

    The sample stays the same from round to round, so that its survey does, until half of it has
    been asked for.
    """
    labelled, digests = images.labels != "", images.digests()
    rows = np.unique(digests, True, axis=0)[1]
    size = POOL_IMAGES * ceil(2 * (np.count_nonzero(labelled) + count) / POOL_IMAGES)
    rows = rows[sample(len(rows), size, seed)]
    rows = rows[~fingerprints.among(digests[rows], digests[labelled])]
    if not len(rows):
        raise HybridNetError(
            f"{images.name}: every image has a label, such as {images.labels[0]!r}; give images to "
            "choose from with --unlabelled, or leave their labels blank in a table. If these "
            "folders are no classes, give the same path as --unlabelled too"
        )
    if len(rows) < count:
        note(f"only {len(rows):,} distinct images are left to label")
    return rows[sample(len(rows), MOST_CANDIDATES, seed)]
