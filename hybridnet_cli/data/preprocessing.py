"""Preprocessing turns an image as it was read into the float32 planes that an extractor takes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.data.contrast import CONTRASTS
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, is_gray
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.images import ImageSettings

# For a single network, larger images are shrunk to this area. More pixels keep finer detail, but
# the time grows with them.
DEFAULT_AREA = 64 * 64
# No side is longer than this many sides of a square of the allowed area.
MAX_SIDE_RATIO = 4
# Cropping that cuts off no more than this share of a side is not worth a mention.
NEGLIGIBLE_CROP = 0.03

# Images whose brightest pixels are this many times apart are on different scales. A smaller gap
# would also refuse images that are only darker.
SCALE_GAP = 8
# Pixels on the scale 0–1 stay below the first, and those on the scale 0–255 pass the second.
MAX_UNIT_PEAK = 4
MIN_BYTE_PEAK = 20
# The factors that commonly lie between two scales, such as between 12 bits and 16.
COMMON_SCALE_FACTORS = (16, 255, 4095, 65535)


class ImageSummary(NamedTuple):
    """The facts about one image that the preprocessing is chosen from."""

    name: str
    dtype: str  # as it was decoded
    size: Size
    channels: int
    peak: float  # its largest absolute pixel value

    @classmethod
    def of(cls, name: str, dtype: str, image: Array) -> Self:
        """Summarise a float32 image H×W×C. Gray that was saved in colour counts as gray."""
        channels = 1 if is_gray(image) else image.shape[2]
        return cls(name, dtype, image.shape[:2], channels, peak=float(np.abs(image).max()))


@dataclass(frozen=True)
class Preprocessing:
    """The working size, the channels and the contrast that every image is brought to."""

    size: Size
    channels: int
    fit: str = "crop"
    contrast: str = "none"
    peak: float = 1  # about the largest pixel value of the training images
    plane: str = "first"  # how a stack becomes one image; also for files that lack this setting
    channel_files: tuple[str, ...] = ()  # the channels' names, if each had a file of its own

    @classmethod
    def for_images(cls, summaries: Sequence[ImageSummary], settings: ImageSettings) -> Self:
        """Complete the settings from a sample of the images."""
        size_counts = Counter(summary.size for summary in summaries)
        commonest_size = max(size_counts, key=lambda size: (size_counts[size], size))
        size = settings.size or within_area(commonest_size, DEFAULT_AREA)

        channels = max(summary.channels for summary in summaries)
        if settings.gray is not None:
            channels = 1 if settings.gray else max(3, channels)
        settings.require_features(channels * size[0] * size[1], "--size")

        contrast = settings.contrast or "none"
        if contrast == "none":
            _require_one_scale(summaries)

        peak = max(summary.peak for summary in summaries)
        rounded_peak = float(f"{peak:.2g}")
        return cls(size, channels, settings.fit, contrast, rounded_peak, settings.plane)

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild the preprocessing from the settings that a file keeps."""
        values = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        values["size"] = tuple(values["size"])
        values["channel_files"] = tuple(values.get("channel_files", ()))
        return cls(**values)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of a working image, C×H×W."""
        return self.channels, *self.size

    def scale_error(self, summaries: Sequence[ImageSummary], checks_each_image: bool) -> str | None:
        """Return a message if these images are on another scale than the training images.

        If the caller `checks_each_image` later, only the median image is compared, and a set that
        is merely darker is accepted.
        """
        peaks = [summary.peak for summary in summaries]
        peak = float(np.median(peaks)) if checks_each_image else max(peaks)
        low, high = sorted((peak, self.peak))
        if not low or high < SCALE_GAP * low:
            return None

        is_unit_against_bytes = low <= MAX_UNIT_PEAK and high >= MIN_BYTE_PEAK
        is_merely_dark = peak < self.peak and not is_unit_against_bytes
        if checks_each_image and is_merely_dark:
            return None

        ratio = high / low
        nearest_factor = min(COMMON_SCALE_FACTORS, key=lambda factor: abs(np.log(ratio / factor)))
        scale = f"1/{nearest_factor}" if peak > self.peak else nearest_factor
        return (
            f"its pixels reach {peak:.3g}, but those of the training images reached "
            f"{self.peak:g}; try --scale {scale} to bring them to the same scale, or give "
            "--scale 1 to take them as they are"
        )

    def apply(self, images: Array) -> Array:
        """Turn float32 images N×H×W×C into N×C×H×W of the working shape."""
        planes = images.transpose(0, 3, 1, 2)
        if self.channels == 1:
            planes = _gray(planes)
        if planes.shape[1] not in (1, self.channels):
            raise ValueError(f"it has {planes.shape[1]} channels, but {self.channels} are expected")
        if planes.shape[2:] != self.size:
            planes = np.array([self._resize(image) for image in planes])

        out = np.empty((len(planes), *self.shape), np.float32)
        out[:] = planes  # A single gray plane fills all the channels.
        return CONTRASTS[self.contrast](out)

    def _resize(self, planes: Array) -> list[Array]:
        """Bring each plane of one image C×H×W to the working size."""
        from PIL import Image, ImageOps

        resizers: Any = {"crop": ImageOps.fit, "pad": ImageOps.pad, "stretch": Image.Image.resize}
        resize = resizers[self.fit]
        height, width = self.size
        resized = []
        for plane in planes:
            image = Image.fromarray(np.ascontiguousarray(plane))
            image = resize(image, (width, height), Image.Resampling.BILINEAR)
            resized.append(np.asarray(image))
        return resized


def _require_one_scale(summaries: Sequence[ImageSummary]) -> None:
    """Refuse a set in which the brightest images of two types of pixel are far apart."""
    peak_of = attrgetter("peak")
    # Of the images of one type, the last to be entered stays, and that is the brightest.
    brightest_by_type = {summary.dtype: summary for summary in sorted(summaries, key=peak_of)}
    dark = min(brightest_by_type.values(), key=peak_of)
    bright = max(brightest_by_type.values(), key=peak_of)
    if 0 < SCALE_GAP * dark.peak <= bright.peak:
        raise HybridNetError(
            f"{bright.name}: its {bright.dtype} pixels are read as up to {bright.peak:.3g}, but "
            f"those of the {dark.dtype} images, such as {dark.name}, only as up to "
            f"{dark.peak:.3g}; save all the images at one bit depth and scale, or give "
            "--contrast unit"
        )


def typical_size(summaries: Sequence[ImageSummary]) -> Size:
    """Return the size that most of the images have, or else their median height and width."""
    sizes = [summary.size for summary in summaries]
    [(commonest_size, count)] = Counter(sizes).most_common(1)
    if 2 * count > len(sizes):
        return commonest_size
    height, width = np.median(sizes, axis=0)
    return round(height), round(width)


def cropped_share(summaries: Sequence[ImageSummary], size: Size) -> float:
    """Return the largest share of a side that cropping to this shape cuts off, or 0 if tiny."""
    factors = np.array(size) / [summary.size for summary in summaries]  # images × 2
    kept_shares = factors.min(axis=1) / factors.max(axis=1)
    lost_share = float((1 - kept_shares).max())
    return lost_share if lost_share > NEGLIGIBLE_CROP else 0


def within_area(size: Size, area: int) -> Size:
    """Shrink a size in proportion if it has more pixels than `area`, and cap a very long side."""
    factor = min(1, (area / (size[0] * size[1])) ** 0.5)
    max_side = int(MAX_SIDE_RATIO * area**0.5)
    height, width = (min(max_side, max(1, round(side * factor))) for side in size)
    return height, width


def as_floats(images: Array) -> Array:
    """Convert images to float32. Only unsigned integers are scaled, by their type's maximum."""
    floats = images.astype(np.float32)
    if images.dtype.kind == "u":
        floats /= np.float32(np.iinfo(images.dtype).max)
    return floats


def _gray(planes: Array) -> Array:
    """Turn images N×C×H×W into N×1×H×W."""
    if planes.shape[1] == 1:
        return planes
    if planes.shape[1] != 3:
        return planes.mean(axis=1, keepdims=True)
    red = planes[:, 0:1]
    green = planes[:, 1:2]
    blue = planes[:, 2:3]
    # This is the luma of Rec. 601, arranged so that gray that was saved as RGB comes back exactly.
    return green + 0.299 * (red - green) + 0.114 * (blue - green)
