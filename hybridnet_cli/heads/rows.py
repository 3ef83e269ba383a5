"""Training rows for the SVM, packed."""

from collections.abc import Iterator

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.features import Features, batch_rows, map_rows
from hybridnet_cli.kernels.svm import LONGEST_STEP, Packed, pack


class Rows:
    def __init__(self, features: Features) -> None:
        layout, count = features.layout, len(features)
        self.columns, views = layout.size, len(layout.views)
        # Room for dense rows costs nothing: memory that is never written is never claimed.
        room = count * (layout.size + layout.size // LONGEST_STEP + 1)
        self.packed = Packed(
            np.empty(room, np.uint8),
            np.empty(room, layout.dtype),
            np.empty((count, views + 1), np.int64),
            np.empty((count, views), np.float32),
            np.empty(count, np.float32),
        )
        self.stored = 0
        for place, part in map_rows(
            lambda rows: pack(features.read(rows), views), count, batch_rows(layout), "loading"
        ):
            self._keep(place, part)

    def __len__(self) -> int:
        return len(self.packed.squares)

    def _keep(self, place: slice, part: Packed) -> None:
        span = slice(self.stored, self.stored + len(part.steps))
        self.packed.steps[span], self.packed.values[span] = part.steps, part.values
        self.packed.bounds[place] = part.bounds + self.stored
        self.packed.scales[place], self.packed.squares[place] = part.scales, part.squares
        self.stored = span.stop

    def visit(self, order: Array) -> Iterator[tuple[Packed, Array]]:
        """Consecutive stretches of `order`, each with rows that hold it."""
        yield self.packed, order
