"""The task of regression: each image has a number, which is predicted with a 90% interval."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import floor, log10
from statistics import stdev
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.label_kinds import Images, with_plain_numbers
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.numbers import number_text, parse_number
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, constant_like
from hybridnet_cli.settings.results import ColumnSettings
from hybridnet_cli.settings.tasks import NUMBERS
from hybridnet_cli.tasks import number_scores
from hybridnet_cli.tasks.base import Decision, DecisionInputs, Predictions, Task
from hybridnet_cli.tasks.number_scores import COVERAGE, in_figures, true_values
from hybridnet_cli.tasks.scoring import means_of
from hybridnet_cli.validation.results import Scores

OUTPUTS = "value", "low", "high"
# Splits are balanced over this many bands of values, each with at least this many images.
MAX_STRATA = 10
MIN_STRATUM_SIZE = 10
PRINTED_DIGITS = 3  # after the first digit of the interval's half width


@dataclass(frozen=True)
class Interval(Decision):
    """A value within the range of the training labels, and an interval of one width about it."""

    half_width: float
    lowest: float  # of the training labels
    highest: float

    @classmethod
    def fit(cls, inputs: DecisionInputs) -> Self:
        """Set the width by the errors of held-out images, as in conformal prediction."""
        from scipy.special import stdtrit

        values = inputs.labels.astype(float)
        held_out = inputs.nearly_unbiased()
        predicted = held_out.scores[:, 0].clip(values.min(), values.max())
        errors = abs(predicted - values[held_out.indices])

        group_count = len(set(inputs.folds.group_numbers[held_out.indices]))
        level = COVERAGE * (1 + 1 / group_count)
        half_width = np.quantile(errors, min(level, 1))
        if level > 1:  # Even the largest of so few errors is exceeded too often.
            factor = stdtrit(max(1, group_count - 1), (1 + COVERAGE) / 2)
            half_width = max(half_width, factor * np.sqrt(np.square(errors).mean()))
        return cls(float(half_width), float(values.min()), float(values.max()))

    def scores(self, head_scores: Any, anomaly_scores: Any = None) -> Any:
        values = head_scores.clip(self.lowest, self.highest)
        scores = values + constant_like(values, np.array([0, -self.half_width, self.half_width]))
        return scores.clip(0) if self.lowest >= 0 else scores  # No size or age is negative.

    def describe(self) -> dict[str, Any]:
        return {"interval": asdict(self)}

    def exported_outputs(self, scores: Any, sum_to_one: bool) -> dict[str, Any]:
        return {"values": scores}

    @property
    def output_unit(self) -> float:
        return max(self.half_width, 1e-3 * (self.highest - self.lowest))


@dataclass(frozen=True)
class Numbers(Task):
    """Regression. The scores of an image are its value and the two ends of its interval."""

    name = NUMBERS

    classes: list[str] = field(default_factory=lambda: list(OUTPUTS))

    @classmethod
    def for_labels(cls, samples: Images) -> tuple[Self, Images]:
        return cls(), with_plain_numbers(samples)

    def require_enough(self, samples: Samples) -> None:
        if len(samples.classes) < 2:
            raise HybridNetError(
                f"{samples.name}: all its images have the same number, so there is nothing to learn"
            )

    def encode(self, labels: Array) -> Array:
        return labels.astype(float)[:, None]

    def strata(self, labels: Array) -> Array:
        is_labelled = labels != ""
        values = labels[is_labelled].astype(float)
        count = int(np.clip(len(values) // MIN_STRATUM_SIZE, 1, MAX_STRATA))
        bands = np.sort(values).searchsorted(values) * count // max(1, len(values))
        strata = np.full(len(labels), -1)
        strata[is_labelled] = np.unique(bands, return_inverse=True)[1]
        return strata

    def loss(self, scores: Array, encoded: Array) -> float:
        """Return the share of the variance that is not explained."""
        return float(np.square(scores - encoded).mean() / (encoded.var() or 1))

    def fit_decision(self, validation: DecisionInputs) -> Decision:
        return Interval.fit(validation)

    @classmethod
    def restore(cls, classes: list[str], stored: Mapping[str, Any]) -> tuple[Self, Decision]:
        return cls(classes), Interval(**stored["interval"])

    # Predicting.

    def labels(self, scores: Array) -> list[str]:
        return [in_figures(value) for value in scores[:, 0]]

    def columns(
        self, predictions: Predictions, settings: ColumnSettings, keep_rejected: bool = False
    ) -> dict[str, Any]:
        pairs = zip(predictions.scores.tolist(), predictions.answered, strict=True)
        rows = [_rounded(*row) if is_answered else [None] * 3 for row, is_answered in pairs]
        return {title: [row[index] for row in rows] for index, title in enumerate(self.classes)}

    def respell_labels(self, labels: Array) -> Array:
        # New images may lie in a folder of any name, which is then no label.
        values = map(parse_number, labels)
        return np.array(["" if value is None else number_text(value) for value in values], object)

    @property
    def explainable(self) -> list[str]:
        return self.classes[:1]

    def to_explain(self, predictions: Predictions) -> list[str]:
        return self.explainable * len(predictions.ids)

    def evidence_name(self, name: str) -> str:
        return "a higher value"

    # Scoring.

    def metrics(self, predictions: Predictions, top: int | None = None) -> Scores:
        return number_scores.number_metrics(predictions)

    def warnings(self, scores: Scores) -> list[str]:
        if scores["r2"] is None or scores["r2"] >= 0:
            return []
        return ["the model does worse than always giving the mean; are these the right labels?"]

    def mean_metrics(self, trials: list[Scores]) -> Scores:
        errors = [trial["mae"] for trial in trials]
        deviation = stdev(errors) if len(trials) > 1 else None
        return means_of(trials, number_scores.AVERAGED) | {"deviation": deviation}

    def errors(self, predictions: Predictions) -> Array:
        return abs(predictions.scores[:, 0] - true_values(predictions))

    def doubts(self, predictions: Predictions) -> Array:
        """Return the error in half widths of the interval, for the images that lie outside it."""
        values, lows, highs = predictions.scores.T
        truth = true_values(predictions)
        is_outside = ~number_scores.is_within(truth, lows, highs) & predictions.has_truth
        half_widths = (highs - values).clip(1e-30)
        return np.where(is_outside, self.errors(predictions) / half_widths, 0)

    def memberships(self, labels: Array) -> tuple[list[str], Array]:
        values = labels.astype(float)
        median = np.median(values)
        is_high = values > median if median < values.max() else values == median
        return ["high values", "low values"], np.column_stack([is_high, ~is_high])

    def describe_labels(self, labels: Array) -> str:
        values = labels.astype(float)
        return f"with numbers from {in_figures(values.min())} to {in_figures(values.max())}"

    summary_lines = staticmethod(number_scores.summary_lines)
    summary_sentences = staticmethod(number_scores.summary_sentences)
    weakness = staticmethod(number_scores.weakness)
    advice = staticmethod(number_scores.advice)

    @staticmethod
    def brief(scores: Scores) -> str:
        return f"mean error {in_figures(scores['mae'])}"

    @staticmethod
    def describe_gain(gain: float, low: float, high: float) -> str:
        interval = f"95% interval {in_figures(low)} to {in_figures(high)}"
        return f"the mean error is lower by {in_figures(gain)} ({interval})"


def _rounded(value: float, low: float, high: float) -> list[float]:
    half_width = (high - value) or abs(value) or 1
    decimals = PRINTED_DIGITS - floor(log10(half_width))
    return [round(number, decimals) for number in (value, low, high)]
