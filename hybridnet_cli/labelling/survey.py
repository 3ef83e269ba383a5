"""Images as points, whose products stand for the Gram matrix of the views that `run` trains on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.extractor import ImageFeatures
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.reduction import folded, principal_axes
from hybridnet_cli.features.rows import batch_rows
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.weighing import weigh, weigh_alike
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.progress import steps_as_details
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.labelling import LabellingSettings
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.atomic import exclusive_use
from hybridnet_cli.store.writing import write_file
from hybridnet_cli.validation.splits import Folds

FOLDED_WIDTH = 8192  # Folding moves a product by about 1% of the variance.
MEAN_IMAGES, AXIS_IMAGES, AXES = 64, 2000, 400


def survey(job: Job, images: Dataset, use_labels: bool) -> Array:
    """A point for each image. The views are weighed by the labels, or else alike.

    The points are kept in the work folder, in an order that changes of label leave alone.
    """
    order = np.argsort(fingerprints.keys(images.digests()), kind="stable")
    images, folder = images[order], Path(LabellingSettings.pick(job.given).workdir)
    given = {"pretrained": job.given.get("pretrained", ()), "seed": job.seed}
    recipe = Recipe.for_images(images, given)
    labels, groups = (images.labels, images.groups) if use_labels else ((), None)
    source = fingerprints.of_images(images.digests(), labels, groups=groups)
    header = files.Header("survey", {"recipe": recipe.fingerprint()}, {"images": source})
    with exclusive_use(folder), steps_as_details():
        if replace(job, in_workdir=True).outputs.must_write(path := folder / "survey.h5", header):
            bank = FeatureBank(images, recipe.plan, job.context)
            if use_labels:
                labelled = np.flatnonzero(images.labels != "")
                weighing = weigh(bank, Folds.of(images, job.seed), labelled)
            else:
                weighing = weigh_alike(bank, bank.plan.branches)
            state = Parameters({}, {"points": _embed(bank, weighing.plan)})
            header = replace(header, fingerprint=fingerprints.of_parameters(state))
            write_file(path, header, {"state": state})
        else:
            with files.open_file(path, "survey") as file:
                state = files.read_parameters(file, "state")
    return state.arrays["points"][order.argsort()]


def _embed(bank: FeatureBank, plan: Plan) -> Array:
    """The bank's images, centred, as float32 N × AXES at most."""
    count, seed = len(bank.images), bank.context.seed
    # The bank would keep every row, and a large set's are read only once.
    large = count > AXIS_IMAGES
    features = ImageFeatures(bank.images, bank.extractor(plan)) if large else bank.features(plan)
    layout = features.layout
    # Rounding in the folded sums goes by a row's length, so its mean is first taken off roughly.
    few = sample(count, MEAN_IMAGES, seed)
    mean = np.mean([layout.normalize(features.read(row))[0] for row in few[:, None]], axis=0)

    def fold(rows: Array) -> Array:
        return folded(layout.normalize(features.read(rows)) - mean, FOLDED_WIDTH)

    spanning, batch = sample(count, AXIS_IMAGES, seed), batch_rows(layout)
    sampled = collect(fold, spanning, batch, "embedding")
    sampled -= (centre := sampled.mean(axis=0))
    axes = principal_axes(sampled, AXES, np.random.default_rng(seed))
    points = np.empty((count, axes.shape[1]), np.float32)
    points[spanning] = sampled @ axes
    if len(rest := np.delete(np.arange(count), spanning)):
        points[rest] = collect(lambda rows: (fold(rows) - centre) @ axes, rest, batch, "embedding")
    return points


def unit_rows(points: Array) -> Array:
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
