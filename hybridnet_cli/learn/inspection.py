"""Pass or fail: one threshold over an image's oddness and over the evidence for known faults."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.threshold import MARGIN, highest_to_pass
from hybridnet_cli.runtime.arrays import Array, like, namespace
from hybridnet_cli.settings.heads import InspectionSettings
from hybridnet_cli.validation.predictions import ANOMALY


@dataclass(frozen=True)
class PassFail:
    """An image has two signs of a fault: its oddness, and the lead of a known fault's score.

    Each is standardised by the held-out good images. The larger is held against the threshold.
    """

    normal: int  # the good class
    anomaly: int  # the class of an odd image of no known kind; it may follow the head's classes
    centres: list[float]  # of each sign
    spreads: list[float]
    naming: float = 0  # From this lead on, a failed image gets the known fault's name.
    threshold: float = 0
    good_groups: int = 0  # that set the threshold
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
        """`held_out` has the head's scores, and the others have a value for each of its rows."""
        normal = classes.index(settings.normal or "")
        anomaly = classes.index(ANOMALY) if ANOMALY in classes else len(classes)
        good, signs = held_out.labels == normal, _signs(held_out.scores, oddness, normal)
        centres = np.median(signs[good], axis=0)
        spreads = abs(signs[good] - centres).mean(axis=0).clip(1e-3 * abs(centres) + 1e-9)
        naming = (centres[-1] + np.median(signs[~good, -1])) / 2 if not good.all() else 0
        rule = cls(normal, anomaly, centres.tolist(), spreads.tolist(), float(naming))
        evidence, recall = rule._evidence(signs), None
        if settings.min_recall:
            name, wanted = settings.min_recall
            faulty = held_out.labels == classes.index(name) if name else ~good
            if not faulty.any():
                raise HybridNetError(
                    "--min-recall: no faulty image could be held out; add more of them"
                )
            threshold = -highest_to_pass(-evidence[faulty], 1 - wanted) - MARGIN
            recall = min(wanted, faulty.sum() / (faulty.sum() + 1))
            alarms = (np.count_nonzero(evidence[good] > threshold) + 1) / (good.sum() + 1)
        else:  # A new good image exceeds this quantile with that probability, on average.
            alarms = max(settings.max_false_alarms, 1 / (good.sum() + 1))
            threshold = np.quantile(evidence[good], 1 - alarms, method="weibull") + MARGIN
        return replace(
            rule,
            threshold=float(threshold),
            good_groups=len(set(groups[good])),
            false_alarms=float(alarms),
            recall=recall and float(recall),
        )

    def scores(self, head_scores: Any, oddness: Any) -> Any:
        """N × classes, as arrays or tensors. The good class has 0, and a fail's label more."""
        xp, signs = namespace(oddness), _signs(head_scores, oddness, self.normal)
        excess = (self._evidence(signs) - self.threshold)[:, None]
        known = head_scores.shape[1]
        is_named = signs[:, -1:] > self.naming if known > 1 else excess < -np.inf
        columns = like(oddness, np.arange(max(known, self.anomaly + 1)))
        behind = (
            head_scores - head_scores[:, [self.normal]] - signs[:, -1:]
            if known > 1
            else head_scores
        )
        behind = xp.concatenate([behind, -1 + 0 * excess], axis=1)[:, : len(columns)]
        unnamed = like(oddness, np.where(np.arange(len(columns)) == self.anomaly, 0, -1))
        return (excess + xp.where(is_named, behind, unnamed)) * (columns != self.normal)

    def _evidence(self, signs: Any) -> Any:
        standardised = (signs - like(signs, np.array(self.centres))) / like(
            signs, np.array(self.spreads)
        )
        return namespace(signs).amax(standardised, axis=1)


def _signs(head_scores: Any, oddness: Any, normal: int) -> Any:
    """N × signs: the oddness, and if there are known faults, the lead of the likeliest."""
    xp, faults = namespace(oddness), [k for k in range(head_scores.shape[1]) if k != normal]
    leads = [xp.amax(head_scores[:, faults], axis=1) - head_scores[:, normal]] if faults else []
    return xp.stack([oddness, *leads], axis=1)
