"""The k-NN and neural heads cannot take sparse counts, so their inputs are prepared here."""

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
    """The step from features to a head's inputs.

    Features that have counts are reduced, cell by cell. Real values only get their views' weights.
    """

    source: Layout  # of the features
    reduction: Reduction | None

    @classmethod
    def learn(cls, features: Features, indices: Array, components: int, context: Context) -> Self:
        """Learn a reduction from the vectors with these indices, if the features need one."""
        if not features.layout.has_counts:
            return cls(features.layout, reduction=None)
        return cls(features.layout, Reduction.learn(features, indices, components, context))

    @property
    def layout(self) -> Layout:
        """The layout of the head's inputs."""
        return self.reduction.layout if self.reduction else self.source

    def transform(self, features: Array) -> Array:
        """Turn features N×D into the head's inputs."""
        if self.reduction:
            out = np.empty((len(features), self.layout.size), np.float32)
            self.reduction.transform(features, out)
            return out
        has_weights = any(view.weight != 1 for view in self.source.views)
        return self.source.normalize(features) if has_weights else features

    @property
    def batch_size(self) -> int:
        """How many vectors to transform at once."""
        return MATMUL_ROWS if self.reduction else batch_size_for(self.source)

    @property
    def working_bytes(self) -> int:
        """The memory that the batches in flight take."""
        bytes_per_vector = self.source.row_bytes + 3 * self.layout.row_bytes
        return thread_count() * self.batch_size * bytes_per_vector

    def load(self, features: Features, memory: int | None, reserved: int = 0) -> Spool:
        """Transform all the vectors and keep them, leaving `reserved` bytes of the memory free."""
        free_bytes = free_memory(memory, reserved + self.working_bytes)
        capacity = min(len(features), free_bytes // self.layout.row_bytes)
        table = Spool(capacity, (self.layout.size,), np.float32)

        def read_inputs(indices: Array) -> Array:
            return self.transform(features.read(indices))

        for _, inputs in map_batches(read_inputs, len(features), self.batch_size, "loading"):
            table.append(inputs)
        return table

    def arrays(self) -> dict[str, Array]:
        """Return its arrays, as they are saved."""
        return self.reduction.arrays() if self.reduction else {}

    @classmethod
    def restore(cls, arrays: dict[str, Array], source: Layout) -> Self:
        """Rebuild it from a head's arrays, for features of this layout."""
        return cls(source, Reduction.restore(arrays, source))
