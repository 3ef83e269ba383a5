"""These functions find the images that belong together: first by names, and then by pixels."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from hybridnet_cli.data.channel_names import without_plain_channel
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import (
    NoSuchGroups,
    group_numbers,
    groups_by_pattern,
    join_exact_copies,
    join_linked_groups,
    links_to_first,
    subdivides_classes,
)
from hybridnet_cli.data.naming import GROUP_WORDS, is_group_name, rank_as_group
from hybridnet_cli.data.near_duplicates import Matches, compare_neighbours, retake_sets
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.names import encode_labels, label_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.settings.tasks import CLASSES

Images = TypeVar("Images", bound=Samples)

# What groups can come from, apart from a column. Users see these words, and files keep them.
COPIES = "exact copies"
RETAKES = "retakes"
FILE_NAMES = "file names"
BY_PATTERN = "--group-pattern"

# Images that only seem to belong together may be at most this share of a class. A larger group
# would leave too little of the class to test on.
MAX_SHARE_OF_CLASS = 0.8

# A word such as `patient`, and a number.
GROUP_IN_NAME = re.compile(
    rf"(?<![a-z])({'|'.join(GROUP_WORDS)})[-_ ]?(?:id)?[-_ ]?([0-9]{{1,30}})"
)
NUMBER = re.compile("[0-9]+")
PERSON_WORDS = GROUP_WORDS[: GROUP_WORDS.index("case")]  # These name a person or an animal.
# What Roboflow, a script that augments, or a file manager adds to the name of a copy.
COPY_MARKS = re.compile(
    r"""
    (
        (_(jpe?g|png|bmp|tiff?|webp))? \.rf\.[0-9a-f]{32}  # Roboflow's hash
    |
        [-_ .]+
        (aug(mented)? | copy | [hv]?flip(ped)? | mirror(ed)? | rotated? | rot(?=[-_]?(90|180|270)))
        [-_ (]* ([0-9]+ | [hv] | lr | ud)? \)?  # a number or a direction
    )+$
    """,
    re.IGNORECASE | re.VERBOSE,
)


# Groups from names.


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
        return _with_groups_from_column(images, settings.groups)
    return _with_likely_groups(images)


def _with_groups_from_column(images: Dataset, name: str) -> Dataset:
    """Group by the column of this name, in upper or lower case."""
    titles = list(images.columns.parsed)
    titles_by_lower_case = {title.lower(): title for title in titles}
    title = titles_by_lower_case.get(name.lower())
    if not title:
        advice = f"choose one of {some_of(titles, 12)}" if titles else f"try {BY_PATTERN}"
        raise NoSuchGroups(
            f"{images.name}: it has no column or array {name!r} for --groups; {advice}"
        )

    groups = _read_groups(images, title)
    blank_count = np.count_nonzero(groups == "")
    if blank_count:
        note(
            f"{images.name}: {blank_count:,} images have no {title}, so each is a group of its own"
        )
    return replace(images, groups=groups, grouped_by=(title,))


def _read_groups(images: Dataset, title: str) -> Array:
    """Read a column. A spreadsheet may have turned `003` into `3`, so those get one spelling."""
    names = images.columns.parsed[title]()
    spellings: dict[str, str] = {}
    return label_array(
        spellings.setdefault(name.lstrip("0"), name) if name.isdecimal() else name for name in names
    )


def _with_likely_groups(images: Dataset) -> Dataset:
    """Group by all the columns and file names that suggest groups."""
    candidates = chain(_likely_columns(images), _groups_in_file_names(images))
    groups = None
    grouped_by: list[str] = []
    for origin, names in candidates:
        if groups is None:
            groups = names
        else:
            merged = _merge_groups(groups, names)
            # Wells recur on every plate. Such a column names a place, and would leave one group.
            if len(set(merged)) <= 1:
                continue
            groups = merged
        if origin not in grouped_by:
            grouped_by.append(origin)
    return replace(images, groups=groups, grouped_by=tuple(grouped_by))


def _merge_groups(groups: Array, other_groups: Array) -> Any:
    """Put images in one group if they share a group in either of two groupings."""
    names = np.where(groups == "", other_groups, groups)
    return join_linked_groups(names, len(names), links_to_first(group_numbers(other_groups)))


def _likely_columns(images: Dataset) -> Iterator[tuple[str, Array]]:
    """Yield the title and values of each column whose title, or tie to labels, suggests groups."""
    labels = images.labels
    for title in sorted(images.columns.parsed, key=rank_as_group):
        try:
            names = _read_groups(images, title)
        except (HybridNetError, OSError, ValueError):  # It was not asked for, so may be anything.
            continue
        is_informative = len(set(names)) > 1 and (names != labels).any()
        if is_informative and (
            is_group_name(title) or subdivides_classes(names, labels, images.label_kind)
        ):
            yield title, names


def _groups_in_file_names(images: Dataset) -> Iterator[tuple[str, Array]]:
    """Yield any groups that the names of the files spell out, and then any of files and copies."""
    if not any(source.has_file_names for source in images.sources):
        return
    stems = [os.path.splitext(os.path.basename(path))[0] for path in images.each_id()]

    named_groups = label_array(map(_group_in_stem, stems))
    if len(set(named_groups)) > 1:
        yield FILE_NAMES, named_groups

    groups_of_copies = _groups_of_copies(stems, _classes_of(images))
    if groups_of_copies.any():
        yield FILE_NAMES, groups_of_copies


def _classes_of(images: Samples) -> Array:
    """Return each image's class. Images with numbers or tags count as all of one."""
    if images.label_kind == CLASSES:
        return images.labels
    return np.full(len(images), images.label_kind, object)


def _group_in_stem(stem: str) -> str:
    """Return `patient 6` for `Patient06_img2`, or the empty string if the name has no group."""
    match = GROUP_IN_NAME.search(stem.lower())
    if not match:
        return ""
    # Without a second number, the first may only count the files, but not in `patient3_front`.
    names_a_view = match[1] in PERSON_WORDS and match.end() < len(stem)
    if len(NUMBER.findall(stem)) < 2 and not names_a_view:
        return ""
    return f"{match[1]} {int(match[2])}"


def _groups_of_copies(stems: list[str], labels: Array) -> Array:
    """Group each file that is named as a copy with its original, under the original's name.

    The files of one image's channels are also grouped, if they were not joined.
    """
    keys = []  # for each file, its label and the stem of its original
    copied_keys = set()
    for label, stem in zip(labels, stems, strict=True):
        original_stem = without_plain_channel(COPY_MARKS.sub("", stem))
        keys.append((label, original_stem))
        if original_stem != stem:
            copied_keys.add((label, original_stem))

    group_sizes = Counter(keys)
    class_sizes = Counter(labels)
    group_names = {}
    for label, original_stem in copied_keys:
        if 1 < group_sizes[label, original_stem] <= MAX_SHARE_OF_CLASS * class_sizes[label]:
            group_names[label, original_stem] = f"{label}/{original_stem}"
    return label_array(group_names.get(key, "") for key in keys)


# Groups from pixels.


def with_near_duplicates(images: Images, labels: Array, matches: Matches) -> tuple[Images, int]:
    """Join the groups by exact copies and by retakes, and count the images that have either.

    `labels` are class indices, or −1 for an image that is not trained on.
    """
    copy_links = links_to_first(images.digests())
    retake_links = _link_retakes(images, labels, matches)

    grouped_by = list(images.grouped_by)
    first_copy = copy_links[:, 1]  # for each image, the first one that has the same content
    if (first_copy != copy_links[:, 0]).any():
        grouped_by.append(COPIES)
    # Exact copies are also found as retakes, which is not worth a mention.
    if (first_copy[retake_links[:, 0]] != first_copy[retake_links[:, 1]]).any():
        grouped_by.append(RETAKES)

    links = np.concatenate([copy_links, retake_links])
    groups = join_linked_groups(images.groups, len(images), links)
    linked_images = np.unique(links[links[:, 0] != links[:, 1]])
    grouped = replace(images, groups=groups, grouped_by=tuple(dict.fromkeys(grouped_by)))
    return grouped, len(linked_images)


def with_duplicates_grouped(images: Images) -> Images:
    """Join the groups by exact copies and, if the images' thumbnails are known, by retakes."""
    if not images.has_thumbnails:
        return replace(images, groups=join_exact_copies(images.groups, images.digests()))
    class_indices = encode_labels(_classes_of(images))[0]
    return with_near_duplicates(images, class_indices, compare_neighbours(images))[0]


def _link_retakes(images: Samples, labels: Array, matches: Matches) -> Array:
    """Return M×2 pairs of indices, which chain together the images of each set of retakes.

    Where most of a class looks alike, that is taken for what the class looks like, and not for
    retakes.
    """
    class_names = _classes_of(images)
    is_trained = labels >= 0
    class_sizes = np.bincount(labels[is_trained])
    max_members = np.maximum(1, MAX_SHARE_OF_CLASS * class_sizes)

    links = [np.empty((0, 2), int)]
    alike_indices: set[int] = set()
    for retakes in retake_sets(matches, len(images)):
        indices = _without_other_labels(np.array(retakes), class_names, is_trained)
        classes = labels[indices]
        members = np.bincount(classes[classes >= 0], minlength=len(class_sizes))
        alike_classes = np.flatnonzero(members > max_members)
        if len(alike_classes):
            alike_indices.update(indices[np.isin(classes, alike_classes)].tolist())
        else:
            links.append(np.stack([indices[:-1], indices[1:]], axis=1))

    if alike_indices:
        names = some_of(sorted({repr(class_names[index]) for index in alike_indices}))
        note(
            f"{images.name}: most images of class {names} look alike, and are assumed to show "
            "different objects. If they all show the same object, the accuracy holds only for that "
            "one, and you should add images of others"
        )
    return np.concatenate(links)


def _without_other_labels(indices: Array, labels: Array, is_trained: Array) -> Array:
    """Leave out of a set of retakes any test image whose label none of its training images has.

    A part with a small fault looks just like a good one, and must still be scored.
    """
    trained_labels = set(labels[indices[is_trained[indices]]])
    if not trained_labels:
        return indices
    return indices[[labels[index] in trained_labels or not labels[index] for index in indices]]


def describe_groups(groups: Any, grouped_by: tuple[str, ...]) -> str:
    """Return a line that says which groups were found, and how to change them."""
    sizes = np.bincount(group_numbers([] if groups is None else groups))
    sizes = sizes[sizes > 1]
    if not len(sizes):
        return f"no images are known to belong together; if some do, give --groups or {BY_PATTERN}"
    noun = "group" if len(sizes) == 1 else "groups"
    return (
        f"{sizes.sum():,} images stay together in {len(sizes):,} {noun}, by "
        f"{' and '.join(grouped_by)}; --groups can change that"
    )
