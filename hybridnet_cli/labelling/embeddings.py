"""An embedding is a short vector for an image, which `audit` and `suggest` work with.

The products of embeddings approximate the Gram matrix that `run` trains on.
"""

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.extractor import ImageFeatures
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.reduction import fold_columns, principal_axes
from hybridnet_cli.features.vectors import Features, batch_size_for
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.weighing import weigh, weigh_equally
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.tasks.classes import Classes

# Features are first folded to this width, which moves a product by about 1% of the variance.
FOLDED_WIDTH = 8192
# This many images give a rough mean of the features. It need not be exact.
MEAN_IMAGES = 64
# This many images give the principal axes. More give better axes, and take more time and memory.
AXIS_IMAGES = 2000
# An embedding has up to this many values. More keep finer differences, and slow all that uses them.
MAX_AXES = 400


def embed(images: Dataset, recipe: Recipe, context: Context, use_labels: bool) -> Array:
    """Return an embedding of each image. The views are weighed by the labels, or else equally."""
    bank = FeatureBank(images, recipe.plan, context)
    if use_labels:
        weighing = weigh(bank, Targets.of(images, Classes(images.classes), context.seed))
    else:
        weighing = weigh_equally(bank)
    return _principal_components(_features_of(bank, weighing.plan), len(images), context.seed)


def _features_of(bank: FeatureBank, plan: Plan) -> Features:
    # The bank would keep all the features, though those of a large set are read only once.
    if len(bank.images) > AXIS_IMAGES:
        return ImageFeatures(bank.images, bank.extractor(plan))
    return bank.features(plan)


def _principal_components(features: Features, count: int, seed: int) -> Array:
    """Centre and project the features of `count` images. The result is float32, N × axes."""
    layout = features.layout
    batch_size = batch_size_for(layout)

    def read(indices: Array) -> Array:
        return layout.normalize(features.read(indices))

    # Folding's rounding error grows with a vector's length, so a rough mean is taken off first.
    mean_indices = sample(count, MEAN_IMAGES, seed)
    rough_mean = np.mean([read(np.array([index]))[0] for index in mean_indices], axis=0)

    def read_folded(indices: Array) -> Array:
        return fold_columns(read(indices) - rough_mean, FOLDED_WIDTH)

    sampled_indices = sample(count, AXIS_IMAGES, seed)
    sampled = collect(read_folded, sampled_indices, batch_size, "embedding")
    centre = sampled.mean(axis=0)
    sampled -= centre
    axes = principal_axes(sampled, MAX_AXES, np.random.default_rng(seed))

    def project(indices: Array) -> Array:
        return (read_folded(indices) - centre) @ axes

    embeddings = np.empty((count, axes.shape[1]), np.float32)
    embeddings[sampled_indices] = sampled @ axes
    other_indices = np.delete(np.arange(count), sampled_indices)
    if len(other_indices):
        embeddings[other_indices] = collect(project, other_indices, batch_size, "embedding")
    return embeddings


def to_unit_length(embeddings: Array) -> Array:
    """Scale each embedding to a length of 1."""
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12)
