"""Finding which images belong together: from names first, and then from their pixels."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import (
    NoSuchGroups,
    group_numbers,
    groups_by_pattern,
    linked,
    links_within,
)
from hybridnet_cli.data.naming import GROUP_WORDS, is_group_name, rank_as_group
from hybridnet_cli.data.near_duplicates import Matches, retake_sets
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.tables.names import label_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.sources import GroupSettings

COPIES, RETAKES, FILE_NAMES, BY_PATTERN = "exact copies", "retakes", "file names", "--group-pattern"
# Images that only seem to belong together may be at most this share of a class.
LARGEST_SHARE = 0.8
GROUP_IN_NAME = re.compile(
    rf"(?<![a-z])({'|'.join(GROUP_WORDS)})[-_ ]?(?:id)?[-_ ]?([0-9]{{1,30}})"
)
NUMBER = re.compile("[0-9]+")
# What Roboflow, a script that augments, or a file manager adds to the name of a copy.
COPY_MARKS = re.compile(
    r"((_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-f]{32}|[-_ .]+(aug(mented)?|copy|[hv]?flip(ped)?"
    r"|mirror(ed)?|rotated?|rot(?=[-_]?(90|180|270)))[-_ (]*([0-9]+|[hv]|lr|ud)?\)?)+$",
    re.IGNORECASE,
)


def with_named_groups(images: Dataset, settings: GroupSettings, required: bool = True) -> Dataset:
    """Group by what --groups or --group-pattern names, or else by every name that suggests it.

    Unless a group is `required`, a pattern need not match every id.
    """
    if settings.ignores_groups:
        return images
    if settings.group_pattern:
        groups = groups_by_pattern(images.each_id(), settings.group_pattern, required)
        return replace(images, groups=groups, grouped_by=(BY_PATTERN,))
    if settings.groups:
        column = _column_named(images, settings.groups)
        groups = images.columns.tidied[column]()
        if blank := np.count_nonzero(groups == ""):
            note(f"{images.name}: {blank:,} images have no {column}, so each is a group of its own")
        return replace(images, groups=groups, grouped_by=(column,))
    joined, grouped_by = None, tuple[str, ...]()
    for column, names in _likely_groups(images):
        merged = names if joined is None else _joined(joined, names)
        # Wells recur on every plate. Such a column names a place, and would leave a single group.
        if joined is None or len(set(merged)) > 1:
            joined, grouped_by = merged, tuple(dict.fromkeys([*grouped_by, column]))
    return replace(images, groups=joined, grouped_by=grouped_by)


def _joined(groups: Array, others: Array) -> Any:
    """Images that share a group in either are in one."""
    names = np.where(groups == "", others, groups)
    return linked(names, len(names), links_within(group_numbers(others)))


def _column_named(images: Dataset, name: str) -> str:
    titles = list(images.columns.tidied)
    if column := {title.lower(): title for title in titles}.get(name.lower()):
        return column
    present = f"it has {some_of(titles, 12)}" if titles else f"try {BY_PATTERN}"
    raise NoSuchGroups(f"{images.name}: it has no column or array {name!r} for --groups; {present}")


def _likely_groups(images: Dataset) -> Iterator[tuple[str, Array]]:
    """Each column whose name, or whose tie to the labels, suggests groups; then names of copies."""
    labels = images.labels
    for column in sorted(images.columns.tidied, key=rank_as_group):
        try:
            names = images.columns.tidied[column]()
        except (HybridNetError, OSError, ValueError):  # It was not asked for, so may be anything.
            continue
        known = names != ""
        count = len(set(names[known]))
        pairs = len(set(zip(names[known], labels[known], strict=True)))
        within_classes = 3 * len(set(labels)) <= count <= len(names) / 2 and pairs <= 1.1 * count
        informative = len(set(names)) > 1 and (names != labels).any()
        if informative and (is_group_name(column) or within_classes):
            yield column, names
    if not any(isinstance(source, FileSource) for source in images.sources):
        return
    stems = [os.path.splitext(os.path.basename(name))[0] for name in images.each_id()]
    for names in _named_in_files(stems), _originals(stems, labels):
        if names.any():
            yield FILE_NAMES, names


def _named_in_files(stems: list[str]) -> Array:
    """The `patient 6` of `Patient06_img2`. Without a second number it would only count files."""

    def group_in(stem: str) -> str:
        match = GROUP_IN_NAME.search(stem.lower())
        return f"{match[1]} {int(match[2])}" if match and len(NUMBER.findall(stem)) > 1 else ""

    names = label_array(map(group_in, stems))
    return names if len(set(names)) > 1 else names[:0]


def _originals(stems: list[str], labels: Array) -> Array:
    """For each file that is named as a copy, and for its original, the name of the original."""
    keys = [(label, COPY_MARKS.sub("", stem)) for label, stem in zip(labels, stems, strict=True)]
    sizes, class_sizes = Counter(keys), Counter(labels)
    copied = {key for key, stem in zip(keys, stems, strict=True) if key[1] != stem}
    copied = {key for key in copied if 1 < sizes[key] <= LARGEST_SHARE * class_sizes[key[0]]}
    return label_array("/".join(key) if key in copied else "" for key in keys)


def with_near_duplicates(images: Dataset, labels: Array, matches: Matches) -> tuple[Dataset, int]:
    """Join the groups by exact copies and by retakes, and count the images that have either.

    `labels` are class indexes, or −1 for an image that is not trained on. Where most of a class
    looks alike, that is taken for what the class looks like, and not for retakes.
    """
    sizes, alike_rows = np.bincount(labels + 1)[1:], set[int]()
    copies, retakes = links_within(images.digests()), [np.empty((0, 2), int)]
    for rows in map(np.array, retake_sets(matches, len(images))):
        members = np.bincount(labels[rows] + 1, minlength=len(sizes) + 1)[1:]
        if (too_many := members > np.maximum(1, LARGEST_SHARE * sizes)).any():
            alike_rows.update(rows[np.isin(labels[rows], np.flatnonzero(too_many))].tolist())
        else:
            retakes.append(np.stack([rows[:-1], rows[1:]], axis=1))
    if alike_rows:
        names = some_of(sorted({repr(images.labels[row]) for row in alike_rows}))
        note(
            f"{images.name}: most images of class {names} look alike, which is taken for what the "
            "class looks like. If they all show one thing, the figure holds only for that thing"
        )
    links, originals = np.concatenate([copies, *retakes]), copies[:, 1]
    kinds = {
        COPIES: (originals != copies[:, 0]).any(),
        RETAKES: any(np.not_equal(*originals[pairs.T]).any() for pairs in retakes),
    }
    grouped_by = *images.grouped_by, *(kind for kind, present in kinds.items() if present)
    groups = linked(images.groups, len(images), links)
    with_twin = np.unique(links[links[:, 0] != links[:, 1]])
    return replace(images, groups=groups, grouped_by=grouped_by), len(with_twin)


def describe_groups(groups: Any, grouped_by: tuple[str, ...]) -> str:
    """The line that tells which groups were found, and how to overrule them."""
    sizes = np.bincount(group_numbers([] if groups is None else groups))
    if not (sizes := sizes[sizes > 1]).size:
        return f"no images are known to belong together; if some do, give --groups or {BY_PATTERN}"
    return (
        f"{sizes.sum():,} images stay together in {len(sizes):,} group{'s' * (len(sizes) > 1)}, by "
        f"{' and '.join(grouped_by)}; --groups NAME or none overrules this"
    )
