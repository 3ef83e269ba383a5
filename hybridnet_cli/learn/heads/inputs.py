"""The inputs of the heads that cannot take counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.features.reduction import Reduction
from hybridnet_cli.features.vectors import Features, batch_size_for
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.memory import Spool, free_memory
from hybridnet_cli.runtime.threads import map_batches, thread_count


@dataclass(frozen=True)
class Inputs:
    """Counts are reduced, cell by cell. Real values pass as they are."""

    source: Layout
    reduction: Reduction | None

    @classmethod
    def learn(cls, features: Features, rows: Array, components: int, context: Context) -> Self:
        counts = features.layout.has_counts
        reduction = Reduction.learn(features, rows, components, context) if counts else None
        return cls(features.layout, reduction)

    @property
    def layout(self) -> Layout:
        return self.reduction.layout if self.reduction else self.source

    def of(self, features: Array) -> Array:
        if not self.reduction:
            weighted = any(view.weight != 1 for view in self.source.views)
            return self.source.normalize(features) if weighted else features
        out = np.empty((len(features), self.layout.size), np.float32)
        self.reduction.transform(features, out)
        return out

    @property
    def batch(self) -> int:
        return MATMUL_ROWS if self.reduction else batch_size_for(self.source)

    @property
    def working_bytes(self) -> int:
        """What the batches in flight take."""
        return thread_count() * self.batch * (self.source.row_bytes + 3 * self.layout.row_bytes)

    def load(self, features: Features, memory: int | None, reserved: int = 0) -> Spool:
        """Load all rows, and leave `reserved` bytes of the memory free."""
        affordable = free_memory(memory, reserved + self.working_bytes) // self.layout.row_bytes
        table = Spool(min(len(features), affordable), (self.layout.size,), np.float32)
        for _, rows in map_batches(
            lambda r: self.of(features.read(r)), len(features), self.batch, "loading"
        ):
            table.append(rows)
        return table

    def arrays(self) -> dict[str, Array]:
        return self.reduction.arrays() if self.reduction else {}

    @classmethod
    def restore(cls, arrays: dict[str, Array], source: Layout) -> Self:
        return cls(source, Reduction.restore(arrays, source))
