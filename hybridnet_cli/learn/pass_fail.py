"""Pass or fail: one threshold over an image's oddness and over the evidence for known faults."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.threshold import MARGIN, highest_to_pass
from hybridnet_cli.runtime.arrays import Array, like, namespace
from hybridnet_cli.settings.heads import InspectionSettings
from hybridnet_cli.validation.predictions import ANOMALY

LEAST_SHARE = 1e-4
ODDER = 1.25  # An image so much odder than every known fault is none of them.


@dataclass(frozen=True)
class PassFail:
    """An image has two signs of a fault: its oddness, and the lead of a known fault's score.

    Each is 0 for a usual good image, and 1 where held-out good images seldom reach. The larger is
    held against the threshold.
    """

    normal: int  # the good class
    anomaly: int  # the class of an odd image of no known kind; it may follow the head's classes
    centres: list[float]  # of each sign
    spreads: list[float]
    good_groups: int  # that set the threshold
    threshold: float = 1 + MARGIN
    naming: Sequence[float] = (0, 1e30)  # the least lead and the most oddness of a known fault
    false_alarms: float = 0  # the share to expect of new good images
    recall: float | None = None  # the share of new faults that the held-out ones vouch for

    @classmethod
    def fit(
        cls,
        held_out: HeldOutScores,
        oddness: Array,
        groups: Array,
        classes: list[str],
        settings: InspectionSettings,
    ) -> Self:
        """`held_out` has the head's scores. `oddness` and `groups` are of the same images."""
        normal = classes.index(settings.normal or "")
        anomaly = classes.index(ANOMALY) if ANOMALY in classes else len(classes)
        good, signs = held_out.labels == normal, _signs(held_out.scores, oddness, normal)
        centres, share = np.median(signs[good], axis=0), settings.max_false_alarms
        # The signs share the false alarms, as far as so many good images can tell shares apart.
        sign_share = max(share / signs.shape[1], min(share, 1 / (good.sum() + 1)), LEAST_SHARE)
        limits = [_exceeded_by(sign, sign_share) for sign in signs[good].T]
        spreads = (limits - centres).clip(1e-3 * abs(centres) + 1e-9)
        rule = cls(normal, anomaly, centres.tolist(), spreads.tolist(), len(set(groups[good])))
        rule = replace(rule, false_alarms=float(sign_share * signs.shape[1]))
        if not good.all():
            least_lead = (centres[-1] + np.median(signs[~good, -1])) / 2
            rule = replace(rule, naming=[float(least_lead), float(ODDER * oddness[~good].max())])
        if not settings.min_recall:
            return rule
        (name, wanted), evidence = settings.min_recall, rule._evidence(signs)
        if not (faulty := held_out.labels == classes.index(name) if name else ~good).any():
            raise HybridNetError(
                "--min-recall: no faulty image could be held out; add more of them"
            )
        threshold = -highest_to_pass(-evidence[faulty], 1 - wanted) - MARGIN
        alarms = (np.count_nonzero(evidence[good] > threshold) + 1) / (good.sum() + 1)
        recall = min(wanted, faulty.sum() / (faulty.sum() + 1))
        return replace(rule, threshold=threshold, false_alarms=float(alarms), recall=float(recall))

    def scores(self, head_scores: Any, oddness: Any) -> Any:
        """N × classes, as arrays or tensors. A label's score is its margin."""
        xp, signs = namespace(oddness), _signs(head_scores, oddness, self.normal)
        excess, lead = (self._evidence(signs) - self.threshold)[:, None], signs[:, -1:]
        columns = np.arange(max(head_scores.shape[1], self.anomaly + 1))
        behind = like(oddness, np.where(columns == self.anomaly, 0, -1))  # the likeliest fault
        if head_scores.shape[1] > 1:
            named = head_scores - head_scores[:, [self.normal]] - lead
            named = xp.concatenate([named, -xp.ones_like(lead)], axis=1)[:, : len(columns)]
            is_known = (lead > self.naming[0]) & (oddness[:, None] < self.naming[1])
            behind = xp.where(is_known, named, behind)
        return xp.where(like(oddness, columns) == self.normal, -excess, excess + behind)

    def _evidence(self, signs: Any) -> Any:
        """For each image, its larger sign, once both are on one scale."""
        centres, spreads = like(signs, np.array(self.centres)), like(signs, np.array(self.spreads))
        return namespace(signs).amax((signs - centres) / spreads, axis=1)


def _signs(head_scores: Any, oddness: Any, normal: int) -> Any:
    """N × signs: the oddness, and if there are known faults, the lead of the likeliest."""
    xp, faults = namespace(oddness), [k for k in range(head_scores.shape[1]) if k != normal]
    leads = [xp.amax(head_scores[:, faults], axis=1) - head_scores[:, normal]] if faults else []
    return xp.stack([oddness, *leads], axis=1)


def _exceeded_by(values: Array, share: float) -> float:
    """The value that a new one exceeds with this probability, on average.

    Beyond the highest of them, the tail is taken to fall off as it does in their upper quarter.
    """
    if (expected := share * (len(values) + 1)) >= 1:
        return float(np.quantile(values, 1 - share, method="weibull"))
    start = np.quantile(values, 0.75)
    return float(values.max() - np.log(expected) * (values[values >= start] - start).mean())


def as_anomalies(scores: Array, which: Array, classes: list[str]) -> Array:
    """Scores N × classes in which these rows have the label `anomaly`."""
    scores, anomaly = scores.copy(), classes.index(ANOMALY)
    changed = which & (scores.argmax(axis=1) != anomaly)
    scores[changed, anomaly] = scores[changed].max(axis=1) + MARGIN
    return scores
