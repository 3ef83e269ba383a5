"""A data set: a table of samples whose pixels are read from their sources on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import BytesIO
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.codecs.decoding import FileFormat
from hybridnet_cli.data.groups import Columns, concatenate_columns, join_names
from hybridnet_cli.data.naming import first_and_count
from hybridnet_cli.data.preprocessing import ImageSummary, Preprocessing, as_floats
from hybridnet_cli.data.request import DecodedImages, Request
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.sources.base import DIGEST_BYTES, ImageFile, Source, digest
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.stacks import StackSource
from hybridnet_cli.data.tables.app_format import LABELLED_BY, UNSCORED
from hybridnet_cli.data.tables.labels import ORIGIN, LabelTable
from hybridnet_cli.data.tables.names import encode_labels, labels_from_array
from hybridnet_cli.data.thumbnails import (
    MAX_KEPT_THUMBNAILS,
    THUMBNAIL_PREPROCESSING,
    as_thumbnails,
)
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.arrays import BATCH_BYTES, Array, batch_size_within
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import even_sample, sample
from hybridnet_cli.runtime.threads import collect, in_threads, map_batches
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.images import DEFAULT_PLANE, ImageSettings
from hybridnet_cli.settings.sources import SourceSettings

# How many images decide the working size, the colour and the scale of a set.
SUMMARY_IMAGES = 256
# How many new images have their scale compared with that of the training images.
SCALE_CHECK_IMAGES = 64
# Every quick look at an image asks for this size, so that one decoding of a JPEG serves them all.
PREVIEW_SIZE = 128, 128
# Skipped images beyond this many are only counted in the log.
MAX_NAMED_SKIPS = 10
# An image that is given as bytes is decoded only once, unless it then takes more room than this.
MAX_DECODED_BYTES = 2**28
# Pillow's modes whose arrays are not plain gray or colour.
CONVERTED_MODES = "1", "P", "LA", "RGBA", "CMYK", "YCbCr"


@dataclass(frozen=True, kw_only=True)
class Dataset(Samples):
    """Images from one or more sources. Selecting some of them reads nothing."""

    sources: list[Source]
    source_numbers: Array  # for each image, the position of its source in `sources`
    source_indices: Array  # for each image, its index within that source
    columns: Columns = field(default_factory=Columns)
    scale: float | None = None  # a factor for every pixel
    plane: str = DEFAULT_PLANE  # how a stack becomes one image
    splits: frozenset[str] = frozenset()  # all the splits that its sources offer
    spare_labels: LabelTable | None = None  # the records of --labels that are about other images

    @classmethod
    def of(cls, sources: list[Source]) -> Self:
        """Make a data set of all the images of these sources."""
        counts = [len(source.labels) for source in sources]
        return cls(
            name=first_and_count([source.name for source in sources]),
            labels=np.concatenate([source.labels for source in sources]),
            sources=sources,
            source_numbers=np.repeat(np.arange(len(sources), dtype=np.int32), counts),
            source_indices=np.concatenate([np.arange(count) for count in counts]),
            columns=_joined_columns(sources),
        )

    @classmethod
    def from_arrays(cls, images: Any, labels: Any = None, name: str = "X") -> Self:
        """Make a data set of a stack of images, or of arrays or Pillow images of any sizes."""
        sources: list[Source]
        if _are_separate(images):
            sources = [_source_of_one(name, image, index) for index, image in enumerate(images)]
        else:
            sources = [StackSource(name, np.asarray(images), None, SourceSettings())]
        dataset = replace(cls.of(sources), name=name)
        return dataset if labels is None else dataset.with_labels(labels)

    @classmethod
    def from_bytes(cls, name: str, content: bytes, max_pixels: int) -> Self:
        """Make a data set of one image, from the content of its file."""
        cache = DecodedImages(MAX_DECODED_BYTES)
        request = Request(SourceSettings(max_pixels=max_pixels), decoded_images=cache)
        source = FileSource(name, [name], request, lambda _: BytesIO(content))
        source.columns = Columns()  # They refer back to the source, which would keep it in memory.
        return cls.of([source])

    def with_labels(self, labels: Any) -> Self:
        """Return these images with other labels, which may be numbers or text."""
        names = labels_from_array("y", labels)
        if len(names) != len(self):
            raise SettingsError(
                f"{self.name}: it has {len(self):,} images but {len(names):,} labels"
            )
        return replace(self, labels=names)

    def without_labels(self) -> Self:
        """Return these images with every label blank."""
        return replace(self, labels=np.full(len(self), "", object))

    def __getitem__(self, indices: Array | slice) -> Self:
        return replace(
            super().__getitem__(indices),
            source_numbers=self.source_numbers[indices],
            source_indices=self.source_indices[indices],
            columns=self.columns[indices],
        )

    def followed_by(self, other: Self) -> Self:
        """Join two data sets into one."""
        other_numbers = other.source_numbers + len(self.sources)
        thumbnails = None
        if self.known_thumbnails is not None:
            thumbnails = np.concatenate([self.known_thumbnails, other.thumbnails()])
        return replace(
            self,
            sources=self.sources + other.sources,
            source_numbers=np.concatenate([self.source_numbers, other_numbers]),
            source_indices=np.concatenate([self.source_indices, other.source_indices]),
            labels=np.concatenate([self.labels, other.labels]),
            groups=join_names([self.groups, other.groups], [len(self), len(other)]),
            skipped=self.skipped | other.skipped,
            columns=_joined_columns([self, other]),
            known_digests=np.concatenate([self.digests(), other.digests()]),
            known_thumbnails=thumbnails,
        )

    def detached(self) -> "Dataset":
        """Return just these images, in a form that can be sent to another machine."""
        sources = [source.detached(indices) for source, indices in self._by_source()]
        if not sources:
            return replace(self, sources=[], skipped={}, columns=Columns())
        return replace(Dataset.of(sources), scale=self.scale, plane=self.plane)

    @property
    def leaves_unlabelled(self) -> bool:
        """Whether blank labels are deliberate, as in a table, and not from misplaced files."""
        if self.spare_labels is not None:
            return True
        return all(source.leaves_unlabelled for source in self.sources)

    @property
    def has_named_classes(self) -> bool:
        return LABELLED_BY in self.columns.about_labels or super().has_named_classes

    @property
    def has_labels_from_table(self) -> bool:
        """Whether the labels are the cells of a table's column."""
        return ORIGIN in self.columns.about_labels and not self.has_named_classes

    def origin_of_label(self, index: int) -> str:
        read_origins = self.columns.about_labels.get(ORIGIN)
        return (read_origins and read_origins()[index]) or super().origin_of_label(index)

    @property
    def is_fair_to_score(self) -> Array:
        """For each image, whether it is typical. Those chosen in `hybridnet label` are not."""
        read_marks = self.columns.about_labels.get(UNSCORED)
        return read_marks() == "" if read_marks else np.ones(len(self), bool)

    @property
    def channel_files(self) -> tuple[str, ...]:
        """The names of the channels, if each image is joined from a file for each."""
        return max(source.channel_files for source in self.sources)

    # Ids and digests are computed when they are asked for, because a large set has many.

    def ids(self) -> list[str]:
        return list(self.each_id())

    def each_id(self) -> Iterator[str]:
        """Yield the ids one at a time."""
        for source, indices in self._by_source():
            yield from map(source.id, indices.tolist())

    def digests(self) -> Array:
        if self.known_digests is not None:
            return self.known_digests
        if not len(self):
            return self._hash()
        return collect(lambda indices: self[indices]._hash(), len(self), 256, "hashing")

    def _hash(self) -> Array:
        hashes = []
        for source, indices in self._by_source():
            hashes += source.digests(indices)
        if self.scale:
            hashes = [digest(unscaled, repr(self.scale).encode()) for unscaled in hashes]
        return np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, DIGEST_BYTES)

    def hashed(self) -> Self:
        """Return these images with their digests computed, so that no selection hashes again."""
        return replace(self, known_digests=self.digests())

    @property
    def has_thumbnails(self) -> bool:
        return True

    def thumbnails(self) -> Array:
        if self.known_thumbnails is not None:
            return self.known_thumbnails

        def read(indices: Array) -> Array:
            return as_thumbnails(self[indices].load(THUMBNAIL_PREPROCESSING, PREVIEW_SIZE))

        return collect(read, len(self), 64, "reading thumbnails")

    def with_thumbnails(self) -> Self:
        """Return these images with their thumbnails read, unless they are too many to keep."""
        if not 0 < len(self) < MAX_KEPT_THUMBNAILS:
            return self
        return replace(self, known_thumbnails=self.thumbnails())

    # Checking the images.

    def read_errors(self, preprocessing: Preprocessing | None = None) -> dict[int, UnreadableImage]:
        """Return, by index, the error of each image that cannot be read or preprocessed."""

        def errors_in(indices: Array) -> dict[int, UnreadableImage]:
            errors = {}
            for index in indices.tolist():
                try:
                    if preprocessing:
                        self[index : index + 1].load(preprocessing)
                    else:
                        self.decode(index, PREVIEW_SIZE)
                except UnreadableImage as error:
                    errors[index] = error
            return errors

        all_errors: dict[int, UnreadableImage] = {}
        for _, errors in map_batches(errors_in, len(self), 64, "checking"):
            all_errors |= errors
        return all_errors

    def readable(self) -> Self:
        """Leave out the images that cannot be read. They are logged, and listed in `skipped`."""
        errors = self.read_errors()
        for error in list(errors.values())[:MAX_NAMED_SKIPS]:
            note(f"skipped {error.name}: {error.reason}")
        if errors:
            note(f"{self.name}: skipped {len(errors):,} of {len(self):,} images")
        kept = self[np.delete(np.arange(len(self)), list(errors))]
        return replace(kept, skipped={error.name: error.reason for error in errors.values()})

    @cached_property
    def summaries(self) -> list[ImageSummary]:
        """Facts about a fixed sample of the images, in which rare classes are well represented."""
        class_indices = encode_labels(self.labels)[0]
        sampled = self[even_sample(class_indices, SUMMARY_IMAGES, 0)]
        ids = sampled.ids()

        def summary(index: int) -> ImageSummary:
            stack = sampled.decode(index, PREVIEW_SIZE)
            return ImageSummary.of(ids[index], stack.dtype.name, self.floats(stack)[0])

        return list(in_threads(summary, range(len(sampled))))

    def preprocessing(self, settings: ImageSettings) -> Preprocessing:
        """Return the preprocessing that the settings ask for, completed to suit these images."""
        preprocessing = Preprocessing.for_images(self.summaries, settings)
        return replace(preprocessing, channel_files=self.channel_files)

    def require_scale(self, preprocessing: Preprocessing, checks_each_image: bool = False) -> None:
        """Refuse pixels on another scale than in training, unless --scale or --contrast is set.

        If the caller `checks_each_image`, only a set that is mostly on another scale is refused.
        """
        if not len(self) or self.scale or preprocessing.contrast != "none":
            return
        has_summaries = "summaries" in vars(self)
        sampled = self if has_summaries else self[sample(len(self), SCALE_CHECK_IMAGES, 0)]
        error = preprocessing.scale_error(sampled.summaries, checks_each_image)
        if error:
            raise HybridNetError(f"{self.name}: {error}")

    # Reading pixels.

    def load(self, preprocessing: Preprocessing, min_size: Size | None = None) -> Array:
        """Read a batch of images on this thread, as float32 N×C×H×W.

        A JPEG may be decoded smaller, but not below `min_size`: by default, the working size.
        """
        parts = []
        for source, indices in self._by_source():
            done = 0
            for stack in source.read(indices, min_size or preprocessing.size, self.plane):
                try:
                    parts.append(preprocessing.apply(self.floats(stack)))
                except ValueError as error:
                    raise UnreadableImage(source.id(indices[done]), str(error)) from None
                done += len(stack)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def load_all(self, preprocessing: Preprocessing) -> Array:
        """Read any number of images in threads, as float32 N×C×H×W."""
        batch = batch_size_within(BATCH_BYTES, 4 * prod(preprocessing.shape), 64)
        return collect(lambda part: self[part].load(preprocessing), len(self), batch, "reading")

    def decode(self, index: int, min_size: Size) -> Array:
        """Read one image, as 1×H×W×C of its own type. It is not decoded below `min_size`."""
        source = self.sources[self.source_numbers[index]]
        [stack] = source.read(self.source_indices[[index]], min_size, self.plane)
        return stack

    def file_format(self, index: int) -> FileFormat | None:
        """Say how one image's file was saved, if it has a file."""
        return self.sources[self.source_numbers[index]].file_format(self.source_indices[index])

    def files(self, index: int) -> list[ImageFile]:
        """Return the files of one image: one, one for each channel, or none for an array."""
        return self.sources[self.source_numbers[index]].files(self.source_indices[index])

    def floats(self, stack: Array) -> Array:
        """Convert decoded images to float32, on the scale that was asked for."""
        floats = as_floats(stack)
        if self.scale and self.scale != 1:
            return floats / np.float32(1 / self.scale)
        return floats

    def _by_source(self) -> Iterator[tuple[Source, Array]]:
        """Yield each run of consecutive images that share a source, with their indices in it."""
        starts = np.flatnonzero(np.diff(self.source_numbers, prepend=-1))
        for start, end in pairwise([*starts, len(self)]):
            yield self.sources[self.source_numbers[start]], self.source_indices[start:end]


def _joined_columns(parts: Sequence[Source | Dataset]) -> Columns:
    """Join the columns of several sets. A set that lacks a column has blanks in it."""
    return concatenate_columns([(len(part.labels), part.columns) for part in parts])


def _are_separate(images: Any) -> bool:
    """Tell whether each image is an array of its own, so that their sizes may differ."""
    if isinstance(images, list | tuple):
        return all(np.ndim(image) in (2, 3) for image in images)
    return getattr(images, "dtype", None) == np.dtype(object)


def _source_of_one(name: str, image: Any, index: int) -> StackSource:
    if getattr(image, "mode", "") in CONVERTED_MODES:
        image = image.convert("RGB")
    pixels = np.asarray(image)
    stack = pixels[None, ..., None] if pixels.ndim == 2 else pixels[None]
    source = StackSource(name, stack, None, SourceSettings())
    source.numbers = [index]
    return source
