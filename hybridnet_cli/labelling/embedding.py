"""Images as short vectors whose products stand for the Gram matrix of a blend of views."""

import numpy as np

from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.reduction import folded, principal_axes
from hybridnet_cli.features.rows import batch_rows
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect

FOLDED_WIDTH = 8192  # Folding moves a product by about 1% of the variance.
MEAN_IMAGES, AXIS_IMAGES, AXES = 64, 2000, 400


def embed(bank: FeatureBank, plan: Plan) -> Array:
    """The bank's images, centred, as float32 N × AXES at most."""
    features, seed = bank.features(plan), bank.context.seed
    layout = features.layout
    # Rounding in the folded sums goes by a row's length, so its mean is first taken off roughly.
    some = sample(len(features), MEAN_IMAGES, seed)
    mean = np.mean([layout.normalize(features.read(row))[0] for row in some[:, None]], axis=0)

    def fold(rows: Array) -> Array:
        return folded(layout.normalize(features.read(rows)) - mean, FOLDED_WIDTH)

    points = collect(fold, len(features), batch_rows(layout), "embedding")
    points -= points.mean(axis=0)
    spanning = points[sample(len(points), AXIS_IMAGES, seed)]
    return points @ principal_axes(spanning, AXES, np.random.default_rng(seed))


def unit_rows(points: Array) -> Array:
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
