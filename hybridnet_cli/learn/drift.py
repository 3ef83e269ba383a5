"""Drift is when recent images no longer resemble the training images."""

from collections import deque

from hybridnet_cli.runtime.notes import note
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.pass_fail import ANOMALY

RECENT_IMAGES = 30
# There is drift if so many of them are unfamiliar.
MIN_UNFAMILIAR = 20
# A part that fails may well have a real fault. With those counted too, it takes this many.
MIN_WITH_FAILED = 27


class DriftMonitor:
    """Watches a stream of predictions, and tells the user the first time that it drifts."""

    def __init__(self) -> None:
        self._are_unfamiliar = deque[bool](maxlen=RECENT_IMAGES)
        self._are_unfamiliar_or_anomalous = deque[bool](maxlen=RECENT_IMAGES)
        self._has_warned = False

    @property
    def is_drifting(self) -> bool:
        """Whether the most recent images are unlike the training images."""
        return (
            sum(self._are_unfamiliar) >= MIN_UNFAMILIAR
            or sum(self._are_unfamiliar_or_anomalous) >= MIN_WITH_FAILED
        )

    def add(self, batch: Predictions) -> None:
        """Take the next predictions. Those of files that could not be read do not count."""
        if batch.unfamiliar is None:
            return
        for image, label, is_unfamiliar in zip(
            batch.ids, batch.labels, batch.unfamiliar, strict=True
        ):
            has_failed = bool(batch.normal) and label not in (batch.normal, "")
            self._are_unfamiliar.append(bool(is_unfamiliar) and not has_failed)
            is_anomaly = has_failed and label == ANOMALY
            self._are_unfamiliar_or_anomalous.append(bool(is_unfamiliar) or is_anomaly)
            if self.is_drifting and not self._has_warned:
                self._has_warned = True
                note(
                    "drift: most recent images no longer resemble the training images, so their "
                    "labels may be wrong. Unless they are known to be faulty, check the light, the "
                    "focus and the samples. If the change is meant to stay, train again with some "
                    "new images",
                    image,
                )
