"""The feature bank: each view of each image is computed once, and kept. It sees no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.branches import layout_of
from hybridnet_cli.features.extractor import Extractor, ImageFeatures
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.gram import gram_of_rows
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.rows import Features
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.memory import Spool, free_memory
from hybridnet_cli.runtime.threads import in_threads, map_rows

MOST_BYTES = 2**30  # of rows in memory. Further rows go to a temporary file.


class _Table:
    """Rows of features by image, kept in the order in which they were computed."""

    def __init__(self, layout: Layout, images: int, rows_in_memory: int) -> None:
        self.layout, self.places = layout, np.full(images, -1)
        self._spool = Spool(rows_in_memory, (layout.size,), layout.dtype)

    def __len__(self) -> int:
        return len(self.places)

    def add(self, rows: Array, values: Array) -> None:
        new = self.places[rows] < 0
        self.places[rows[new]] = self._spool.length + np.arange(np.count_nonzero(new))
        self._spool.append(values[new].astype(self.layout.dtype, copy=False))

    def read(self, rows: Array) -> Array:
        return self._spool[self.places[rows]]

    def gram(self, rows: Array) -> Array:
        """The float32 Gram matrix of these images, without their augmented copies."""
        return gram_of_rows(self.read(rows), self.layout.single).astype(np.float32)


@dataclass(frozen=True)
class _Joined:
    """Several branches' tables, as the rows of one extractor."""

    tables: Sequence[_Table]
    layout: Layout

    def __len__(self) -> int:
        return len(self.tables[0])

    def read(self, rows: Array) -> Array:
        shape = len(rows), self.layout.copies, -1
        parts = [table.read(rows).reshape(shape) for table in self.tables]
        return np.concatenate(parts, axis=2, dtype=self.layout.dtype).reshape(len(rows), -1)


class FeatureBank:
    """The features of one data set under one plan, and under any weighted choice of its branches.

    Nothing is learned or computed before it is asked for.
    """

    def __init__(self, images: Dataset, plan: Plan, context: Context) -> None:
        self.images, self.plan, self.context = images, plan, context
        self._families: dict[Branch, Family] = {}
        self._grams: dict[tuple[Branch, bytes], Array] = {}
        self._extractors: dict[Plan, Extractor] = {}
        self._whole_rows: dict[Plan, Features] = {}
        self._budget = min(MOST_BYTES, free_memory(context.memory) // 3)
        self._tables = self._empty_tables()

    def extractor(self, plan: Plan) -> Extractor:
        if plan not in self._extractors:
            blend = self._blend(plan.branches)
            self._extractors[plan] = plan.learn(self.images, self.context, blend)
        return self._extractors[plan]

    def keep_filters(self, plan: Plan, extractor: Extractor) -> None:
        """Take a plan's extractor from a file, since another machine may learn it otherwise."""
        families = dict(zip(map(_unweighted, plan.branches), extractor.blend.families, strict=True))
        self._families = families | self._families
        self._extractors.setdefault(plan, extractor)

    def adopt(self, plan: Plan, features: Features) -> None:
        """Take a plan's rows from elsewhere, such as a store, in place of computing them."""
        self._whole_rows[plan] = features

    def features(self, plan: Plan) -> Features:
        """The rows of all the images, as the plan's extractor gives them."""
        if plan.reduce and plan not in self._whole_rows:
            self._whole_rows[plan] = self.compute_all(self.extractor(plan))
        if plan in self._whole_rows:
            return self._whole_rows[plan]
        tables = self._computed(plan.branches, np.arange(len(self.images)))
        return _Joined(tables, self.extractor(plan).layout)

    def compute_all(self, extractor: Extractor) -> Features:
        """The rows of all the images from an extractor whose branches cannot be kept apart."""
        count, layout = len(self.images), extractor.layout
        table = _Table(layout, count, min(count, self._budget // layout.row_bytes))
        read = ImageFeatures(self.images, extractor).read
        for batch, values in map_rows(read, count, extractor.task_size(count), "extracting"):
            table.add(np.arange(batch.start, batch.stop), values)
        return table

    def grams(self, branches: Sequence[Branch], rows: Array) -> list[Array]:
        """Each branch's float32 Gram matrix of these images, as if its weight were 1."""
        keys = [(_unweighted(branch), rows.tobytes()) for branch in branches]
        new = [key for key in keys if key not in self._grams]
        tables = self._computed([branch for branch, _ in new], rows)
        grams = in_threads(lambda table: table.gram(rows), tables)
        known = self._grams | dict(zip(new, grams, strict=True))
        if sum(gram.nbytes for gram in known.values()) <= self._budget:
            self._grams = known
        return [known[key] for key in keys]

    def has_gram(self, plan: Plan) -> bool:
        """Whether `gram` can give this plan's Gram matrix, by adding up those of its branches."""
        return not (plan.augment or plan.reduce or plan in self._whole_rows)

    def gram(self, plan: Plan) -> Array:
        """The float64 Gram matrix of all the images."""
        total = np.zeros((len(self.images),) * 2)
        grams = self.grams(plan.branches, np.arange(len(self.images)))
        for branch, gram in zip(plan.branches, grams, strict=True):
            total += np.float64(branch.weight**2) * gram
        return total

    def _blend(self, branches: Sequence[Branch]) -> Blend:
        if new := [key for key in map(_unweighted, branches) if key not in self._families]:
            learned = Blend.learn(new, self.images, self.plan.preprocessing, self.context)
            self._families.update(zip(new, learned.families, strict=True))
        return Blend([replace(self._families[_unweighted(b)], branch=b) for b in branches])

    def _computed(self, branches: Sequence[Branch], rows: Array) -> list[_Table]:
        """The branches' tables, once they have these rows. One pass over the images serves all."""
        branches = list(map(_unweighted, branches))
        missing = {branch: self._tables[branch].places[rows] < 0 for branch in branches}
        if wanted := [branch for branch in missing if missing[branch].any()]:
            self._compute(wanted, rows[np.any([missing[branch] for branch in wanted], axis=0)])
        return [self._tables[branch] for branch in branches]

    def _empty_tables(self) -> dict[Branch, _Table]:
        """A table for each branch. Its memory is claimed only as it is filled."""
        copies, count = len(augmentations_for(self.plan.augment)), len(self.images)
        branches = map(_unweighted, self.plan.branches)
        layouts = {branch: replace(layout_of([branch]), copies=copies) for branch in branches}
        row_bytes = sum(layout.row_bytes for layout in layouts.values()) or 1
        rows = min(count, self._budget // row_bytes)
        return {branch: _Table(layout, count, rows) for branch, layout in layouts.items()}

    def _compute(self, branches: Sequence[Branch], rows: Array) -> None:
        plan = replace(self.plan, branches=tuple(branches), reduce=0)
        extractor = plan.learn(self.images, self.context, self._blend(branches))
        features, size = ImageFeatures(self.images, extractor), extractor.task_size(len(rows))
        for batch, values in map_rows(features.read, rows, size, "extracting"):
            by_copy = values.reshape(len(values), extractor.layout.copies, -1)
            for branch, (_, _, spans) in zip(branches, extractor.blend.members, strict=True):
                columns = by_copy[:, :, spans[0].start : spans[-1].stop]
                self._tables[branch].add(rows[batch], columns.reshape(len(values), -1))


def _unweighted(branch: Branch) -> Branch:
    return replace(branch, weight=1)
