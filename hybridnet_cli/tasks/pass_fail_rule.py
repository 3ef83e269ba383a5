"""The rule that passes or fails a part, from its anomaly score and the scores of known faults."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, constant_like, namespace
from hybridnet_cli.tasks.base import Decision
from hybridnet_cli.tasks.calibration import Calibration
from hybridnet_cli.tasks.threshold import MARGIN, conformal_limit
from hybridnet_cli.validation.held_out import HeldOutScores

# No signal's limit is set for a lower rate of false alarms than this.
MIN_FALSE_ALARMS = 1e-4
# An image whose anomaly score is this many times that of every known fault is none of them.
UNKNOWN_FAULT_FACTOR = 1.25


@dataclass(frozen=True)
class PassFailRule(Decision):
    """One threshold over two signals of a fault.

    The first signal is the anomaly score. The second, if there are known faults, is the margin by
    which the likeliest of them outscores the good class. Each signal is standardised, so that it is
    0 for a typical good image and 1 where held-out good images seldom reach. An image fails if the
    larger of the two exceeds the threshold.
    """

    normal: int  # the index of the good class
    anomaly: int  # the index of the label `anomaly`, which may come after the head's classes
    centres: list[float]  # for each signal, its median among good images
    spreads: list[float]  # for each signal, the distance from its median to its limit
    good_groups: int  # how many groups of good images set the threshold
    threshold: float = 1 + MARGIN
    # A failed image is named as a known fault if its margin is above the first of these, and its
    # anomaly score is below the second.
    naming: Sequence[float] = (0, 1e30)
    false_alarms: float = 0  # the share of new good images that are expected to fail
    recall: float | None = None  # the share of new faults that the held-out ones assure

    @classmethod
    def fit(
        cls,
        held_out: HeldOutScores,
        anomaly_scores: Array,
        groups: Array,
        normal: int,
        anomaly: int,
        max_false_alarms: float,
    ) -> Self:
        """Set each signal's limit so that this share of new good images fails in all.

        `held_out` has the head's scores. `anomaly_scores` and `groups` are of the same images.
        """
        is_good = held_out.labels == normal
        signals = _signals(held_out.scores, anomaly_scores, normal)
        signal_count = signals.shape[1]

        # Each signal gets an equal part of the false alarms, but n good images can measure no less
        # than 1/(n+1).
        smallest_measurable = min(max_false_alarms, 1 / (is_good.sum() + 1))
        share = max(max_false_alarms / signal_count, smallest_measurable, MIN_FALSE_ALARMS)
        centres = np.median(signals[is_good], axis=0)
        limits = [_upper_quantile(values, share) for values in signals[is_good].T]
        spreads = (limits - centres).clip(1e-3 * abs(centres) + 1e-9)
        rule = cls(
            normal,
            anomaly,
            centres.tolist(),
            spreads.tolist(),
            good_groups=len(set(groups[is_good])),
            false_alarms=float(share * signal_count),
        )
        if is_good.all():
            return rule

        min_margin = (centres[-1] + np.median(signals[~is_good, -1])) / 2
        max_anomaly_score = UNKNOWN_FAULT_FACTOR * anomaly_scores[~is_good].max()
        return replace(rule, naming=[float(min_margin), float(max_anomaly_score)])

    def with_recall(
        self, held_out: HeldOutScores, anomaly_scores: Array, is_fault: Array, recall: float
    ) -> Self:
        """Move the threshold so that this share of new faults like the marked ones is found."""
        if not is_fault.any():
            raise HybridNetError(
                "--min-recall: no faulty image could be held out; add more of them"
            )
        evidence = self._evidence(_signals(held_out.scores, anomaly_scores, self.normal))
        threshold = -conformal_limit(-evidence[is_fault], 1 - recall) - MARGIN

        is_good = held_out.labels == self.normal
        false_alarms = (np.count_nonzero(evidence[is_good] > threshold) + 1) / (is_good.sum() + 1)
        assured = min(recall, is_fault.sum() / (is_fault.sum() + 1))
        return replace(
            self, threshold=threshold, false_alarms=float(false_alarms), recall=float(assured)
        )

    def scores(self, head_scores: Any, anomaly_scores: Any = None) -> Any:
        """Return scores, images × labels. The winner's is its distance from the threshold."""
        xp = namespace(anomaly_scores)
        signals = _signals(head_scores, anomaly_scores, self.normal)
        excess = (self._evidence(signals) - self.threshold)[:, None]
        columns = np.arange(max(head_scores.shape[1], self.anomaly + 1))

        # Among the labels that fail, the chosen one has an offset of 0, and the others less.
        offsets = constant_like(anomaly_scores, np.where(columns == self.anomaly, 0, -1))
        if head_scores.shape[1] > 1:
            margins = signals[:, -1:]
            by_fault = head_scores - head_scores[:, [self.normal]] - margins
            by_fault = xp.concatenate([by_fault, -xp.ones_like(margins)], axis=1)[:, : len(columns)]
            min_margin, max_anomaly_score = self.naming
            is_known_fault = (margins > min_margin) & (anomaly_scores[:, None] < max_anomaly_score)
            offsets = xp.where(is_known_fault, by_fault, offsets)

        is_good_column = constant_like(anomaly_scores, columns) == self.normal
        return xp.where(is_good_column, -excess, excess + offsets)

    def _evidence(self, signals: Any) -> Any:
        """Return each image's larger signal, once both are standardised."""
        centres = constant_like(signals, np.array(self.centres))
        spreads = constant_like(signals, np.array(self.spreads))
        return namespace(signals).amax((signals - centres) / spreads, axis=1)

    def exported_outputs(self, scores: Any, sum_to_one: bool) -> dict[str, Any]:
        # These are not calibrated: they only rank the labels.
        return {"probabilities": Calibration(1, logarithmic=False).probabilities(scores)}

    def describe(self) -> dict[str, Any]:
        return {"pass_fail": asdict(self)}


def _signals(head_scores: Any, anomaly_scores: Any, normal: int) -> Any:
    """Return images × signals: the anomaly score, and the margin of the likeliest known fault."""
    xp = namespace(anomaly_scores)
    signals = [anomaly_scores]
    faults = [index for index in range(head_scores.shape[1]) if index != normal]
    if faults:
        signals.append(xp.amax(head_scores[:, faults], axis=1) - head_scores[:, normal])
    return xp.stack(signals, axis=1)


def _upper_quantile(values: Array, share: float) -> float:
    """Estimate the value that a new one exceeds with this probability.

    Beyond the highest of the values, the tail is taken to be exponential, and to fall off as it
    does in their top quarter.
    """
    expected_above = share * (len(values) + 1)
    if expected_above >= 1:
        return float(np.quantile(values, 1 - share, method="weibull"))
    tail_start = np.quantile(values, 0.75)
    mean_excess = (values[values >= tail_start] - tail_start).mean()
    return float(values.max() - np.log(expected_above) * mean_excess)
