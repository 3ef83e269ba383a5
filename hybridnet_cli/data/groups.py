"""A group is the images of one patient, part or slide, which a split must keep together.

Groups are given as a name for each image. An image whose name is empty is a group of its own. The
names often come from the columns of a table.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hybridnet_cli.data.label_kinds import kind_of_labels
from hybridnet_cli.data.naming import are_identifiers
from hybridnet_cli.data.tables.names import encode_labels, label_array
from hybridnet_cli.data.tables.numbers import parse_number
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.settings.tasks import CLASSES

# By the title of each column, a function that reads it, and gives one text for each image.
Readers: TypeAlias = dict[str, Callable[[], Array]]

# This starts the name of a group that was found in the pixels. Files keep such names.
NEAR_DUPLICATES = "look-alikes"
# Whatever its title, a column is taken for groups if it has this many values for each class, and a
# value has on average no more than this many classes.
MIN_GROUPS_PER_CLASS = 3
MAX_CLASSES_PER_GROUP = 1.1
# With numbers or tags, each patient may have a label of their own. So many values are then enough.
MANY_GROUPS = 10
# Numbers or tags cannot be learned and scored with fewer groups than this.
MIN_GROUPS = 5


class NoSuchGroups(HybridNetError):
    """The error that a source cannot give the groups that were asked for."""


# Columns.


@dataclass(frozen=True)
class Columns:
    """What is known of each image beside its label. A column is read only when it is needed."""

    parsed: Readers = field(default_factory=dict)  # These may give groups or splits.
    written: Readers = field(default_factory=dict)  # A table's own cells, to be saved unchanged.
    about_labels: Readers = field(default_factory=dict)  # such as who gave each label

    def __or__(self, other: "Columns") -> "Columns":
        return Columns(
            self.parsed | other.parsed,
            self.written | other.written,
            self.about_labels | other.about_labels,
        )

    def __getitem__(self, indices: Array | slice) -> "Columns":
        return Columns(
            _select(self.parsed, indices),
            _select(self.written, indices),
            _select(self.about_labels, indices),
        )


def _select(readers: Readers, indices: Array | slice) -> Readers:
    """Return readers that give only these images' values."""

    def read_selection(read: Callable[[], Array]) -> Array:
        return read()[indices]

    return {title: partial(read_selection, read) for title, read in readers.items()}


def join_columns(count: int, parts: Sequence[tuple[Array | slice, Columns]]) -> Columns:
    """Join parts, each with the indices that it fills, into columns for `count` images.

    What no part fills is blank.
    """
    parsed = [(indices, columns.parsed) for indices, columns in parts]
    written = [(indices, columns.written) for indices, columns in parts]
    about_labels = [(indices, columns.about_labels) for indices, columns in parts]
    return Columns(*(_join_readers(count, readers) for readers in (parsed, written, about_labels)))


def concatenate_columns(parts: Sequence[tuple[int, Columns]]) -> Columns:
    """Join the columns of consecutive sets of images, each of which comes with its count."""
    ends = np.cumsum([0, *(count for count, _ in parts)])
    spans = [slice(start, end) for start, end in itertools.pairwise(ends)]
    columns = [part for _, part in parts]
    return join_columns(ends[-1], list(zip(spans, columns, strict=True)))


def _join_readers(count: int, parts: Sequence[tuple[Array | slice, Readers]]) -> Readers:
    def read_column(title: str) -> Array:
        values = np.full(count, "", object)
        for indices, readers in parts:
            if title in readers:
                values[indices] = readers[title]()
        return values

    titles = [title for _, readers in parts for title in readers]
    return {title: partial(read_column, title) for title in titles}


def with_folders_as_groups(
    columns: Columns, folders: Array, labels: Array, settings: SourceSettings
) -> Columns:
    """Add the folders that had labelled some images to their columns, if those may be groups.

    If there are far more folders than classes, they are no classes, but perhaps patients. Unless
    they are numbered as patients are, each class must then have several. Otherwise they may be
    classes that the labels have merged. With numbers or tags, there may be no more folders than
    labels, so it is enough that they are many.
    """
    read_subfolders = columns.parsed.get("folder")
    if not read_subfolders or read_subfolders().any():
        return columns
    pairs = {(folder, label) for folder, label in zip(folders, labels, strict=True) if label}
    names = {folder for folder, _ in pairs}
    folder_counts = Counter(label for _, label in pairs)
    if not names.isdisjoint(folder_counts) or not names:
        return columns
    if settings.groups_title == "folder":
        are_groups = True
    elif (settings.task or kind_of_labels(labels)) == CLASSES:
        are_groups = len(names) > 2 * len(folder_counts) and (
            are_identifiers(names) or min(folder_counts.values()) > 1
        )
    else:
        are_subjects = are_identifiers(names) or _has_a_measurement_each(pairs)
        are_groups = len(names) >= (MIN_GROUPS if are_subjects else MANY_GROUPS)
    return columns | Columns({"folder": folders.copy}) if are_groups else columns


def _has_a_measurement_each(pairs: set[tuple[str, str]]) -> bool:
    """Tell whether each folder has a single number, and those are not the grades of a scale."""
    values = [parse_number(label) for _, label in pairs]
    are_grades = all(value is None or value in range(MANY_GROUPS + 1) for value in values)
    return len(dict(pairs)) == len(pairs) and not are_grades


# Names of groups.


def groups_by_pattern(ids: Iterable[str], pattern: str, required: bool = True) -> Array:
    """Return, as each image's group, what a regular expression captures in its id."""
    expression = re.compile(pattern)
    groups = []
    for image_id in ids:
        match = expression.search(image_id)
        group = match[1] if match else None
        if required and not group:
            raise NoSuchGroups(
                f"{image_id}: --group-pattern {pattern} captures nothing in this image's name; "
                "give a pattern whose part in parentheses is found in every name"
            )
        groups.append(group or "")
    return label_array(groups)


def subdivides_classes(names: Array, labels: Array, label_kind: str = CLASSES) -> bool:
    """Tell whether a column cuts the classes into groups of several images, as patients would."""
    has_name = names != ""
    group_count = len(set(names[has_name]))
    pair_count = len(set(zip(names[has_name], labels[has_name], strict=True)))

    enough = MIN_GROUPS_PER_CLASS * len(set(labels)) if label_kind == CLASSES else MANY_GROUPS
    has_enough_groups = group_count >= enough
    has_repeats = group_count <= np.count_nonzero(has_name) / 2
    keeps_to_classes = pair_count <= MAX_CLASSES_PER_GROUP * group_count
    return bool(has_enough_groups and has_repeats and keeps_to_classes)


def group_numbers(groups: Sequence[str] | Array | None) -> Any:
    """Return a number for each image's group, or None if there are no groups."""
    if groups is None:
        return None
    numbers, names = encode_labels(groups)
    unused_numbers = len(names) + np.arange(len(numbers))  # for the images without a name
    return np.where(numbers < 0, unused_numbers, numbers)


def join_names(parts: Sequence[Any], counts: Iterable[int]) -> Array | None:
    """Concatenate the names of several sets of images. A set whose part is None gets blanks."""
    if all(part is None for part in parts):
        return None
    names: list[str] = []
    for part, count in zip(parts, counts, strict=True):
        names.extend([""] * count if part is None else part)
    return np.array(names, object)


# Joining groups.


def join_exact_copies(groups: Sequence[str] | Array | None, digests: Array) -> Array | None:
    """Join these groups, so that all the exact copies of an image are in one."""
    return join_linked_groups(groups, len(digests), links_to_first(digests))


def join_linked_groups(
    groups: Sequence[str] | Array | None, count: int, links: Array
) -> Array | None:
    """Join the groups of `count` images wherever one of M×2 pairs of indices links two of them.

    A joined group keeps the name of its first named image. If it has none, it gets a new name.
    """
    names = np.full(count, "", object) if groups is None else np.array(groups, object)
    if (links[:, 0] == links[:, 1]).all():
        return None if groups is None else names

    links_within_groups = links_to_first(group_numbers(names))
    first_members = first_linked_images(count, np.concatenate([links, links_within_groups]))

    # A joined group is known by the index of its first image.
    groups_of_several = np.flatnonzero(np.bincount(first_members) > 1).tolist()
    name_of_group = dict(zip(groups_of_several, _new_names(set(names)), strict=False))
    named_images = np.flatnonzero(names != "")[::-1]  # Backwards, so that the first name wins.
    name_of_group.update(
        zip(first_members[named_images].tolist(), names[named_images], strict=True)
    )
    return np.array([name_of_group.get(group, "") for group in first_members.tolist()], object)


def _new_names(used_names: set[str]) -> Iterator[str]:
    """Yield endless numbered names for groups of near-duplicates."""
    for number in itertools.count(1):
        name = f"{NEAR_DUPLICATES} {number}"
        if name not in used_names:
            yield name


def links_to_first(keys: Any) -> Array:
    """Pair each index with the first index that has the same key, as N×2.

    A key may be a row of an array.
    """
    _, first_indices, key_numbers = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    return np.stack([np.arange(len(keys)), first_indices[key_numbers.ravel()]], axis=1)


def first_linked_images(count: int, pairs: Array) -> Array:
    """Return, for each of `count` images, the first image that a chain of M×2 pairs links it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.ones(len(pairs), bool)
    graph = coo_array((edges, (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    _, component_numbers = connected_components(graph, directed=False)
    _, first_members = np.unique(component_numbers, return_index=True)
    return first_members[component_numbers]
