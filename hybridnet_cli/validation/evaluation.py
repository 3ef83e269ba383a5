"""Scoring a way of learning: each image by a classifier that has not seen its label or group."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.validation.predictions import Predictions, with_anomaly
from hybridnet_cli.validation.splits import Split, tested_rows

# It learns from a split's training rows, and gives its test rows' scores and any probabilities.
SplitPredictor: TypeAlias = Callable[[Split], tuple[Array, Array | None]]


def evaluate(
    predict: SplitPredictor, images: Dataset, splits: Sequence[Split], normal: str | None
) -> Predictions:
    """The prediction for each image that a split tests. `normal` is any good class."""
    answers = []
    with progress("scoring", len(splits), "folds") as advance:
        for split in splits:
            answers.append(predict(split))
            advance()
    order = np.argsort(np.concatenate([split.test for split in splits]))
    scores, probabilities = (
        None if any(p is None for p in parts) else np.concatenate(parts, dtype=np.float32)[order]
        for parts in zip(*answers, strict=True)
    )
    assert scores is not None
    tested = images[tested_rows(splits)]
    groups = None if tested.groups is None else tested.groups.tolist()
    classes = with_anomaly(images.classes) if normal else images.classes
    predictions = Predictions(tested.ids(), classes, scores, tested.labels.tolist())
    return replace(predictions, probabilities=probabilities, groups=groups, normal=normal)


def rows_to_score(
    name: str, ids: Sequence[str], trained: Array, related: Array, by_image: bool
) -> Array:
    """The test images that count. Some were `trained` on, or are `related` to such a one."""
    if by_image:
        if trained.any():
            note(
                f"{name}: {trained.sum():,} of its {len(ids):,} images were trained on, and "
                "--groups none scores them too, which flatters the figure"
            )
        return np.arange(len(ids))
    if (known := trained | related).all():
        raise HybridNetError(
            f"{name}: nothing is left to score, as each of its images was trained on or is of a "
            "group that was; give new images, or --groups none to score these all the same"
        )
    if known.any():
        note(
            f"{name}: left out {known.sum():,} of its {len(ids):,} images, such as "
            f"{ids[int(known.argmax())]}, because they or their group were trained on"
        )
    return np.flatnonzero(~known)
