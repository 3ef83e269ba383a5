"""These functions work out which axes of an array are an image's rows, columns and channels."""

from collections.abc import Callable
from math import isqrt, prod

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.sources import SourceSettings

Arrange = Callable[[Array], Array]  # takes a batch of images, as they are stored, to N×H×W×C

# A longer axis is taken for channels only if --channels says so. With a higher limit, the side of
# a small image could be mistaken for its channels.
MAX_INFERRED_CHANNELS = 8


def arrangement(name: str, shape: tuple[int, ...], settings: SourceSettings) -> Arrange:
    """Return a function that takes a batch from an array of this shape to N×H×W×C."""
    if len(shape) not in (2, 3, 4) or 0 in shape[1:]:
        raise HybridNetError(
            f"{name}: an array of shape {shape} is not a stack of images; save it with one image "
            "for each entry of its first axis"
        )

    if len(shape) == 2:
        count, length = shape
        if count == length and length > 1 and not settings.shape:
            raise HybridNetError(
                f"{name}: an array of shape {shape} could be a single image, or have one image in "
                "each row; add an axis in front if it is a single image, or else give the images' "
                "--shape"
            )
        return flat_arrangement(name, length, settings)

    if settings.shape and prod(settings.shape) != prod(shape[1:]):
        raise HybridNetError(
            f"{name}: its images have shape {shape[1:]}, which does not match --shape; correct "
            "that flag or leave it out"
        )

    if len(shape) == 3:
        _, height, width = shape
        if width in (1, 3, 4) and height > MAX_INFERRED_CHANNELS and not settings.shape:
            raise HybridNetError(
                f"{name}: an array of shape {shape} could be a single colour image; add an axis in "
                f"front if it is, or give --shape {height}x{width} if it is many gray images"
            )
        return lambda batch: batch[..., None]

    channels = settings.channels or _infer_channel_axis(name, shape)
    if channels == "first":
        return lambda batch: batch.transpose(0, 2, 3, 1)
    return lambda batch: batch


def _infer_channel_axis(name: str, shape: tuple[int, ...]) -> str:
    """Return `first` or `last`, for the end of an image's axes that is short enough."""
    _, first, middle, last = shape
    if last <= MAX_INFERRED_CHANNELS and last < min(first, middle):
        return "last"
    if first <= MAX_INFERRED_CHANNELS and first < min(middle, last):
        return "first"
    raise HybridNetError(
        f"{name}: in an array of shape {shape}, the channels could be first or last; say which "
        "with --channels"
    )


def flat_shape(length: int, settings: SourceSettings) -> tuple[int, int, int] | None:
    """Return the shape H×W×C of an image that has this many values, if one fits.

    It is that of --shape, or else a square in gray or in colour.
    """
    if settings.shape:
        shapes = [settings.shape]
    else:
        gray_side = isqrt(length)
        colour_side = isqrt(length // 3)
        shapes = [(gray_side, gray_side, 1), (colour_side, colour_side, 3)]

    for shape in shapes:
        if prod(shape) == length and length > 1:
            return shape
    return None


def require_flat_shape(name: str, length: int, settings: SourceSettings) -> tuple[int, int, int]:
    """Return `flat_shape`, or refuse the file if no shape fits."""
    shape = flat_shape(length, settings)
    if shape:
        return shape
    if settings.shape:
        problem = "do not match --shape; correct that flag"
    else:
        problem = "do not make a square image; give --shape HxW"
    raise HybridNetError(f"{name}: rows of {length:,} values {problem}")


def flat_arrangement(name: str, length: int, settings: SourceSettings) -> Arrange:
    """Return the arrangement for images that were flattened row by row."""
    height, width, channels = require_flat_shape(name, length, settings)
    if channels > 1 and not settings.channels:
        raise HybridNetError(
            f"{name}: its rows are {height}x{width} images of {channels} channels; give "
            "--channels last if each pixel's values lie together, or --channels first if each "
            "channel's do"
        )
    if settings.channels == "first":
        return lambda batch: batch.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
    return lambda batch: batch.reshape(-1, height, width, channels)
