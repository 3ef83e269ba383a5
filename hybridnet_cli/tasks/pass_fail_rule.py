"""The rule that passes or fails a part, from its anomaly score and the scores of known faults."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, constant_like, namespace
from hybridnet_cli.tasks.base import Decision, Predictions
from hybridnet_cli.tasks.calibration import Calibration
from hybridnet_cli.tasks.threshold import MARGIN, conformal_limit
from hybridnet_cli.validation.held_out import HeldOutAnomalies, HeldOutScores

# No threshold is set for a lower rate of false alarms than this.
MIN_FALSE_ALARMS = 1e-4
# The anomaly score gets this part of the false alarms, so its limit is the same with and without
# known faults. The rest is for their signal, and for unusual good images like those that were
# left out.
ANOMALY_SHARE = 0.8
# A limit is a plain quantile if this many values lie above it. Otherwise it comes from a fit to the
# values between these two quantiles.
MIN_VALUES_ABOVE = 15
FITTED_POSITIONS = 0.25, 0.9
# An anomaly score is that of the most unusual windows, so this share of them has the long tail of
# Gumbel's distribution. That falls to 1/e over so many standard deviations.
LONG_TAIL_SHARE = 0.04
TAIL_SCALE = 0.8
# Fewer good images than this may score alike by luck, so their limit is at least so many medians.
FEW_IMAGES = 15
MIN_LIMIT_FOR_FEW = 1.1
# A good image with a near copy has a score of about 0. Its logarithm must not tilt the fit.
MIN_RATIO_TO_MEDIAN = 0.5
# The fault score of an image that has no label, or that only the input checks fail.
REJECTED_SCORE = 10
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
    # The positions, among the training images, of the good ones that looked faulty.
    suspects: Sequence[int] = ()

    @classmethod
    def fit(
        cls,
        held_out: HeldOutScores,
        anomalies: HeldOutAnomalies,
        is_good: Array,
        normal: int,
        anomaly: int,
        max_false_alarms: float,
    ) -> Self:
        """Set each signal's limit so that about this share of new good images fails in all.

        `anomalies` and `is_good` are of all the training images. `held_out` has the head's scores
        of those that could be held out.
        """
        share = max(max_false_alarms, MIN_FALSE_ALARMS)
        is_trusted = is_good & ~anomalies.is_suspect
        good_scores = anomalies.scores[is_trusted].astype(float)
        centre = float(np.median(good_scores))
        logarithms = np.log(good_scores.clip(MIN_RATIO_TO_MEDIAN * centre + 1e-9))
        centres = [centre]
        limits = [np.exp(_upper_quantile(logarithms, ANOMALY_SHARE * share, LONG_TAIL_SHARE))]
        if len(good_scores) < FEW_IMAGES:
            limits = [max(limits[0], MIN_LIMIT_FOR_FEW * centre)]

        signals = _signals(held_out.scores, anomalies.scores[held_out.indices], normal)
        has_known_faults = signals.shape[1] > 1
        if has_known_faults:
            good_margins = signals[is_trusted[held_out.indices], -1]
            centres.append(float(np.median(good_margins)))
            # n good images can measure no less than 1/(n+1). A limit far above them all would let
            # many known faults pass.
            smallest_measurable = min(share, 1 / (len(good_margins) + 1))
            margin_share = max((1 - ANOMALY_SHARE) * share, smallest_measurable)
            limits.append(_upper_quantile(good_margins, margin_share))
            share = ANOMALY_SHARE * share + margin_share

        spreads = np.subtract(limits, centres).clip(1e-3 * np.abs(centres) + 1e-9)
        rule = cls(
            normal,
            anomaly,
            centres,
            spreads.tolist(),
            good_groups=len(set(anomalies.groups[is_trusted])),
            false_alarms=share,
            suspects=np.flatnonzero(anomalies.is_suspect).tolist(),
        )
        faults = signals[held_out.labels != normal]
        if not len(faults):
            return rule

        min_margin = (centres[-1] + np.median(faults[:, -1])) / 2
        max_anomaly_score = UNKNOWN_FAULT_FACTOR * faults[:, 0].max()
        return replace(rule, naming=[float(min_margin), float(max_anomaly_score)])

    def with_recall(
        self, held_out: HeldOutScores, anomaly_scores: Array, is_fault: Array, recall: float
    ) -> Self:
        """Move the threshold so that this share of new faults like the marked ones is found."""
        if not is_fault.any():
            raise HybridNetError(
                "--min-recall: no faulty image could be held out; add more of them"
            )
        signals = _signals(held_out.scores, anomaly_scores, self.normal)
        threshold = -conformal_limit(-self._evidence(signals[is_fault]), 1 - recall) - MARGIN
        if threshold <= self.threshold:
            rule = replace(self, threshold=threshold)
        else:
            # The anomaly score keeps its limit, or a new kind of fault would pass more often.
            wider = self.spreads[1] * threshold / self.threshold
            rule = replace(self, spreads=[self.spreads[0], wider])

        is_good = held_out.labels == self.normal
        alarm_count = np.count_nonzero(rule._evidence(signals[is_good]) > rule.threshold)
        false_alarms = (alarm_count + 1) / (is_good.sum() + 1)
        assured = min(recall, is_fault.sum() / (is_fault.sum() + 1))
        return replace(rule, false_alarms=float(false_alarms), recall=float(assured))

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

    def complete(self, predictions: Predictions, threshold: float | None = None) -> Predictions:
        """Add the fault scores. One that the anomaly score decides is that score over its limit."""
        limit = self.centres[0] + self.threshold * self.spreads[0]
        scale = self.spreads[0] / max(limit, 1e-9)
        scores = predictions.scores
        fault_scores = 1 - np.float32(scale) * scores[:, self.normal]

        # An image that the input checks have failed must fail by its score too.
        best_fault = np.delete(scores, self.normal, axis=1).max(axis=1)
        is_overruled = (fault_scores <= 1) & (best_fault > scores[:, self.normal])
        is_rejected = is_overruled | ~predictions.answered
        fault_scores[is_rejected] = fault_scores[is_rejected].clip(REJECTED_SCORE)

        if threshold is not None:
            excess = (fault_scores - threshold) / scale
            scores = scores + (excess - best_fault)[:, None]
            scores[:, self.normal] = -excess
        return replace(predictions, scores=scores, fault_scores=fault_scores)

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


def _upper_quantile(values: Array, share: float, tail_share: float = 0) -> float:
    """Estimate the value that a new one exceeds with this probability.

    Unless there are many values, any of the highest may be a fluke. So a normal distribution is
    then fitted to the middle ones, as a line through their normal probability plot. Student's t
    allows for the error of that fit. Its highest `tail_share` falls off exponentially instead.
    """
    from scipy.special import ndtri, stdtrit

    count = len(values)
    if share * count >= MIN_VALUES_ABOVE or count < 2:
        return float(np.quantile(values, 1 - share, method="weibull"))
    positions = np.arange(1, count + 1) / (count + 1)
    is_fitted = (positions >= FITTED_POSITIONS[0]) & (positions <= FITTED_POSITIONS[1])
    deviation, mean = np.polyfit(ndtri(positions[is_fitted]), np.sort(values)[is_fitted], 1)
    fitted_share = max(share, tail_share)
    steps = stdtrit(count - 1, 1 - fitted_share) + TAIL_SCALE * np.log(fitted_share / share)
    return float(mean + deviation * steps)
