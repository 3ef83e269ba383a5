"""What held-out scores settle about a head's answers: the probabilities, and any threshold."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from hybridnet_cli.learn.calibration import Calibration
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.pass_fail import PassFail
from hybridnet_cli.learn.threshold import Threshold
from hybridnet_cli.runtime.arrays import Array


@dataclass(frozen=True)
class Decision:
    calibration: Calibration | None = None
    threshold: Threshold | None = None
    pass_fail: PassFail | None = None  # if there is a good class

    @classmethod
    def fit(
        cls,
        held_out: HeldOutScores | None,
        classes: list[str],
        min_recall: tuple[str, float] | None,
        logarithmic: bool = False,
    ) -> Self:
        return cls(
            Calibration.fit(held_out, logarithmic) if held_out and len(held_out.rows) else None,
            Threshold.fit(held_out, classes, *min_recall) if min_recall else None,
        )

    def describe(self) -> dict[str, Any]:
        """The parts that it has, as they are stored among the head's settings."""
        return {name: part for name, part in asdict(self).items() if part}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        parts = {"calibration": Calibration, "threshold": Threshold, "pass_fail": PassFail}
        return cls(**{name: part(**stored[name]) for name, part in parts.items() if name in stored})

    def scores(self, head_scores: Array) -> Array:
        """N × classes, of which the highest is the label."""
        return self.threshold.moved(head_scores) if self.threshold else head_scores

    def probabilities(self, scores: Array) -> Array | None:
        """From the result of `scores`. A threshold changes the label, but no probability."""
        if not self.calibration:
            return None
        plain = self.threshold.moved(scores, -1) if self.threshold else scores
        return self.calibration.probabilities(plain)
