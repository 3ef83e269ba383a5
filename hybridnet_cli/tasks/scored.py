"""Which of some predictions count towards a score, whatever their task."""

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.reasons import ON_REQUEST
from hybridnet_cli.validation.results import Scores


def scored_part(predictions: Predictions, needs_answer: bool = False) -> tuple[Predictions, Scores]:
    """Return the predictions to score, and the keys that say how many others there are.

    Those are of the labelled images, except any that the user asked to have rejected. If a figure
    `needs_answer`, the other rejected images are left out too.
    """
    is_labelled = predictions.has_truth
    reasons = np.array(predictions.reasons or [""] * len(is_labelled), object)
    is_left_out = reasons != "" if needs_answer else np.isin(reasons, ON_REQUEST)
    scored = predictions.select(np.flatnonzero(is_labelled & ~is_left_out))

    counts: Scores = {"unlabelled": int(np.count_nonzero(~is_labelled)), "left_out": 0}
    if predictions.reasons is not None:
        counts["answered"] = float(scored.answered.sum() / is_labelled.sum())
        counts["turned_away"] = int(np.count_nonzero(~scored.answered))
    if scored.ids and scored.groups is not None:
        counts["group_count"] = len(np.unique(group_numbers(scored.groups)))
    return scored, counts
