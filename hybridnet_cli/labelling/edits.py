"""The changes that a person can make to the labels. Each returns new `Labels`."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import reduce

from hybridnet_cli.data.naming import NO_LABEL
from hybridnet_cli.data.tables.app_format import MODEL, NO, PERSON, YES
from hybridnet_cli.data.tables.sheets import cell_value
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.labelling.table import Labels, Record, label_cell
from hybridnet_cli.runtime.text import quoted

MAX_NAME_LENGTH = 100
RECENT_LABELS = 20  # The app says whether the last so many labels helped.


# Images.


def give_labels(
    labels: Labels, new_labels: Mapping[str, str], checksum_of: Callable[[str], str]
) -> Labels:
    """Record a person's labels, by path. A blank clears a label, and a second one reviews it."""
    _require_classes(labels, set(new_labels.values()) - {""})
    records = dict(labels.records)
    recent = list(labels.recent)
    for path, label in new_labels.items():
        old = records[path]
        if not label:
            records[path] = _cleared(old)
        elif old.truth:
            records[path] = old._replace(
                label=label, labelled_by=PERSON, reviewed=YES, checksum=checksum_of(path)
            )
        else:
            records[path] = Record(label, PERSON, "", NO, checksum_of(path), old.other_cells)
            recent.append(path)
    return replace(
        labels,
        records=records,
        skipped=labels.skipped.difference(new_labels),
        recent=tuple(recent[-RECENT_LABELS:]),
    )


def accept_guesses(
    labels: Labels, guesses: Mapping[str, str], checksum_of: Callable[[str], str]
) -> Labels:
    """Record the model's guesses as its own. They never replace a person's label."""
    _require_classes(labels, guesses.values())
    records = dict(labels.records)
    for path, guess in guesses.items():
        old = records[path]
        if not old.truth:
            records[path] = Record(guess, MODEL, "", NO, checksum_of(path), old.other_cells)
    return replace(labels, records=records)


def skip(labels: Labels, paths: Iterable[str]) -> Labels:
    """Keep these images from being offered again."""
    return replace(labels, skipped=labels.skipped.union(paths))


def extend_random_sample(labels: Labels, random_order: Iterable[str]) -> Labels:
    """Mark the labelled images at the start of a random order, up to the first that lacks a label.

    However each came to be labelled, together they are a random sample of the whole folder. A
    sample of only the images that nobody had chosen would lack the hard ones.
    """
    marked = {}
    for path in random_order:
        record = labels.records[path]
        if not record.truth and path not in labels.skipped:
            break
        if record.truth and record.random_sample != YES:
            marked[path] = record._replace(random_sample=YES)
    return replace(labels, records=labels.records | marked) if marked else labels


def _cleared(record: Record) -> Record:
    return Record(other_cells=record.other_cells)


# Classes.


def add_class(labels: Labels, typed_name: str) -> Labels:
    """Add a class that has no label yet."""
    name = class_name(typed_name)
    existing = _same_class(labels.classes, name)
    if existing:
        raise HybridNetError(f"There is already a class {quoted(existing)}.")
    return replace(labels, classes=(*labels.classes, name))


def rename_class(labels: Labels, old_name: str, typed_name: str) -> Labels:
    """Rename a class. If another class has the new name, the two are merged."""
    _require_classes(labels, [old_name])
    others = tuple(name for name in labels.classes if name != old_name)
    new_name = class_name(typed_name)
    merged_into = _same_class(others, new_name)
    if merged_into:
        new_name = merged_into
        classes = others
    else:
        classes = tuple(new_name if name == old_name else name for name in labels.classes)

    records = {
        path: record._replace(label=new_name) if record.label == old_name else record
        for path, record in labels.records.items()
    }
    return replace(labels, records=records, classes=classes)


def remove_class(labels: Labels, old_name: str) -> Labels:
    """Remove a class, and clear its labels."""
    _require_classes(labels, [old_name])
    records = {
        path: _cleared(record) if record.label == old_name else record
        for path, record in labels.records.items()
    }
    classes = tuple(name for name in labels.classes if name != old_name)
    return replace(labels, records=records, classes=classes)


def remove_all_classes(labels: Labels) -> Labels:
    """Remove every class and its labels, for a user whose subfolders are not classes."""
    return reduce(remove_class, labels.classes, labels)


def class_name(typed_name: str) -> str:
    """Tidy a name that was typed, and refuse one that `run` would not read as one class."""
    name = " ".join(unicodedata.normalize("NFC", typed_name).split())
    if not name:
        raise HybridNetError("Type a name for the class.")
    if len(name) > MAX_NAME_LENGTH:
        raise HybridNetError(f"A name can have up to {MAX_NAME_LENGTH} characters.")
    if NO_LABEL.fullmatch(name):
        raise HybridNetError(f"{quoted(name)} means that an image has no label. Use another name.")
    if ";" in name or "|" in name:
        raise HybridNetError("A name cannot have ; or | in it, as those separate several labels.")
    has_control_codes = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if has_control_codes or cell_value(label_cell(name)) != name:
        raise HybridNetError("A table cannot keep this name. Use another one.")
    return name


def _same_class(classes: tuple[str, ...], name: str) -> str | None:
    if name in classes:
        return name
    return next((other for other in classes if other.casefold() == name.casefold()), None)


def _require_classes(labels: Labels, names: Iterable[str]) -> None:
    for name in names:
        if name not in labels.classes:
            raise HybridNetError(f"There is no class {quoted(name)} any more.")
