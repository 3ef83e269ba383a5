"""A selection of images from one or more sources."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hybridnet_cli.arrays import Array, rows_within
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features import BATCH_BYTES, gather
from hybridnet_cli.images.preprocessing import Preprocessing
from hybridnet_cli.images.source import DIGEST_BYTES, Source
from hybridnet_cli.sampling import sample
from hybridnet_cli.settings.general import ImageSettings

GLANCE = 64  # Images that settle the working size and colour.


@dataclass(frozen=True)
class ImageSet:
    name: str  # for messages
    sources: list[Source]
    owners: Array  # each image's source
    rows: Array  # and its row there
    labels: Array  # str objects; the empty string where there is no label

    @classmethod
    def of(cls, sources: list[Source]) -> Self:
        counts = [len(source.labels) for source in sources]
        more = f" and {len(sources) - 1:,} more" if len(sources) > 1 else ""
        return cls(
            sources[0].name + more,
            sources,
            np.repeat(np.arange(len(sources), dtype=np.int32), counts),
            np.concatenate([np.arange(count) for count in counts]),
            np.concatenate([source.labels for source in sources]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Array | slice) -> Self:
        chosen = self.owners[which], self.rows[which], self.labels[which]
        return type(self)(self.name, self.sources, *chosen)

    def ids(self) -> list[str]:
        return [source.id(row) for source, rows in self._runs() for row in rows.tolist()]

    def digests(self) -> Array:
        """A hash of each image: uint8 N×16."""

        def of_batch(which: Array) -> Array:
            found = [d for source, rows in self[which]._runs() for d in source.digests(rows)]
            return np.frombuffer(b"".join(found), np.uint8).reshape(-1, DIGEST_BYTES)

        return gather(of_batch, len(self), 256, "hashing")

    def preprocessing(self, given: Mapping[str, Any]) -> Preprocessing:
        """The given preprocessing, completed from a glance at the images."""
        glance = self[sample(len(self), GLANCE, 0)]
        images = [image for source, rows in glance._runs() for image in source.read(rows, None)]
        return Preprocessing.suit(images, ImageSettings.pick(given))

    def load(self, preprocessing: Preprocessing) -> Array:
        """A batch of images as float32 N×C×H×W, read on this thread."""
        parts = []
        for source, rows in self._runs():
            images = source.read(rows, preprocessing.size)
            if isinstance(images, np.ndarray):
                try:
                    parts.append(preprocessing.apply(images))
                    continue
                except ValueError:
                    pass  # Going through them one by one finds the image to name.
            for row, image in zip(rows, images, strict=True):
                try:
                    parts.append(preprocessing.apply(image[None]))
                except ValueError as error:
                    raise HybridNetError(f"{source.id(row)}: {error}") from None
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def load_all(self, preprocessing: Preprocessing) -> Array:
        """Any number of images as float32 N×C×H×W, read in threads."""
        batch = rows_within(BATCH_BYTES, 4 * int(np.prod(preprocessing.shape)), 64)
        return gather(lambda rows: self[rows].load(preprocessing), len(self), batch, "reading")

    def _runs(self) -> Iterator[tuple[Source, Array]]:
        """Each stretch of images that come from one source."""
        starts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        for start, rows in zip(starts, np.split(self.rows, starts[1:]), strict=False):
            yield self.sources[self.owners[start]], rows
