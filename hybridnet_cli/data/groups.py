"""Groups: the images of one patient, part or slide, which a split must keep together.

A group is a name for each image. An image whose name is empty is a group of its own.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from hybridnet_cli.data.naming import words
from hybridnet_cli.data.tables.names import encode_labels, label_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.sources import GroupSettings

Columns: TypeAlias = Mapping[str, Callable[[], Array]]  # by name, a way to read one text an image

LOOKALIKES = "look-alikes"  # starts the name of a group that was found, not given
NEARLY_IDENTICAL = 0.97  # a correlation
# Of a class, for one set of look-alikes: the rest must be enough to learn from.
LARGEST_SHARE = 0.8
GROUP_WORDS = {
    *("patient", "subject", "person", "participant", "donor", "animal", "mouse", "case", "study"),
    *("slide", "specimen", "sample", "lesion", "well", "plate", "batch", "lot", "scene", "video"),
    *("group", "item", "part", "serial", "tile", "wafer", "plant", "session", "site"),
}


def named_groups(
    name: str, columns: Columns, ids: Iterable[str], settings: GroupSettings
) -> Array | None:
    """The groups that --groups or --group-pattern give, or None if neither does."""
    if settings.group_pattern:
        return groups_by_pattern(ids, settings.group_pattern)
    if settings.groups in (None, "none"):
        return None
    by_case = {key.lower(): key for key in columns}
    if (key := by_case.get(str(settings.groups).lower())) is None:
        present = f"it has {some_of(list(columns), 12)}" if columns else "try --group-pattern"
        raise NoSuchGroups(
            f"{name}: it has no column or array {settings.groups!r} for --groups; {present}"
        )
    groups = columns[key]()
    if blank := np.count_nonzero(groups == ""):
        note(f"{name}: {blank:,} images have no {key}, so each is a group of its own")
    return groups


class NoSuchGroups(HybridNetError):
    """The source cannot give the groups that were asked for."""


def groups_by_pattern(ids: Iterable[str], pattern: str) -> Array:
    groups, search = [], re.compile(pattern).search
    for each in ids:
        if not (found := search(each)) or not found[1]:
            raise NoSuchGroups(f"{each}: --group-pattern {pattern} captures nothing in this id")
        groups.append(found[1])
    return label_array(groups)


def lookalike_groups(
    pairs: Array, correlations: Array, labels: Array
) -> tuple[Array | None, Array]:
    """Chains of look-alikes become groups, except where they would swallow a class.

    Gives the groups, or None if there are none, and the indexes of those classes.
    """
    count, sizes = len(labels), np.bincount(labels)
    if not len(pairs):
        return None, np.empty(0, int)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    kept, oversized_classes = np.ones(len(pairs), bool), np.zeros(len(sizes), bool)
    for least in NEARLY_IDENTICAL, np.inf, np.inf:
        links = coo_array((np.ones(kept.sum()), tuple(pairs[kept].T)), (count, count))
        groups = connected_components(links, directed=False)[1]
        codes, shares = np.unique(groups * np.int64(len(sizes)) + labels, return_counts=True)
        classes = codes % len(sizes)
        too_large = shares > np.maximum(1, LARGEST_SHARE * sizes[classes])
        oversized_classes[classes[too_large]] = True
        within = np.isin(groups[pairs[:, 0]], codes[too_large] // len(sizes))
        kept &= ~within | (correlations >= least)
    several = np.bincount(groups) > 1
    numbers = np.cumsum(several)
    named = [f"{LOOKALIKES} {numbers[group]}" if several[group] else "" for group in groups]
    return np.array(named, object) if kept.any() else None, np.flatnonzero(oversized_classes)


def components(count: int, pairs: Array) -> Array:
    """For each of `count` rows, the least row that a chain of these M×2 pairs links it to."""
    roots = np.arange(count)
    while not np.array_equal(*(ends := roots[pairs.T])):
        np.minimum.at(roots, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(roots, further := roots[roots]):
            roots = further
    return roots


def group_numbers(groups: Sequence[str] | Array | None) -> Array | None:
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


def likely_group_column(columns: Columns, labels: Array) -> str | None:
    """A column whose values recur, and whose name or whose tie to the labels suggests groups."""
    for name, read in columns.items():
        try:
            values = read()
        except (
            HybridNetError,
            OSError,
            ValueError,
        ):  # It was not asked for, so it may be anything.
            continue
        known = values != ""
        count = len(set(values[known]))
        pairs = len(set(zip(values[known], labels[known], strict=True)))
        by_name = any(
            word.removesuffix("id").rstrip("s") in GROUP_WORDS or word == "pid"
            for word in words(name)
        )
        by_labels = 3 * len(set(labels)) <= count <= len(values) / 2 and pairs <= 1.1 * count
        if 1 < count < np.count_nonzero(known) and (by_name or by_labels):
            return name
    return None
