"""Settings of reading images."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.fields import (
    PATH,
    POSITIVE,
    SHAPE,
    SWITCH,
    TEXT,
    Parser,
    Settings,
    choice,
    listed,
    setting,
    whole,
)

FACTOR = Parser("X", "a factor such as 255 or 1/255", lambda v: POSITIVE.convert(Fraction(v)))


@dataclass(frozen=True)
class LimitSettings(Settings):
    limit: int | None = setting(whole(1), "Use a seeded sample of this size, stratified by label.")


def _pattern(value: Any) -> str:
    try:
        if re.compile(value).groups:
            return value
    except re.error:
        pass
    raise ValueError


PATTERN = Parser("REGEX", r"a regular expression with a capture, such as '(part\d+)_'", _pattern)


@dataclass(frozen=True)
class GroupSettings(Settings):
    groups: str | None = setting(
        TEXT._replace(metavar="NAME|none"),
        "The column, array or DICOM field that says which images are of one patient, part or "
        "slide. They are never split between training and scoring. `none` splits by image, and "
        "scores every test image. [default: found in folders, columns, names and pixels]",
    )
    group_pattern: str | None = setting(
        PATTERN, r"Take each image's group from its path: the part in brackets, as in '(part\d+)_'."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.groups and self.group_pattern:
            raise SettingsError("give either --groups or --group-pattern, not both")


@dataclass(frozen=True)
class SourceSettings(GroupSettings, LimitSettings):
    labels: str | None = setting(PATH, "Take the labels from this table, list, .npy or IDX file.")
    split: str | None = setting(choice("train", "val", "test"), "Which split of a source to read.")
    class_level: int | None = setting(
        whole(1, 100),
        "Which level of folders names the class, from 1, not counting splits. [default: found]",
    )
    dataset: tuple[str, ...] = setting(
        listed(TEXT, empty=True)._replace(metavar="IMAGES[,LABELS]"),
        "Arrays in a .npz, .mat or HDF5 file.",
        (),
    )
    shape: tuple[int, int, int] | None = setting(SHAPE, "Of an image in a table or an array.")
    channels: str | None = setting(choice("first", "last"), "Where an array has its channels.")
    label_column: str | None = setting(
        TEXT._replace(metavar="first|last|none|NAME"), "Where a table has its labels."
    )
    on_error: str = setting(
        choice("stop", "skip"),
        "Stop at an unreadable image, or leave it out. (audit always goes on.)",
        "stop",
    )
    null: bool = setting(SWITCH, "Paths on stdin end in NUL, not in a newline.", False, short="-0")
    max_pixels: int = setting(whole(1), "Refuse an image with more pixels.", 250_000_000)


@dataclass(frozen=True)
class ScaleSettings(Settings):
    scale: float | None = setting(
        FACTOR, "Multiply pixels by this, to match the training images. In run: the test images'."
    )
