"""The reasons for which an image may get no label."""

from collections import Counter
from collections.abc import Iterable

from hybridnet_cli.runtime.notes import note

BGR = "bgr"
BLANK = "blank"
DARK = "dark"
FOREIGN = "foreign"
GRAY = "gray"
LIGHT = "light"
MAGNIFICATION = "magnification"
NOISE = "noise"
SCALE = "scale"
UNFAMILIAR = "unfamiliar"
UNREADABLE = "unreadable"
UNSURE = "unsure"
# The reasons that --reject and --min-probability give. Any other means: it could only guess.
ON_REQUEST = UNFAMILIAR, UNSURE

EXPLANATIONS = {
    BLANK: "almost no contrast",
    NOISE: "little but noise",
    SCALE: "far brighter than the training images, as from another bit depth; see --scale",
    DARK: "far darker than the training images, as from another bit depth; see --scale",
    LIGHT: "much darker or brighter than the training images; check the light and the exposure",
    GRAY: "the training images were in colour",
    MAGNIFICATION: "far smaller or far larger than the training images; --no-reject labels them",
    BGR: "red and blue seem swapped, as in OpenCV's order BGR; convert the images to RGB",
    FOREIGN: "very unlike all the training images; --no-reject labels them",
    UNFAMILIAR: "too unlike the training images for --reject",
    UNSURE: "a probability below --min-probability",
    UNREADABLE: "see the column `reason`",
}


class ReasonCounter:
    """Counts the images that got no label, by reason, over any number of batches."""

    def __init__(self, unit: str = "images") -> None:
        """Start counting. Where parts of images are labelled, `unit` names those."""
        self._unit = unit
        self._counts = Counter[str]()
        self._image_count = 0

    def add(self, image_count: int, reasons: Iterable[str] | None) -> None:
        """Count a batch. A reason may have details after a colon."""
        self._image_count += image_count
        self._counts.update(reason.partition(":")[0] for reason in reasons or () if reason)

    def warn(self) -> None:
        """Tell the user how many images got no label, and why, if there were any."""
        if not self._counts:
            return
        parts = [
            f"{count:,} for the reason {reason!r} ({EXPLANATIONS[reason]})"
            for reason, count in self._counts.most_common()
        ]
        total = self._counts.total()
        note(f"{total:,} of {self._image_count:,} {self._unit} got no label: {', '.join(parts)}")
