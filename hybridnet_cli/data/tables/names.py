"""Labels as class names, whatever form they came in, and as class indexes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from hybridnet_cli.data.naming import as_text
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

ALPHABET_PAIRS = 8  # With so many letters in both cases, the case is meant.


def label_array(values: Iterable[object]) -> Array:
    """One str object an image. The number 3.0 is the class `3`, and NaN is no label."""
    return np.array(list(map(cache(_name), values)), object)


def _name(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    # macOS spells accents in file names differently from everyone else.
    return unicodedata.normalize("NFC", as_text(text))


def labels_of_array(name: object, labels: Array) -> Array:
    """From a vector of numbers or strings, or from one-hot rows."""
    labels = np.asarray(labels)
    if sum(side != 1 for side in labels.shape) > 1:
        binary = labels.ndim == 2 and labels.dtype.kind in "buif" and np.isin(labels, (0, 1)).all()
        if not binary or (labels.sum(axis=1) != 1).any():
            raise HybridNetError(
                f"{name}: the labels have shape {labels.shape}; each image must have exactly one"
            )
        labels = labels.argmax(axis=1)
    return label_array(labels.ravel().tolist())


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts `2` before `10`, the same way in every locale."""
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def encode_labels(
    names: Iterable[str], classes: list[str] | None = None
) -> tuple[Array, list[str]]:
    """Each name's index among the classes (−1 if absent), and the classes: by default, all."""
    names = list(names)
    if classes is None:
        classes = sorted(set(names) - {""}, key=natural_key)
    index = {name: number for number, name in enumerate(classes)}
    return np.fromiter((index.get(name, -1) for name in names), np.int32, len(names)), classes


def one_spelling(labels: Array, preferred: Sequence[str] = ()) -> Array:
    """Labels that differ only in letter case or outer spaces get one spelling.

    It is the `preferred` one, or else the commonest. An alphabet keeps its capitals apart.
    """
    counts = Counter(labels)
    names = [*preferred, *(name.strip() for name, _ in counts.most_common())]
    letters = {name for name in names if len(name) == 1 and name.isalpha()}
    is_alphabet = len(letters) - len({letter.casefold() for letter in letters}) >= ALPHABET_PAIRS
    exact = {*preferred, *(letters if is_alphabet else ())}
    spellings = {name.strip().casefold(): name for name in reversed(names)}
    new = {name: name if name in exact else spellings[name.strip().casefold()] for name in counts}
    return np.array([new[label] for label in labels], object)
