"""Whether labels are classes, numbers or tags. Groups are looked for in another way for each."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.numbers import (
    are_mostly_numbers,
    has_fractions,
    number_text,
    parse_number,
    unclear_separator,
    without_shared_unit,
)
from hybridnet_cli.data.tables.tags import are_tag_lists
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.settings.tasks import CLASSES, NUMBERS, TAGS

Images = TypeVar("Images", bound=Samples)


def kind_of_labels(labels: Array) -> str:
    """Return the kind that a column of labels plainly is. Whole numbers are classes."""
    if has_fractions(labels) and are_mostly_numbers(labels):
        return NUMBERS
    return TAGS if are_tag_lists(labels) else CLASSES


def with_label_kind(samples: Images, requested: str | None) -> Images:
    """Record what the labels are: what --task asks for, or else what they plainly are."""
    kind = requested or kind_of_labels(samples.labels)
    if kind != CLASSES and not requested and samples.has_named_classes:
        kind = CLASSES
    return replace(samples, label_kind=kind)


def with_plain_numbers(samples: Images) -> Images:
    """Give each number one spelling, and refuse a label that is no number."""
    labels = np.array(without_shared_unit(samples.labels), object)

    def error(text: str, problem: str) -> HybridNetError:
        index = int(np.flatnonzero(labels == text)[0])
        return HybridNetError(f"{samples.origin_of_label(index)}: {quoted(text)} {problem}")

    values = {text: parse_number(text) for text in dict.fromkeys(labels) if text}
    spellings = {"": ""}
    for text, value in values.items():
        if value is None:
            raise error(
                text,
                "is not a number; correct it, or clear it to leave the image out. To train on "
                "classes instead, use `run --task classes`",
            )
        spellings[text] = number_text(value)
    unclear = unclear_separator(values)
    if unclear:
        raise error(
            unclear,
            "could have decimals, or a separator between thousands; write the numbers without "
            "separators of thousands, and any decimals with a point",
        )
    return replace(samples, labels=np.array([spellings[text] for text in labels], object))
