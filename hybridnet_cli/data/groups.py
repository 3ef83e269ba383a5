"""Groups: the images of one patient, part or slide, which a split must keep together.

A group is a name for each image. An image whose name is empty is a group of its own.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hybridnet_cli.data.tables.names import encode_labels, label_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

Readers: TypeAlias = dict[str, Callable[[], Array]]  # by title, a way to read one text an image

NEAR_DUPLICATES = "look-alikes"  # starts the name of a group that was found in the pixels


class NoSuchGroups(HybridNetError):
    """The source cannot give the groups that were asked for."""


@dataclass(frozen=True)
class Columns:
    """What is known of each image beside its label. A column is read only when it is needed."""

    tidied: Readers = field(default_factory=dict)  # These may give groups or splits.
    written: Readers = field(default_factory=dict)  # A table's own cells, to be saved unchanged.

    def __or__(self, other: "Columns") -> "Columns":
        return Columns(self.tidied | other.tidied, self.written | other.written)

    def __getitem__(self, rows: Array | slice) -> "Columns":
        return Columns(_selected(self.tidied, rows), _selected(self.written, rows))


def _selected(readers: Readers, rows: Array | slice) -> Readers:
    return {title: partial(lambda read: read()[rows], read) for title, read in readers.items()}


def placed_columns(count: int, parts: Sequence[tuple[Array | slice, Columns]]) -> Columns:
    """Columns of `count` rows, in which each part fills its rows. The rest are blank."""

    def column(readers: list[Readers], title: str) -> Array:
        values = np.full(count, "", object)
        for (rows, _), part in zip(parts, readers, strict=True):
            if title in part:
                values[rows] = part[title]()
        return values

    def placed(readers: list[Readers]) -> Readers:
        return {title: partial(column, readers, title) for part in readers for title in part}

    tidied = placed([columns.tidied for _, columns in parts])
    return Columns(tidied, placed([columns.written for _, columns in parts]))


def groups_by_pattern(ids: Iterable[str], pattern: str, required: bool = True) -> Array:
    groups, search = [], re.compile(pattern).search
    for name in ids:
        groups.append((match[1] or "") if (match := search(name)) else "")
        if required and not groups[-1]:
            raise NoSuchGroups(f"{name}: --group-pattern {pattern} captures nothing in this id")
    return label_array(groups)


def linked(groups: Sequence[str] | Array | None, count: int, links: Array) -> Array | None:
    """The groups of `count` images, joined wherever one of these M×2 links leads from row to row.

    A joined group keeps the name of its first named image.
    """
    names = np.full(count, "", object) if groups is None else np.array(groups, object)
    if not (links[:, 0] != links[:, 1]).any():
        return None if groups is None else names
    roots = components(count, np.r_[links, links_within(group_numbers(names))])
    several = np.flatnonzero(np.bincount(roots) > 1)
    taken, numbered = set(names), (f"{NEAR_DUPLICATES} {number}" for number in itertools.count(1))
    name_of = dict(zip(several.tolist(), (n for n in numbered if n not in taken), strict=False))
    named = np.flatnonzero(names != "")[::-1]
    name_of.update(zip(roots[named].tolist(), names[named], strict=True))
    return np.array([name_of.get(root, "") for root in roots.tolist()], object)


def links_within(keys: Any) -> Array:
    """N×2: each row, and the first row that has the same key. A key may be a row of an array."""
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    return np.stack([np.arange(len(keys)), firsts[places.ravel()]], axis=1)


def with_copies(groups: Sequence[str] | Array | None, digests: Array) -> Array | None:
    """These groups, joined so that the exact copies of an image are in one."""
    return linked(groups, len(digests), links_within(digests))


def components(count: int, pairs: Array) -> Array:
    """Return, for each of `count` images, the first image that a chain of M×2 pairs links it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    numbers = connected_components(graph, directed=False)[1]
    first_members = np.unique(numbers, return_index=True)[1]
    return first_members[numbers]


def group_numbers(groups: Sequence[str] | Array | None) -> Any:
    """A number for each image's group."""
    if groups is None:
        return None
    numbers, names = encode_labels(groups)
    return np.where(numbers < 0, len(names) + np.arange(len(numbers)), numbers)


def join_names(parts: Sequence[Any], counts: Iterable[int]) -> Array | None:
    """One name an image from several sets in turn; empty for a set whose part is None."""
    if all(part is None for part in parts):
        return None
    filled = ([""] * n if part is None else part for part, n in zip(parts, counts, strict=True))
    return np.array([name for part in filled for name in part], object)
