"""Embeddings: short vectors whose products approximate the Gram matrix that `run` trains on."""

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.extractor import ImageFeatures
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.reduction import folded, principal_axes
from hybridnet_cli.features.vectors import batch_size_for
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.weighing import weigh, weigh_equally
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.tasks.classes import Classes

FOLDED_WIDTH = 8192  # Folding moves a product by about 1% of the variance.
MEAN_IMAGES, AXIS_IMAGES, AXES = 64, 2000, 400


def embed(images: Dataset, recipe: Recipe, context: Context, use_labels: bool) -> Array:
    """Return an embedding of each image. The views are weighed by the labels, or else equally."""
    bank = FeatureBank(images, recipe.plan, context)
    if use_labels:
        weighing = weigh(bank, Targets.of(images, Classes(images.classes), context.seed))
    else:
        weighing = weigh_equally(bank)
    return _embed(bank, weighing.plan)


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

    spanning, batch = sample(count, AXIS_IMAGES, seed), batch_size_for(layout)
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
