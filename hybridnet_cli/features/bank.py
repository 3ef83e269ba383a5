"""The feature bank: the one cache of features, which never sees a label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.anomalies import AnomalyFit, fit_anomalies
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.branches import layout_of
from hybridnet_cli.features.extractor import Extractor, ImageFeatures
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.families.windows.memory import WindowMemory
from hybridnet_cli.features.gram import gram_matrix
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.vectors import Features
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.memory import Spool, free_memory
from hybridnet_cli.runtime.threads import in_threads, map_batches

# Features beyond this many bytes go to a temporary file.
MAX_BYTES = 2**30


class AnomalyView(NamedTuple):
    """The branch that gives anomaly scores, with the size of its memory of patches."""

    branch: Branch
    # The folds' memory is this many times the usual size, as only the good images' share is used.
    oversampling: float


class FeatureBank:
    """The features of one data set under a plan, and under any weighted choice of its branches.

    Nothing is learned or computed before it is asked for. Results are kept, apart from Gram
    matrices for which there is no room. The bank holds no labels, so all the folds of a
    cross-validation can share it.
    """

    def __init__(self, images: Dataset, plan: Plan, context: Context) -> None:
        self.images = images.without_labels()
        self.plan = plan
        self.context = context
        self._budget = min(MAX_BYTES, free_memory(context.memory) // 3)
        self._families: dict[Branch, Family] = {}
        self._tables = self._empty_tables()
        self._grams: dict[tuple[Branch, bytes], Array] = {}
        self._extractors: dict[Plan, Extractor] = {}
        self._features_by_plan: dict[Plan, Features] = {}
        self._memories: dict[tuple[AnomalyView, bytes], WindowMemory] = {}

    def __len__(self) -> int:
        return len(self.images)

    # Extractors and features.

    def extractor(self, plan: Plan) -> Extractor:
        """Return the plan's extractor, learned from all the images."""
        if plan not in self._extractors:
            blend = self._blend(plan.branches)
            self._extractors[plan] = plan.learn(self.images, self.context, blend)
        return self._extractors[plan]

    def features(self, plan: Plan) -> Features:
        """Return the features of all the images, as the plan's extractor gives them."""
        if plan.reduce and plan not in self._features_by_plan:
            self.adopt(plan, self.extractor(plan))
        if plan in self._features_by_plan:
            return self._features_by_plan[plan]
        tables = self._filled_tables(plan.branches, np.arange(len(self)))
        return _JoinedTables(tables, self.extractor(plan).layout)

    def keep_extractor(self, plan: Plan, extractor: Extractor) -> None:
        """Use filters that were learned earlier, as another machine may learn them differently."""
        branches = map(_unweighted, plan.branches)
        families = dict(zip(branches, extractor.blend.families, strict=True))
        self._families = families | self._families
        self._extractors.setdefault(plan, extractor)

    def adopt(self, plan: Plan, extractor: Extractor, features: Features | None = None) -> None:
        """Use this extractor for a plan, with its features if they exist, as in a store."""
        self._extractors[plan] = extractor
        self._features_by_plan[plan] = (
            self._extract_all(extractor) if features is None else features
        )

    def has_adopted(self, plan: Plan) -> bool:
        """Tell whether the plan's extractor and features are already in the bank."""
        return plan in self._features_by_plan

    # Gram matrices.

    def grams(self, branches: Sequence[Branch], indices: Array) -> list[Array]:
        """Return each branch's float32 Gram matrix of these images, as if its weight were 1."""
        keys = [(_unweighted(branch), indices.tobytes()) for branch in branches]
        new_keys = [key for key in keys if key not in self._grams]
        tables = self._filled_tables([branch for branch, _ in new_keys], indices)
        new_grams = in_threads(lambda table: table.gram(indices), tables)
        grams = self._grams | dict(zip(new_keys, new_grams, strict=True))
        if sum(gram.nbytes for gram in grams.values()) <= self._budget:
            self._grams = grams
        return [grams[key] for key in keys]

    def gram(self, plan: Plan) -> Array:
        """Return the float64 Gram matrix of all the images: the weighted sum of the branches'.

        The plan must have neither augmentation nor reduction.
        """
        total = np.zeros((len(self), len(self)))
        grams = self.grams(plan.branches, np.arange(len(self)))
        for branch, gram in zip(plan.branches, grams, strict=True):
            total += np.float64(branch.weight**2) * gram
        return total

    # Anomaly scores.

    def anomalies(self, view: AnomalyView, good: Array, groups: Array) -> AnomalyFit:
        """Fit anomaly scores to the `good` images, with a memory bank that is learned from them.

        An image is never compared with those of its own group.
        """
        memory = self._memory(view._replace(oversampling=1), good)
        return fit_anomalies(memory, [good], groups)[0]

    def anomalies_in_folds(
        self, view: AnomalyView, good_sets: Sequence[Array], groups: Array
    ) -> list[AnomalyFit]:
        """Fit anomaly scores to the good images of each fold.

        The folds share one memory bank, so that is learned from all the images alike.
        """
        return fit_anomalies(self._memory(view, np.arange(len(self))), good_sets, groups)

    def _memory(self, view: AnomalyView, sources: Array) -> WindowMemory:
        key = (view, sources.tobytes())
        if key not in self._memories:
            originals = Pixels(self.images, self.plan.preprocessing).source(view.branch)
            seed = self.context.seed
            memory = WindowMemory(view.branch, originals, sources, seed, view.oversampling)
            self._memories = {key: memory}  # One is enough, and each takes much room.
        return self._memories[key]

    # Computing what is missing.

    def _blend(self, branches: Sequence[Branch]) -> Blend:
        """Return these branches, learned. Branches that differ only in weight are learned once."""
        new = [branch for branch in map(_unweighted, branches) if branch not in self._families]
        if new:
            learned = Blend.learn(new, self.images, self.plan.preprocessing, self.context)
            self._families.update(zip(new, learned.families, strict=True))
        return Blend(
            [replace(self._families[_unweighted(branch)], branch=branch) for branch in branches]
        )

    def _empty_tables(self) -> dict[Branch, "_Table"]:
        """Make a table for each branch. Its memory is claimed only as it is filled."""
        copies = len(augmentations_for(self.plan.augment))
        branches = map(_unweighted, self.plan.branches)
        layouts = {branch: replace(layout_of([branch]), copies=copies) for branch in branches}
        image_bytes = sum(layout.row_bytes for layout in layouts.values()) or 1
        in_memory = min(len(self), self._budget // image_bytes)
        return {branch: _Table(layout, len(self), in_memory) for branch, layout in layouts.items()}

    def _filled_tables(self, branches: Sequence[Branch], indices: Array) -> list["_Table"]:
        """Return the branches' tables, once they hold these images. One pass fills them all."""
        branches = list(map(_unweighted, branches))
        missing = {branch: self._tables[branch].lacks(indices) for branch in branches}
        incomplete = [branch for branch in missing if missing[branch].any()]
        if incomplete:
            is_missing = np.any([missing[branch] for branch in incomplete], axis=0)
            self._fill_tables(incomplete, indices[is_missing])
        return [self._tables[branch] for branch in branches]

    def _fill_tables(self, branches: Sequence[Branch], indices: Array) -> None:
        plan = replace(self.plan, branches=tuple(branches), reduce=0)
        extractor = plan.learn(self.images, self.context, self._blend(branches))
        read = ImageFeatures(self.images, extractor).read
        task_size = extractor.task_size(len(indices))
        for batch, features in map_batches(read, indices, task_size, "extracting"):
            by_copy = features.reshape(len(features), extractor.layout.copies, -1)
            for branch, member in zip(branches, extractor.blend.members, strict=True):
                columns = by_copy[:, :, member.spans[0].start : member.spans[-1].stop]
                self._tables[branch].add(indices[batch], columns.reshape(len(features), -1))

    def _extract_all(self, extractor: Extractor) -> Features:
        """Compute an extractor's features as one table, as a reduction or an encoder needs."""
        count = len(self)
        layout = extractor.layout
        table = _Table(layout, count, min(count, self._budget // layout.row_bytes))
        read = ImageFeatures(self.images, extractor).read
        for batch, features in map_batches(read, count, extractor.task_size(count), "extracting"):
            table.add(np.arange(batch.start, batch.stop), features)
        return table


def _unweighted(branch: Branch) -> Branch:
    return replace(branch, weight=1)


class _Table:
    """Features by image, kept in the order in which they were computed."""

    def __init__(self, layout: Layout, image_count: int, in_memory: int) -> None:
        self.layout = layout
        self._positions = np.full(image_count, -1)  # in the spool; −1 until it is computed
        self._spool = Spool(in_memory, (layout.size,), layout.dtype)

    def __len__(self) -> int:
        return len(self._positions)

    def lacks(self, indices: Array) -> Array:
        return self._positions[indices] < 0

    def add(self, indices: Array, features: Array) -> None:
        is_new = self.lacks(indices)
        self._positions[indices[is_new]] = self._spool.length + np.arange(np.count_nonzero(is_new))
        self._spool.append(features if is_new.all() else features[is_new])

    def read(self, indices: Array) -> Array:
        return self._spool[self._positions[indices]]

    def gram(self, indices: Array) -> Array:
        """Return the float32 Gram matrix of these images, without their augmented copies."""
        return gram_matrix(self.read(indices), self.layout.single).astype(np.float32)


@dataclass(frozen=True)
class _JoinedTables:
    """The tables of several branches, read as the features of one extractor."""

    tables: Sequence[_Table]
    layout: Layout

    def __len__(self) -> int:
        return len(self.tables[0])

    def read(self, indices: Array) -> Array:
        shape = len(indices), self.layout.copies, -1
        parts = [table.read(indices).reshape(shape) for table in self.tables]
        return np.concatenate(parts, axis=2, dtype=self.layout.dtype).reshape(len(indices), -1)
