"""Gram matrices of branches, and of blends of them, which share whatever they have in common.

The Gram matrix of a blend is the sum of its branches', each times the square of its weight. The
folds of a cross-validation choose similar blends and copies, so most of their work is shared.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hybridnet_cli.features.augmentation import IDENTITY, Augmentation
from hybridnet_cli.features.blend import Blend, Target, write_views
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.gram import gram_of_rows
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.views import Layout
from hybridnet_cli.kernels.vectors import LANES
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import even_batches, for_each

ROWS_BYTES = 2**28  # The features that are in memory at once, unless one branch alone takes more.


class WantedGram(NamedTuple):
    weights: Mapping[Branch, float]
    copies: Sequence[Augmentation]


class _Task(NamedTuple):
    """A branch's Gram matrix over these copies of each image."""

    family: Family
    copies: tuple[Augmentation, ...]

    @property
    def layout(self) -> Layout:
        return Blend([self.family]).layout

    def size(self, images: int) -> int:
        return images * len(self.copies) * self.layout.row_bytes


def branch_grams(blend: Blend, pixels: Pixels) -> Iterator[tuple[Branch, Array]]:
    """Each branch, and its Gram matrix of the images themselves."""
    for members in blend.sharing:
        tasks = [_Task(member.family, (IDENTITY,)) for member in members]
        yield from ((task.family.branch, gram) for task, gram in _computed(tasks, pixels))


def blend_grams(blend: Blend, wanted: Sequence[WantedGram], pixels: Pixels) -> list[Array]:
    """float32 matrices with a row for each copy of each image. `blend` has every branch."""
    count = len(pixels.source(blend.families[0].branch))
    grams = [np.zeros((count * len(copies),) * 2, np.float32) for _, copies in wanted]
    for members in blend.sharing:
        waiting, tasks = {}, []
        for family, _, _ in members:
            waiting[family.branch] = inputs = {
                number: [family.input_for(copy) for copy in copies]
                for number, (weights, copies) in enumerate(wanted)
                if family.branch in weights
            }
            tasks += _tasks(family, list(inputs.values()), count)
        for task, gram in _computed(tasks, pixels):
            inputs, gram = waiting[task.family.branch], gram.astype(np.float32)
            for number in [n for n, own in inputs.items() if set(own) <= set(task.copies)]:
                places = [task.copies.index(copy) for copy in inputs.pop(number)]
                rows = np.add.outer(np.arange(count) * len(task.copies), places).ravel()
                weight = wanted[number].weights[task.family.branch]
                grams[number] += (weight**2 * gram).take(rows, axis=0).take(rows, axis=1)
    return grams


def _tasks(family: Family, wanted: list[list[Augmentation]], count: int) -> list[_Task]:
    """One matrix over all the copies that are wanted, unless one for each set is less work."""
    sets = {frozenset(copies) for copies in wanted}
    largest = sorted(tuple(sorted(own)) for own in sets if not any(own < other for other in sets))
    union = _Task(family, tuple(sorted(frozenset().union(*sets))))
    cheaper = len(union.copies) ** 2 <= sum(len(own) ** 2 for own in largest)
    if largest and cheaper and union.size(count) <= ROWS_BYTES:
        return [union]
    return [_Task(family, copies) for copies in largest]


def _computed(tasks: list[_Task], pixels: Pixels) -> Iterator[tuple[_Task, Array]]:
    """The matrices of branches that share their responses, as many at a time as fit."""
    while tasks:
        images = pixels.source(tasks[0].family.branch)
        sizes = np.cumsum([task.size(len(images)) for task in tasks])
        taken = max(1, int(np.count_nonzero(sizes <= ROWS_BYTES)))
        some, tasks = tasks[:taken], tasks[taken:]
        tables = _features(some, images)
        for task in some:
            yield task, gram_of_rows(tables.pop(0).reshape(-1, task.layout.size), task.layout)


def _features(tasks: list[_Task], images: Array) -> list[Array]:
    """For each task, images × copies × features."""
    targets = [
        Target(*task, np.empty((len(images), len(task.copies), own.size), own.dtype), own.spans)
        for task in tasks
        for own in [task.layout]
    ]

    def fill(batch: slice) -> None:
        write_views([each._replace(table=each.table[batch]) for each in targets], images[batch])

    for_each(fill, even_batches(len(images), tasks[0].family.batch_size, LANES))
    return [target.table for target in targets]
