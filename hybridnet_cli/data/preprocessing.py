"""From an image as it was read to the float32 planes that an extractor takes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.data.contrast import CONTRASTS
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.images import ImageSettings

USUAL_AREA = 64 * 64  # For a single network, larger images are shrunk to this.
SCALE_GAP = 8  # Brightest pixels this many times apart are on different scales.
UNIT_RANGE, BYTE_RANGE = 4, 20  # Pixels of 0–1 stay below the first, and 0–255 pass the second.
LONGEST = 4  # No side is longer than this many sides of a square of the allowed area.


class ImageSummary(NamedTuple):
    """The facts about one image that the preprocessing is chosen from."""

    name: str
    dtype: str  # as it was decoded
    size: Size
    channels: int
    peak: float

    @classmethod
    def of(cls, name: str, dtype: str, image: Array) -> Self:
        """Of a float32 image H×W×C. Gray that was saved in colour counts as gray."""
        gray = (image == image[..., :1]).all()
        channels = 1 if gray else image.shape[2]
        return cls(name, dtype, image.shape[:2], channels, float(np.abs(image).max()))


@dataclass(frozen=True)
class Preprocessing:
    size: Size
    channels: int
    fit: str = "crop"
    contrast: str = "none"
    peak: float = 1  # about the largest pixel value of the training images
    plane: str = "first"  # of a stack; files that do not say took the first

    @classmethod
    def for_images(cls, summaries: Sequence[ImageSummary], settings: ImageSettings) -> Self:
        """Complete the settings from a sample of the images."""
        sizes = Counter(summary.size for summary in summaries)
        commonest = max(sizes, key=lambda size: (sizes[size], size))
        size = settings.size or within_area(commonest, USUAL_AREA)
        channels = max(summary.channels for summary in summaries)
        if settings.gray is not None:
            channels = 1 if settings.gray else max(3, channels)
        settings.require_features(channels * size[0] * size[1], "--size")
        if settings.contrast in (None, "none"):
            _require_one_scale(summaries)
        peak = float(f"{max(summary.peak for summary in summaries):.2g}")
        return cls(size, channels, settings.fit, settings.contrast or "none", peak, settings.plane)

    def scale_error(self, summaries: Sequence[ImageSummary], screened: bool) -> str | None:
        """What is wrong, if these images are on another scale than the training images.

        If each is `screened` later, a few may be, and all may be dark.
        """
        peaks = [summary.peak for summary in summaries]
        peak = float(np.median(peaks)) if screened else max(peaks)
        low, high = sorted((peak, self.peak))
        merely_dark = screened and peak < self.peak and not low <= UNIT_RANGE < BYTE_RANGE <= high
        if not low or high < SCALE_GAP * low or merely_dark:
            return None
        factor = min((16, 255, 4095, 65535), key=lambda usual: abs(np.log(high / low / usual)))
        scale = f"1/{factor}" if peak > self.peak else factor
        return (
            f"its pixels reach {peak:.3g}, but those of the training images reached "
            f"{self.peak:g}; --scale {scale} may suit them, and --scale 1 takes them as they are"
        )

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        values = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        values["size"] = tuple(values["size"])
        return cls(**values)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, *self.size

    def apply(self, images: Array) -> Array:
        """float32 images N×H×W×C as N×C×H×W of the working shape."""
        planes = images.transpose(0, 3, 1, 2)
        if self.channels == 1:
            planes = _gray(planes)
        if planes.shape[1] not in (1, self.channels):
            raise ValueError(f"it has {planes.shape[1]} channels, and {self.channels} are expected")
        if planes.shape[2:] != self.size:
            planes = np.array([[self._resize(plane) for plane in image] for image in planes])
        out = np.empty((len(planes), *self.shape), np.float32)
        out[:] = planes
        return CONTRASTS[self.contrast](out)

    def _resize(self, plane: Array) -> Array:
        from PIL import Image, ImageOps

        image, size = Image.fromarray(np.ascontiguousarray(plane)), self.size[::-1]
        fits: Any = {"crop": ImageOps.fit, "pad": ImageOps.pad, "stretch": Image.Image.resize}
        return np.asarray(fits[self.fit](image, size, Image.Resampling.BILINEAR))


def _require_one_scale(summaries: Sequence[ImageSummary]) -> None:
    """Refuse a set in which the brightest images of two sample types are far apart."""
    peak = attrgetter("peak")
    brightest = {summary.dtype: summary for summary in sorted(summaries, key=peak)}.values()
    dark, bright = min(brightest, key=peak), max(brightest, key=peak)
    if 0 < SCALE_GAP * dark.peak <= bright.peak:
        raise HybridNetError(
            f"{bright.name}: its {bright.dtype} pixels are read as up to {bright.peak:.3g}, but "
            f"the {dark.dtype} images, such as {dark.name}, as up to {dark.peak:.3g}; save all "
            "at one bit depth and scale, or give --contrast unit"
        )


def typical_size(summaries: Sequence[ImageSummary]) -> Size:
    """The size of most images, or else their median height and width."""
    [(commonest, count)] = Counter(summary.size for summary in summaries).most_common(1)
    height, width = np.median([summary.size for summary in summaries], axis=0)
    return commonest if 2 * count > len(summaries) else (round(height), round(width))


def cropped_share(summaries: Sequence[ImageSummary], size: Size) -> float:
    """The most of a side that cropping to this shape cuts off, or 0 if that is next to nothing."""
    factors = np.array(size) / [summary.size for summary in summaries]
    lost = float((1 - factors.min(axis=1) / factors.max(axis=1)).max())
    return lost if lost > 0.03 else 0


def within_area(size: Size, area: int) -> Size:
    """This size, shrunk in proportion if it has more pixels than `area`, and never very long."""
    shrink, longest = min(1, (area / (size[0] * size[1])) ** 0.5), int(LONGEST * area**0.5)
    height, width = (min(longest, max(1, round(side * shrink))) for side in size)
    return height, width


def as_floats(images: Array) -> Array:
    """Unsigned integers are divided by their type's maximum; other numbers stay as they are."""
    floats = images.astype(np.float32)
    if images.dtype.kind == "u":
        floats /= np.float32(np.iinfo(images.dtype).max)
    return floats


def _gray(planes: Array) -> Array:
    if planes.shape[1] == 1:
        return planes
    if planes.shape[1] != 3:
        return planes.mean(axis=1, keepdims=True)
    # Rec. 601 luma, arranged so that gray saved as RGB comes back exactly.
    red, green, blue = planes[:, :1], planes[:, 1:2], planes[:, 2:]
    return green + 0.299 * (red - green) + 0.114 * (blue - green)
