"""Settings of what is predicted, and of the threshold that decides it."""

from dataclasses import dataclass
from typing import Any

from hybridnet_cli.settings.fields import FRACTION, TEXT, Parser, Settings, choice, setting

DEFAULT_FALSE_ALARMS = 0.05
# The kinds of label, which are also the names of their tasks.
CLASSES = "classes"
NUMBERS = "numbers"
TAGS = "tags"
OBJECTS = "objects"  # This task is chosen by boxes, and is no kind of label.


def _class_and_recall(value: Any) -> tuple[str, float]:
    """Convert `crack=0.95` or `0.95`. The empty class name stands for any fault."""
    if isinstance(value, list | tuple):
        name, recall = value
    else:
        name, _, recall = str(value).rpartition("=")
    if not 0 < float(recall) <= 1:
        raise ValueError
    return str(name).strip(), float(recall)


def _show_recall(value: tuple[str, float]) -> str:
    name, recall = value
    return f"{name}={recall}" if name else str(recall)


RECALL = Parser(
    "[CLASS=]R",
    "a share above 0 and up to 1, such as 0.95 or crack=0.95",
    _class_and_recall,
    "Recall",
    show=_show_recall,
)


@dataclass(frozen=True)
class TaskChoice(Settings):
    """The kind of the labels."""

    task: str | None = setting(
        choice(CLASSES, NUMBERS, TAGS),
        "What the labels are: one class for each image, a number such as a grade or an age, or any "
        "number of tags. [default: numbers if they have decimals, tags if some cells list several "
        "with ; or |, and otherwise classes]",
    )


@dataclass(frozen=True)
class RecallSettings(Settings):
    """The share of a class that a model must find."""

    min_recall: tuple[str, float] | None = setting(
        RECALL,
        "Aim to find this share of one class, as in crack=0.95, at the cost of more false "
        "alarms. With --normal, a bare number is the share of all faults.",
    )


@dataclass(frozen=True)
class NormalSettings(Settings):
    """The name of the good class."""

    normal: str | None = setting(
        TEXT._replace(metavar="CLASS"),
        "The class of good parts. Any other label is a fail, and an unusual image of no known "
        "class gets the label `anomaly`. [default: the class, if there is only one]",
    )


@dataclass(frozen=True)
class TaskSettings(RecallSettings, NormalSettings, TaskChoice):
    """Everything that decides a model's task, apart from the labels."""

    max_false_alarms: float | None = setting(
        FRACTION, f"The share of good images that may fail. [default: {DEFAULT_FALSE_ALARMS}]"
    )
