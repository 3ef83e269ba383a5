"""Images as short vectors whose products stand for the Gram matrix of a blend of views."""

import numpy as np

from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.extractor import ImageFeatures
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
    count, seed = len(bank.images), bank.context.seed
    # The bank would keep every row, and a large set's are read only once.
    large = count > AXIS_IMAGES
    features = ImageFeatures(bank.images, bank.extractor(plan)) if large else bank.features(plan)
    layout = features.layout
    # Rounding in the folded sums goes by a row's length, so its mean is first taken off roughly.
    some = sample(count, MEAN_IMAGES, seed)
    mean = np.mean([layout.normalize(features.read(row))[0] for row in some[:, None]], axis=0)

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
