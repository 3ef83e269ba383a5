"""Which axes of an array are an image's rows, columns and channels."""

from collections.abc import Callable
from math import isqrt, prod

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.sources import SourceSettings

Arrange = Callable[[Array], Array]

MOST_CHANNELS = 8  # A longer axis is taken for channels only if --channels says so.


def arrangement(name: str, shape: tuple[int, ...], settings: SourceSettings) -> Arrange:
    """A function that takes rows of an array of this shape to N×H×W×C."""
    if len(shape) not in (2, 3, 4) or 0 in shape[1:]:
        raise HybridNetError(f"{name}: an array of shape {shape} is no stack of images")
    if len(shape) == 2:
        if shape[0] == shape[1] > 1 and not settings.shape:
            raise HybridNetError(
                f"{name}: an array of shape {shape} may be one image, or one image a row; add an "
                "axis in front, or give each row's --shape"
            )
        return flat_arrangement(name, shape[1], settings)
    if settings.shape and prod(settings.shape) != prod(shape[1:]):
        raise HybridNetError(f"{name}: its images have shape {shape[1:]}, unlike --shape")
    if len(shape) == 3:
        if shape[2] in (1, 3, 4) and shape[1] > MOST_CHANNELS and not settings.shape:
            raise HybridNetError(
                f"{name}: an array of shape {shape} may be one colour image; add an axis in front, "
                f"or give --shape {shape[1]}x{shape[2]} if it is many gray ones"
            )
        return lambda rows: rows[..., None]
    if (settings.channels or _channel_place(name, shape)) == "first":
        return lambda rows: rows.transpose(0, 2, 3, 1)
    return lambda rows: rows


def _channel_place(name: str, shape: tuple[int, ...]) -> str:
    _, first, middle, last = shape
    if last <= MOST_CHANNELS and last < min(first, middle):
        return "last"
    if first <= MOST_CHANNELS and first < min(middle, last):
        return "first"
    raise HybridNetError(
        f"{name}: in an array of shape {shape}, the channels could be first or last; say which "
        "with --channels"
    )


def flat_shape(length: int, settings: SourceSettings) -> tuple[int, int, int] | None:
    """H×W×C of an image of this many values: as given, or else square, in gray or in colour."""
    shapes = [(isqrt(length // c), isqrt(length // c), c) for c in (1, 3)]
    fitting = (s for s in ([settings.shape] if settings.shape else shapes) if prod(s) == length > 1)
    return next(fitting, None)


def required_shape(name: str, length: int, settings: SourceSettings) -> tuple[int, int, int]:
    if shape := flat_shape(length, settings):
        return shape
    problem = "do not fill --shape" if settings.shape else "make no square image; give --shape HxW"
    raise HybridNetError(f"{name}: rows of {length:,} values {problem}")


def flat_arrangement(name: str, length: int, settings: SourceSettings) -> Arrange:
    """For images that were flattened row by row."""
    height, width, channels = required_shape(name, length, settings)
    if channels > 1 and not settings.channels:
        raise HybridNetError(
            f"{name}: its rows are {height}x{width} images of {channels} channels; give "
            "--channels last if each pixel's values lie together, or first if each plane's do"
        )
    if settings.channels == "first":
        return lambda rows: rows.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
    return lambda rows: rows.reshape(-1, height, width, channels)
