"""What audit and suggest share: features that see no labels, cached in the work folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.commands.extract import write_features
from hybridnet_cli.commands.learn_filters import filters_recipe, write_extractor
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.originals import typical_area
from hybridnet_cli.data.preprocessing import USUAL_AREA, typical_size, within_area
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.branches import joined_pairs
from hybridnet_cli.features.families.base import SearchScope, family_of
from hybridnet_cli.labelling.embedding import embed
from hybridnet_cli.learn.search import LARGEST_AREA, LARGEST_PRETRAINED_AREA
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import steps_as_details
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.fields import show_size
from hybridnet_cli.settings.labelling import LabellingSettings
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.atomic import exclusive_use
from hybridnet_cli.store.stores import Store
from hybridnet_cli.validation.splits import Folds

COMPONENTS = 100
LEARNED_IMAGES = 1500
SAME_SET = 0.9  # While this share of the images stays, only the new ones are computed.


class Survey(NamedTuple):
    points: Array  # the embedding of each image that was wanted
    labelled: Array  # rows
    folds: Folds  # of those
    classes: list[str]


def survey(
    job: Job, images: Dataset, digests: Array, wanted: Array | slice = slice(None)
) -> Survey:
    """The cache is of the distinct images in a fixed order, so it outlives changes of label."""
    _, firsts, places = np.unique(digests, True, True, axis=0)
    distinct = replace(images[firsts], labels=np.full(len(firsts), "", object), groups=None)
    labels, classes = encode_labels(images.labels)
    labelled = np.flatnonzero(labels >= 0)
    folds = Folds(labels, group_numbers(images.groups), job.seed)[labelled]
    folder, step = Path(LabellingSettings.pick(job.given).workdir), _extraction(job, distinct)
    with exclusive_use(folder), steps_as_details():
        recipe = filters_recipe(step, distinct[sample(len(distinct), LEARNED_IMAGES, job.seed)])
        filters, rows = folder / "survey-filters.h5", folder / "survey.h5"
        if job.given.get("force") or not _still_serve(filters, recipe[0], rows, digests[firsts]):
            write_extractor(step, filters, *recipe)
        with Store([write_features(step, distinct, filters, rows)]) as store:
            points = embed(store, places.ravel()[wanted], places.ravel()[labelled], folds)
    return Survey(points, labelled, folds, classes)


def _still_serve(filters: Path, wanted: files.Header, store: Path, digests: Array) -> bool:
    """Whether old filters have these settings, and are of nearly the same images."""
    try:
        with files.open_file(filters, "filters") as file, Store([store]) as old:
            settings = files.read_header(file).settings | {"peak": wanted.settings["peak"]}
            shared = fingerprints.among(digests, old.digests()).sum() / max(len(digests), len(old))
    except HybridNetError:
        return False
    return shared >= SAME_SET and wanted.same_recipe(replace(wanted, settings=settings))


def _extraction(job: Job, images: Dataset) -> Job:
    """Fixed branches of every kind. They have few cells, which keeps a large pool's store small."""
    pretrained, own = job.given.get("pretrained", ()), typical_size(images.summaries)
    size = within_area(own, LARGEST_PRETRAINED_AREA if pretrained else LARGEST_AREA)
    scope = SearchScope((1, *size), False, pretrained, typical_area(images))
    usual = within_area(size, USUAL_AREA)
    grid = {
        "size": show_size(usual),
        "block": show_size(tuple(max(1, n // 4) for n in usual)),
        "overlap": 0,
    }
    branches: list[dict[str, Any]] = [{"net": net} | grid for net in ("pcanet", "patches")]
    branches.append({"net": "pcanet", "size": show_size(usual), "block": show_size(usual)})
    for net in "covariance", "colour", "windows", "backbone":
        offered = (each.settings for each in family_of(net).candidates(scope))
        branches += [each for each in offered if net != "backbone" or "turns" not in each]
    given = {
        "size": size,
        "fit": "stretch",
        "reduce": max(1, min(COMPONENTS, len(images) - 1)),
        "branch": [*map(joined_pairs, branches)],
    }
    return Job(job.without("pretrained").given | given, in_workdir=True)
