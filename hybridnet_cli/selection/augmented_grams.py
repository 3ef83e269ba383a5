"""Gram matrices of several blends, each with its own copies, that share what they have in common.

The folds of a cross-validation choose similar blends and copies, so most of their work is shared.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hybridnet_cli.features.augmentation import Copy
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.gram import gram_of_rows
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.threads import for_each

ROWS_BYTES = 2**29  # The features that are in memory at once, unless one branch alone takes more.


class GramTask(NamedTuple):
    """A branch's Gram matrix over these copies of each image."""

    family: Family
    copies: tuple[Copy, ...]

    @property
    def layout(self) -> Layout:
        return Blend([self.family]).layout

    def size(self, images: int) -> int:
        return images * len(self.copies) * self.layout.row_bytes


def augmented_grams(
    blend: Blend, wanted: Sequence[tuple[list[Branch], list[Copy]]], pixels: Pixels, count: int
) -> list[Array]:
    """For each list of branches and of copies, the Gram matrix of `count` images' copies.

    `blend` has all of the branches, learned.
    """
    grams = [np.zeros((count * len(copies),) * 2, np.float32) for _, copies in wanted]
    for members in blend.sharing:
        users = {
            member.family.branch: [
                n for n, (own, _) in enumerate(wanted) if member.family.branch in own
            ]
            for member in members
        }
        tasks = [
            task
            for family, _, _ in members
            for task in _tasks(family, [wanted[n][1] for n in users[family.branch]], count)
        ]
        for task, gram in _computed(tasks, pixels, count):
            waiting = users[task.family.branch]
            for number in [n for n in waiting if set(wanted[n][1]) <= set(task.copies)]:
                places = [task.copies.index(copy) for copy in wanted[number][1]]
                rows = np.add.outer(np.arange(count) * len(task.copies), places).ravel()
                grams[number] += gram.take(rows, axis=0).take(rows, axis=1)
                waiting.remove(number)
    return grams


def _tasks(family: Family, wanted: list[list[Copy]], count: int) -> list[GramTask]:
    """One matrix over all the copies that are wanted, unless one for each set is less work."""
    sets = {frozenset(copies) for copies in wanted}
    largest = sorted(tuple(sorted(own)) for own in sets if not any(own < other for other in sets))
    union = GramTask(family, tuple(sorted(frozenset().union(*sets))))
    cheaper = len(union.copies) ** 2 <= sum(len(own) ** 2 for own in largest)
    if cheaper and union.size(count) <= ROWS_BYTES:
        return [union]
    return [GramTask(family, copies) for copies in largest]


def _computed(
    tasks: list[GramTask], pixels: Pixels, count: int
) -> Iterator[tuple[GramTask, Array]]:
    """The matrices of branches that share their responses, as many at a time as fit."""
    while tasks:
        sizes = np.cumsum([task.size(count) for task in tasks])
        taken = max(1, int(np.count_nonzero(sizes <= ROWS_BYTES)))
        some, tasks = tasks[:taken], tasks[taken:]
        tables = _features(some, pixels, count)
        for task in some:
            yield task, gram_of_rows(tables.pop(0).reshape(-1, task.layout.size), task.layout)


def _features(tasks: list[GramTask], pixels: Pixels, count: int) -> list[Array]:
    """For each task, images × copies × features."""
    first, layouts = tasks[0].family, [task.layout for task in tasks]
    images, pairs = pixels.source(first.branch), zip(tasks, layouts, strict=True)
    tables = [np.empty((count, len(r.copies), layout.size), layout.dtype) for r, layout in pairs]
    copies = sorted({copy for task in tasks for copy in task.copies})

    def fill(batch: slice) -> None:
        for copy in copies:
            responses, pooled = first.respond(first.branch.prepare(copy(images[batch]))), {}
            for (family, own), layout, table in zip(tasks, layouts, tables, strict=True):
                if copy in own:
                    if family.branch not in pooled:
                        pooled[family.branch] = rows = np.empty_like(table[batch, 0], order="C")
                        family.pool(responses, rows, layout.spans)
                    table[batch, own.index(copy)] = pooled[family.branch]

    for_each(fill, batches(count, first.batch_size))
    return tables
