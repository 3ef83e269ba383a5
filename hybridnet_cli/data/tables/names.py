"""These functions turn labels of any form into class names, and class names into indices."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from hybridnet_cli.data.naming import as_text
from hybridnet_cli.data.tables.tags import as_tag_list
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

# If this many letters are labels in both cases, the classes are an alphabet and the case is meant.
# With a lower limit, grades that were typed as both `a` and `A` would become separate classes.
MIN_ALPHABET_PAIRS = 8


def label_array(values: Iterable[object]) -> Array:
    """Return labels as an array of str objects.

    The number 3.0 becomes the class `3`, and NaN becomes a blank.
    """
    class_name = cache(_class_name)  # Equal labels then share one string.
    return np.array([class_name(value) for value in values], object)


def _class_name(value: object) -> str:
    if isinstance(value, float):
        if np.isnan(value):
            return ""
        return str(int(value)) if value.is_integer() else str(value)
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    # macOS spells accents in file names differently from every other system.
    return unicodedata.normalize("NFC", as_text(text))


def labels_from_array(name: object, labels: Array) -> Array:
    """Return a `label_array` from a vector of numbers or strings, or from rows of 0 and 1.

    Those give classes if each row has a single 1, and otherwise tags. Each is named by the number
    of its column.
    """
    labels = np.asarray(labels)
    is_vector = labels.squeeze().ndim <= 1
    if not is_vector:
        if not _has_only_bits(labels):
            raise HybridNetError(
                f"{name}: the labels have shape {labels.shape}; each image must have exactly one, "
                "or a row of 0 and 1"
            )
        if (labels.sum(axis=1) != 1).any():
            return label_array(as_tag_list(map(str, np.flatnonzero(row))) for row in labels)
        labels = labels.argmax(axis=1)
    return label_array(labels.ravel().tolist())


def _has_only_bits(labels: Array) -> bool:
    if labels.ndim != 2 or labels.dtype.kind not in "buif":
        return False
    return bool(np.isin(labels, (0, 1)).all())


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Return a key that sorts `2` before `10`, in the same way in every locale."""
    parts = re.split(r"([0-9]+)", text)  # Every second part is a number.
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def encode_labels(
    names: Iterable[str], classes: list[str] | None = None
) -> tuple[Array, list[str]]:
    """Return each name's index among the classes, or −1 if it is not one, and also the classes.

    By default, the classes are all the names that are not blank, in natural order.
    """
    names = list(names)
    if classes is None:
        classes = sorted(set(names) - {""}, key=natural_key)
    index_of = {name: index for index, name in enumerate(classes)}
    indices = np.fromiter((index_of.get(name, -1) for name in names), np.int32, len(names))
    return indices, classes


def unify_spelling(labels: Array, preferred: Sequence[str] = ()) -> Array:
    """Give one spelling to the labels that differ only in letter case or in outer spaces.

    It is the `preferred` spelling, or else the commonest. An alphabet keeps its capitals apart. A
    number is also spelt with the leading zeros of the one preferred class that has its value.
    """
    counts = Counter(labels)
    spellings = list(preferred) + [label.strip() for label, _ in counts.most_common()]
    best_spellings: dict[str, str] = {}
    for spelling in spellings:
        best_spellings.setdefault(spelling.strip().casefold(), spelling)

    numbers_by_value = defaultdict(list)
    for number in filter(str.isdecimal, preferred):
        numbers_by_value[number.lstrip("0")].append(number)
    for number in filter(str.isdecimal, spellings):
        same_value = numbers_by_value[number.lstrip("0")]
        if len(same_value) == 1:
            best_spellings[number] = same_value[0]

    unchanged = set(preferred)
    letters = {spelling for spelling in spellings if len(spelling) == 1 and spelling.isalpha()}
    pair_count = len(letters) - len({letter.casefold() for letter in letters})
    if pair_count >= MIN_ALPHABET_PAIRS:
        unchanged |= letters

    respelt = {
        label: label if label in unchanged else best_spellings[label.strip().casefold()]
        for label in counts
    }
    return np.array([respelt[label] for label in labels], object)
