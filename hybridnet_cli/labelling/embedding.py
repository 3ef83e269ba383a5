"""Images as short vectors whose products stand for the Gram matrix of a weighted blend."""

import numpy as np

from hybridnet_cli.features.reduction import principal_axes
from hybridnet_cli.features.rows import Features, batch_rows
from hybridnet_cli.learn.weighing import Judged, ranked
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.validation.splits import Folds

JUDGED_IMAGES, AXIS_IMAGES, AXES = 540, 2000, 400


def embed(features: Features, wanted: Array, labelled: Array, folds: Folds) -> Array:
    """The rows `wanted` as float32 N × AXES at most, with a mean squared length of about 1.

    The features are centred. `folds` are of the rows `labelled`, by which the views are weighed as
    the search would.
    """
    some = features.read(sample(len(features), AXIS_IMAGES, folds.seed))
    spans, merits = features.layout.spans, _merits(features, labelled, folds)
    variances = np.array([np.square(some[:, span]).sum(axis=1).mean() for span in spans])
    factors = np.sqrt(merits / merits.sum() / variances.clip(1e-12)).astype(np.float32)
    factors = factors.repeat([view.size for view in features.layout.views])
    axes = factors[:, None] * principal_axes(
        some * factors, AXES, np.random.default_rng(folds.seed)
    )
    batch = batch_rows(features.layout)
    return collect(lambda rows: features.read(rows) @ axes, wanted, batch, "embedding")


def _merits(features: Features, labelled: Array, folds: Folds) -> Array:
    spans, rows = features.layout.spans, folds.validation_sample(JUDGED_IMAGES)
    if not folds[rows].can_validate:
        return np.ones(len(spans))
    values = features.read(labelled[rows]).astype(float)
    judged = [
        Judged.of(str(number), values[:, span] @ values[:, span].T, folds[rows])
        for number, span in enumerate(spans)
    ]
    return np.array([each.merit for each in sorted(ranked(judged), key=lambda r: int(r.name))])


def unit_rows(points: Array) -> Array:
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
