"""The metrics of regression, and their wording."""

from typing import cast

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.scored import scored_part
from hybridnet_cli.tasks.wording import count_lines, general_advice, spread_of_trials
from hybridnet_cli.validation.results import Scores, first_trial
from hybridnet_cli.validation.statistics import half_width_of_mean

COVERAGE = 0.9  # of the intervals
MEASURES = "mae mae_interval rmse r2 baseline_mae coverage".split()
AVERAGED = "mae rmse r2 baseline_mae coverage within_one kappa".split()
# A model that explains less of the variance than this is of little use.
USELESS_R2 = 0.1
USELESS_ERROR = 0.95  # as a share of the error of always giving the median
# Below this, a better method is worth suggesting.
POOR_R2 = 0.8


def true_values(predictions: Predictions) -> Array:
    """Return the number that each image came with, or NaN."""
    return np.array([label or "nan" for label in predictions.truth], float)


def is_within(truth: Array, lows: Array, highs: Array) -> Array:
    """Tell whether each true value lies in its interval, at the precision of the ends."""
    truth = truth.astype(lows.dtype)
    return (lows <= truth) & (truth <= highs)


def number_metrics(predictions: Predictions) -> Scores:
    """Score the labelled images that got a value."""
    scored, scores = scored_part(predictions, needs_answer=True)
    scores["count"] = len(scored.ids)
    if not scored.ids:
        return scores | cast(Scores, dict.fromkeys(MEASURES))

    truth = true_values(scored)
    values, lows, highs = scored.scores.T
    errors = abs(values - truth)
    mae = float(errors.mean())
    half_width = half_width_of_mean(errors, scored.groups)
    mean_square = float(np.square(errors).mean())
    scores |= {
        "mae": mae,
        "mae_interval": [max(0, mae - half_width), mae + half_width]
        if half_width < np.inf
        else None,
        "rmse": mean_square**0.5,
        "r2": float(1 - mean_square / truth.var()) if np.ptp(truth) else None,
        "baseline_mae": float(abs(truth - np.median(truth)).mean()),
        "coverage": float(is_within(truth, lows, highs).mean()),
    }
    if np.array_equal(truth, truth.round()):
        grades = values.round().astype(float)
        scores["within_one"] = float(np.mean(abs(grades - truth) <= 1))
        scores["kappa"] = _quadratic_kappa(grades, truth)
    return scores


def _quadratic_kappa(grades: Array, truth: Array) -> float | None:
    """Return Cohen's kappa with quadratic weights, which needs no table of all the grades."""
    by_chance = grades.var() + truth.var() + (grades.mean() - truth.mean()) ** 2
    return float(1 - np.square(grades - truth).mean() / by_chance) if by_chance else None


# Wording.


def in_figures(value: float) -> str:
    """Write a number with three significant digits, or with all its digits before the point."""
    digits = max(3, len(f"{abs(value):.0f}"))
    return np.format_float_positional(float(value), digits, fractional=False, trim="-")


def summary_lines(scores: Scores) -> dict[str, str]:
    """Return the main scores, by name."""
    spread = spread_of_trials(scores, in_figures)
    if not spread and scores["mae_interval"]:
        spread = "(95% interval {} to {})".format(*map(in_figures, scores["mae_interval"]))
    lines = count_lines(scores) | {
        "mean error": f"{in_figures(scores['mae'])} {spread}".strip(),
        "baseline": f"{in_figures(scores['baseline_mae'])}, by always giving the median",
        "RMS error": in_figures(scores["rmse"]),
    }
    if scores["r2"] is not None:
        lines["R²"] = f"{scores['r2']:.3f}, where 1 is perfect and 0 is no better than the mean"
    lines["coverage"] = f"{scores['coverage']:.1%} of the true values lie in their 90% interval"
    if scores.get("within_one") is not None:
        lines["within one"] = f"{scores['within_one']:.1%}, once rounded to a whole number"
    if scores.get("kappa") is not None:
        lines["kappa"] = f"{scores['kappa']:.3f}, where 1 is perfect agreement and 0 is chance"
    return lines


def summary_sentences(scores: Scores) -> list[str]:
    """Say how far off the values are, and what to expect on new images."""
    sentences = [
        f"On {scores['count']:,} images, the model is off by {in_figures(scores['mae'])} on "
        f"average. Always giving the median would be off by {in_figures(scores['baseline_mae'])}."
    ]
    interval = first_trial(scores)["mae_interval"]
    if interval:
        low, high = map(in_figures, interval)
        sentences.append(f"On new images like these, expect a mean error of {low} to {high}.")
    sentences.append(
        f"Each value comes with a 90% interval, and {scores['coverage']:.0%} of the true values "
        "lie in theirs."
    )
    return sentences


def weakness(scores: Scores) -> str:
    """Say if the model does little better than a constant."""
    beats_median = scores["mae"] < USELESS_ERROR * scores["baseline_mae"]
    beats_mean = scores["r2"] is None or scores["r2"] >= USELESS_R2
    # Where most labels are the same, the median is hard to beat, even for a good model.
    if beats_mean and (beats_median or scores["r2"] is None or scores["r2"] >= 3 * USELESS_R2):
        return ""
    return "This model is hardly better than always giving the same number, so do not rely on it."


def advice(scores: Scores, is_pretrained: bool) -> list[str]:
    """Say what to try next."""
    is_poor = scores["r2"] is not None and scores["r2"] < POOR_R2
    return general_advice(weakness(scores), is_poor and not is_pretrained)
