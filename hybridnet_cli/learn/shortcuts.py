"""A shortcut is a trait of the files, such as their size, that tells the classes apart by itself.

A model may learn it in place of what the images show. No held-out score can reveal that, because
the held-out images have the same trait.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import comb
from typing import Any

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.data.traits import Traits, traits_of
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import even_sample
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.tasks.base import Task
from hybridnet_cli.tasks.wording import shortcut_sentence
from hybridnet_cli.validation.results import Shortcut

# So many images are looked at for each class, within these limits. More would find weaker
# shortcuts, and take longer.
IMAGES_PER_CLASS = 8
MIN_IMAGES = 200
MAX_IMAGES = 1000
NEIGHBOURS = 3
# A trait is a shortcut if it tells a class from the rest with this balanced accuracy. A lower limit
# would also name traits that only partly go with a class, as real objects' sizes do.
MIN_ACCURACY = 0.8
# Chance may give so good a result for some class this often, which matters where images are few.
MAX_CHANCE = 0.005


def find_shortcuts(image_sets: Iterable[Dataset | None], task: Task) -> list[Shortcut]:
    """Return each trait that is a shortcut in any of these sets of images, and tell the user."""
    by_trait: dict[str, Shortcut] = {}
    for images in image_sets:
        if images is None:
            continue
        for shortcut in _shortcuts_in(images, task):
            if by_trait.setdefault(shortcut["trait"], shortcut) is shortcut:
                note(f"{images.name}: {shortcut_sentence(shortcut)}")
    return list(by_trait.values())


def _shortcuts_in(images: Dataset, task: Task) -> list[Shortcut]:
    images = _independent_sample(replace(images, labels=task.respell_labels(images.labels)), task)
    if not len(images):
        return []
    names, is_member = task.memberships(images.labels)
    varies = is_member.any(axis=0) & ~is_member.all(axis=0)
    classes = [names[index] for index in np.flatnonzero(varies)]
    if not classes:
        return []
    is_member = is_member[:, varies]
    all_traits = list(in_threads(partial(traits_of, images), range(len(images))))

    shortcuts: list[Shortcut] = []
    for trait, values in zip(Traits._fields, zip(*all_traits, strict=True), strict=True):
        is_taken = _taken_for_each_class(_distances(values), is_member)
        accuracies = {
            name: _balanced_accuracy(taken, members)
            for name, taken, members in zip(classes, is_taken.T, is_member.T, strict=True)
            if _chance_of(taken, members) * max(1, len(classes) - 1) <= MAX_CHANCE
        }
        told_apart = [name for name in accuracies if accuracies[name] >= MIN_ACCURACY]
        if told_apart:
            best = max(accuracies.values())
            shortcuts.append({"trait": trait, "classes": told_apart, "accuracy": best})
    return shortcuts


def _independent_sample(images: Dataset, task: Task) -> Dataset:
    """Take one labelled image of each class in each group, as others would repeat its traits."""
    labels = encode_labels(images.labels)[0] if task.is_categorical else task.strata(images.labels)
    groups = np.arange(len(images)) if images.groups is None else group_numbers(images.groups)
    _, firsts = np.unique(np.column_stack([labels, groups]), axis=0, return_index=True)
    firsts = np.sort(firsts[labels[firsts] >= 0])
    count = int(np.clip(IMAGES_PER_CLASS * (labels.max() + 1), MIN_IMAGES, MAX_IMAGES))
    return images[firsts[even_sample(labels[firsts], count, 0)]]


def _distances(values: Sequence[Any]) -> Array:
    """Return N×N: how much each two images differ in a trait."""
    array = np.array(values)
    if array.ndim == 1:
        return (array[:, None] != array).astype(float)

    distances = np.zeros((len(array), len(array)))
    for column in array.T:
        distances += abs(column[:, None] - column)
    return distances


def _taken_for_each_class(distances: Array, is_member: Array) -> Array:
    """Return images × classes: whether a class is commoner among an image's neighbours than in all.

    An image is not its own neighbour, and all that are as near as its last neighbour count.
    """
    np.fill_diagonal(distances, np.inf)
    radii = np.sort(distances)[:, min(NEIGHBOURS, len(distances) - 1) - 1]
    is_near = distances <= radii[:, None] + 1e-9
    near_shares = is_near @ is_member.astype(float) / is_near.sum(axis=1, keepdims=True)
    shares_of_others = (is_member.sum(axis=0) - is_member) / (len(is_member) - 1)
    return near_shares > shares_of_others + 1e-9


def _balanced_accuracy(is_taken: Array, is_member: Array) -> float:
    return float(is_taken[is_member].mean() + 1 - is_taken[~is_member].mean()) / 2


def _chance_of(is_taken: Array, is_member: Array) -> float:
    """Return how often taking images at random finds as many of a class: Fisher's exact test."""
    taken = int(is_taken.sum())
    members = int(is_member.sum())
    others = len(is_member) - members
    found = int(np.count_nonzero(is_taken & is_member))
    ways = sum(
        comb(members, count) * comb(others, taken - count)
        for count in range(found, min(members, taken) + 1)
    )
    return ways / comb(len(is_member), taken)
