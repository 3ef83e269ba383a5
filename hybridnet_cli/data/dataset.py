"""A data set: images from one or more sources, with their ids, labels, groups and digests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.groups import Columns, join_names, placed_columns
from hybridnet_cli.data.naming import first_and_count
from hybridnet_cli.data.preprocessing import ImageSummary, Preprocessing, as_floats
from hybridnet_cli.data.sources.base import DIGEST_BYTES, Source, digest
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import BATCH_BYTES, Array, rows_within
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import even_sample, sample
from hybridnet_cli.runtime.threads import collect, in_threads, map_rows
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.general import USUAL_PLANE, ImageSettings

SAMPLE = 256  # Images that settle the working size, the colour and the scale.
SCALE_SAMPLE = 64  # New images whose scale is compared with that.
LOOKED_AT = 128, 128  # The size for any quick look, so that one decoding of a JPEG serves all.
MOST_NAMED = 10  # Skipped images beyond these are only counted in the log.


@dataclass(frozen=True)
class Dataset:
    name: str  # for messages
    sources: list[Source]
    owners: Array  # each image's source
    rows: Array  # and its row there
    labels: Array  # str objects; the empty string where there is no label
    groups: Array | None = None  # str objects, if the images have groups
    grouped_by: tuple[str, ...] = ()  # the columns and other signs that the groups come from
    columns: Columns = field(default_factory=Columns)
    scale: float | None = None  # a factor for every pixel
    plane: str = USUAL_PLANE  # how a stack becomes one image
    skipped: dict[str, str] = field(default_factory=dict)  # by id, why an image was left out
    known_digests: Array | None = None
    splits: frozenset[str] = frozenset()  # that its sources have; these images are of one
    spare_labels: LabelTable | None = None  # the rows of --labels that are about other images

    @classmethod
    def of(cls, sources: list[Source]) -> Self:
        counts = [len(source.labels) for source in sources]
        return cls(
            first_and_count([source.name for source in sources]),
            sources,
            np.repeat(np.arange(len(sources), dtype=np.int32), counts),
            np.concatenate([np.arange(count) for count in counts]),
            np.concatenate([source.labels for source in sources]),
            columns=_joined_columns(sources),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Array | slice) -> Self:
        return replace(
            self,
            owners=self.owners[which],
            rows=self.rows[which],
            labels=self.labels[which],
            groups=None if self.groups is None else self.groups[which],
            known_digests=None if self.known_digests is None else self.known_digests[which],
            columns=self.columns[which],
        )

    def followed_by(self, other: Self) -> Self:
        """Both sets as one."""
        return replace(
            self,
            sources=self.sources + other.sources,
            owners=np.r_[self.owners, other.owners + len(self.sources)],
            rows=np.r_[self.rows, other.rows],
            labels=np.r_[self.labels, other.labels],
            groups=join_names([self.groups, other.groups], [len(self), len(other)]),
            skipped=self.skipped | other.skipped,
            columns=_joined_columns([self, other]),
            known_digests=np.concatenate([self.digests(), other.digests()]),
        )

    def ids(self) -> list[str]:
        return list(self.each_id())

    def each_id(self) -> Iterator[str]:
        return (name for source, rows in self._runs() for name in map(source.id, rows.tolist()))

    def detached(self) -> "Dataset":
        """Just these images, in a form that can be sent to another machine."""
        sources = [source.detached(rows) for source, rows in self._runs()]
        if not sources:
            return replace(self, sources=[], skipped={}, columns=Columns())
        return replace(Dataset.of(sources), scale=self.scale, plane=self.plane)

    @property
    def classes(self) -> list[str]:
        return encode_labels(self.labels)[1]

    @property
    def leaves_unlabelled(self) -> bool:
        """Whether a blank label is deliberate, as in a table, unlike a file outside any class."""
        return self.spare_labels is not None or all(s.leaves_unlabelled for s in self.sources)

    def hashed(self) -> Self:
        """These images with their digests, which every selection of them then has too."""
        return replace(self, known_digests=self.digests())

    def digests(self) -> Array:
        """A hash of each image: uint8 N×16."""
        if self.known_digests is not None:
            return self.known_digests

        def of_batch(which: Array) -> Array:
            hashes = [d for source, rows in self[which]._runs() for d in source.digests(rows)]
            if self.scale:
                hashes = [digest(plain, repr(self.scale).encode()) for plain in hashes]
            return np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, DIGEST_BYTES)

        return collect(of_batch, len(self), 256, "hashing") if len(self) else of_batch(self.rows)

    def faults(self, preprocessing: Preprocessing | None = None) -> dict[int, UnreadableImage]:
        """By place, why an image cannot be read, or cannot be prepared in this way."""

        def of_batch(places: Array) -> dict[int, UnreadableImage]:
            faults = {}
            for place in places.tolist():
                try:
                    if preprocessing:
                        self[place : place + 1].load(preprocessing)
                    else:
                        self.decode(place, LOOKED_AT)
                except UnreadableImage as fault:
                    faults[place] = fault
            return faults

        checked = map_rows(of_batch, len(self), 64, "checking")
        return {place: fault for _, faults in checked for place, fault in faults.items()}

    def readable(self) -> Self:
        """Without the images that cannot be read, which are logged and kept in `skipped`."""
        bad = self.faults()
        for fault in list(bad.values())[:MOST_NAMED]:
            note(f"skipped {fault.name}: {fault.reason}")
        if bad:
            note(f"{self.name}: skipped {len(bad):,} of {len(self):,} images")
        kept = self[np.delete(np.arange(len(self)), list(bad))]
        return replace(kept, skipped={fault.name: fault.reason for fault in bad.values()})

    @cached_property
    def summaries(self) -> list[ImageSummary]:
        """Summaries of a fixed sample of the images, in which a rare class is well represented."""
        sampled = self[even_sample(encode_labels(self.labels)[0], SAMPLE, 0)]

        def summary(place: int, name: str) -> ImageSummary:
            stack = sampled.decode(place, LOOKED_AT)
            return ImageSummary.of(name, stack.dtype.name, self.floats(stack)[0])

        return list(in_threads(lambda named: summary(*named), enumerate(sampled.ids())))

    def preprocessing(self, given: Mapping[str, Any]) -> Preprocessing:
        """The given preprocessing, completed from a sample of the images."""
        return Preprocessing.for_images(self.summaries, ImageSettings.pick(given))

    def require_scale(self, preprocessing: Preprocessing, screened: bool = False) -> None:
        """Refuse pixels on another scale than in training, unless --scale or --contrast is set."""
        if len(self) and not self.scale and preprocessing.contrast == "none":
            known = "summaries" in vars(self)
            sampled = self if known else self[sample(len(self), SCALE_SAMPLE, 0)]
            if error := preprocessing.scale_error(sampled.summaries, screened):
                raise HybridNetError(f"{self.name}: {error}")

    def load(self, preprocessing: Preprocessing, least: Size | None = None) -> Array:
        """A batch of images as float32 N×C×H×W, read on this thread.

        A JPEG is decoded at the `least` size or more; by default the working size.
        """
        parts = []
        for source, rows in self._runs():
            done = 0
            for stack in source.read(rows, least or preprocessing.size, self.plane):
                try:
                    parts.append(preprocessing.apply(self.floats(stack)))
                except ValueError as error:
                    raise UnreadableImage(source.id(rows[done]), str(error)) from None
                done += len(stack)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def load_all(self, preprocessing: Preprocessing) -> Array:
        """Any number of images as float32 N×C×H×W, read in threads."""
        batch = rows_within(BATCH_BYTES, 4 * prod(preprocessing.shape), 64)
        return collect(lambda rows: self[rows].load(preprocessing), len(self), batch, "reading")

    def decode(self, place: int, size: Size) -> Array:
        """One image, 1×H×W×C of its own type. It may be decoded smaller, but not below `size`."""
        [stack] = self.sources[self.owners[place]].read(self.rows[[place]], size, self.plane)
        return stack

    def floats(self, stack: Array) -> Array:
        """Decoded images as float32, on the scale that was asked for."""
        floats = as_floats(stack)
        return floats / np.float32(1 / self.scale) if self.scale and self.scale != 1 else floats

    def _runs(self) -> Iterator[tuple[Source, Array]]:
        """Each stretch of images that come from one source."""
        starts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        for start, rows in zip(starts, np.split(self.rows, starts[1:]), strict=False):
            yield self.sources[self.owners[start]], rows


def _joined_columns(parts: Sequence[Source | Dataset]) -> Columns:
    """The columns of several sets in turn. A set that lacks one has blanks in it."""
    ends = np.cumsum([0, *(len(part.labels) for part in parts)])
    spans = zip(pairwise(ends), parts, strict=True)
    return placed_columns(ends[-1], [(slice(*span), part.columns) for span, part in spans])
