"""Real values for the heads that cannot take counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.arrays import STEADY_ROWS, Array, Layout
from hybridnet_cli.features import Features, batch_rows, gather
from hybridnet_cli.network.reduction import Reduction, sample_size
from hybridnet_cli.sampling import sample


@dataclass(frozen=True)
class Inputs:
    """Counts are reduced, cell by cell. Real values pass as they are."""

    source: Layout
    reduction: Reduction | None

    @classmethod
    def learn(cls, features: Features, rows: Array, components: int, seed: int) -> Self:
        layout = features.layout
        if not layout.counts:
            return cls(layout, None)
        chosen = rows[sample(len(rows), sample_size(layout), seed)]
        counts = gather(features.read, chosen, batch_rows(layout), "sampling")
        return cls(layout, Reduction.learn(counts, layout, components, seed))

    @property
    def layout(self) -> Layout:
        return self.reduction.layout if self.reduction else self.source

    def of(self, features: Array) -> Array:
        if not self.reduction:
            return features
        out = np.empty((len(features), self.layout.size), np.float32)
        self.reduction.transform(features, out)
        return out

    def load(self, features: Features) -> Array:
        """All rows."""
        batch = STEADY_ROWS if self.reduction else batch_rows(self.source)
        return gather(lambda rows: self.of(features.read(rows)), len(features), batch, "loading")

    def arrays(self) -> dict[str, Array]:
        return self.reduction.arrays() if self.reduction else {}

    @classmethod
    def restore(cls, arrays: dict[str, Array], source: Layout) -> Self:
        return cls(source, Reduction.restore(arrays, source))
