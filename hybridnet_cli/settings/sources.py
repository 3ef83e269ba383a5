"""Settings of reading images, their labels and their groups."""

import codecs
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.fields import (
    PATH,
    PATHS,
    POSITIVE,
    SHAPE,
    SWITCH,
    TEXT,
    Parser,
    Settings,
    choice,
    integer,
    listed,
    setting,
)
from hybridnet_cli.settings.tasks import TaskChoice


def _factor(value: Any) -> float:
    return POSITIVE.convert(Fraction(value))


def _pattern(value: Any) -> str:
    try:
        capture_count = re.compile(value).groups
    except re.error:
        raise ValueError from None
    if not capture_count:
        raise ValueError
    return value


def _encoding(value: Any) -> str:
    try:
        "".encode(value)  # This also refuses codecs that are not of text, such as base64.
    except LookupError:
        raise ValueError from None
    return codecs.lookup(value).name


ENCODING = Parser("NAME", "a text encoding such as utf-8, cp1252 or gbk", _encoding)
FACTOR = Parser("X", "a factor such as 255 or 1/255", _factor, "Number")
PATTERN = Parser("REGEX", r"a regular expression with a capture, such as '(part\d+)_'", _pattern)


@dataclass(frozen=True)
class LimitSettings(Settings):
    """The size of a sample of the images."""

    limit: int | None = setting(
        integer(1), "Use only a random sample of this many images, with the classes in proportion."
    )


@dataclass(frozen=True)
class GroupSettings(Settings):
    """How to tell which images show the same patient, part or slide."""

    groups: str | None = setting(
        TEXT._replace(metavar="NAME|none"),
        "The column, array or DICOM field that says which images are of one patient, part or "
        "slide. Such images are never split between training and scoring. `none` treats every "
        "image as independent, and scores every test image. [default: found from folders, "
        "columns, file names and pixels]",
    )
    group_pattern: str | None = setting(
        PATTERN,
        r"Take each image's group from its path: the part in parentheses, as in '(part\d+)_'.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.groups and self.group_pattern:
            raise SettingsError("give either --groups or --group-pattern, not both")

    @property
    def ignores_groups(self) -> bool:
        """Whether every image counts as independent, as `--groups none` asks."""
        return self.groups == "none"

    @property
    def groups_title(self) -> str:
        """The title that --groups names, in lower case, or else the empty string."""
        return (self.groups or "").lower()


@dataclass(frozen=True)
class SourceSettings(TaskChoice, GroupSettings, LimitSettings):
    """How the images and labels of a source are read."""

    labels: str | None = setting(PATH, "Take the labels from this table, list, .npy or IDX file.")
    split: str | None = setting(choice("train", "val", "test"), "Which split of a source to read.")
    class_level: int | None = setting(
        integer(1, 100),
        "Which level of folders names the class. Count from 1, and skip folders such as train and "
        "test. [default: found from the folders]",
    )
    dataset: tuple[str, ...] = setting(
        listed(TEXT, empty=True)._replace(metavar="IMAGES[,LABELS]"),
        "The names of the arrays to read from a .npz, .mat or HDF5 file.",
        (),
    )
    shape: tuple[int, int, int] | None = setting(
        SHAPE, "The shape of each image in a table or an array of pixels."
    )
    channels: str | None = setting(
        choice("first", "last"), "Whether an array has its channels before or after its pixels."
    )
    label_column: str | None = setting(
        TEXT._replace(metavar="first|last|none|NAME"),
        "The column of a table that has the labels. `none` takes the labels from the folders, "
        "whatever the tables among the images say.",
    )
    encoding: str | None = setting(
        ENCODING, "The text encoding of the tables, such as cp1252 or gbk. [default: detected]"
    )
    join_channels: bool = setting(
        SWITCH,
        "Read files such as x_w1.tif and x_w2.tif as the channels of one image. It is on by "
        "default.",
        True,
    )
    on_error: str = setting(
        choice("stop", "skip"),
        "Stop at an unreadable image, or leave it out. (audit always goes on.)",
        "stop",
    )
    null: bool = setting(
        SWITCH, "The paths on standard input end in NUL, not in a newline.", False, short="-0"
    )
    max_pixels: int = setting(
        integer(1), "Refuse an image with more pixels than this.", 250_000_000
    )


@dataclass(frozen=True)
class ScaleSettings(Settings):
    """A factor for the pixels of new images."""

    scale: float | None = setting(
        FACTOR,
        "Multiply the pixels by this, to match the training images. In run, it applies only to "
        "the test images.",
    )


@dataclass(frozen=True)
class UnlabelledSettings(Settings):
    """Further images that have no labels."""

    unlabelled: tuple[str, ...] = setting(
        PATHS, "Further images, which have no labels; may be repeated.", ()
    )
